// Package learn works out from replies how fast an API may be called. It has no
// queue, lock, goroutine, clock or source of randomness: the time and a random
// number come in as arguments. Times are those of package meter.
//
// A [Learner] stands for the calls that share one quota. It joins three parts:
// what headers report, what is inferred from refusals that they do not explain,
// and the pause that follows a refusal. docs/learning.md explains the model.
package learn

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

const second = int64(time.Second)

// The values in which a Learner and a queue talk.
type (
	// Load is an amount of work.
	Load = meter.Load
	// Hold is why a call must wait, and until when.
	Hold = meter.Hold
)

// Config is what the user and the provider tell a Learner.
type Config struct {
	Spread   bool    // space calls evenly until the reset
	Headroom float64 // the share of each reported quota to leave alone
	// Keep, unless nil, returns the share of a quota that only calls of high priority
	// may use. What is inferred from refusals has the name "".
	Keep        func(quota string) float64
	Coordinated bool // a store divides the quota among its users

	FirstAlone bool // the first reply may report a quota, so the others wait for it
	SlowStart  bool // no limit is known in advance, so calls may start a few at a time
	Trusted    bool // the provider knows what its headers mean, so that is not put to the test
}

func (c *Config) keep(quota string) float64 {
	if c.Keep == nil {
		return 0
	}
	return c.Keep(quota)
}

// Learner holds what replies have taught about calls that share a quota.
type Learner struct {
	seq    uint64 // orders sends and replies, which may share an instant
	flight Load

	reported reported
	inferred inferred
	pause    pause
	streak   streak
	retest   retest
}

// Ticket is a Learner's note of a call in flight.
type Ticket struct {
	sent int64
	seq  uint64
	load Load

	served int64 // calls accepted before it left

	calls  int64 // that left before it
	beside int64 // calls that were out when it left
	pacing pacing
}

// New returns a Learner that knows nothing yet. It keeps the pointer.
func New(config *Config) Learner {
	return Learner{reported: reported{config: config}, inferred: newInferred(config)}
}

// Check says what holds a call that arrived at the given time and is next to
// go. A call that cannot wait is not held for the sake of a probe.
func (l *Learner) Check(now, arrived int64, need Load, canWait bool) Hold {
	if h := l.stated(now, need, canWait); h.Holds() {
		return l.retest.shorten(now, h)
	}
	h := meter.Longer(l.inferred.check(now, l.flight.Calls, canWait), l.pause.checkOrder(now, arrived))
	if l.inferred.holds != nil && !h.Holds() {
		return l.inferred.holds.checkKept(now, l.flight.Calls, l.reported.config.keep(""))
	}
	return h
}

// stated is the hold that rests on the server's word.
func (l *Learner) stated(now int64, need Load, canWait bool) Hold {
	return meter.Longer(l.pause.check(now), l.reported.check(now, need, l.flight, canWait))
}

// Earliest returns what is certain to hold a call that has others ahead of it.
func (l *Learner) Earliest(now int64, need, ahead Load) Hold {
	if l.retest.inDoubt(now) && l.retest.applies(l.stated(now, need, false)) {
		return Hold{}
	}
	return meter.Longer(l.pause.check(now), l.reported.earliest(now, need, ahead))
}

// Start notes that a call leaves. It was due at the given time, which is before
// now if a timer fired late.
func (l *Learner) Start(now, due int64, load Load) Ticket {
	l.seq++
	t := Ticket{sent: now, seq: l.seq, load: load}
	if l.retest.due(now) && l.retest.applies(l.stated(now, load, false)) {
		l.retest.start(t)
	}
	l.flight = l.flight.Plus(load)
	l.pause.start(due)
	if l.inferred.holds != nil {
		l.inferred.holds.keep = l.reported.config.keep("")
	}
	l.inferred.start(&t, due, l.flight.Calls, l.pause.until)
	l.reported.start(&t, due, l.flight)
	return t
}

// Adopt takes over a call that another Learner started and has abandoned.
func (l *Learner) Adopt(t Ticket) Ticket { return l.Start(t.sent, t.sent, t.load) }

// Abandon forgets a call that did not reach this quota.
func (l *Learner) Abandon(t Ticket) {
	l.flight = l.flight.Minus(t.load)
	l.retest.abandon(t)
	l.inferred.abandon(t)
	l.reported.abandon(t, l.flight)
}

