// Package learn works out from replies how fast an API may be called. It has no
// lock, no goroutine and no clock; times are those of package meter.
//
// A Learner joins three parts. A tracker follows each quota that headers
// report. The pacer finds a rate from refusals that no header explains. The
// ramp lets calls out a few at a time while nothing is known.
package learn

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

const (
	second = int64(time.Second)

	// MaxPause bounds any wait that a server asks for.
	MaxPause = 31 * 24 * time.Hour

	maxTrackers = 16
	// drainGap separates calls that waited out a pause, so they leave in order.
	drainGap = int64(10 * time.Microsecond)
	// maxQuotaJitter is small because a contested reset is a race: among clients
	// that share it, one that comes back seconds late finds nothing left.
	maxQuotaJitter = 100 * time.Millisecond
)

// Config is how the user wants reported quotas to be used.
type Config struct {
	Spread      bool    // space calls evenly until the reset
	Headroom    float64 // share of each quota to leave alone
	Coordinated bool    // a store divides the quota among its users
	// Jitter returns a random time somewhat above a server's floor.
	Jitter func(floor time.Duration) time.Duration
}

// Load is an amount of work in each unit that quotas count.
type Load struct{ Calls, Cost, Output int64 }

// Plus returns the sum of two loads.
func (l Load) Plus(m Load) Load { return Load{l.Calls + m.Calls, l.Cost + m.Cost, l.Output + m.Output} }

// Minus returns the difference of two loads.
func (l Load) Minus(m Load) Load {
	return Load{l.Calls - m.Calls, l.Cost - m.Cost, l.Output - m.Output}
}

func (l Load) in(u quota.Unit) float64 {
	switch u {
	case quota.UnitCost:
		return float64(l.Cost)
	case quota.UnitOutput:
		return float64(l.Output)
	default:
		return float64(l.Calls)
	}
}

// Cause is why a call must wait.
type Cause uint8

// The causes. The zero Cause means that it need not.
const (
	Paused  Cause = iota + 1 // after a refusal
	Spent                    // a reported quota has no room
	Probing                  // another call is finding out
	Paced                    // calls are being spaced
	Crowded                  // too many are in flight
)

// Hold says until when a call must wait, and why.
type Hold struct {
	Until int64 // meter.Never if only a reply can end the wait
	Cause Cause
	Guess bool   // a reply may end the wait sooner
	Name  string // the quota or limit, if the server named it
}

// Ticket is a Learner's note of a call in flight.
type Ticket struct {
	sent int64
	// seq orders sends and replies, which may share an instant.
	seq uint64
}

// Learner holds what replies have taught about calls that share a quota.
type Learner struct {
	config *Config

	seq      uint64
	flight   Load
	lastUsed int64
	trackers []*tracker
	pacer    pacer
	ramp     ramp

	pause  Hold
	stated int64 // the end of the pause as far as the server asked for it
	// Calls that arrived before reopened have waited for a pause or a reset.
	reopened, drainAt int64
}

// New returns a Learner. With probe, its first call goes alone.
func New(config *Config, probe bool) Learner {
	l := Learner{config: config}
	if probe {
		l.ramp.restart(0, true)
	}
	return l
}

// Check says what holds a call that arrived at the given time and is next to
// go. A call that cannot wait is not held for the sake of a probe.
func (l *Learner) Check(now, arrived int64, need Load, canWait bool) Hold {
	var h Hold
	if l.pause.Until > now {
		h = l.pause
	}
	for _, t := range l.trackers {
		h = longer(h, t.check(now, need, l.flight))
	}
	if h.Cause != 0 {
		return h
	}
	if h = l.ramp.check(now, l.flight.Calls, canWait); h.Cause != 0 {
		return h
	}
	next := l.pacer.next
	if arrived < l.reopened {
		next = max(next, l.drainAt)
	}
	if next > now {
		return Hold{Until: next, Cause: Paced, Guess: true}
	}
	return Hold{}
}

// Earliest returns what is certain to hold a call that has others ahead of it.
func (l *Learner) Earliest(now int64, need, ahead Load) Hold {
	var h Hold
	if l.pause.Until > now {
		h = l.pause
	}
	for _, t := range l.trackers {
		h = longer(h, t.earliest(now, need, ahead))
	}
	return h
}

