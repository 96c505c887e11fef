package learn

import (
	"math"

	"github.com/throttle/throttle/internal/meter"
)

// This file says how a quota stands and when its queue will be empty, for people to read.
// Earliest, by which calls are refused, goes only by what is certain.

// Forecast returns when the last of a load is likely to leave.
func (l *Learner) Forecast(now int64, load Load) int64 {
	from := max(now, l.pause.until)
	until := from
	for _, t := range l.reported.trackers {
		until = max(until, t.forecast(now, load, l.flight))
	}
	if x := l.inferred.holds; x != nil {
		gap := max(float64(x.gap), float64(gapOf(x.rate.pace))/(1-x.keep))
		until = max(until, meter.After(max(from, x.next), gap*float64(load.Calls-1)),
			l.ForecastSlots(from, load.Calls, x.slots), l.ForecastSlots(from, load.Calls, x.cap.limit))
	}
	return until
}

// ForecastSlots returns when so many calls will have left, if only so many may be in
// flight and they take as long as calls have lately taken. With 0 slots, any number may.
func (l *Learner) ForecastSlots(from, calls, slots int64) int64 {
	if slots <= 0 {
		return from
	}
	return meter.After(from, float64(l.inferred.traffic.callTime(from))*float64(calls)/float64(slots))
}

// renewed reports whether the reset that the quota stated has passed.
func (t *tracker) renewed(now int64) bool { return t.rate == 0 && !t.guessed && now >= t.resetAt }

// period is the quota's, as far as the headers or the models tell.
func (t *tracker) period() int64 {
	if t.window > 0 {
		return t.window
	}
	if t.modelled() {
		return max(t.models.longestPeriod(), t.models.period())
	}
	return int64(t.resets.longest)
}

// steadyRate is the rate of a bucket that the headers describe or the models have found, or 0.
func (t *tracker) steadyRate(now int64) float64 {
	if t.modelled() {
		if _, cautious := t.models.promise(now, 1); cautious == nil || isA[*bucket](cautious) {
			if b := t.models.bucket; b != nil && b.sooner {
				return 1 / b.interval
			}
		}
	}
	return t.rate
}

func (t *tracker) forecast(now int64, load, flight Load) int64 {
	units, usable := t.units(load)*t.scale.toAverage(t.unit), max(t.size-t.headroom(), 1)
	spare, resetAt := t.level(now)-t.headroom()-t.units(flight), t.resetAt
	if t.renewed(now) {
		spare, resetAt = usable-t.units(flight), now+t.period()
	}
	short, rate := units-spare, t.steadyRate(now)
	switch {
	case rate > 0 && t.config.Spread:
		return meter.After(now, units/rate)
	case rate > 0:
		return meter.After(now, max(short, 0)/rate)
	case short <= 0 && t.config.Spread:
		return meter.After(now, float64(resetAt-now)*units/spare)
	case short <= 0:
		return now
	}
	// A model knows when each unit of the first period comes back, and later periods repeat that.
	periods := math.Ceil(units/usable) - 1
	if t.modelled() {
		if at, cautious := t.models.promise(now, int64(units-periods*usable+t.headroom())); cautious != nil {
			return meter.After(max(at, now), periods*float64(t.period()))
		}
	}
	periods = math.Ceil(short/usable) - 1
	if t.config.Spread {
		periods = short / usable
	}
	return meter.After(resetAt, periods*float64(t.period()))
}

// Stated returns what the server's word holds a small call to.
func (l *Learner) Stated(now int64) Hold {
	one := Load{Calls: 1, Cost: 1, Output: 1}
	return meter.Longer(l.pause.check(now), l.reported.earliest(now, one, Load{}))
}

// InFlight returns the number of calls that are out.
func (l *Learner) InFlight() int64 { return l.flight.Calls }

// ReportedSlots returns the cap on calls in flight that headers report, or 0.
func (l *Learner) ReportedSlots() int64 {
	if l.inferred.holds == nil {
		return 0
	}
	return l.inferred.holds.slots
}

// Slowed reports whether a rate or a cap that was found from refusals is in force.
func (l *Learner) Slowed(now int64) bool {
	x := l.inferred.holds
	return x != nil && (x.rate.pace > 0 && !x.rate.expired(now) || x.cap.limit > 0)
}
