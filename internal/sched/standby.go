package sched

import "github.com/throttle/throttle/internal/meter"

// StandBy has a claim wait outside every lane, for another that may do its work. It
// is among the sleepers until [Claim.StandDown]. [Claim.Wait] returns then, or when
// the claim is refused, as it is at its deadline. H says what the other waits for.
//
// The claim takes no room in the queue, but has its place in the order of arrival.
func (c *Claim) StandBy(now int64, h meter.Hold) {
	s := c.group.shard
	if c.seq == 0 {
		c.seq, c.arrived = s.next(), now
	}
	c.hold, c.refusal, c.joined, c.queuedAt = h, nil, now, now
	c.asleep, c.standsBy = true, true
	s.sleepers.insertBefore(c, nil)
}

// StandsBy reports whether the claim is between [Claim.StandBy] and [Claim.StandDown].
func (c *Claim) StandsBy() bool { return c.standsBy }

// StandDown ends [Claim.StandBy]. It does nothing to any other claim.
func (c *Claim) StandDown(now int64) {
	if c.standsBy {
		c.asleep, c.standsBy = false, false
		c.group.shard.sleepers.remove(c)
		c.countWait(now)
		c.signal()
	}
}

// Succeed gives a claim that is in no lane the place of another in the order of
// arrival, if that is earlier than its own.
func (c *Claim) Succeed(other *Claim) {
	if other.seq != 0 && other.seq < c.seq {
		c.seq, c.arrived = other.seq, other.arrived
	}
}
