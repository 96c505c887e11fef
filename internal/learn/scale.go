package learn

import "github.com/throttle/throttle/quota"

// scale is the ratio of what a quota loses to what we think we spend. It
// corrects estimates of cost, and allows for others who draw on a bucket.
type scale struct {
	recent ratio
	long   ratio   // for forecasts, which must not swing with the order of a burst's replies
	ahead  float32 // of ours, the calls in flight that readings already include
}

// ratio is two sums that fade together. They are small, as every quota has them.
type ratio struct{ ours, lost float32 }

func (r *ratio) add(ours, lost float64, memory float32) {
	r.ours, r.lost = r.ours*memory+float32(ours), r.lost*memory+float32(lost)
}

func (r ratio) value() float64 { return float64(r.lost) / float64(r.ours) }

const scaleMemory, longMemory = 1 - 1.0/64, 1 - 1.0/4096

func (s *scale) observe(ours, lost float64) {
	s.recent.add(ours, lost, scaleMemory)
	s.long.add(ours, lost, longMemory)
}

// toAverage turns an amount that was scaled by factor into what it is likely to cost.
func (s *scale) toAverage(u quota.Unit) float64 {
	if s.long.ours == 0 || s.long.lost <= 0 || u == quota.UnitCalls {
		return 1 / s.cushion(u)
	}
	return s.long.value() / s.factor(u)
}

// due returns how much of our spending a drop of the level is put down to. A reply that
// has overtaken others may show their spending too, and then their own replies show
// none. They explain only what the usual ratio does not, as they may not have arrived.
func (s *scale) due(e *ending, u quota.Unit, drop float64) float64 {
	own, out, before := amountIn(e.call.load, u), amountIn(e.flight, u), float64(s.ahead)
	overtaken := out * float64(e.call.beside-e.overlapped) / float64(max(e.flight.Calls, 1))
	excess := drop/(s.factor(u)/s.cushion(u)) - own
	ahead := min(max(min(overtaken, before+excess), before-own, 0), out)
	s.ahead = float32(ahead)
	return max(own+ahead-before, 0)
}

// suspect starts from a first reading, which also shows spending before ours.
func (s *scale) suspect(ours, missing float64) {
	const mostError = 4 // of an estimate; any more is put down to the past
	switch {
	case ours == 1: // no estimate was made
		s.recent.add(1.0/8, missing/8, 0)
	case missing > ours:
		s.recent.add(ours/8, min(missing, mostError*ours)/8, 0)
	}
}

func (s *scale) factor(u quota.Unit) float64 {
	if s.recent.ours == 0 {
		return 1
	}
	if u == quota.UnitCalls {
		return max(s.recent.value(), 1)
	}
	return max(s.cushion(u)*s.recent.value(), 1.0/8)
}

// cushion is the part of the factor that allows for calls that cost more than the average.
func (s *scale) cushion(u quota.Unit) float64 {
	if s.recent.ours == 0 || u == quota.UnitCalls {
		return 1
	}
	return 1.15
}
