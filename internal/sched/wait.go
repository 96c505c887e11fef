package sched

import (
	"context"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// Status is how a claim stands, for the goroutine that waits for it.
type Status struct {
	Now     int64
	Waiting bool
	// Refusal is why the claim may not go, or nil.
	Refusal error
	// Hold is what holds the claim, or held it last.
	Hold meter.Hold
	// Queued is the number of waiters in the claim's group.
	Queued int

	// Began is when the claim began to wait. It is reported once, and is else 0.
	Began int64
	// Ended is when it left its lane, or 0.
	Ended int64
	// Stall is a hold of [LongWait] or more. It is reported once, to one of the
	// claims that it holds.
	Stall meter.Hold
}

// Wait blocks until an admitted claim has left its lane or ctx ends, and returns
// how the claim then stands. It calls progress with each status on the way, the
// last included. Wait takes the lock itself, and calls progress without it.
func (c *Claim) Wait(ctx context.Context, progress func(Status)) Status {
	var timer *time.Timer
	for {
		status, alarm := c.poll()
		progress(status)
		if !status.Waiting || ctx.Err() != nil {
			return status
		}

		var rings <-chan time.Time
		if alarm != meter.Never {
			if timer == nil {
				timer = time.NewTimer(time.Duration(alarm - status.Now))
			} else {
				timer.Reset(time.Duration(alarm - status.Now))
			}
			rings = timer.C
		}
		select {
		case <-c.wake:
		case <-ctx.Done():
		case <-rings:
		}
	}
}

// Sleep is [Claim.Wait] outside every lane, until h ends. The time counts as
// waiting, and the claim is refused if it has not that long. A grant is kept.
func (c *Claim) Sleep(ctx context.Context, h meter.Hold, progress func(Status)) Status {
	s := c.group.shard
	s.Do(func() {
		now := s.config.Clock.Now()
		c.hold, c.refusal = h, nil
		if h.Until > c.deadline || c.deadline == meter.Never && h.Until-now > MaxStall {
			c.refusal = ErrTooLong
			return
		}
		c.asleep, c.joined, c.queuedAt = true, now, now
		s.sleepers.insertBefore(c, nil)
	})
	defer s.Do(func() {
		if c.asleep {
			c.asleep = false
			s.sleepers.remove(c)
			c.countWait(s.config.Clock.Now())
		}
	})
	return c.Wait(ctx, progress)
}

// poll returns the claim's status, and when to look again if nothing wakes it.
func (c *Claim) poll() (status Status, alarm int64) {
	s := c.group.shard
	s.Lock()
	defer s.Unlock()
	now := s.config.Clock.Now()
	alarm = meter.Never
	if c.asleep {
		alarm = c.hold.Until
	} else if !c.byContext {
		alarm = c.deadline
	}
	if c.state == waiting && now >= alarm {
		if c.lane.CatchUp(now); c.state == waiting {
			c.Refuse(now, ErrTooLong, c.hold)
		}
	}

	status = Status{Now: now, Refusal: c.refusal, Hold: c.hold, Queued: c.group.waiters, Began: c.joined, Stall: c.stall}
	c.joined, c.stall = 0, meter.Hold{}
	status.Waiting = c.state == waiting || c.asleep && c.refusal == nil && now < alarm
	if status.Waiting && c.wake == nil {
		c.wake = make(chan struct{}, 1)
	}
	if !status.Waiting && !c.asleep {
		status.Ended = c.queuedAt
	}
	return status, alarm
}
