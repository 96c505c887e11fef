package throttle

import (
	"math/rand/v2"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
)

// learnGate holds calls to what replies have taught about one quota.
type learnGate struct {
	sched.GateState
	learn.Learner
	clock *clock.Clock
	name  quotaName
	title string // for logs
	whole bool   // it is the scope's, not one quota's
	lanes int    // that pass it

	// For the atlas: the route that last reported, and whether others ever did.
	reporter uint64
	shared   bool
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
		return "default"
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

func (g *learnGate) Check(now int64, c *sched.Claim) meter.Hold {
	return g.hold(g.Learner.Check(g.time(now), g.time(c.Arrived()), c.Load(), c.CanWait(c.Arrived())))
}

func (g *learnGate) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	return g.hold(g.Learner.Earliest(g.time(now), c.Load(), ahead))
}

func (g *learnGate) Take(now int64, claim *sched.Claim) int64 {
	c := callOf(claim)
	f := &c.flight
	if !g.whole && c.path.id != 0 {
		f.before, f.reporter = g.Snapshot(g.time(now)), g.reporter
	}
	*f.ticket(g) = g.Start(g.time(now), g.time(c.Due()), c.Load())
	f.sentAt, f.taught = now, false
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
	tickets [2]learn.Ticket
	sentAt  int64
	taught  bool // the learners have had the attempt's end

	// For the atlas.
	before   learn.Snapshot
	reporter uint64
}

func (f *flight) ticket(g *learnGate) *learn.Ticket {
	if g.whole {
		return &f.tickets[0]
	}
	return &f.tickets[1]
}

func (c *call) describe(to *share.Claim) {
	to.Scope, to.Quota, to.Learns, to.Route = c.scope.storeKey, c.lane.quota.name.String(), true, c.path.id
}

func (n quotaName) String() string { return n.name + "\x00" + n.key }

func (c *call) storeRefused(now int64, a *share.Answer, h *meter.Hold) *sched.Lane {
	h.Limit = c.lane.quota.label(h.Limit)
	c.adoptPause(now, a)
	_ = c.chooseLane(now) // it cannot fail for a call that has a lane
	return &c.lane.Lane
}

// adoptPause takes over another process's pause where routes are yet to be told
// apart, so that a route which it may not concern can find out.
func (c *call) adoptPause(now int64, a *share.Answer) {
	stated := a.Certain && (a.Cause == share.ByPause || a.Cause == share.ByQuota)
	byAnotherRoute := c.path.id != 0 && a.Route != c.path.id
	if stated && byAnotherRoute && int64(a.RetryAfter) > scoutMargin {
		g := c.lane.quota
		g.Pause(g.time(now), a.RetryAfter, rand.Float64())
		c.scope.atlas.blame(path{id: a.Route}, g.StatedUntil())
	}
}
