package throttle

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/throttle/throttle/internal/share"
)

// slotPoll is how often a claim looks for a slot of its process's share.
const slotPoll = 10 * time.Millisecond

type settlement = share.Settlement

// sharedGrant is what a claim holds in the store.
type sharedGrant struct {
	claim  share.Claim
	answer share.Answer
}

// settle ends the grant, if there is one. It does so even if ctx has ended.
func (s *sharedGrant) settle(ctx context.Context, c *claim, how settlement) {
	if s != nil {
		s.send(ctx, c.domain.engine, how) // apart, so that how is allocated only here
	}
}

func (s *sharedGrant) send(ctx context.Context, e *engine, how settlement) {
	how.Ticket = s.answer.Ticket
	if health := e.store.Settle(context.WithoutCancel(ctx), &s.claim, &how); health.Down != nil || health.Corrupt != nil {
		e.noteHealth(ctx, health)
	}
}

// ask puts a claim that its own process has granted to the store.
func (c *claim) ask(ctx context.Context, p *plan, cost int64, waits bool) *sharedGrant {
	s := &sharedGrant{claim: share.Claim{
		Scope: c.owner.name, Draws: p.draws, Cost: cost, Output: c.load.Output,
		High: c.priority == PriorityHigh, Waits: waits,
	}}
	if waits && c.deadline != never {
		s.claim.Patience = time.Duration(max(c.deadline-c.domain.engine.clock.now(), 1))
	}
	c.trip.describe(&s.claim)
	s.answer = c.domain.engine.store.Take(ctx, &s.claim)
	return s
}

// confirm reports whether a granted claim may go. If the store refuses it, the
// claim is refunded and back in the queue, or refused there.
func (c *claim) confirm(ctx context.Context) (bool, error) {
	d, e := c.domain, c.domain.engine
	if c.plan.store == nil {
		return true, nil
	}
	s := c.ask(ctx, c.plan, max(c.load.Cost, 1), c.canWait(e.clock.now()))

	d.Lock()
	now, g, live := e.clock.now(), c.plan.store, c.state == granted
	failedClosed := !s.answer.OK && s.answer.Down != nil
	if live {
		c.divide(now, c.plan, &s.answer, true)
	}
	ok := live && c.accept(s)
	switch {
	case ok:
		g.open(c, &s.answer, c.lane.size)
		if all := c.plan.globalStore; all != nil && all.window > 0 {
			all.open(c, &s.answer, d.queued)
		}
	case live && ctx.Err() == nil && !failedClosed:
		if i := s.answer.Draw; i >= 0 && i < len(c.plan.draws) && c.plan.draws[i].Global {
			g = c.plan.globalStore
		}
		g.refusal, g.window = c.plan.refusal(now, &s.answer), 1
		g.refused, g.high = c.load, c.priority == PriorityHigh
		if c.trip != nil && g.refusal.limit == "" {
			g.refusal.limit = c.trip.lane.quota.label("")
		}
		c.trip.heed(now, &s.answer)
		c.releaseLocked(now, unsent)
		c.requeued = true
		c.trip.laneFor(now, c).admit(now, c)
	}
	d.serve(now)
	d.Unlock()

	if !live && s.answer.OK {
		s.settle(ctx, c, settlement{Unsent: true})
	}
	if ctx.Err() != nil && !s.answer.OK {
		return false, contextError(ctx)
	}
	e.noteHealth(ctx, s.answer.Health)
	if live && failedClosed {
		return false, c.storeError(s.answer.Down)
	}
	return ok, nil
}

// divide holds a claim that a store which is down lets go to this process's
// share of each limit. It comes after the ask, so that a process which has spent
// its share still finds out that the store is back. It reports a refusal.
func (c *claim) divide(now int64, p *plan, a *share.Answer, take bool) bool {
	replicas := int64(a.Replicas)
	if !a.OK || a.Down == nil || replicas <= 1 {
		return false
	}
	var longest hold
	for i, g := range p.limits {
		if h := g.checkDivided(now, c, replicas); h.outlasts(longest) {
			longest, a.Draw = h, i
		}
	}
	if longest.holds() {
		a.OK, a.Cause, a.RetryAfter = false, share.ByLimit, longest.retryAfter(now)
		if c.canWait(now) && longest.until == never {
			a.RetryAfter = slotPoll
		} else if c.canWait(now) {
			a.RetryAfter = min(a.RetryAfter, time.Second)
		}
		return true
	}
	if take {
		for _, g := range p.limits {
			g.divided.Take(&g.Rule, now, g.charge(c.load)*replicas)
		}
		c.weight = replicas
	}
	return false
}

// accept takes the store's answer under the lock, and reports whether the claim may go.
func (c *claim) accept(s *sharedGrant) bool {
	if !s.answer.OK {
		return false
	}
	c.plan.store.release(0, c, 0, done)
	c.shared = s
	return true
}

func (p *plan) refusal(now int64, a *share.Answer) hold {
	h := hold{until: plus(now, max(a.RetryAfter, time.Millisecond)), guess: !a.Certain}
	switch a.Cause {
	case share.ByLimit:
		h.reason = ReasonLimit
	case share.ByPause:
		h.reason = ReasonPause
	case share.ByQuota:
		h.reason = ReasonQuota
	case share.ByTurn:
		h.reason = ReasonTurn
	}
	if a.Draw >= 0 && a.Draw < len(p.drawn) && (a.Cause == share.ByLimit || a.Cause == share.ByTurn) {
		h.limit = p.drawn[a.Draw].label
	}
	return h
}

func (c *claim) storeError(down error) error {
	err, _ := errors.AsType[*Error](c.refusal(ErrStoreDown, hold{}))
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
	if now, last := e.clock.now(), e.corruptAt.Load(); now-last >= int64(time.Minute) && e.corruptAt.CompareAndSwap(last, now) {
		e.report(ctx, slog.LevelWarn, "store holds a corrupt value", Event{Kind: EventStoreCorrupt, Err: h.Corrupt})
	}
}
