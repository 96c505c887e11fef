package learn

import (
	"slices"
	"time"

	"github.com/throttle/throttle/quota"
)

const (
	// LongestStall is the longest standstill that a call sits out unless its caller
	// says otherwise: an hourly quota, with time to spare.
	LongestStall = 65 * time.Minute
	// Attempts is how often a call is sent where nothing gives hope.
	Attempts = 8
)

// streak is the refusals since the last success. It decides whether a call that has
// used its attempts should go on: yes, if there is reason to expect an opening.
type streak struct {
	since int64 // the first of them, or 0

	// The latest refusal and success, in the Learner's order of events.
	refusal, success uint64

	length int32
	served bool // the quota has ever let a call through
	// shared says that a second call was refused too, so the first is not at fault.
	shared bool
}

// History is what a call's earlier attempts met. The caller keeps it from one
// Change to the next Reply. The zero History is that of a first attempt.
type History struct {
	// Refusals counts them, but for races lost to other clients and hourly tests.
	Refusals int
	last     uint64 // the latest of them
}

func (s *streak) accept(seq uint64) { *s = streak{served: true, refusal: s.refusal, success: seq} }

// refuse takes in a refusal, and says what its call should do.
func (s *streak) refuse(now int64, seq uint64, r *Reply) Advice {
	// Since this call was last refused, others have got through and none was refused.
	singledOut := s.refusal == r.History.last && s.success > s.refusal
	stubborn := r.History.Refusals+1 >= Attempts
	s.shared = s.shared || s.length >= Attempts && s.refusal != r.History.last
	if s.refusal, s.length = seq, s.length+1; s.since == 0 {
		s.since = now
	}
	// A reset of a second or less may be one that has passed, rounded up.
	namesReset := slices.ContainsFunc(r.Readings, func(r quota.Reading) bool { return r.Reset > time.Second })
	hope := (s.served || namesReset) && now-s.since < int64(LongestStall)
	switch {
	case !stubborn:
		return Retry
	case !hope || singledOut:
		return GiveUp
	case !s.shared:
		return StepAside
	default:
		return Retry
	}
}
