package throttle

import (
	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/routes"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
)

// learnGate holds calls to what replies have taught about one quota.
type learnGate struct {
	sched.GateState
	*learn.Learner
	clock *clock.Clock
	id    quotaID
	group *routes.Group // unless the provider names the quota
	title string        // for logs
	whole bool          // it is the scope's, not one quota's
	flow  flow
	lanes int32 // that pass it
}

// time is the learner's time, which goes on while the machine sleeps.
func (g *learnGate) time(now int64) int64 { return now + g.clock.Slept.Load() }

// label names a limit that the server may have left unnamed.
func (g *learnGate) label(name string) string {
	switch {
	case name != "":
		return name
	case g.title != "":
		return g.title
	default:
		return defaultName
	}
}

// hold converts a learner's hold to the engine's time.
func (g *learnGate) hold(h meter.Hold) meter.Hold {
	if !h.Holds() {
		return meter.Hold{}
	}
	if h.Until != meter.Never {
		h.Until -= g.time(0)
	}
	h.Limit = g.label(h.Limit)
	return h
}

// laneName tells the quota from the scope's others. A key is shown only as a hash.
func (g *learnGate) laneName() string {
	name, key := g.label(""), g.id.key
	if g.group != nil {
		key = g.group.Key
	}
	if key == "" || key == g.id.name {
		return name
	}
	return name + "#" + fingerprint(key)
}

// stated is what the server's word holds the next call to. The gate may be nil.
func (g *learnGate) stated(now int64) meter.Hold {
	if g == nil {
		return meter.Hold{}
	}
	return g.hold(g.Stated(g.time(now)))
}

func (g *learnGate) Check(now int64, c *sched.Claim) meter.Hold {
	if c.Priority() == sched.High {
		return g.hold(g.CheckHigh(g.time(now), g.time(c.Arrived()), c.Load(), c.CanWait(c.Arrived())))
	}
	return g.hold(g.Learner.Check(g.time(now), g.time(c.Arrived()), c.Load(), c.CanWait(c.Arrived())))
}

func (g *learnGate) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	if c.Priority() == sched.High {
		return g.hold(g.EarliestHigh(g.time(now), c.Load(), ahead))
	}
	return g.hold(g.Learner.Earliest(g.time(now), c.Load(), ahead))
}

func (g *learnGate) Take(now int64, claim *sched.Claim) int64 {
	c := callOf(claim)
	f, due := &c.flight, g.time(c.Due())
	if now = g.time(now); g.group != nil {
		f.quota = c.scope.routes.Start(now, due, g.group, c.path, c.Load())
	} else {
		*f.ticket(g) = g.Start(now, due, c.Load())
	}
	f.taught = false
	return 0
}

func (g *learnGate) Release(_ int64, c *sched.Claim, _ int64, how sched.Ending) {
	if how == sched.Closed {
		return // the call has ended before
	}
	if f := &callOf(c).flight; !f.taught {
		g.Abandon(*f.ticket(g))
	}
}

func (g *learnGate) rested(now int64) bool { return g.Rested(g.time(now)) }

// flight is what the learn gates note of an attempt that they grant.
type flight struct {
	scope  learn.Ticket
	quota  routes.Call // only its Ticket, if the provider names the quota
	taught bool        // the learners have had the attempt's end
}

func (f *flight) ticket(g *learnGate) *learn.Ticket {
	if g.whole {
		return &f.scope
	}
	return &f.quota.Ticket
}

// storeName is the quota's name in a store.
func (g *learnGate) storeName() string { return string(g.appendStoreName(nil)) }

func (g *learnGate) appendStoreName(to []byte) []byte {
	key := g.id.key
	if g.group != nil {
		key = g.group.Key
	}
	return append(append(append(to, g.id.name...), 0), key...)
}

func (c *call) describe(to *share.Claim) {
	to.Scope, to.Quota, to.Learns, to.Route = c.scope.storeKey, c.lane.storeName, true, c.path.ID
}

// storeRefused returns the lane for a call that the store has sent back. A pause
// that another route earned in another process may not concern this one.
func (c *call) storeRefused(now int64, a *share.Answer, h *meter.Hold) *sched.Lane {
	g := c.lane.quota
	h.Limit = g.label(h.Limit)
	if stated := a.Certain && (a.Cause == share.ByPause || a.Cause == share.ByQuota); stated && g.group != nil && c.lane.storeName == g.storeName() {
		c.scope.routes.Blame(g.time(now), g.group, a.Route, a.RetryAfter, a.Cause == share.ByQuota)
	}
	_ = c.chooseLane(now) // it cannot fail for a call that has a lane
	return &c.lane.Lane
}
