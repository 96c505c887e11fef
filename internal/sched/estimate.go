package sched

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// MaxStall is the longest standstill that a claim without a deadline sits out:
	// an hourly quota, with time to spare.
	MaxStall = int64(65 * time.Minute)
	// reviewBatch is the number of waiters whose deadlines are checked, on average,
	// for each change of order in a lane.
	reviewBatch = 64
)

// loadAhead is the load in the lane that goes before c, which may be in it or not.
func (ln *Lane) loadAhead(c *Claim) (sum meter.Load) {
	if ln.Len() == 0 {
		return sum
	}
	own := c.priority.index()
	for i := own + 1; i < priorities; i++ {
		sum = sum.Plus(ln.lists[i].load)
	}
	return sum.Plus(ln.lists[own].loadBefore(c))
}

func (ln *Lane) estimateNewcomer(now int64, c *Claim) meter.Hold {
	return ln.estimate(now, c, ln.loadAhead(c), true)
}

// estimate returns what is certain to hold c if nobody ahead of it cancels.
// A newcomer also comes after one turn of each lane that shares a gate.
func (ln *Lane) estimate(now int64, c *Claim, ahead meter.Load, newcomer bool) (longest meter.Hold) {
	from := now
	for _, g := range ln.gates {
		before := ahead
		if newcomer {
			before = before.Plus(lineAt(g).loadAhead(ln, c.priority))
		}
		h := g.Earliest(from, c, before)
		if h.Guess {
			continue
		}
		longest = meter.Longer(longest, h)
		if h.Reason == meter.ReasonPause {
			from = h.Until // those ahead sit it out too
		}
	}
	return longest
}

// hopeless reports whether c cannot start in time, given what is known to hold it.
func (ln *Lane) hopeless(now int64, c *Claim, known meter.Hold) bool {
	if c.deadline != meter.Never {
		return known.Until > c.deadline
	}
	if ln.group.shard.config.Patient || known.Until-now <= MaxStall {
		return false
	}
	// A long queue is fine for as long as it moves.
	if head := ln.head(); head != nil && head.priority >= c.priority && ln.stall.Until-now > MaxStall {
		return true
	}
	return ln.estimate(now, c, meter.Load{}, false).Until-now > MaxStall
}

// giveUpAt is when a head that has no deadline, and waits for another claim to
// end, will have stood still for too long.
func (ln *Lane) giveUpAt(c *Claim, h meter.Hold, at *waitState) int64 {
	if h.Until != meter.Never || c.deadline != meter.Never || ln.group.shard.config.Patient {
		return meter.Never
	}
	return max(at.line.formed, at.lastGrant) + MaxStall
}

// review refuses the waiters behind the head that can no longer start in time.
//
// That takes a pass over the lane. Unless forced, a lane of 640 is therefore
// reviewed on every tenth call only, which keeps the cost of a call constant.
func (ln *Lane) review(now int64, force bool) {
	if ln.changes++; ln.bounded == 0 || !force && ln.changes*reviewBatch < ln.size {
		return
	}
	ln.changes = 0
	var ahead meter.Load
	head := ln.head()
	for c := range ln.Waiters() {
		if c != head {
			if known := ln.estimate(now, c, ahead, false); ln.hopeless(now, c, known) {
				c.Refuse(now, ErrTooLong, known)
				continue
			}
		}
		ahead = ahead.Plus(c.load)
	}
}
