package learn

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// longestGap bounds the time that a provider may ask to leave between calls.
	longestGap = 2 * time.Minute
	// timerGap is the gap below which timers are too coarse to space single calls.
	timerGap = 5 * second / 1000
)

// inferred is what refusals teach where no header explains them.
type inferred struct {
	traffic traffic
	ramp    slowStart
	holds   *holds // nil until a reply gives a reason to hold calls
}

// holds is the part of inferred that most quotas never need.
type holds struct {
	explanations
	next  int64 // no call leaves before it
	gap   int64 // the least that the provider says to leave between calls
	slots int64 // the cap on calls in flight that headers report, or 0

	keep     float64 // the share of the rate that is kept for high priority
	nextHigh int64   // when that share has room for another call
}

// evidence is what the rest of the Learner knows about a reply.
type evidence struct {
	floor     time.Duration // the wait that the server stated, or 0
	explained bool          // it is a refusal that a spent quota explains
	reported  bool          // it reports a quota
	slots     int64         // the cap on calls in flight that it reports, or quota.Unknown
	inFlight  int64         // the other calls that are out
}

// conclusion is what to do about a reply.
type conclusion struct {
	refusal bool          // a limiter refused the call
	pause   time.Duration // hold every call for so long, or for the floor if that is longer
	ready   bool          // after the pause, calls need not wait for a probe
	erratic bool          // the call may be refused again and again by bad luck alone
}

func newInferred(config *Config) (in inferred) {
	if config.FirstAlone || config.SlowStart {
		in.ramp = newSlowStart(0, widenAfter, !config.SlowStart)
	}
	return in
}

func (in *inferred) needHolds() *holds {
	if in.holds == nil {
		in.holds = new(holds)
	}
	return in.holds
}

func (in *inferred) check(now, inFlight int64, canWait bool) (h Hold) {
	if canWait {
		h = in.ramp.check(now, in.traffic.lastSent)
	}
	x := in.holds
	if x == nil {
		return h
	}
	if x.slots > 0 && inFlight >= x.slots {
		return Hold{Until: meter.Never, Reason: meter.ReasonSlots, Guess: true}
	}
	if full := x.cap.check(now, inFlight, in.traffic.callTime(now), x.silence()); full.Holds() {
		return full
	}
	if !h.Holds() && x.next > now {
		return Hold{Until: x.next, Reason: meter.ReasonPace, Guess: true}
	}
	return h
}

// start notes a call that leaves; inFlight includes it.
func (in *inferred) start(t *Ticket, due, inFlight, pausedUntil int64) {
	if t.beside = inFlight - 1; t.beside == 0 {
		in.wake(t, pausedUntil)
	}
	in.traffic.start(t)
	if x := in.holds; x != nil {
		in.observe(t.sent, t.seq, t.beside, 0)
		x.start(t, &in.traffic, due-max(x.next, pausedUntil) < gapOf(x.rate.pace)/2)
		x.space(t.sent, due)
		if x.rate.pace > 0 && in.ramp.full() {
			in.ramp.open() // the probe was not refused, and the pace holds the rest
		}
	}
	in.ramp.start(t.sent)
}

// space sets when the next call may leave. A late timer is made up for, but not
// where that would bring two calls closer than a limiter without a burst allows.
func (x *holds) space(sent, due int64) {
	paced := gapOf(x.rate.pace)
	if x.keep > 0 && paced > 0 {
		if sent < x.next {
			x.takeKept(sent, paced)
			return
		}
		paced = int64(float64(paced) / (1 - x.keep))
	}
	if gap := max(x.gap, paced); gap > 0 {
		x.next = max(x.next, due) + gap
	}
	if paced >= timerGap {
		x.next = max(x.next, sent+paced)
	}
}

