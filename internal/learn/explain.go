package learn

import "time"

const (
	// leastSilence allows for a busy machine, on which a quick refusal may be read late.
	leastSilence = second / 100
	// backoffDoublings bounds the growth of a provider's own backoff.
	backoffDoublings = 4
)

// explanations lets a cap, noise, a rate and an outage compete for refusals. A cap
// that is believed in has the first claim, then noise; what is left is a rate's.
type explanations struct {
	cap    capacity
	noise  noise
	rate   rate
	outage outage

	episode     episode
	byRate      bool    // the rate is to explain the episode
	before      rate    // as it was when the episode began
	unpaced     float64 // the most calls a second that passed for a second with no rate in force
	refusalTime int64   // how long refusals have lately taken at most
}

// refusal is a reply that no reported quota explains.
type refusal struct {
	Ticket
	evidence
	reply    *Reply
	now      int64
	order    uint64 // the reply's place among the Learner's events
	starting bool   // it comes while the first slow start is doubling the calls
}

// silence is the time after which a call that is still out was accepted: twice
// what a refusal takes.
func (x *explanations) silence() int64 { return max(2*x.refusalTime, leastSilence) }

// start notes a call that leaves. With held, it waited for the pace. The first
// call after a pause sets the rate as if the episode were over.
func (x *explanations) start(t *Ticket, h *traffic, held bool) {
	x.cap.start(*t)
	if e := &x.episode; e.refusals > 0 && e.resumed == 0 {
		if e.resumed = t.sent; x.byRate {
			x.rate, held, x.noise.excess = x.rateAfter(t.mark()), false, 0
			h.restart(t.mark())
			h.peak = 0
		}
	}
	if x.rate.pace == 0 {
		return
	}
	if t.pacing = x.rate.start(t.mark(), held, x.silence()); x.rate.expired(t.sent) {
		x.rate = rate{}
	}
}

func (x *explanations) rateAfter(next mark) rate {
	switch e := &x.episode; {
	case next.at < e.last+e.floor: // the wait was for another route, or is being tested
		return x.before
	case x.before.pace == 0 || e.pacing.pace == 0:
		return guessRate(e, x.refusalTime, next)
	default:
		return x.before.after(e, next)
	}
}

func (x *explanations) accepted(now int64, t Ticket, r *Reply) {
	x.episode.over = x.episode.over || !x.episode.stale(t)
	x.outage = outage{}
	x.noise.accepted(now, r.History.Refusals > 0)
}

// refused finds an explanation for a refusal, and says what follows from it.
func (x *explanations) refused(f *refusal, h *traffic) conclusion {
	x.refusalTime = max(f.now-f.sent, x.refusalTime-x.refusalTime/latencyMemory)
	switch {
	case f.reply.Outcome == TooMany:
		x.cap.told(f, h.callTime(f.now))
		return conclusion{refusal: true}
	case f.reply.Outcome == Unavailable && x.outage.explains(f, h, x.silence(), max(gapOf(x.rate.base), gapOf(x.before.base))):
		x.retract()
		return conclusion{}
	case x.cap.limit > 0 && !x.cap.stated:
		if x.cap.refused(f, h.callTime(f.now)) {
			return conclusion{refusal: true, ready: true, pause: f.reply.Exact}
		}
		x.refuteCap(f.now, h)
	}

	e := &x.episode
	chance := x.noise.refused(f.now, f.starting || f.floor > 0) && x.rate.pace == 0 && h.served()
	stale := e.stale(f.Ticket)
	if stale && (x.byRate || chance || e.refusals == 0) {
		return x.oldNews()
	}
	amidOthers := !x.byRate && f.inFlight > 0 // nothing has paused them, so they are likely to pass
	fresh := !stale && (amidOthers || e.endedBefore(f.now, f.Ticket, x.silence()))
	if (fresh || stale) && !chance && x.capMayExplain(f, h) {
		x.cap.find(f)
		return conclusion{refusal: true, ready: true, pause: f.reply.Exact}
	}
	switch {
	case stale: // the refusals of one flight have become too many for chance
		e.over = false
	case fresh:
		chance = x.beginEpisode(f, h) || chance
	default:
		e.tries++
		chance = chance && x.noise.proven(f.now)
	}
	e.refusals++
	e.last, e.floor, e.cut, e.resumed = f.sent, int64(f.floor), f.order, 0
	x.byRate = x.byRate || !chance
	return conclusion{refusal: true, ready: x.ready(), pause: x.pause(f, h.served())}
}

