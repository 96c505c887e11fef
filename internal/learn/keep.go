package learn

import (
	"math"

	"github.com/throttle/throttle/internal/meter"
)

// This file keeps a share of each quota for calls of high priority: see Config.Keep.
// The rest of the package treats that share as headroom.

// CheckHigh is Check for a call of high priority.
func (l *Learner) CheckHigh(now, arrived int64, need Load, canWait bool) Hold {
	h := l.pause.check(now)
	for _, t := range l.reported.trackers {
		h = meter.Longer(h, t.checkHigh(now, need, l.reported.recent.split(now, l.flight), canWait))
	}
	if h.Holds() {
		return l.retest.shorten(now, h)
	}
	if h = l.inferred.check(now, l.flight.Calls, canWait); h.Reason == meter.ReasonPace {
		h = l.inferred.holds.checkHigh(now, h)
	}
	return meter.Longer(h, l.pause.checkOrder(now, arrived))
}

// EarliestHigh is Earliest for a call of high priority.
func (l *Learner) EarliestHigh(now int64, need, ahead Load) Hold {
	if !l.Earliest(now, need, ahead).Holds() {
		return Hold{}
	}
	h := l.pause.check(now)
	for _, t := range l.reported.trackers {
		switch {
		case t.kept() == 0:
			h = meter.Longer(h, t.earliest(now, need, ahead))
		case t.rate == 0 && t.level(now) < t.wantedHigh(need):
			h = meter.Longer(h, t.earliest(now, need, Load{}))
		}
	}
	return h
}

// keptOf is a share of a size. At least one unit stays open to the others.
func keptOf(size, share float64) float64 { return max(min(math.Round(share*size), size-1), 0) }

func (t *tracker) kept() float64 {
	share := t.config.keep(t.name)
	if share == 0 {
		return 0
	}
	return min(keptOf(t.size, share), max(t.size-t.leftToOthers()-1, 0))
}

func (t *tracker) wantedHigh(need Load) float64 { return min(t.units(need)+t.leftToOthers(), t.size) }

func (t *tracker) checkHigh(now int64, need Load, f flight, canWait bool) Hold {
	if t.kept() == 0 {
		return t.check(now, need, f, canWait)
	}
	wanted := t.wantedHigh(need) + t.out(now, f)
	switch short := wanted - t.level(now); {
	case short <= 0:
		return Hold{}
	case t.rate > 0 && wanted <= t.size:
		return t.hold(meter.After(now, short/t.rate), meter.ReasonQuota, true)
	}
	at, ok := t.promised(now, int64(t.wantedHigh(need)))
	switch {
	case !ok:
		return t.check(now, need, f, canWait)
	case at > now:
		return t.hold(at, meter.ReasonQuota, true)
	default:
		return Hold{}
	}
}

// checkKept holds an ordinary call that would take one of the slots that are kept.
// It does not while a cap is being tested, which takes them all.
func (x *holds) checkKept(now, inFlight int64, share float64) Hold {
	takesKept := func(slots int64) bool {
		kept := int64(keptOf(float64(slots), share))
		return kept > 0 && inFlight >= slots-kept
	}
	switch {
	case takesKept(x.slots):
		return Hold{Until: meter.Never, Reason: meter.ReasonSlots, Guess: true}
	case takesKept(x.cap.limit) && now < x.cap.testAt:
		return Hold{Until: x.cap.testAt, Reason: meter.ReasonSlots, Guess: true}
	default:
		return Hold{}
	}
}

// checkHigh lets a call go between those that an inferred rate spaces, within the
// share that they leave unused.
func (x *holds) checkHigh(now int64, paced Hold) Hold {
	switch {
	case x.keep == 0 || x.rate.pace == 0:
		return paced
	case x.nextHigh <= now:
		return Hold{}
	default:
		paced.Until = min(paced.Until, x.nextHigh)
		return paced
	}
}

// takeKept charges such a call. The share is saved up for a second at most, as the
// server's burst is not known.
func (x *holds) takeKept(now, gap int64) {
	x.nextHigh = meter.After(max(x.nextHigh, now-second), float64(gap)/x.keep)
}
