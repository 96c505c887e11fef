package learn

import (
	"slices"
	"time"

	"github.com/throttle/throttle/quota"
)

// LongestStall is the longest standstill that a call sits out unless its caller
// says otherwise: an hourly quota, with time to spare.
const LongestStall = 65 * time.Minute

// streak is the refusals since the last success. It says whether there is hope
// that they will end.
type streak struct {
	since  int64 // the first of them, or 0
	served bool  // the quota has ever let a call through
}

// note takes in a reply, and reports whether a refused call should keep its place.
func (s *streak) note(now int64, r *Reply, refused bool) (hopeful bool) {
	if r.Outcome == Accepted {
		s.since, s.served = 0, true
	}
	if !refused {
		return false
	}
	if s.since == 0 {
		s.since = now
	}
	// A reset of a second or less may be one that has passed, rounded up.
	namesReset := slices.ContainsFunc(r.Readings, func(r quota.Reading) bool { return r.Reset > time.Second })
	return (s.served || namesReset) && now-s.since < int64(LongestStall)
}
