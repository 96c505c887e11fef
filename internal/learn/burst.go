package learn

const (
	// deepBurst is the depth from which a limiter saves up enough to forgive a pause
	// or a late timer. A shallower one judges each call by the one before.
	deepBurst = 3
	// markSpacing is how far apart a run's marks are, in bursts. Four then reach
	// back more than two bursts, which outlasts a window.
	markSpacing = 0.75
)

// burst is how many calls the server takes at once.
type burst struct {
	calls   float64 // that it took before its first refusal
	seconds float64 // in which they left
	least   float64 // what other evidence says that it is at least
}

// depth is the calls that the server had saved up, if it earns them at the given
// rate. One is always put down to the rate, as the first call goes alone.
func (b burst) depth(rate float64) float64 {
	return max(b.calls-max(rate*b.seconds, 1), b.least, 1)
}

// run is the calls since the last refusal.
type run struct {
	marks [5]mark // its first call, and recent ones from the oldest on
	// proven is the least rate that a bucket must have to take all these calls. It
	// leaves out what the bucket may have saved, which makes any short trial hold.
	proven float64
}

func newRun(first mark) run { return run{marks: [5]mark{first, first, first, first, first}} }

// add notes a call, for a bucket of the given depth.
func (r *run) add(m mark, depth float64) {
	for _, from := range r.marks {
		if earned := float64(m.calls-from.calls) + 1 - depth; m.at > from.at {
			r.proven = max(r.proven, earned/seconds(m.at-from.at))
		}
	}
	if last := len(r.marks) - 1; float64(m.calls-r.marks[last].calls) >= markSpacing*depth {
		copy(r.marks[1:], r.marks[2:])
		r.marks[last] = m
	}
}

// bestRate is the highest mean rate up to end, over at least so many calls.
func (r *run) bestRate(end mark, calls float64) (rate float64) {
	for _, from := range r.marks {
		if float64(end.calls-from.calls) >= calls {
			rate = max(rate, from.rateTo(end))
		}
	}
	return rate
}

// savings is the depth that a bucket of the given rate must have to take the calls
// up to the refused one.
func (r *run) savings(refused mark, rate float64) (depth float64) {
	const partOfRefused = 0.75 // the bucket held less than one call, but not nothing
	for _, from := range r.marks {
		depth = max(depth, float64(refused.calls-from.calls)+partOfRefused-rate*seconds(refused.at-from.at))
	}
	return depth
}

func seconds(d int64) float64 { return float64(d) / float64(second) }
