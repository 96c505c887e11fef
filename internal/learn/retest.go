package learn

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// retestAfter is how long a hold beyond the longest stall stands untested.
	retestAfter = int64(time.Hour)
	// retestPatience is how long other calls wait for the test's reply, rather than
	// fail. It allows for a slow reply.
	retestPatience = int64(time.Minute)
)

// retest keeps one wrong reply, such as a reset in 30 days, from blocking a quota
// for that long. Such a hold fails every call anyway, so one call an hour goes
// in spite of it. If that call is accepted, the hold is dropped.
type retest struct {
	heard int64  // the last reply, or the last test
	call  uint64 // the ticket of the test in flight, or 0
	prior int64  // what heard was before that test
}

// applies reports whether the hold is long enough to be tested. Spacing that the
// user asked for is not the server's word, and stands.
func (r *retest) applies(h Hold) bool {
	return h.Until-r.heard > int64(LongestStall) && h.Until != meter.Never && h.Reason != meter.ReasonPace
}

// shorten ends a long hold at the time of its next test.
func (r *retest) shorten(now int64, h Hold) Hold {
	if !r.applies(h) {
		return h
	}
	if r.awaited(now) {
		return Hold{Until: r.heard + retestPatience, Reason: meter.ReasonProbe, Limit: h.Limit, Guess: true}
	}
	if h.Until, h.Guess = r.heard+retestAfter, true; h.Until <= now {
		return Hold{}
	}
	return h
}

// inDoubt reports whether a long hold would be about to be tested, or being tested.
func (r *retest) inDoubt(now int64) bool { return r.due(now) || r.awaited(now) }

func (r *retest) awaited(now int64) bool { return r.call != 0 && now < r.heard+retestPatience }

// due reports cheaply whether a call that leaves now may be a test.
func (r *retest) due(now int64) bool { return now >= r.heard+retestAfter }

func (r *retest) start(t Ticket) { r.call, r.prior, r.heard = t.seq, r.heard, t.sent }

func (r *retest) abandon(t Ticket) {
	if r.call == t.seq {
		r.call, r.heard = 0, r.prior
	}
}

// finish reports whether the call was a test.
func (r *retest) finish(now int64, t Ticket) bool {
	r.heard = now
	if r.call != t.seq {
		return false
	}
	r.call = 0
	return true
}
