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

	// RemindAt is for the goroutine to set. If that time is to come, it gets an update
	// then, even if nothing has changed.
	RemindAt int64
}

// Wait blocks until an admitted claim has left its lane or ctx ends. It keeps
// status up to date, and calls progress after each update, the last included. Wait
// takes the lock itself, and calls progress without it.
func (c *Claim) Wait(ctx context.Context, status *Status, progress func()) {
	var timer *time.Timer
	for {
		alarm := c.poll(status)
		progress()
		if !status.Waiting || ctx.Err() != nil {
			return
		}

		if status.RemindAt > status.Now {
			alarm = min(alarm, status.RemindAt)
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
func (c *Claim) Sleep(ctx context.Context, h meter.Hold, status *Status, progress func()) {
	s := c.group.shard
	s.DoNow(func(now int64) {
		c.hold, c.refusal = h, nil
		if h.Until > c.deadline || c.deadline == meter.Never && h.Until-now > MaxStall {
			c.refusal = ErrTooLong
			return
		}
		c.asleep, c.joined, c.queuedAt = true, now, now
		s.sleepers.insertBefore(c, nil)
	})
	defer s.DoNow(func(now int64) {
		if c.asleep {
			c.asleep = false
			s.sleepers.remove(c)
			c.countWait(now)
		}
	})
	c.Wait(ctx, status, progress)
}

// EndSleep cuts [Claim.Sleep] short.
func (c *Claim) EndSleep(now int64) {
	if c.asleep {
		c.hold.Until = min(c.hold.Until, now)
		c.signal()
	}
}

// poll fills in the status, and returns when to look again if nothing wakes it.
func (c *Claim) poll(status *Status) (alarm int64) {
	s := c.group.shard
	s.Lock()
	defer s.Unlock()
	now := s.config.Clock.Now()
	alarm = meter.Never
	if c.asleep && !c.standsBy {
		alarm = c.hold.Until
	} else if !c.byContext {
		alarm = c.deadline
	}
	if c.state == waiting && now >= alarm {
		if c.lane.CatchUp(now); c.state == waiting {
			c.Refuse(now, ErrTooLong, c.hold)
		}
	} else if c.standsBy && now >= alarm {
		c.refusal = ErrTooLong
	}

	status.Now, status.Refusal, status.Hold, status.Queued = now, c.refusal, c.hold, c.group.waiters
	status.Began, status.Ended, status.Stall = c.joined, 0, c.stall
	c.joined, c.stall = 0, meter.Hold{}
	status.Waiting = c.state == waiting || c.asleep && c.refusal == nil && now < alarm
	if status.Waiting && c.wake == nil {
		c.wake = make(chan struct{}, 1)
	}
	if !status.Waiting && !c.asleep {
		status.Ended = c.queuedAt
	}
	return alarm
}
