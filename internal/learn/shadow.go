package learn

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

// maxShadow is the longest window in which a second's rounding is worth saving.
const maxShadow = 15 * time.Minute

// shadow is our own log of the calls in a quota's window. A call has left any
// window one period after its reply, so while the log explains all that the
// server counts, it knows the next opening better than a reset in whole seconds.
type shadow struct {
	rule    meter.Rule
	log     meter.Meter
	trusted bool // the tracker's reset came from here
	useless bool // it misled us, or the server's resets are precise
}

// observe logs a call, and returns the next opening if the log explains the reading.
func (s *shadow) observe(now int64, call Ticket, r *quota.Reading, inFlight int64, refused bool) (int64, bool) {
	s.useless = s.useless || refused && s.trusted || r.Reset > 0 && r.Reset%time.Second != 0
	s.trusted = false
	switch {
	case r.Window > 0:
		s.rule.Period = r.Window
	case r.Remaining == r.Limit-1 && r.Reset > time.Second: // our call is alone in the window
		s.rule.Period = max(s.rule.Period, r.Reset)
	}
	if s.useless || refused || r.Limit <= 0 || s.rule.Period == 0 || s.rule.Period > maxShadow {
		return 0, false
	}
	s.rule.Algorithm, s.rule.Count = meter.SlidingLog, min(r.Limit, meter.MaxCount)
	explained := s.log.Remaining(&s.rule, call.sent)-1-inFlight <= r.Remaining
	s.log.Take(&s.rule, now, 1)
	return s.log.ReadyAt(&s.rule, now, inFlight, 1), explained
}
