package throttle

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
)

// With a store, a claim is first granted by this process and then put to the store,
// outside the lock. A refusal refunds it and returns it to its place in the queue.

const (
	// slotPoll is how often a claim looks for a slot of its process's share.
	slotPoll = 10 * time.Millisecond
	// askPatience is how long claims wait for the answer to one that went before.
	askPatience = int64(time.Second)
)

// storeState is where a claim stands with the store.
type storeState struct {
	grant      *sharedGrant
	replicas   int64 // if it went on this process's share of the limits, or 0
	sentBack   bool  // the store has refused it before
	asking     bool  // the store has yet to answer
	awaited    bool  // and others wait for that answer
	unattended bool  // a reservation before its Wait, which alone asks the store
}

// sharedGrant is what a claim holds in the store.
type sharedGrant struct {
	claim  share.Claim
	answer share.Answer
}

// takeSharedGrant returns the grant, or nil, for the caller alone to settle.
func (c *claim) takeSharedGrant() *sharedGrant {
	s := c.inStore.grant
	c.inStore.grant = nil
	return s
}

// settle ends the grant, if there is one. It does so even if ctx has ended.
func (s *sharedGrant) settle(ctx context.Context, e *engine, how share.Settlement) {
	if s != nil {
		s.send(ctx, e, how) // apart, so that how is allocated only here
	}
}

func (s *sharedGrant) send(ctx context.Context, e *engine, how share.Settlement) {
	how.Ticket = s.answer.Ticket
	if health := e.store.Settle(context.WithoutCancel(ctx), &s.claim, &how); health.Down != nil || health.Corrupt != nil {
		e.noteHealth(ctx, health)
	}
}

// ask puts a claim that its own process has granted to the store.
func (c *claim) ask(ctx context.Context, g *storeGate, cost int64, waits bool) *sharedGrant {
	e := c.engine()
	s := &sharedGrant{claim: share.Claim{
		Draws: g.draws, Cost: cost, Output: c.Load().Output, High: c.Priority() == sched.High, Waits: waits,
	}}
	if deadline, _ := c.Deadline(); waits && deadline != meter.Never {
		s.claim.Patience = time.Duration(max(deadline-e.clock.Now(), 1))
	}
	c.claimant().describe(&s.claim)
	s.answer = e.store.Take(ctx, &s.claim)
	return s
}

// confirm reports whether a granted claim may go. If the store refuses it, the
// claim is refunded and back in the queue, or refused there.
func (c *claim) confirm(ctx context.Context) (bool, error) {
	e, g := c.engine(), storeGateAmong(c.Gates())
	if g == nil {
		return true, nil
	}
	s := c.ask(ctx, g, max(c.Load().Cost, 1), c.CanWait(e.clock.Now()))
	a := &s.answer
	failedClosed, cancelled := !a.OK && a.Down != nil, false
	c.locked(func(now int64) {
		if cancelled = !c.Granted(); cancelled {
			return
		}
		if g.holdToShare(now, c, a, true); a.OK {
			g.accept(c, s)
			g.widen(c, a)
		} else if ctx.Err() == nil && !failedClosed {
			g.sendBack(now, c, a)
		}
	})

	if cancelled && a.OK {
		s.settle(ctx, e, share.Settlement{Unsent: true})
	}
	if ctx.Err() != nil && !a.OK {
		return false, contextError(ctx)
	}
	e.noteHealth(ctx, a.Health)
	if failedClosed && !cancelled {
		return false, c.storeError(a.Down)
	}
	return a.OK && !cancelled, nil
}

func (c *claim) storeError(down error) error {
	err, _ := errors.AsType[*Error](c.refusal(ErrStoreDown, meter.Hold{}))
	err.detail = down
	return err
}

// noteHealth tells of a change in how the store is doing.
func (e *engine) noteHealth(ctx context.Context, h share.Health) {
	switch down := h.Down != nil; {
	case e.storeDown.Load() == down || !e.storeDown.CompareAndSwap(!down, down):
	case down:
		e.report(ctx, slog.LevelWarn, "store is down, using the fallback", Event{Kind: EventStoreDown, Err: h.Down})
	default:
		e.report(ctx, slog.LevelInfo, "store is back", Event{Kind: EventStoreUp})
	}
	if h.Corrupt == nil {
		return
	}
	if now, last := e.clock.Now(), e.corruptAt.Load(); now-last >= int64(time.Minute) && e.corruptAt.CompareAndSwap(last, now) {
		e.report(ctx, slog.LevelWarn, "store holds a corrupt value", Event{Kind: EventStoreCorrupt, Err: h.Corrupt})
	}
}
