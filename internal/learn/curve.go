package learn

import "math"

const (
	minRate = 1.0 / 120 // calls a second
	// The successes that a climb takes to reach its ceiling: as a rule, and just
	// after the server's rate has dropped, when it may well come back.
	plateau, eagerPlateau = 110, 18
	// step is how far below its ceiling a climb starts.
	step = 0.1
	// riskShare bounds the calls that a probe upward has in flight, and so may
	// get refused, as a share of the successes since the last refusal.
	riskShare = 1.0 / 80
)

// curve is the rate as a function of the successes since the last refusal. It
// starts below the last ceiling, flattens at it, and then probes upward ever
// faster. Counting in successes makes it fit any rate.
type curve struct {
	ceiling     float64
	plateau     float64
	provisional bool    // it rests on one long episode, which may have been an outage
	stated      bool    // the server names its waits
	first       bool    // it rests on the burst before the first refusal
	overshot    bool    // the curve before it was refused before it flattened
	accepted    float64 // the rate last measured

	// How many measurements in a row rest on few successes, and an early one of them.
	shortRuns int
	settled   float64
	falls     int // how many of them, after that one, were lower than the one before

	peak      float64 // the best rate that held
	sinceDrop float64 // successes since the rate fell well below it
}

// measurement is what the time between two episodes showed.
type measurement struct {
	successes   float64
	least, most float64 // the rate that was accepted, if the episode ended late or early
	likely      float64 // for a first measurement, the best guess between them
	refusedAt   float64 // the rate we had; 0 if we were not pacing
	waste       float64 // seconds of quota that an episode may cost
	refusals    float64
	stated      bool // the server named the wait
	long        bool // the episode lasted for seconds
}

func (c *curve) at(successes, roundTrip float64) float64 {
	daring := successes * riskShare / max(roundTrip, 1e-3)
	if c.provisional {
		return c.ceiling + 2*daring
	}
	x := (successes - c.plateau) / c.plateau
	rise := step * x * x * x
	if x < 0 && c.stated {
		rise /= 3 // a window keeps nothing of what we leave unused
	}
	return min(c.ceiling*(1+rise), max(1.25*c.ceiling+daring, c.peak))
}

// fit draws the next curve.
func (c *curve) fit(m measurement) {
	overshot := m.refusedAt > 0 && m.successes < max(min(c.plateau, plateau)/2, 4*c.ceiling*m.waste)
	// How many times an episode's cost to stay put: the surer the ceiling, the more.
	stay := 10.0
	if overshot {
		stay = 5
	} else if m.refusedAt > 0 && m.successes > c.plateau {
		stay = 20
	}
	c.ceiling = max(c.nextCeiling(m, overshot), minRate)
	if c.shortRuns++; m.successes > plateau/2 {
		c.shortRuns = 0
	} else if c.shortRuns == 2 { // the first may straddle a change
		c.settled, c.falls = m.least, 0
	} else if m.least < 0.95*c.accepted {
		c.falls++
	}
	c.provisional, c.overshot = m.refusedAt == 0 && m.long, overshot
	c.first = m.refusedAt == 0
	c.accepted, c.stated = m.least, m.stated

	if m.refusedAt > 0 && m.successes >= plateau/2 {
		c.peak = max(c.peak, m.least)
	}
	c.setPlateau(m.successes)
	// Where an episode costs much time or many refusals, have fewer of them.
	c.plateau = max(c.plateau, stay*c.ceiling*m.waste)
	if m.refusedAt > 0 && !overshot && c.plateau >= plateau {
		c.plateau = max(c.plateau, 50*(min(m.refusals, 6)-1))
	}
}

// cut lowers the ceiling after too few successes to measure by.
func (c *curve) cut(m measurement) {
	c.ceiling = min(c.ceiling, max(c.ceiling/2, 1.5*m.least, minRate))
	c.setPlateau(0)
}

func (c *curve) setPlateau(successes float64) {
	if c.ceiling > 0.6*c.peak {
		c.plateau, c.sinceDrop = plateau, 0
		return
	}
	c.plateau = min(eagerPlateau+c.sinceDrop/16, plateau)
	c.sinceDrop += successes
}

// nextCeiling is the best guess at the server's rate, which is at least what it
// accepted and less than what it refused.
func (c *curve) nextCeiling(m measurement, overshot bool) float64 {
	upper := max(min(1.02*m.most, 0.97*m.refusedAt), m.least)
	switch {
	case m.refusedAt == 0:
		return m.likely
	case overshot && !m.stated && m.refusals <= 2:
		return m.least * (1 - 0.5/m.successes)
	case overshot && c.first:
		return math.Sqrt(m.least * upper)
	case overshot && c.overshot:
		return upper * math.Pow(m.least/upper, 0.25)
	case overshot && m.stated:
		return max(min(m.most, 0.93*m.refusedAt), m.least)
	case !m.stated && m.successes > c.plateau && m.least > 1.03*c.accepted && !c.provisional:
		// What it accepts is still rising, so the average says little.
		return math.Sqrt(upper * max(m.refusedAt, upper))
	case m.stated:
		// A stated wait suggests a window, which refuses as soon as we are too fast.
		return max(min(1.2*m.most, 0.93*m.refusedAt), min(c.ceiling, 0.97*m.refusedAt), m.least)
	default:
		return upper
	}
}

// futile reports whether refusals seem to come at random. A limiter relents once
// we are below its rate, so the measurements would have stopped falling; and if
// its rate drops, they fall in a step or two.
func (c *curve) futile() bool { return c.shortRuns > 3 && c.falls > 2 && c.accepted < c.settled/3 }
