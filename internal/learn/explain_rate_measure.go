package learn

import "math"

// This file sets a rate's base from an episode. The server was dry at its end, as
// it was at the end of the one before, so what it took in between, over that time,
// is at most its rate. That holds for buckets and windows alike.

const (
	// minRate is a call an hour, so that no rate holds a call beyond the longest stall.
	minRate = 1.0 / 3600
	// fewCalls are too few to measure by: a count is only sure to within one.
	fewCalls = 5
	// searchFrom is where a climb starts if the server has shown next to nothing. Too
	// fast costs a slow server one refusal; too slow costs a fast one seconds.
	searchFrom = 12
	// longDry is the dry time that no limit of some calls a second explains.
	longDry = 2 * second

	// The base is kept this far below the likeliest rate. Without a burst, the margin
	// must cover the jitter of single calls, and it widens with what a refusal costs.
	deepMargin, leastMargin, marginPerCall, widestMargin = 0.01, 0.02, 0.002, 0.06
	// firstCut is how far a refused base is lowered. It doubles each time, to a half.
	firstCut = 0.05
	// deepestFall bounds what an episode that names no time can take off the base. Up
	// to luckyTries of its tries may have failed by chance; each further one counts again.
	deepestFall, luckyTries = 3, 3

	// stayFactor is how many times a refusal's cost passes before the next is risked.
	// With a deep burst, a slow pace loses little and a refusal seldom comes alone.
	stayFactor, deepStayFactor = 50, 120
	// eagerStay shortens the stay while the rate is under half of what it has been.
	eagerStay = 0.33
	// longestStay leaves a minute of three to climb, should the limit be lifted.
	longestStay = 100 * second
	// trialsPerStay makes trials longer where refusals are dear.
	trialsPerStay = 16
	// The first step of a climb: at least, after a long dry time, and at most.
	finestStep, roughStep, coarsestStep = 0.025, 0.1, 0.5

	// A refusal at under futileShare of a rate just delivered, after more than
	// futileRuns bad runs, is none of a limiter's: that would have relented.
	futileShare, futileRuns = 0.4, 3
	// Runs that are too short to measure by only ever lower the base. Once that is at
	// spiralShare of what passed unpaced, chance is likelier than a drop of the limit.
	spiralShare = 0.01
	// A run of longRun calls measures a limiter well, so the next base holds. After
	// sparseRuns of them that were refused all the same, the same goes for a rate that
	// was delivered earlier.
	longRun, sparseRuns = 10, 2
)

// rateHistory is what earlier episodes have shown.
type rateHistory struct {
	rough   bool    // the base is a guess
	outage  bool    // it follows one long dry time, which may have been an outage
	window  bool    // the server stays dry for longer than a bucket would
	lastDry int64   // how long it last did
	told    bool    // and it named that wait, so a refusal that names none is of another kind
	peak    float64 // the best rate of late
	misses  int     // refusals in a row at the base

	// The last climb, and the call that ended it. With hoped, the present base rests
	// on that climb's proven rate.
	climb   run
	refused mark
	hoped   bool

	spell spell
}

// spell is the runs since one held for its whole stay.
type spell struct {
	runs            int
	tiny            bool    // the latest was too short to measure by
	sparse          int     // of them, long ones that were refused at the base
	best            float64 // the highest rate that one of them delivered
	calls, refusals int64
}

func (s *spell) add(m measurement, refusals int64) {
	if m.climbed && m.accepted >= stayFactor {
		*s = spell{}
	} else if s.runs++; s.runs > 1 { // the first may straddle a change of the limit
		s.calls, s.refusals = s.calls+m.accepted+refusals, s.refusals+refusals
		if !m.climbed && m.accepted >= longRun {
			s.sparse++
		}
		if m.accepted > 1 {
			s.best = max(s.best, m.mean)
		}
	}
	s.tiny = m.accepted < fewCalls
}

// futile reports whether a refusal at the given pace shows that slowing down is no
// use, and the share of calls that are refused anyway.
func (h *rateHistory) futile(pace, unpaced float64) (share float64, futile bool) {
	s := &h.spell
	dense := s.runs > futileRuns && pace < futileShare*s.best
	spiral := s.tiny && pace < spiralShare*unpaced
	sparse := s.sparse >= sparseRuns && pace < futileShare*h.peak
	return float64(s.refusals) / float64(max(s.calls, 1)), dense || sparse || spiral
}