// Finish learns from the end of a call, and says what that changed.
func (l *Learner) Finish(now int64, t Ticket, r *Reply) Change {
	l.seq++
	l.flight = l.flight.Minus(t.load)
	r.Refusals = min(r.History.Refusals, int(l.streak.length))
	tested := l.retest.finish(now, t)
	if tested && r.Outcome == Accepted {
		l.pause.lift(now)
		l.reported.forget()
	}
	read := l.reported.observe(now, t, l.seq, r, l.flight)

	// The wait that the server stated, in so many words or as a quota's reset.
	floor := min(r.Wait, MaxPause)
	if r.Outcome == Throttled && floor == 0 {
		floor = read.wait
	}
	explained := r.Outcome == Throttled && read.spent && floor > 0
	guess := l.inferred.finish(now, t, l.seq, r, evidence{
		floor: floor, explained: explained, reported: read.any, slots: read.slots, inFlight: l.flight.Calls,
	})

	change := Change{Refused: guess.refusal || explained, Spent: read.spent, Setback: read.spent || tested, Tested: tested}
	change.WasPaused = l.pause.until > now
	l.pause.reopenAt(read.resetAt)
	name := r.Limit
	if name == "" && change.Refused {
		name = read.name
	}
	if wait := max(floor, guess.pause); wait > 0 {
		if change.Refused && floor > 0 {
			wait = max(wait, distrust(floor, r.Refusals))
		}
		jittered := Jitter(wait, r.Random)
		if explained && (read.contested || r.Refusals > 0) {
			jittered = min(jittered, raceJitter(wait, r.Random))
		}
		if l.pause.extend(now, floor, wait, jittered, name) {
			if !guess.ready {
				l.inferred.paused(l.seq, explained)
			}
			change.Setback = true
		}
	}
	change.PausedUntil, change.History = l.pause.until, r.History
	switch {
	case r.Outcome == Accepted:
		l.streak.accept(l.seq)
	case change.Refused && !tested:
		l.advise(now, r, read.lostRace, &change)
		if change.Advice == GiveUp && guess.erratic && change.History.Refusals < unluckyAttempts {
			change.Advice = Retry
		}
	}
	if r.WantQuotas {
		l.reported.quotas(now, l.seq, func(q Quota) { change.Quotas = append(change.Quotas, q) })
	}
	return change
}

// advise says what a refused call should do next.
func (l *Learner) advise(now int64, r *Reply, lostRace bool, change *Change) {
	change.Advice, change.History.last = l.streak.refuse(now, l.seq, r), l.seq
	if !lostRace {
		change.History.Refusals++
	}
	if change.Advice == StepAside {
		change.BackAt = l.pause.openForOthers(now)
		change.PausedUntil = l.pause.until
	}
}

// Pause holds every call for at least a wait that the server stated elsewhere. It
// reports whether that prolongs the pause in force.
func (l *Learner) Pause(now int64, floor time.Duration, random float64) bool {
	floor, l.retest.heard = min(floor, MaxPause), now
	extended := l.pause.extend(now, floor, floor, Jitter(floor, random), "")
	if extended {
		l.inferred.paused(l.seq, false)
	}
	return extended
}

// Split returns a new Learner for routes that may alone be to blame for the pause,
// and hands the pause over to it. Served says whether they ever got through.
func (l *Learner) Split(now int64, served bool) Learner {
	side := New(l.reported.config)
	side.pause, side.retest.heard = l.pause, l.retest.heard
	side.streak = streak{since: l.streak.since, length: l.streak.length, served: served}
	l.pause.lift(now)
	return side
}

// Retract takes back what the refusals since the last success have taught,
// because they were about the routes that Split took away.
func (l *Learner) Retract(now int64) {
	l.inferred.retract(now)
}

// Forget drops every belief. The calls in flight still count, and one goes first.
func (l *Learner) Forget(now int64) {
	l.pause.lift(now)
	l.reported.forget()
	l.streak, l.retest = streak{served: l.streak.served}, retest{}
	l.inferred.holds = nil
	if l.inferred.ramp.open(); l.reported.config.FirstAlone {
		l.inferred.paused(l.seq, true)
	}
}

// StatedUntil returns until when the server itself has said that no call will do.
func (l *Learner) StatedUntil() int64 { return max(l.pause.stated, l.reported.spentUntil()) }

// Busy reports whether any call is in flight.
func (l *Learner) Busy() bool { return l.flight.Calls > 0 }

// Rested reports whether forgetting the Learner would cost no more than a probe.
func (l *Learner) Rested(now int64) bool {
	return l.flight.Calls == 0 && !l.pause.check(now).Holds() &&
		!l.reported.earliest(now, Load{Calls: 1, Cost: 1, Output: 1}, Load{}).Holds()
}

// Quotas calls yield with each reported quota. One whose reset has passed is taken
// to be full.
func (l *Learner) Quotas(now int64, yield func(Quota)) {
	for _, t := range l.reported.trackers {
		q := t.quota(now)
		if t.renewed(now) {
			q.Remaining = q.Limit
		}
		yield(q)
	}
}

// Beliefs returns all that the Learner holds calls to at present.
func (l *Learner) Beliefs(now int64) []Belief {
	all := l.inferred.beliefs(now, l.reported.beliefs(now, l.pause.beliefs(now, nil)))
	for i, b := range all {
		if stops := b.Kind == KindPause || b.Kind == KindQuota && b.Value < 1; stops && l.retest.applies(Hold{Until: b.Until}) {
			all[i].Until = max(l.retest.heard+retestAfter, now)
		}
	}
	return all
}

// Snapshot returns what Compare needs to know of the moment at which a call leaves.
func (l *Learner) Snapshot(now int64) Snapshot { return l.reported.snapshot(now) }

// Compare says whether a reply's readings are of the quotas that the Learner
// follows. The call left when the snapshot was taken, the given time ago.
func (l *Learner) Compare(now int64, then Snapshot, ago int64, readings []quota.Reading) Likeness {
	return l.reported.compare(now, then, ago, l.flight.Calls, readings)
}

// Fits reports whether the readings of a call that went by another Learner could
// be of the quotas that this one follows.
func (l *Learner) Fits(now int64, readings []quota.Reading) bool {
	return l.reported.fits(now, l.flight.Calls, readings)
}
