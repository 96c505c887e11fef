package learn

const (
	// raceTime is the scale on which a shared quota is drawn down. It outlasts the
	// rounding of a reset, so the last client to wake still finds its part, and is
	// too short for a rival that never slows down to gain much.
	raceTime = float64(second)
	minShare = 1.0 / 16
	// maxCrowd is the most spending in a first reading that is put down to clients
	// that started together with us, rather than to the past.
	maxCrowd = 32
)

// rivals follows how much of a counted quota others spend.
type rivals struct {
	ours, theirs float64 // over about the last two windows
	seen         float64 // of theirs, since the tracker's ceiling was set
	crowd        float32 // clients suspected from the first reading
	earlier      bool    // the first reading showed spending that was not ours
}

// rebase notes that the tracker has a new ceiling.
func (r *rivals) rebase() { r.seen = 0 }

// observe takes in what has surely gone, since the ceiling was set, to others.
func (r *rivals) observe(foreign, size float64, uncharged bool) {
	r.crowd = 0
	if !uncharged {
		r.ours++
	}
	if foreign > r.seen {
		r.theirs += foreign - r.seen
		r.seen = foreign
	}
	if r.ours+r.theirs > 2*size {
		r.ours, r.theirs = r.ours/2, r.theirs/2
	}
}

func (r *rivals) suspect(foreign float64) {
	if r.earlier = foreign >= 1; r.earlier && foreign <= maxCrowd {
		r.crowd = 8
	}
}

// possible reports whether anyone else has ever been seen to spend the quota.
func (r *rivals) possible() bool { return r.earlier || r.theirs > 0 }

func (r *rivals) present() bool { return r.theirs >= 1 && r.theirs > r.ours/32 }

func (r *rivals) share() float64 { return max(r.ours/(r.ours+r.theirs), minShare) }

// allow reports whether one more call stays within our part of the level.
func (r *rivals) allow(level, inFlight, size float64, expired bool) bool {
	if !r.present() {
		return inFlight*float64(r.crowd) < level
	}
	if expired {
		return false
	}
	part := r.share() * level
	if inFlight == 0 {
		// Each of the others gets a turn before our next call arrives.
		return part >= 1.1 || level > size/4
	}
	return inFlight+1 <= part
}

// gap is the time to leave after a call, given the time left until the reset.
func (r *rivals) gap(level, left float64) float64 {
	if !r.present() {
		return 0
	}
	return min(raceTime, left/4) / max(r.share()*level, 1)
}
