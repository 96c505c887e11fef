package learn

import (
	"math"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

// This file is what a tracker makes of its quota: which calls it holds, and until when.

const (
	// staleAfter is the age from which a reading of a shared quota is half trusted.
	staleAfter = 5 * second
	// probePatience is how long others wait for the one call that goes first.
	probePatience = second
)

// ample reports cheaply that a call is far from being held, as most are.
func (t *tracker) ample(now int64, need, out Load) bool {
	return t.spacedUntil(need) <= now && !t.rivals.possible() && t.current.remaining > t.units(need.Plus(out))+t.headroom()+t.reserve+1
}

func (t *tracker) check(now int64, need Load, f flight, canWait bool) Hold {
	var h Hold
	if t.rate > 0 {
		h = t.checkBucket(now, need, f)
	} else {
		h = t.checkWindow(now, need, f, canWait)
	}
	if until := t.spacedUntil(need); !h.Holds() && until > now {
		return t.hold(until, meter.ReasonPace, true)
	}
	return h
}

func (t *tracker) checkBucket(now int64, need Load, f flight) Hold {
	level, wanted, out := t.level(now), min(t.wanted(need)+t.reserve, t.size), t.out(now, f)
	if level >= wanted+out {
		return Hold{}
	}
	if at, ok := t.roomByLedger(wanted); ok && out > 0 {
		if at <= now {
			return Hold{}
		}
		return t.hold(at, meter.ReasonQuota, true)
	}
	switch {
	case wanted+out > t.size:
		return t.hold(f.nextEpoch, meter.ReasonQuota, true)
	default:
		return t.hold(meter.After(now, (wanted+out-level)/t.rate), meter.ReasonQuota, out > 0)
	}
}

// checkWindow is for a quota that is not known to return steadily.
func (t *tracker) checkWindow(now int64, need Load, f flight, canWait bool) Hold {
	level, wanted, out := t.level(now), t.wanted(need), t.out(now, f)
	expired := now >= t.resetAt
	if spare := level - wanted - out; spare < 1 && t.modelled() {
		if h, ok := t.checkModels(now, int64(wanted), spare >= 0, canWait); ok {
			return h
		}
	}
	switch {
	case level >= wanted+out && t.rivals.allow(level, out, t.size, expired):
		if t.rivals.possible() && now-t.current.at > staleAfter && out > level/2 && now < t.lastSent+probePatience {
			return t.hold(t.lastSent+probePatience, meter.ReasonProbe, true)
		}
		return Hold{}
	case t.guessed && out > 0 && level >= wanted:
		return t.hold(f.nextEpoch, meter.ReasonQuota, true)
	case !expired:
		return t.hold(t.resetAt, meter.ReasonQuota, t.guessed && !t.longSpent() || out > 0 && level >= wanted)
	}
	from := t.resetAt
	if canWait && !t.config.Trusted && t.modelled() {
		from += t.models.grace(t.window)
	}
	switch {
	case now < from:
		return t.hold(from, meter.ReasonQuota, true)
	case out > max(level-t.headroom(), 0) && now < from+probePatience:
		// A reset promises only one more than the level, and that one is out.
		return t.hold(from+probePatience, meter.ReasonProbe, true)
	case t.probes > 0:
		// Replies are slow: let out twice as many each second.
		if at := t.probeAt + probePatience*int64(math.Ilogb(float64(t.probes))+1); at > now {
			return t.hold(at, meter.ReasonProbe, true)
		}
	}
	return Hold{}
}

// checkModels is for a call that needs n units, and takes the last of the reading
// (room) or finds none. It reports false if the models leave it to the reading.
func (t *tracker) checkModels(now, n int64, room, canWait bool) (Hold, bool) {
	if !room {
		t.models.waited = true
		at, ok := t.promised(now, n)
		switch {
		case !ok:
			return Hold{}, false
		case at > now:
			return t.hold(at, meter.ReasonQuota, true), true
		case t.models.trials > 0 && now < t.models.trialAt+probePatience:
			return t.hold(t.models.trialAt+probePatience, meter.ReasonProbe, true), true
		case t.probes > 0 && now < t.probeAt+probePatience && t.models.probeIsCheap():
			return t.hold(t.probeAt+probePatience, meter.ReasonProbe, true), true
		}
	}
	if canWait && !t.config.Trusted {
		if at := min(t.models.lookTime(now, n), t.modelsEnd()); at > now {
			return t.hold(at, meter.ReasonProbe, true), true
		}
	}
	return Hold{}, !room
}

func (t *tracker) earliest(now int64, need, ahead Load) Hold {
	if t.unit != quota.UnitCalls {
		ahead = Load{} // costs are estimates
	}
	short := t.wanted(need) + float64(ahead.Calls) - t.level(now)
	switch {
	case short <= 0:
		return Hold{}
	case t.guessed && (t.misses > 0 || t.longSpent()) && t.lacks(need):
		short = 1 // nothing is sent before the next test, and nothing is known beyond it
	case t.guessed:
		return Hold{}
	case t.rate > 0:
		if wait := short / t.refill.atMost(t.rate); wait > 0 {
			return t.hold(meter.After(now, wait), meter.ReasonQuota, false)
		}
		return Hold{}
	}
	first := t.firstHope(now)
	if first <= now {
		return Hold{}
	}
	return t.hold(meter.After(first, math.Floor(max(short-1, 0)/t.size)*float64(t.window)), meter.ReasonQuota, false)
}

// firstHope is when the reset or any model first has more than the level.
func (t *tracker) firstHope(now int64) int64 {
	if now >= t.resetAt || !t.modelled() {
		return t.resetAt
	}
	return min(t.resetAt, t.models.hopes(now, int64(max(t.level(now), 0))+1, t.resetAt).lo)
}

func (t *tracker) hold(until int64, reason meter.Reason, guess bool) Hold {
	return Hold{Until: until, Reason: reason, Guess: guess, Limit: t.name}
}

// start notes a call that leaves; flight includes it.
func (t *tracker) start(call Ticket, due int64, flight Load) {
	now, load := call.sent, call.load
	if t.models != nil {
		t.models.start(call, t.units(flight) > t.level(now)-t.headroom())
	}
	if t.lastSent = now; now < t.resetAt && !t.config.Spread && !t.rivals.possible() {
		t.next = due
		return
	}
	left := float64(t.resetAt - now)
	spare := t.level(now) - t.headroom()
	var gap float64
	switch {
	case t.rate > 0:
		if t.config.Spread {
			gap = t.units(load) / t.rate
		}
	case left <= 0:
		if t.units(flight) > spare || t.rivals.present() {
			if t.probes++; t.probes == 1 {
				t.probeAt = now
			}
		}
	case t.config.Spread && !t.guessed:
		left = max(left-float64(t.spacedFrom(load, due)-due), 0)
		gap = left * t.units(load) / max(spare-t.units(flight.Minus(load)), t.units(load), 1)
	default:
		gap = t.rivals.gap(spare, left)
	}
	t.space(load, due, min(gap, float64(MaxPause)))
}

// out is how much of the quota the calls in flight may yet take from the level.
func (t *tracker) out(now int64, f flight) float64 {
	out := t.units(f.recent)
	if f.overdue.Calls == 0 || t.current.sentAt >= f.overdueAt {
		return out
	}
	switch overdue := t.units(f.overdue); {
	case t.rate > 0:
		// They took their part some time since the reading, and it has been coming back.
		spilled := max(t.current.project(now, t.rate)-t.size, 0)
		return out + max(overdue-min(spilled, t.rate*float64(now-f.overdueAt)), 0)
	case now < t.resetAt:
		return out + overdue
	default:
		return out
	}
}

// refillIn is how long a refused call should wait by this quota, or 0 if unknown.
func (t *tracker) refillIn(now int64) time.Duration {
	if at, ok := t.promised(now, 1); ok && t.done > 0 {
		// The model may be wrong, so wait at least a call's share of its period.
		return time.Duration(max(at-now, t.models.period()/t.models.size<<t.misses, t.leastPause()))
	}
	switch {
	case t.rate > 0:
		return time.Duration(meter.After(0, min((1-min(t.level(now), 0))/t.rate, float64(MaxPause))))
	case t.guessed && !t.longSpent():
		return 0
	default:
		return time.Duration(max(t.resetAt-now, 0))
	}
}

// leastPause keeps a call that is refused again and again from coming back at once,
// where its share of the period is tiny.
func (t *tracker) leastPause() int64 {
	if t.misses < 2 {
		return 1
	}
	return firstPause / 4 << t.misses
}

// longSpent reports whether a quota that states no reset is one of hours or days,
// by its name or because 15 s of tries has not brought it back.
func (t *tracker) longSpent() bool { return t.window >= int64(time.Hour) || t.misses >= 4 }
