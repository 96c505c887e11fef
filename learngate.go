package throttle

import (
	"math/rand/v2"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/providers"
)

// learnGate holds calls to what replies have taught about one quota.
type learnGate struct {
	turnstile
	learn.Learner
	clock *clock
	name  quotaName
	title string // for logs
	whole bool   // it is the scope's, not one quota's

	// For the atlas: the route that last reported, and whether others ever did.
	reporter uint64
	shared   bool
}

// time is the learner's time, which goes on while the machine sleeps.
func (g *learnGate) time(now int64) int64 { return now + g.clock.slept.Load() }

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

func (g *learnGate) hold(h learn.Hold) hold {
	if !h.Holds() {
		return hold{}
	}
	if h.Until != never {
		h.Until -= g.time(0)
	}
	return hold{until: h.Until, reason: Reason(h.Reason.String()), limit: g.label(h.Limit), guess: h.Guess}
}

func (g *learnGate) check(now int64, c *claim) hold {
	return g.hold(g.Check(g.time(now), g.time(c.arrived), c.load, c.canWait(c.arrived)))
}

func (g *learnGate) earliest(now int64, c *claim, ahead load) hold {
	return g.hold(g.Earliest(g.time(now), c.load, ahead))
}

func (g *learnGate) take(now int64, c *claim) int64 {
	t := c.trip
	if !g.whole && t.path.id != 0 {
		t.before, t.reporter = g.Snapshot(g.time(now)), g.reporter
	}
	*t.ticket(g) = g.Start(g.time(now), g.time(c.due), c.load)
	t.sentAt, t.taught = now, false
	return 0
}

func (g *learnGate) release(_ int64, c *claim, _ int64, _ ending) {
	if !c.trip.taught {
		g.Abandon(*c.trip.ticket(g))
	}
}

func (g *learnGate) rested(now int64) bool { return g.Rested(g.time(now)) }

// trip is the side of a claim that is about HTTP. Its methods that the engine
// calls take a nil trip, which is a limiter's.
type trip struct {
	scope *scope
	route providers.Route
	lane  *routeLane
	err   error // why the route has no lane

	token *rate.Reservation // from the limiter of WithRateLimiter

	tickets [2]learn.Ticket
	sentAt  int64
	taught  bool // the learners have had the attempt's end

	// For the atlas.
	path     path
	before   learn.Snapshot
	reporter uint64
}

func (t *trip) ticket(g *learnGate) *learn.Ticket {
	if g.whole {
		return &t.tickets[0]
	}
	return &t.tickets[1]
}

func (t *trip) provider() string {
	if t == nil {
		return ""
	}
	return t.scope.api.Name
}

// laneFor returns the lane that c belongs in now.
func (t *trip) laneFor(now int64, c *claim) *lane {
	if t == nil {
		return c.lane
	}
	s := t.scope
	if s.join(t) == nil {
		return nil
	}
	if s.atlas.scout(now, t) {
		s.regroup(now)
		s.join(t)
	}
	return &t.lane.lane
}

// describe completes a claim for the store.
func (t *trip) describe(c *share.Claim) {
	if t != nil {
		c.Scope, c.Quota, c.Learns, c.Route = t.scope.storeKey, t.lane.quota.name.String(), true, t.path.id
	}
}

func (n quotaName) String() string { return n.name + "\x00" + n.key }

// heed adopts another process's pause where routes are yet to be told apart, so
// that a route which it may not concern can find out.
func (t *trip) heed(now int64, a *share.Answer) {
	if t == nil || t.path.id == 0 || !a.Certain || int64(a.RetryAfter) <= scoutMargin ||
		a.Cause != share.ByPause && a.Cause != share.ByQuota || a.Route == t.path.id {
		return
	}
	g := t.lane.quota
	g.Pause(g.time(now), a.RetryAfter, rand.Float64())
	t.scope.atlas.blame(path{id: a.Route}, g.StatedUntil())
}
