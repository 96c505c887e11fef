package sched

import (
	"context"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/meter"
)

// Claim is one call's request for room. It is admitted to a lane, may wait there,
// and is granted, refused or cancelled. After a grant's release it can be admitted
// again, for another attempt.
type Claim struct {
	// What a cancel touches comes first: in a long queue it is not in the cache.
	group      *Group
	lane       *Lane
	prev, next *Claim
	wake       chan struct{}
	load       meter.Load
	deadline   int64 // the latest time to start, or meter.Never
	queuedAt   int64 // when it last began or ceased to wait
	waited     time.Duration
	refusal    error
	state      state
	priority   Priority
	byContext  bool // the deadline is the context's
	returning  bool // it was granted before, so a full queue lets it back in
	asleep     bool
	standsBy   bool // asleep, with no end but its deadline

	// Owner is for the caller and its gates. The scheduler never looks at it.
	Owner any

	seq     uint64
	arrived int64
	hold    meter.Hold
	// Until Wait has reported them.
	joined int64
	stall  meter.Hold

	// Once granted.
	gates     []Gate
	due       int64
	marks     []int64
	markSpace [6]int64
}

type state uint8

const (
	idle state = iota
	waiting
	granted
)

// Init makes a zero claim one for the lanes of a group. Until [Claim.Bound] is
// called it cannot wait. Init needs no lock.
func (c *Claim) Init(g *Group, load meter.Load, p Priority) { c.group, c.load, c.priority = g, load, p }

// Bound sets the deadline of a claim that does not wait yet: that of ctx, or the
// end of what earlier waits have left of maxWait if that is sooner. A negative
// maxWait is none. Bound needs no lock.
func (c *Claim) Bound(ctx context.Context, now int64, maxWait time.Duration) {
	c.deadline, c.byContext = meter.Never, false
	if maxWait >= 0 {
		c.deadline = clock.Add(now, max(maxWait-c.waited, 0))
	}
	if t, ok := ctx.Deadline(); ok {
		if end := c.group.shard.config.Clock.At(t); end <= c.deadline {
			c.deadline, c.byContext = end-1, true // at end itself, the context has ended
		}
	}
}

// Deadline returns the latest time to start, or meter.Never, and whether it is the
// context's.
func (c *Claim) Deadline() (at int64, byContext bool) { return c.deadline, c.byContext }

// CanWait reports whether queueing the claim is an option at all.
func (c *Claim) CanWait(now int64) bool { return c.deadline > now && c.group.shard.config.MaxQueue > 0 }

// Load returns what the claim asks for.
func (c *Claim) Load() meter.Load { return c.load }

// Priority returns the claim's priority.
func (c *Claim) Priority() Priority { return c.priority }

// Arrived returns when the claim first came to a lane.
func (c *Claim) Arrived() int64 { return c.arrived }

// Due returns when the claim should have been granted. If a timer was late, that
// is up to [MaxLate] before it was.
func (c *Claim) Due() int64 { return c.due }

// Lane returns the lane that the claim last came to.
func (c *Claim) Lane() *Lane { return c.lane }

// Gates returns the gates that granted the claim, for reading.
func (c *Claim) Gates() []Gate { return c.gates }

// Waiting reports whether the claim is in a lane.
func (c *Claim) Waiting() bool { return c.state == waiting }

// Granted reports whether the claim holds a grant.
func (c *Claim) Granted() bool { return c.state == granted }

// Hold returns what last held the claim.
func (c *Claim) Hold() meter.Hold { return c.hold }

// Estimate returns the earliest time at which a waiter can start, by its gates and
// the load ahead of it. It is 0 if nothing certain holds the claim.
func (c *Claim) Estimate(now int64) int64 {
	if c.state != waiting {
		return 0
	}
	until := c.lane.estimate(now, c, c.lane.loadAhead(c), false).Until
	if othersFirst := c.lane.place.index > 0; othersFirst && !c.hold.Guess {
		until = max(until, c.hold.Until)
	}
	return until
}

// Move takes a waiter to another lane of its group. It keeps its place in the
// order of arrival.
func (c *Claim) Move(now int64, to *Lane) {
	if c.state == waiting && to != c.lane {
		c.requeue(now, to, c.priority)
	}
}

// SetPriority changes the claim's priority. A waiter keeps its place in the order
// of arrival.
func (c *Claim) SetPriority(now int64, p Priority) {
	if c.state == waiting {
		c.requeue(now, c.lane, p)
	}
	c.priority = p
}

// SetLoad changes what a claim that holds no grant asks for. A waiter keeps its
// place in the order of arrival.
func (c *Claim) SetLoad(now int64, load meter.Load) {
	if c.state != waiting || load == c.load {
		c.load = load
		return
	}
	c.lane.withdraw(now, c)
	c.load = load
	c.lane.insert(c)
	c.group.shard.markStale(c.lane)
}

func (c *Claim) requeue(now int64, to *Lane, p Priority) {
	c.lane.withdraw(now, c)
	c.priority = p
	to.insert(c)
	c.group.shard.markStale(to)
}

// Refuse ends the claim's wait or sleep, or takes the place of its admission.
// [Claim.Wait] reports the cause and the hold.
func (c *Claim) Refuse(now int64, cause error, h meter.Hold) {
	if c.state == waiting {
		c.lane.withdraw(now, c)
	}
	c.refusal, c.hold = cause, h
	c.signal()
}

// Release ends a grant at every gate that gave it.
func (c *Claim) Release(now int64, how Ending) { c.ReleaseAndRefund(now, how, nil) }

// ReleaseAndRefund is [Claim.Release], but as [Unused] at the given gates.
func (c *Claim) ReleaseAndRefund(now int64, how Ending, unused []Gate) {
	for i, g := range c.gates {
		if slices.Contains(unused, g) {
			g.Release(now, c, c.marks[i], Unused)
		} else {
			g.Release(now, c, c.marks[i], how)
		}
		c.group.shard.Wake(g)
	}
	c.state = idle
}

// Cancel takes the claim out of its lane, or releases its grant, and refuses it
// with context.Canceled. It does nothing to a claim that has neither.
func (c *Claim) Cancel(now int64, how Ending) {
	if c.state == idle {
		return
	}
	if c.state == granted {
		c.Release(now, how)
	}
	c.Refuse(now, context.Canceled, c.hold)
}

// Remainder returns, after a release as [Open], a claim that can be released as
// [Closed] while this one is used again. It needs no lock.
func (c *Claim) Remainder() Claim {
	return Claim{group: c.group, load: c.load, gates: c.gates, marks: slices.Clone(c.marks), state: granted}
}

func (c *Claim) goesBefore(other *Claim) bool {
	return rank{c.priority, c.seq}.before(rank{other.priority, other.seq})
}

// countWait adds the wait that ends now to the claim's and the shard's.
func (c *Claim) countWait(now int64) {
	s, wait := c.group.shard, time.Duration(max(now-c.queuedAt, 0))
	c.waited, c.queuedAt, s.waited = c.waited+wait, now, SumWaits(s.waited, wait)
}

func (c *Claim) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}