// Start notes that a call leaves. It was due at the given time, which is before
// now if a timer fired late.
func (l *Learner) Start(now, due int64, load Load) Ticket {
	if l.flight.Calls == 0 {
		l.pacer.wake(now, l.lastUsed, l.pause.Until)
		l.ramp.wake(now, max(l.lastUsed, l.pause.Until))
	}
	l.seq++
	l.flight = l.flight.Plus(load)
	l.lastUsed = now
	l.drainAt = max(l.drainAt, due) + drainGap
	l.pacer.start(due)
	l.ramp.start(now)
	for _, t := range l.trackers {
		t.start(now, due, load, l.flight)
	}
	return Ticket{sent: now, seq: l.seq}
}

// Adopt takes over a call that another Learner started.
func (l *Learner) Adopt(t Ticket, load Load) Ticket { return l.Start(t.sent, t.sent, load) }

// Abandon forgets a call that did not reach this quota.
func (l *Learner) Abandon(t Ticket, load Load) {
	l.flight = l.flight.Minus(load)
	l.ramp.finish(t.seq)
	for _, q := range l.trackers {
		q.abandon(t)
	}
}

// Outcome is what became of a call, as far as its quota is concerned.
type Outcome uint8

// The outcomes.
const (
	Silent    Outcome = iota // no reply, or one that says nothing of quota
	Cached                   // the reply cost nothing
	Accepted                 // the limiter let it through
	Throttled                // the limiter refused it
	TooMany                  // refused for the number in flight
)

// Reply is the end of a call.
type Reply struct {
	Outcome  Outcome
	Readings []quota.Reading
	Wait     time.Duration // the server's floor, or 0
	Gap      time.Duration // to leave between calls from now on, or 0
	// For a refusal: the limit's name, how often this call was refused before, and
	// for want of a floor either the first of growing pauses or the exact pause.
	Limit          string
	Refusals       int
	Backoff, Exact time.Duration
}

// Finish learns from the end of a call. It reports whether those who wait may
// now have much longer to go.
func (l *Learner) Finish(now int64, t Ticket, load Load, r *Reply) (setback bool) {
	l.seq++
	l.flight = l.flight.Minus(load)
	l.lastUsed = now
	probe := l.ramp.finish(t.seq)
	spent := l.read(now, t, load, r)
	if r.Gap > 0 {
		l.pacer.gap = int64(min(r.Gap, maxBackoff))
		l.pacer.next = max(l.pacer.next, t.sent+l.pacer.gap)
	}

	switch r.Outcome {
	case Throttled:
		return l.refused(now, t, r, spent)
	case TooMany:
		l.ramp.crowded(t.seq, l.seq, l.flight.Calls)
	case Accepted:
		l.pacer.accepted(now, t)
	}
	if probe {
		l.ramp.widen(r.Outcome == Accepted)
	}
	if r.Outcome == Accepted {
		l.ramp.accepted()
	}
	if r.Wait > 0 {
		return l.Pause(now, r.Wait, r.Limit)
	}
	return spent != nil
}

// Pause holds every call for at least the floor that a server stated. It
// reports whether that prolongs the pause in force.
func (l *Learner) Pause(now int64, floor time.Duration, name string) bool {
	floor = min(floor, MaxPause)
	l.stated = max(l.stated, now+int64(floor))
	return l.hold(now, floor, l.config.Jitter(floor), name, false)
}

// hold pauses for the jittered time, unless the pause in force covers the floor:
// the longest of many draws would be no jitter at all.
func (l *Learner) hold(now int64, floor, jittered time.Duration, name string, cold bool) bool {
	if now+int64(floor) <= l.pause.Until {
		return false
	}
	l.pause = Hold{Until: now + int64(jittered), Cause: Paused, Name: name}
	l.reopened = l.pause.Until
	l.ramp.restart(l.seq, cold)
	return true
}

// read hands the readings to their trackers. It returns the one that is spent
// for longest, if any is.
func (l *Learner) read(now int64, t Ticket, load Load, r *Reply) (spent *tracker) {
	for i := range r.Readings {
		reading := &r.Readings[i]
		if reading.Unit == quota.UnitSlots {
			l.ramp.stated = max(reading.Limit, 0)
			continue
		}
		if reading.Remaining < 0 || repeated(reading, r.Readings) {
			continue
		}
		q := l.tracker(reading)
		q.observe(now, t, l.seq, reading, load, l.flight, r.Outcome == Throttled)
		if r.Outcome == Throttled && r.Wait > 0 {
			q.overrule(now+int64(min(r.Wait, MaxPause)), load)
		}
		if q.lacks(load) {
			l.reopened = max(l.reopened, q.resetAt)
			if spent == nil || q.resetAt > spent.resetAt {
				spent = q
			}
		}
	}
	l.trackers = slices.DeleteFunc(l.trackers, func(q *tracker) bool {
		return q.seq != l.seq && !q.unreported(t, load, r.Outcome)
	})
	return spent
}