// wake notes a call after a time with none in flight. After a long one, what
// refusals taught is stale; but a server that has refused gets a slow start.
func (in *inferred) wake(t *Ticket, pausedUntil int64) {
	h, x := &in.traffic, in.holds
	idle := t.sent - max(h.lastSent, h.lastSuccess, pausedUntil)
	if x != nil {
		idle = min(idle, t.sent-x.next)
	}
	if h.lastSent == 0 || idle > outageAfter {
		h.restart(mark{t.sent, h.calls})
	}
	if x == nil || idle <= forgetAfter || x.episode.open() {
		return
	}
	if x.rate.pace > 0 || x.cap.limit > 0 {
		in.ramp = newSlowStart(t.seq-1, widenAfter, false)
	}
	x.explanations = explanations{}
}

// observe shows the cap how many calls are out. Those that left up to answered have
// had time to be refused, as have those that have been out for long.
func (in *inferred) observe(now int64, seq uint64, inFlight, answered int64) {
	if x := in.holds; !x.cap.observe(inFlight, max(answered, now-x.silence())) {
		x.refuteCap(now, &in.traffic)
		in.ramp = newSlowStart(seq-1, min(x.silence(), widenAfter), false)
	}
}

func (in *inferred) abandon(t Ticket) {
	in.traffic.finish(t)
	in.traffic.calls--
	in.ramp.finish(t, false, false)
	if x := in.holds; x != nil && x.episode.resumed == t.sent {
		x.episode.resumed = 0 // it has not shown that the server takes calls again
	}
}

func (in *inferred) finish(now int64, t Ticket, seq uint64, r *Reply, e evidence) (c conclusion) {
	h := &in.traffic
	h.finish(t)
	if e.slots > 0 || e.slots == 0 && in.holds != nil {
		in.needHolds().slots = e.slots
	}
	if r.Gap > 0 {
		x := in.needHolds()
		x.gap = int64(min(r.Gap, longestGap))
		x.next = max(x.next, t.sent+x.gap)
	}
	tellsAll := false
	switch r.Outcome {
	case Accepted:
		tellsAll = e.reported || in.ramp.probe
		h.accepted(now, t)
		if x := in.holds; x != nil {
			x.accepted(now, t, r)
			in.observe(now, seq, e.inFlight+1, t.sent)
		}
	case Throttled, TooMany, Unavailable:
		h.calls--
		if c.refusal = true; !e.explained {
			c = in.refused(&refusal{Ticket: t, evidence: e, reply: r, now: now, order: seq, starting: in.ramp.doubling(now)})
		}
	}
	in.ramp.finish(t, !c.refusal, tellsAll)
	return c
}

func (in *inferred) refused(f *refusal) conclusion {
	x := in.needHolds()
	c := x.refused(f, &in.traffic)
	c.erratic = x.noise.erratic(f.now) || x.cap.limit > 0
	if x.cap.limit > 0 && c.ready || !c.refusal {
		in.ramp.open()
	}
	if x.episode.cut == f.order || !c.refusal {
		x.next = min(x.next, f.now+x.gap) // a pause takes over, or an outage holds nothing
	}
	return c
}

// paused notes that a pause has begun or grown. With explained, it is for a
// reported quota, so the first good reply after it will tell all.
func (in *inferred) paused(seq uint64, explained bool) {
	patience := widenAfter
	if in.holds != nil && in.holds.episode.open() && !explained {
		patience = min(in.holds.silence(), widenAfter)
	}
	in.ramp = newSlowStart(seq, patience, explained)
}

// retract takes back what the refusals since the last success have taught.
func (in *inferred) retract(now int64) {
	in.ramp.open()
	if x := in.holds; x != nil {
		x.retract()
		x.next = min(x.next, now+max(x.gap, gapOf(x.rate.pace)))
	}
}

func (in *inferred) beliefs(now int64, all []Belief) []Belief {
	all = in.ramp.beliefs(now, all)
	if in.holds != nil {
		all = in.holds.beliefs(now, all)
	}
	return all
}
