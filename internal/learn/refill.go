package learn

import (
	"github.com/throttle/throttle/quota"
)

// refill finds the rate of a quota whose dialect says that it returns steadily.
type refill struct {
	// An earlier reading. Spending moves a bucket's reset, but not a window's.
	remaining float64
	resetAt   int64
	isWindow  bool
}

// observe returns the rate in units a nanosecond, or 0 if there is none.
func (f *refill) observe(now int64, call Ticket, r *quota.Reading, size, rate float64, refused bool) float64 {
	missing := size - float64(r.Remaining)
	switch {
	case r.Refill != quota.RefillSteadily || r.Limit <= 0 || f.isWindow:
		return 0
	case r.Window > 0:
		return size / float64(r.Window)
	case r.Reset < 0 && rate == 0:
		return size / float64(blindRefill)
	case r.Reset < 0 && refused:
		return max(0.8*rate, size/float64(30*blindRefill))
	case r.Reset <= 0 || missing <= 0:
		return rate
	}

	resetAt, slack := now+int64(r.Reset), int64(r.Reset)/8
	if now >= f.resetAt || float64(r.Remaining) > f.remaining {
		f.remaining, f.resetAt = float64(r.Remaining), resetAt
	}
	if f.remaining-float64(r.Remaining) >= max(size/4, 2) && resetAt-f.resetAt < slack && slack > now-call.sent {
		f.isWindow = true
		return 0
	}
	return missing / float64(r.Reset)
}

// scale is the ratio of what a quota loses to what we think we spend. It
// corrects estimates of cost, and allows for others who draw on a bucket.
type scale struct{ ours, lost float64 }

const scaleMemory = 1 - 1.0/64

func (s *scale) observe(ours, lost float64) {
	s.ours = s.ours*scaleMemory + ours
	s.lost = s.lost*scaleMemory + lost
}

// suspect starts from a first reading, which also shows spending before ours.
func (s *scale) suspect(ours, missing float64) {
	const mostError = 4 // of an estimate; any more is put down to the past
	switch {
	case ours == 1: // no estimate was made
		s.ours, s.lost = 1.0/8, missing/8
	case missing > ours:
		s.ours, s.lost = ours/8, min(missing, mostError*ours)/8
	}
}

func (s *scale) factor(u quota.Unit) float64 {
	if s.ours == 0 {
		return 1
	}
	if u == quota.UnitCalls {
		return max(s.lost/s.ours, 1)
	}
	const cushion = 1.15 // for calls that cost more than the average
	return max(cushion*s.lost/s.ours, 1.0/8)
}