// guessRate is the rate after a first episode, which ends with the call at next.
func guessRate(e *episode, refusalTime int64, next mark) rate {
	from, dry := e.recent[0], mark{e.dryUntil(), next.calls}
	if dry.calls <= from.calls {
		return rate{} // it took nothing, so there is nothing to go by
	}
	var r rate
	r.burst = burst{calls: float64(dry.calls - from.calls), seconds: seconds(e.lastSent - from.at)}
	// Four round trips make most bursts, and the calls of one cannot all be earned.
	r.burst.least = r.burst.calls * min(0.25, seconds(refusalTime)/max(r.burst.seconds, 1e-9))
	h := &r.history
	h.rough, h.window, h.lastDry = true, e.tries > 0 || e.rounded(), dry.at-e.first.at
	h.told = e.floor > 0
	h.outage = h.lastDry > longDry && (e.floor == 0 || e.floor > longestTrial)

	end := dry
	if e.rounded() {
		end.at = max(dry.at-second/2, from.at+e.floor)
	} else if e.floor == 0 && e.tries == 0 {
		end.at = next.at
	}
	base := max((1-leastMargin)*max(from.rateTo(end), e.recent[1].rateTo(end)), minRate)
	if r.burst.seconds >= 1 { // it was no mere burst
		h.peak = base
	}
	// The smaller the burst, the less it says of the rate.
	r.step = min(max(2/r.burst.calls, 2*finestStep), largestStep)
	if h.outage {
		r.step = largestStep
	}
	if shortestWait := e.floor == second || e.floor == 0 && e.tries == 0; h.outage || shortestWait && r.burst.calls < fewCalls {
		base = max(base, searchFrom)
	}
	r.begin(base, next, dry.at)
	return r
}

// measurement is what a run and the episode that ended it show.
type measurement struct {
	climbed  bool    // the refused call was above the base
	accepted int64   // between the two dry times
	mean     float64 // their rate
	likely   float64 // the server's rate, at a best guess
	dry      int64   // how long it was dry
	waste    int64   // how much of the episode it had calls to give
}

func (r *rate) measure(e *episode, next mark) measurement {
	h, end := &r.history, mark{e.dryUntil(), max(next.calls, r.dry.calls+1)}
	m := measurement{
		climbed: e.pacing.pace > r.base, accepted: end.calls - r.dry.calls,
		mean: r.dry.rateTo(end), dry: end.at - e.first.at, waste: (next.at - e.first.at) / 2,
	}
	if e.rounded() {
		m.waste = second
	}
	if (m.climbed || h.rough) && e.tries > 1 && seconds(e.last-e.first.at)*m.mean > 1 {
		h.window = true
	}

	// The mean is too low if the server had more to give than it could save: during
	// a climb, a rounded wait or a block. It is right if it never had.
	keptDry := !m.climbed && !e.rounded() && e.tries < 2 && (h.misses > 0 || e.refusals > 2 || e.floor > 0)
	if m.likely = m.mean; !keptDry {
		m.likely = max(m.mean, e.pacing.proven)
	}
	if r.deep() && h.window {
		if e.rounded() {
			end.at -= second / 2
		}
		m.likely = max(m.likely, r.dry.rateTo(end), r.run.bestRate(end, 2*r.depth))
	}
	m.likely = min(m.likely, e.pacing.pace)
	return m
}

