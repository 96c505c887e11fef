package throttle

import (
	"time"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
)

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
	if !a.OK || a.Down == nil || replicas <= 1 {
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
