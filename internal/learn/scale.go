package learn

import "github.com/throttle/throttle/quota"

// scale is the ratio of what a quota loses to what we think we spend. It
// corrects estimates of cost, and allows for others who draw on a bucket.
type scale struct {
	ours, lost float64
	ahead      float64 // of ours, the calls in flight that readings already include
}

const scaleMemory = 1 - 1.0/64

func (s *scale) observe(ours, lost float64) {
	s.ours = s.ours*scaleMemory + ours
	s.lost = s.lost*scaleMemory + lost
}

// due returns how much of our spending a drop of the level is put down to. A reply that
// has overtaken others may show their spending too, and then their own replies show
// none. They explain only what the usual ratio does not, as they may not have arrived.
func (s *scale) due(e *ending, u quota.Unit, drop float64) float64 {
	own, out, before := amountIn(e.call.load, u), amountIn(e.flight, u), s.ahead
	overtaken := out * float64(e.call.beside-e.overlapped) / float64(max(e.flight.Calls, 1))
	excess := drop/(s.factor(u)/s.cushion(u)) - own
	s.ahead = min(max(min(overtaken, before+excess), before-own, 0), out)
	return max(own+s.ahead-before, 0)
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
	return max(s.cushion(u)*s.lost/s.ours, 1.0/8)
}

// cushion is the part of the factor that allows for calls that cost more than the average.
func (s *scale) cushion(u quota.Unit) float64 {
	if s.ours == 0 || u == quota.UnitCalls {
		return 1
	}
	return 1.15
}
