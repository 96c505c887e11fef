package learn

import "fmt"

const (
	// longestTrial is how long a step is tried at most, so that a lifted limit is
	// found within a minute of climbing.
	longestTrial = 10 * second
	// Steps double while they hold, up to these shares of the pace. A deep bucket
	// hides a step that is too large for long, so its steps stay smaller.
	largestStep, largestDeepStep = 1, 0.4
	// After a slow trial the step grows fourfold, up to largestSlowStep: at one call
	// a minute, a few calls must find a lifted limit.
	largestSlowStep = 8
	// climbTime is the least time in which the pace doubles. A refusal then comes
	// back before the pace is far beyond the one that was refused.
	climbTime = second * 2 / 5
	// A trial lasts a whole burst on a window, which refuses only once it is spent.
	// A bucket is measured between refusals, and needs no more than a part of one.
	bucketTrial = 0.4
	// Below knownGround times a rate that the server has delivered, the climb is
	// hardly slowed for the burst: a rate that has dropped often comes back.
	knownGround, knownGroundTrial = 0.7, 0.05
	// maxRate is the pace, in calls a second, that is as good as none.
	maxRate = 1e6
)

// rate explains refusals by a limit on the calls in a time. It stays at a base that
// held, and then climbs in steps until a call is refused. The zero rate holds nothing.
type rate struct {
	pace float64 // calls a second
	base float64
	step float64 // the share by which the pace next rises

	stayUntil int64 // the first step
	trial     int64 // the least time from one step to the next
	stepped   int64
	lastHeld  int64 // when a call last waited for the pace

	burst burst
	depth float64 // of the burst, at the best rate known
	run   run
	dry   mark // where the server last had nothing to give

	history rateHistory
}

// pacing is what was believed when a call left.
type pacing struct{ pace, proven float64 }

func gapOf(rate float64) int64 {
	if rate == 0 {
		return 0
	}
	return int64(float64(second) / rate)
}

func (r *rate) deep() bool { return r.depth >= deepBurst }

// begin starts a run at the given base with the call at next.
func (r *rate) begin(base float64, next mark, dryUntil int64) {
	r.base, r.pace, r.depth = base, base, r.burst.depth(base)
	r.stepped, r.lastHeld = next.at, next.at
	r.run, r.dry = newRun(next), mark{dryUntil, next.calls}
}

// start notes a call that leaves. Only one that waited for the pace puts it to the test.
func (r *rate) start(m mark, held bool, silence int64) pacing {
	p := pacing{r.pace, r.run.proven}
	r.run.add(m, r.depth)
	r.depth = r.burst.depth(max(r.base, r.run.proven))
	if held {
		r.lastHeld = m.at
		if m.at >= r.stayUntil && m.at-r.stepped >= r.trialTime() {
			r.climb(m.at, silence)
		}
	}
	return p
}

// trialTime is how long a step must hold before the next.
func (r *rate) trialTime() int64 {
	bursts := bucketTrial
	switch h := &r.history; {
	case h.outage:
		return 0
	case h.window:
		bursts = 1
	case r.pace < knownGround*h.peak:
		bursts = knownGroundTrial
	}
	return max(r.trial, min(int64(bursts*(r.depth-1)*float64(gapOf(r.pace))), longestTrial))
}

func (r *rate) climb(now, silence int64) {
	trial := now - r.stepped
	r.pace *= 1 + min(r.step, float64(trial)/float64(max(climbTime, silence*3/2)))
	r.stepped = now
	switch {
	case trial >= longestTrial/2:
		r.step = min(4*r.step, largestSlowStep)
	case r.deep():
		r.step = min(2*r.step, largestDeepStep)
	default:
		r.step = min(2*r.step, largestStep)
	}
}

// outgrown reports whether a bad spell is over: up to a call that it refused at the
// given pace, the server has taken far more than the rate predicts. What was measured
// in that spell, such as a burst, would only mislead.
func (r *rate) outgrown(refused mark, pace float64) bool {
	const timesBase, timesMean = 3, 1.25
	measured := r.history.spell.runs > futileRuns && refused.calls-r.dry.calls >= longRun
	return measured && pace > timesBase*r.base && r.dry.rateTo(refused) > timesMean*r.base
}

// ends is when the belief lapses unless it holds another call by then.
func (r *rate) ends() int64 {
	const idleGaps = 3
	return r.lastHeld + max(forgetAfter, idleGaps*gapOf(r.pace))
}

func (r *rate) expired(now int64) bool { return r.pace > maxRate || now > r.ends() }

func (r *rate) beliefs(now int64, all []Belief) []Belief {
	if r.pace == 0 || r.expired(now) {
		return all
	}
	return append(all, Belief{
		Kind: KindRate, Value: r.pace, What: fmt.Sprintf("%.3g calls a second", r.pace),
		Why: "faster calls were refused", Until: min(max(r.stayUntil, r.stepped+r.trialTime(), now), r.ends()),
	})
}
