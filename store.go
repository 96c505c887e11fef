package throttle

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/limit"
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

// storeGate keeps a lane from asking the store what it has just refused. After a
// refusal only as many ask at once as it last had room for, so order is kept.
type storeGate struct {
	sched.GateState
	// The lane's limits, and the same as they were when the gate was made, for use
	// outside the lock. The engine's globalStore has none.
	limits []*limit.Gate
	drawn  []*limit.Limit
	draws  []share.Draw
	global *storeGate // the engine's, if one of the limits is global

	refusal     meter.Hold
	askAgain    int64      // when the refusal is checked with the store, at its end or sooner
	refused     meter.Load // what was refused
	refusedHigh bool       // and whether its priority was high
	window      int64      // how many may ask at once; 0 for any number
	asking      int64      // granted here, and not yet by the store
	awaited     int64      // those of them whose answer is on its way
	lastAsk     int64
}

func newStoreGate(limits []*limit.Gate, global *storeGate) *storeGate {
	g := &storeGate{limits: limits}
	for _, l := range limits {
		g.drawn = append(g.drawn, l.Limit)
		g.draws = append(g.draws, share.Draw{Rule: &l.Rule, Key: l.Key, Ordinal: l.Ordinal, Global: l.Global})
		if l.Global {
			g.global = global
		}
	}
	return g
}

// storeGateAmong returns a lane's own store gate, or nil.
func storeGateAmong(gates []sched.Gate) *storeGate {
	for _, g := range gates {
		if store, ok := g.(*storeGate); ok {
			return store
		}
	}
	return nil
}

// refuses reports whether the store's last refusal holds for c too. A smaller
// cost may fit, and so may high priority, for which a share can be kept.
func (g *storeGate) refuses(now int64, c *sched.Claim, ahead meter.Load) bool {
	need := c.Load().Plus(ahead)
	mayFit := need.Cost < g.refused.Cost || need.Output < g.refused.Output || c.Priority() == sched.High && !g.refusedHigh
	return g.askAgain > now && (g.refusal.Reason == meter.ReasonPause || !mayFit)
}

func (g *storeGate) Check(now int64, c *sched.Claim) meter.Hold {
	switch {
	case !c.CanWait(now) && !claimOf(c).inStore.sentBack:
		return meter.Hold{}
	case g.refuses(now, c, meter.Load{}):
		h := g.refusal
		h.Until, h.Guess = g.askAgain, h.Guess || g.askAgain < h.Until
		return h
	case g.window > 0 && g.awaited >= g.window && now < g.lastAsk+askPatience:
		return meter.Hold{Until: g.lastAsk + askPatience, Reason: g.refusal.Reason, Limit: g.refusal.Limit, Guess: true}
	default:
		return meter.Hold{}
	}
}

func (g *storeGate) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	if g.refuses(now, c, ahead) && !g.refusal.Guess {
		return g.refusal
	}
	return meter.Hold{}
}

func (g *storeGate) Take(now int64, c *sched.Claim) int64 {
	state := &claimOf(c).inStore
	state.asking, state.awaited, state.replicas = true, !state.unattended, 0
	if g.asking++; state.awaited {
		g.awaited++
		g.lastAsk = now
	}
	return 0
}

// Release is first called for the lane's own gate, which ends the ask at both.
func (g *storeGate) Release(now int64, sc *sched.Claim, _ int64, how sched.Ending) {
	c := claimOf(sc)
	g.endAsk(c)
	if c.inStore.replicas > 0 {
		for _, l := range g.limits {
			l.ReleaseShare(now, sc, c.inStore.replicas, how)
		}
	}
}

func (g *storeGate) endAsk(c *claim) {
	state := &c.inStore
	for _, g := range [...]*storeGate{g, g.global} {
		if g == nil || !state.asking {
			continue
		}
		if g.asking--; state.awaited {
			g.awaited--
		}
		c.tenant.shard.Wake(g)
	}
	state.asking, state.awaited = false, false
}

// accept takes the store's grant.
func (g *storeGate) accept(c *claim, s *sharedGrant) {
	g.endAsk(c)
	c.inStore.grant = s
}

// widen lets as many ask at once as the store has just had room for, or any
// number once nobody waits.
func (g *storeGate) widen(c *claim, a *share.Answer) {
	window := func(waiters int) int64 {
		if a.Draw < 0 || a.Down != nil || waiters == 0 {
			return 0
		}
		return max(a.Remaining/max(c.Load().Cost, 1), 1)
	}
	g.window = window(c.Lane().Len())
	if g.global != nil && g.global.window > 0 {
		g.global.window = window(c.tenant.shard.Queued())
	}
}

// sendBack refunds a claim that the store has refused, and admits it again.
func (g *storeGate) sendBack(now int64, c *claim, a *share.Answer) {
	c.Release(now, sched.Unused)
	c.inStore.sentBack = true

	h, at := g.holdFor(now, a), g
	if l := g.limitOf(a); l != nil && l.Global {
		at = g.global
	}
	ln := c.claimant().storeRefused(now, a, &h)
	at.refusal, at.askAgain, at.window = h, clock.Add(now, max(a.ValidFor(), time.Millisecond)), 1
	at.refused, at.refusedHigh = c.Load(), c.Priority() == sched.High
	c.admitLocked(now, ln)
}

// limitOf returns the limit that an answer is about, or nil.
func (g *storeGate) limitOf(a *share.Answer) *limit.Limit {
	if a.Draw < 0 || a.Draw >= len(g.drawn) {
		return nil
	}
	return g.drawn[a.Draw]
}

// holdFor is the store's refusal as a hold.
func (g *storeGate) holdFor(now int64, a *share.Answer) meter.Hold {
	h := meter.Hold{Until: clock.Add(now, max(a.RetryAfter, time.Millisecond)), Guess: !a.Certain}
	switch a.Cause {
	case share.ByLimit:
		h.Reason = meter.ReasonLimit
	case share.ByPause:
		h.Reason = meter.ReasonPause
	case share.ByQuota:
		h.Reason = meter.ReasonQuota
	case share.ByTurn:
		h.Reason = meter.ReasonTurn
	}
	if l := g.limitOf(a); l != nil && (a.Cause == share.ByLimit || a.Cause == share.ByTurn) {
		h.Limit = l.Label
	}
	return h
}

// holdToShare turns the yes of a store that is down into a refusal if c is beyond
// this process's share of a limit, and reports whether it did. It comes after the
// ask, so that a process which has spent its share still finds the store back.
func (g *storeGate) holdToShare(now int64, c *claim, a *share.Answer, take bool) bool {
	replicas := int64(a.Replicas)
	if a.Down == nil {
		for i, l := range g.limits {
			l.NoteStore(now, a.LeftOf(i)) // for an outage to start from
		}
	}
	if !a.OK || a.Down == nil {
		return false
	}
	var longest meter.Hold
	for i, l := range g.limits {
		if h := l.CheckShare(now, &c.Claim, replicas); h.Outlasts(longest) {
			longest, a.Draw = h, i
		}
	}
	if longest.Holds() {
		a.OK, a.Cause, a.RetryAfter = false, share.ByLimit, retryAfter(now, longest)
		if c.CanWait(now) && longest.Until == meter.Never {
			a.RetryAfter = slotPoll
		} else if c.CanWait(now) {
			a.RetryAfter = min(a.RetryAfter, time.Second)
		}
		return true
	}
	if take {
		for _, l := range g.limits {
			l.TakeShare(now, &c.Claim, replicas)
		}
		c.inStore.replicas = replicas
	}
	return false
}
