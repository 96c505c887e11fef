package learn

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// inferred is what refusals teach where no header explains them.
type inferred struct {
	lastUsed int64
	pacer    pacer
	ramp     ramp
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
}

func newInferred(config *Config) (in inferred) {
	if config.FirstAlone {
		in.ramp.restart(0, true)
	}
	return in
}

func (in *inferred) check(now, inFlight int64, canWait bool) Hold {
	if h := in.ramp.check(now, inFlight, canWait); h.Holds() {
		return h
	}
	if in.pacer.next > now {
		return Hold{Until: in.pacer.next, Reason: meter.ReasonPace, Guess: true}
	}
	return Hold{}
}

// start notes a call that leaves; inFlight includes it.
func (in *inferred) start(t *Ticket, due, inFlight, pausedUntil int64) {
	if inFlight == 1 {
		in.pacer.wake(t.sent, in.lastUsed, pausedUntil)
		in.ramp.wake(t.sent, max(in.lastUsed, pausedUntil))
	}
	in.lastUsed = t.sent
	in.pacer.start(due)
	in.ramp.start(t.sent)
}

func (in *inferred) abandon(t Ticket) { in.ramp.finish(t.seq) }

func (in *inferred) finish(now int64, t Ticket, seq uint64, r *Reply, e evidence) (c conclusion) {
	in.lastUsed = now
	probe := in.ramp.finish(t.seq)
	if e.slots >= 0 {
		in.ramp.stated = e.slots
	}
	if r.Gap > 0 {
		in.pacer.gap = int64(min(r.Gap, maxBackoff))
		in.pacer.next = max(in.pacer.next, t.sent+in.pacer.gap)
	}
	switch r.Outcome {
	case Throttled:
		if !e.explained {
			c.pause, _ = in.pacer.refused(t, seq, e.floor, r)
		}
		c.refusal = true
		return c
	case TooMany:
		in.ramp.crowded(t.seq, seq, e.inFlight)
		c.refusal = true
	case Accepted:
		in.pacer.accepted(now, t)
	}
	if probe {
		in.ramp.widen(r.Outcome == Accepted)
	}
	if r.Outcome == Accepted {
		in.ramp.accepted()
	}
	return c
}

// paused notes that a pause has begun or grown. With explained, it is for a
// reported quota, so the first good reply after it will tell all.
func (in *inferred) paused(seq uint64, explained bool) { in.ramp.restart(seq, explained) }

// retract takes back what the refusals since the last success have taught.
func (in *inferred) retract(int64) {
	in.pacer.episode, in.ramp.window = episode{}, 0
}

func (in *inferred) beliefs(_ int64, all []Belief) []Belief {
	if in.pacer.rate > 0 {
		all = append(all, Belief{Kind: KindRate, Value: in.pacer.rate, What: "a rate", Why: "refusals", Until: in.lastUsed + forgetAfter})
	}
	return all
}