// repeated reports whether a reading without a reset only repeats one that has it.
func repeated(r *quota.Reading, all []quota.Reading) bool {
	return r.Reset < 0 && slices.ContainsFunc(all, func(o quota.Reading) bool {
		return o.Reset >= 0 && o.Limit == r.Limit && o.Remaining == r.Remaining
	})
}

func (l *Learner) find(name string) *tracker {
	for _, t := range l.trackers {
		if t.name == name {
			return t
		}
	}
	return nil
}

func (l *Learner) tracker(r *quota.Reading) *tracker {
	t := l.find(r.Name)
	if t == nil {
		if len(l.trackers) == maxTrackers {
			l.trackers = slices.Delete(l.trackers, 0, 1)
		}
		t = newTracker(l.config, r)
		l.trackers = append(l.trackers, t)
	}
	return t
}

func (l *Learner) refused(now int64, t Ticket, r *Reply, spent *tracker) bool {
	floor, name := min(r.Wait, MaxPause), r.Limit
	if spent != nil && name == "" {
		name = spent.name
	}
	if floor <= 0 {
		floor = l.statedReset(now, r, spent)
	}
	if floor > 0 {
		l.stated = max(l.stated, now+int64(floor))
	}
	if spent != nil && floor > 0 {
		// The headers explain it, so there is no rate to find.
		floor = distrust(floor, r.Refusals)
		jittered := l.config.Jitter(floor)
		if spent.outrun || spent.rivals.present() || r.Refusals > 0 {
			jittered = floor + rand.N(min(floor/10, maxQuotaJitter)+1)
		}
		return l.hold(now, floor, jittered, name, true)
	}
	pause, fresh := l.pacer.refused(t, l.seq, floor, r)
	if !fresh && floor == 0 {
		return false
	}
	return l.hold(now, pause, l.config.Jitter(pause), name, false)
}

// statedReset is the wait that a refusal's readings imply, or 0.
func (l *Learner) statedReset(now int64, r *Reply, spent *tracker) time.Duration {
	if spent != nil {
		return spent.refillIn(now)
	}
	var wait time.Duration
	for _, reading := range r.Readings {
		if reading.Remaining < 0 && reading.Refill == quota.RefillAtReset {
			wait = max(wait, min(reading.Reset, MaxPause))
		}
	}
	return wait
}

// StatedUntil returns until when the server itself has said that no call will do.
func (l *Learner) StatedUntil() int64 {
	until := l.stated
	for _, t := range l.trackers {
		if t.rate == 0 && !t.guessed && t.lacks(Load{Calls: 1}) {
			until = max(until, t.resetAt)
		}
	}
	return until
}

// JustSpent reports whether the last reply's own reading left a quota without room.
func (l *Learner) JustSpent() bool {
	return slices.ContainsFunc(l.trackers, func(t *tracker) bool { return t.current.seq == l.seq && t.lacks(Load{Calls: 1}) })
}

// Outrun reports whether the last reply was a refusal because others were quicker.
func (l *Learner) Outrun() bool {
	return slices.ContainsFunc(l.trackers, func(t *tracker) bool { return t.seq == l.seq && t.outrun })
}

// Busy reports whether any call is in flight.
func (l *Learner) Busy() bool { return l.flight.Calls > 0 }

// PausedUntil returns the end of the latest pause.
func (l *Learner) PausedUntil() int64 { return l.pause.Until }

// Rested reports whether forgetting the Learner would cost no more than a probe.
func (l *Learner) Rested(now int64) bool {
	return l.flight.Calls == 0 && l.Earliest(now, Load{1, 1, 1}, Load{}).Cause == 0
}

// Quota is the state of one reported quota.
type Quota struct {
	Name             string
	Unit             quota.Unit
	Limit, Remaining int64
	ResetAt          int64
	Rate             float64 // units a second, if it returns steadily
	Latest           bool    // the last reply reported it
}

// Quotas calls yield with each reported quota.
func (l *Learner) Quotas(now int64, yield func(Quota)) {
	for _, t := range l.trackers {
		yield(Quota{t.name, t.unit, int64(t.size), int64(max(t.level(now), 0)), t.resetAt, t.rate * 1e9, t.seq == l.seq})
	}
}

// longer returns the hold that says more about when a call can go.
func longer(a, b Hold) Hold {
	if b.Cause != 0 && (a.Cause == 0 || a.Until == meter.Never || b.Until != meter.Never && b.Until > a.Until) {
		return b
	}
	return a
}
