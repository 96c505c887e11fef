package quota

import (
	"slices"
	"time"
)

// readAzureResets finds out what Azure OpenAI means by a reset such as 500. Its
// deployments send the milliseconds until a bucket is full, or the seconds until
// then, or the seconds until a window ends, all under the same names. A bucket
// shows because its reset is the missing share of its period: with 119 of 120
// left in 60 s, that is 500 ms. A window may fit by chance, so every quota in
// the reply must.
func (r *Report) readAzureResets() {
	var tick time.Duration
	switch {
	case slices.ContainsFunc(r.Readings, resetIsTooLongForSeconds), allResetWhenFull(r.Readings, time.Millisecond):
		tick = time.Millisecond
	case allResetWhenFull(r.Readings, time.Second):
		tick = time.Second
	default:
		return
	}
	for i, q := range r.Readings {
		if mayBeBucket(q) {
			r.Readings[i].Reset, r.Readings[i].Refill = recount(q.Reset, tick), RefillSteadily
		}
	}
}

// mayBeBucket reports whether a reading is complete, and not yet known to be steady.
func mayBeBucket(q Reading) bool {
	return q.Refill == RefillAtReset && q.Limit > 0 && q.Remaining != Unknown && q.Reset != Unknown && q.Window != Unknown
}

// untilFull is how long a bucket would take to get back what q lacks.
func untilFull(q Reading) time.Duration {
	return time.Duration(float64(q.Window) * (float64(max(q.Limit-q.Remaining, 0)) / float64(q.Limit)))
}

// recount turns a number that was read as seconds into as many ticks.
func recount(reset, tick time.Duration) time.Duration { return reset / (time.Second / tick) }

func allResetWhenFull(readings []Reading, tick time.Duration) bool {
	return !slices.ContainsFunc(readings, func(q Reading) bool {
		return mayBeBucket(q) && (recount(q.Reset, tick)-untilFull(q)).Abs() >= tick
	})
}

// resetIsTooLongForSeconds catches the bucket whose reset is less exact, because
// part of a unit has come back. A long penalty in seconds does not fit one.
func resetIsTooLongForSeconds(q Reading) bool {
	if !mayBeBucket(q) || q.Reset <= q.Window+time.Second {
		return false
	}
	perUnit := q.Window / time.Duration(q.Limit)
	return (recount(q.Reset, time.Millisecond) - untilFull(q)).Abs() <= perUnit+time.Millisecond
}
