package throttle

import (
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
)

type load = meter.Load

// gate is one condition that a claim must meet: a limit, what replies taught,
// a store. The queue knows gates only through this interface.
type gate interface {
	// check says what holds c, were it next to go.
	check(now int64, c *claim) hold
	// earliest says what is certain to hold c if others go first.
	earliest(now int64, c *claim, ahead load) hold
	// take charges c and returns a mark for release.
	take(now int64, c *claim) int64
	release(now int64, c *claim, mark int64, how ending)
	stile() *turnstile
}

// ending is how a granted claim ends.
type ending uint8

const (
	unsent  ending = iota // nothing happened: refund everything
	done                  // the work is over: free the slots
	replied               // as done, but the body is still open
	closed                // after replied: free the slots that waited for the body
)

// hold is why a claim waits. The zero hold is none.
type hold struct {
	until  int64 // never if only another claim's end can lift it
	reason Reason
	limit  string
	guess  bool // it may lift sooner
}

func (h hold) holds() bool { return h.until != 0 }

// byServer reports whether the hold ends by a server's clock, which never sleeps.
func (h hold) byServer() bool { return h.reason == ReasonPause || h.reason == ReasonQuota }

// outlasts reports whether h says more than g about when a claim can go.
func (h hold) outlasts(g hold) bool {
	return h.holds() && (!g.holds() || h.until != never && (g.until == never || h.until > g.until))
}

// plan is the gates of a lane. It never changes, so a granted claim can be
// released against the plan it was charged by.
type plan struct {
	gates     []gate
	limits    []*limitGate
	holdsBody bool // a slot is held until the reply's body ends

	// With a store: its gate, and the limits as it is told of them.
	store       *storeGate
	globalStore *storeGate // the engine's, if the plan has a global limit
	draws       []share.Draw
	drawn       []*limit
}

// newPlan puts the learned gates first, so that estimates know of their pauses.
func newPlan(e *engine, learned []gate, limits []*limitGate) *plan {
	p := &plan{gates: learned}
	for _, g := range limits {
		if g.Algorithm == meter.Unlimited || g.outranked {
			continue
		}
		p.gates, p.limits = append(p.gates, g), append(p.limits, g)
		p.holdsBody = p.holdsBody || g.UntilClose
		if e.store != nil {
			p.draws = append(p.draws, share.Draw{Rule: &g.Rule, Key: g.key, Ordinal: g.ordinal, Global: g.global})
			p.drawn = append(p.drawn, g.limit)
			if g.global {
				p.globalStore = e.globalStore
			}
		}
	}
	if e.outer != nil {
		p.gates = append(p.gates, e.outer)
	}
	if e.store != nil && len(p.gates) > 0 {
		p.store = new(storeGate)
		p.gates = append(p.gates, p.store)
	}
	if p.globalStore != nil {
		p.gates = append(p.gates, p.globalStore)
	}
	return p
}

// exceeded returns a limit that c could not pass even if nothing were spent.
func (p *plan) exceeded(c *claim) *limit {
	for _, g := range p.limits {
		if !g.fits(c.load, c.priority) {
			return g.limit
		}
	}
	return nil
}

// limitGate is one instance of a configured or preset limit.
type limitGate struct {
	turnstile
	*limit
	key       string
	meter     meter.Meter
	divided   *meter.Meter // what went while the store was down, times the replicas
	held      int64        // under UntilReply, what is in flight and not yet in the meter
	outranked bool         // a preset's guess, which replies have replaced
}

func (g *limitGate) check(now int64, c *claim) hold {
	need := min(g.charge(c.load)+g.headroom(c.priority), g.Capacity())
	return g.holdUntil(now, g.meter.ReadyAt(&g.Rule, now, g.held, need))
}

func (g *limitGate) earliest(now int64, c *claim, ahead load) hold {
	if g.Algorithm == meter.Concurrency {
		return hold{}
	}
	need := g.charge(c.load) + g.headroom(c.priority)
	return g.holdUntil(now, g.meter.ReadyAt(&g.Rule, now, g.held+g.charge(ahead), need))
}

func (g *limitGate) holdUntil(now, ready int64) hold {
	switch {
	case ready <= now:
		return hold{}
	case g.Algorithm == meter.Concurrency:
		return hold{until: never, reason: ReasonSlots, limit: g.label, guess: true}
	default:
		return hold{until: ready, reason: ReasonLimit, limit: g.label}
	}
}

// checkDivided says what holds c if so many processes divide the limit.
func (g *limitGate) checkDivided(now int64, c *claim, replicas int64) hold {
	if g.divided == nil {
		g.divided = new(meter.Meter)
	}
	need := min(g.charge(c.load)*replicas+g.headroom(c.priority), g.Capacity())
	return g.holdUntil(now, g.divided.ReadyAt(&g.Rule, now, 0, need))
}

func (g *limitGate) take(now int64, c *claim) int64 {
	n := g.charge(c.load)
	if g.UntilReply && c.trip != nil {
		g.held += n
		return 0
	}
	if g.Algorithm == meter.TokenBucket && c.due < now {
		// Were a late timer charged, a small bucket would never reach its rate.
		now = min(now, g.meter.ReadyAt(&g.Rule, c.due, 0, n))
	}
	g.meter.Take(&g.Rule, now, n)
	return g.meter.Mark(&g.Rule)
}

func (g *limitGate) release(now int64, c *claim, mark int64, how ending) {
	if how == replied && g.UntilClose || how == closed && !g.UntilClose {
		return
	}
	n := g.charge(c.load)
	if c.weight > 0 && g.Algorithm == meter.Concurrency {
		g.divided.Refund(&g.Rule, now, 0, n*c.weight)
	}
	switch {
	case g.UntilReply && c.trip != nil:
		g.held -= n
		if how != unsent {
			g.meter.Take(&g.Rule, now, n)
		}
	case how == unsent, g.Algorithm == meter.Concurrency:
		g.meter.Refund(&g.Rule, now, mark, n)
	}
}

func (g *limitGate) rested(now int64) bool {
	return g.held == 0 && g.meter.Rested(&g.Rule, now) && (g.divided == nil || g.divided.Rested(&g.Rule, now))
}
