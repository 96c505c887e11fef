package learn

import "github.com/throttle/throttle/quota"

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
	return max(s.cushion(u)*s.lost/s.ours, 1.0/8)
}

// cushion is the part of the factor that allows for calls that cost more than the average.
func (s *scale) cushion(u quota.Unit) float64 {
	if s.ours == 0 || u == quota.UnitCalls {
		return 1
	}
	return 1.15
}
