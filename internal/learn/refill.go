package learn

import (
	"math"
	"time"

	"github.com/throttle/throttle/quota"
)

const (
	// blindRefill is the time in which a leaky bucket that states no rate is
	// taken to refill. Readings make up for a guess that is too slow.
	blindRefill = 20 * second
	// rateRounding is the error of a rate a second that is given to two decimals.
	rateRounding = 0.005 / float64(second)
	// resetError is how far off a reset in Unix time may be, as it and the Date are rounded.
	resetError = 2 * time.Second
)

// refill finds the rate of a bucket that its headers describe. That needs no
// record of our own calls, so it holds for costs, and when others spend too.
//
// The headers' names give the first guess. Then the reset decides: spending moves
// a bucket's, which is when it is full again, but not a window's.
type refill struct {
	// An earlier reading, whose reset is still to come.
	used    float64
	resetAt int64
	reset   time.Duration

	// For a bucket that is one deep: intervals that were too short and long enough.
	tooSoon, safe float64
	lastAccepted  int64

	isWindow, isBucket bool
	fastest            float64 // the most that the rate can be, if isBucket
}

// observe returns the rate in units a nanosecond, or 0 if there is none.
func (f *refill) observe(call span, r *quota.Reading, size, rate float64, refused, trusted bool) float64 {
	if r.Limit <= 0 {
		return 0
	}
	named, used := r.Refill == quota.RefillSteadily, size-float64(r.Remaining)
	if r.Reset > 0 && used > 0 && !refused && (named || !trusted) {
		f.compare(call, r, used, size)
	}
	switch {
	case f.isWindow || !named && !f.isBucket:
		return 0
	case !named && r.Reset < 0:
		return rate
	case !named:
		return f.provenRate(r, used, rate, refused)
	case r.Window > 0 && r.Reset < 0 && !trusted:
		return f.roundedRate(call, float64(r.Limit)/float64(r.Window), size, refused)
	case r.Window > 0:
		return float64(r.Limit) / float64(r.Window)
	case r.Reset < 0 && rate == 0:
		return size / float64(blindRefill)
	case r.Reset < 0 && refused:
		return max(0.8*rate, size/float64(30*blindRefill))
	case r.Reset <= 0 || used <= 0:
		return rate
	default:
		return used / float64(r.Reset)
	}
}

// atMost returns the most that a rate which observe returned may really be.
func (f *refill) atMost(rate float64) float64 {
	if f.isBucket && f.fastest > 0 {
		return f.fastest
	}
	return rate
}

// compare sees how the reset has moved since an earlier reading with less used.
func (f *refill) compare(call span, r *quota.Reading, used, size float64) {
	resetAt := call.hi + int64(r.Reset)
	// A bucket that is nearly full states a reset that is too near to compare with.
	if call.hi >= f.resetAt || used < f.used || f.nearReset(call.hi) && r.Reset > resetError {
		f.used, f.resetAt, f.reset = used, resetAt, r.Reset
	}
	slack := int64(r.Reset) / 8
	switch {
	case used-f.used >= max(size/4, 2) && resetAt-f.resetAt < slack && slack > call.width()+f.rounding(r):
		f.isWindow, f.isBucket = true, false
	case used > f.used && f.grewWithUse(r.Reset, used) && !f.nearReset(call.hi) && !f.isBucket && (f.isWindow || r.Refill != quota.RefillSteadily):
		f.isWindow, f.isBucket, f.fastest = false, r.Refill != quota.RefillSteadily, math.Inf(1)
	}
}

// nearReset reports whether the earlier reading's reset may have passed, so that a
// later one may be the next window's.
func (f *refill) nearReset(now int64) bool { return now >= f.resetAt-int64(resetError) }

// rounding is how much of a reset's move may be hidden, where no name says "bucket".
func (f *refill) rounding(r *quota.Reading) int64 {
	if r.Refill == quota.RefillSteadily {
		return 0
	}
	return second
}

// grewWithUse reports whether a reset has grown by more than rounding explains,
// and no more than in step with what is used.
func (f *refill) grewWithUse(reset time.Duration, used float64) bool {
	return reset >= f.reset+resetError && float64(reset-time.Second)/used <= float64(f.reset+time.Second)/max(f.used-1, 1)
}

// provenRate is the least rate that fills the bucket by its reset, allowing for
// rounding: 6 used may be just over 5, and a reset in Unix time may be off by a second
// or two. If the readings agree on no rate, it was no bucket.
func (f *refill) provenRate(r *quota.Reading, used, rate float64, refused bool) float64 {
	rate = max(rate, max(used-1, 1)/float64(r.Reset+time.Second))
	if r.Reset > resetError {
		f.fastest = min(f.fastest, used/float64(r.Reset-resetError))
	}
	if f.isBucket = rate <= f.fastest && !refused; !f.isBucket {
		return 0
	}
	return rate
}

// roundedRate is for a stated rate such as 0.17 a second, which may be 1 in 6 s. It
// takes the slowest that this can mean. A deep bucket's readings show what is left
// over, but one that is one deep has to be tried.
func (f *refill) roundedRate(call span, stated, size float64, refused bool) float64 {
	slowest := max(stated-rateRounding, stated/2)
	if size > 1 {
		return slowest
	}
	if fastest := stated + rateRounding; f.safe < 1/fastest || f.safe > 1/slowest {
		f.tooSoon, f.safe = 1/fastest, 1/slowest
	}
	switch gap := float64(call.lo - f.lastAccepted); {
	case f.lastAccepted == 0:
	case refused && bisect(f.tooSoon, f.safe) == f.safe: // it had held by luck
		f.tooSoon, f.safe = f.safe, min(f.safe*closeEnough, 1/slowest)
	case refused:
		f.tooSoon = bisect(f.tooSoon, f.safe)
	case gap < f.safe:
		f.safe = max(gap, f.tooSoon)
	}
	if !refused {
		f.lastAccepted = call.middle()
	}
	return 1 / bisect(f.tooSoon, f.safe)
}