// after returns the rate that follows an episode, which ends with the call at next.
func (r rate) after(e *episode, next mark) rate {
	m, h := r.measure(e, next), &r.history
	if e.floor == 0 && e.tries == 0 && e.pause > longDry {
		m.dry = e.pause // for all we know, it was dry for as long as we paused
	}
	surprise := m.dry > max(longDry, 4*h.lastDry) && (m.likely < r.base/deepestFall || m.dry > briskPause)
	h.outage, h.lastDry, h.told = surprise, m.dry, e.floor > 0
	h.spell.add(m, e.refusals)
	if surprise { // one long dry time may have been an outage; a second is a limit
		r.stayUntil, r.step, h.rough = 0, roughStep, true
		r.begin(r.base*(1-firstCut), next, e.dryUntil())
		return r
	}

	margin := deepMargin
	if !r.deep() {
		cost := float64(e.refusals) + seconds(m.waste)*m.likely
		margin = min(leastMargin+marginPerCall*cost, widestMargin)
	}
	// The first guess takes a burst to be a second's worth, if the wait was a second.
	longerWindow := h.rough && r.deep() && e.floor == second && float64(m.accepted) <= (1+firstCut)*r.burst.calls
	var base float64
	switch {
	case longerWindow:
		base = m.mean * (1 + firstCut)
	case m.climbed:
		base = r.raise(e, m, margin)
	default:
		base = r.lower(e, m, margin)
	}
	if m.accepted >= stayFactor {
		const peakMemory = 0.9 // of each long run, so that a lasting drop is accepted
		h.peak = max(peakMemory*h.peak, m.mean)
	}
	if e.floor == 0 { // our own pauses made the dry time as long as it was
		base = max(base, r.base/math.Pow(deepestFall, float64(max(e.tries-luckyTries, 1))))
	}
	base, h.rough = max(base, minRate), false
	r.plan(e, m, base, margin, next.at)
	r.begin(base, next, e.dryUntil())
	return r
}

// raise returns the base after a step was refused. It is no lower than one that held.
func (r *rate) raise(e *episode, m measurement, margin float64) float64 {
	h := &r.history
	h.misses = 0
	held := 0.0
	if !h.rough || r.deep() && e.floor > 0 && m.dry <= longDry {
		held = r.base
	}
	h.climb, h.refused, h.hoped = r.run, e.first, e.pacing.proven > (1+firstCut)*m.mean
	if e.pacing.proven < (1+firstCut)*r.base {
		const fading = 0.8 // of a depth that keeps climbs from proving anything
		r.burst.least *= fading
		// A deep bucket would have saved what the stay left unused, so the mean would not rise.
		if r.burst.seconds >= 1 && !h.window && m.mean > (1+leastMargin)*r.base {
			r.burst.calls *= fading * fading
		}
	}
	return max(m.likely*(1-margin), held*(1-margin/2))
}

// lower returns the base after it was itself refused.
func (r *rate) lower(e *episode, m measurement, margin float64) float64 {
	h := &r.history
	base := e.pacing.pace * (1 - min(math.Ldexp(firstCut, h.misses), 0.5))
	// Without a burst, jitter refuses a call now and then, and a short run says little.
	jitter := !r.deep() && (e.rounded() || e.floor == 0 && h.misses == 0 && e.refusals <= 2)
	if !jitter || h.rough || e.tries > 1 || e.floor > second {
		base = min(base, m.likely*(1-margin))
	}
	if h.hoped && h.misses < 2 && (m.accepted >= fewCalls || !r.deep()) {
		// The climb drew on savings that we did not know of.
		const leastTrue = 0.6 // of the hoped rate; a block makes the mean far lower
		r.burst.least = max(r.burst.least, h.climb.savings(h.refused, max(base, leastTrue*r.base)))
	}
	h.misses++
	return base
}

// plan sets how long to stay at a new base, and how to climb from it.
func (r *rate) plan(e *episode, m measurement, base, margin float64, now int64) {
	const (
		mostRefusals = 3 // more in one episode come of a poor guess, not of every climb
		timesDoubt   = 3 // while the rate may be far higher, staying costs more than a test
		timesRun     = 8 // a base that fell far rests on its run, and stays in proportion
	)
	factor := float64(stayFactor)
	if r.deep() {
		factor = deepStayFactor
	}
	if base < r.history.peak/2 {
		factor *= eagerStay
	}
	gap, doubt := gapOf(base), max(1-base/e.pacing.pace-margin, 1e-3)
	stay := int64(factor*float64(min(e.refusals, mostRefusals)*gap) + min(factor, timesDoubt/doubt)*float64(m.waste))
	if !m.climbed && base < r.base*(1-3*firstCut) {
		stay = min(stay, timesRun*m.accepted*gap)
	}
	longest := longestStay
	if max(m.dry, m.waste) < max(longDry, gap) { // a test is cheap, so the more doubt, the sooner
		longest = int64(float64(longest) * (1 - doubt) * (1 - doubt))
	}
	stay = min(stay, max(longest, 2*gap))
	r.stayUntil, r.trial = now+stay, stay/trialsPerStay
	r.step = min(max(float64(gap)/float64(stay), finestStep), coarsestStep)
}