// oldNews counts the refusal of a call that left before the episode's latest news.
func (x *explanations) oldNews() conclusion {
	e := &x.episode
	if e.refusals > 0 {
		e.refusals++
	}
	return conclusion{refusal: true, ready: x.ready()}
}

// beginEpisode reports whether its refusal shows that slowing down is futile.
func (x *explanations) beginEpisode(f *refusal, h *traffic) bool {
	share, futile := x.rate.history.futile(x.rate.pace, x.unpaced)
	if futile {
		x.noise.prove(f.now, share)
		x.rate, x.unpaced = rate{}, 0
	} else if f.floor == 0 && x.rate.outgrown(f.mark(), f.pacing.pace) {
		x.rate = rate{}
	} else if from := h.recent[0]; x.rate.pace == 0 && f.sent-from.at >= second {
		x.unpaced = max(x.unpaced, from.rateTo(f.mark()))
	}
	x.episode = episode{first: f.mark(), pacing: f.pacing, recent: h.recent, lastSent: h.lastSent}
	x.before, x.byRate = x.rate, false
	return futile
}

// capMayExplain reports whether to think of a cap. A provider that names a backoff
// knows that its refusal is of another kind.
func (x *explanations) capMayExplain(f *refusal, h *traffic) bool {
	return f.reply.Backoff == 0 && x.cap.suspect(f, h)
}

// refuteCap leaves the refusals to a rate. One that climbed behind the cap proved nothing.
func (x *explanations) refuteCap(now int64, h *traffic) {
	x.cap.refute(now, h.callTime(now))
	x.noise.excess = max(x.noise.excess, strayExcess)
	if x.rate.pace > 0 {
		x.rate.begin(x.rate.base, mark{now, h.calls}, now)
	}
}

// ready reports whether the server is all but sure to take calls after the pause.
func (x *explanations) ready() bool {
	e := &x.episode
	if !x.byRate {
		return e.floor == 0
	}
	return e.tries == 0 && x.before.pace > 0 && (e.floor > 0 || !x.before.deep())
}

// pause is how long to hold every call after a refusal that names no time.
func (x *explanations) pause(f *refusal, served bool) time.Duration {
	e, r := &x.episode, f.reply
	repeats := max(e.tries, r.Refusals)
	switch {
	case f.floor > 0:
		return 0
	case r.Exact > 0:
		return r.Exact
	case r.Backoff > 0:
		return r.Backoff << min(repeats, backoffDoublings)
	case !served:
		return max(e.nextPause(f.now, firstPause, 0), patience(repeats))
	case !x.byRate && r.Refusals == 0 && f.inFlight > 0:
		return 0 // the calls that are out will show whether it was chance
	case !x.byRate:
		return time.Duration(strayPause << min(repeats, strayDoublings))
	case x.before.pace == 0:
		return e.nextPause(f.now, firstPause, firstPause)
	}

	// Without a burst, the refused call was only a little early. A bucket earns the
	// next call within a gap, and loses nothing while the other refusals come in.
	b := &x.before
	gap := gapOf(max(b.base, e.pacing.proven))
	first := gap / 2
	if b.deep() && gap < briskPause {
		first = max(gap*3/2, min(x.refusalTime, firstPause))
	}
	// A burst like the last is followed by a dry time like the last.
	if !b.history.told && float64(e.first.calls-b.dry.calls) <= 2*b.burst.calls {
		first = max(first, min(b.history.lastDry/3, longestPause))
	}
	return e.nextPause(f.now, max(first, strayPause), gap/2)
}

// retract takes back what the refusals since the last success have taught.
func (x *explanations) retract() {
	if x.episode.open() {
		x.rate = x.before
	}
	if !x.cap.stated && !x.cap.tested() {
		x.cap.limit = 0
	}
	x.episode, x.byRate, x.noise.excess = episode{cut: x.episode.cut}, false, 0
}

func (x *explanations) beliefs(now int64, all []Belief) []Belief {
	return x.outage.beliefs(now, x.noise.beliefs(now, x.cap.beliefs(now, x.rate.beliefs(now, all))))
}
