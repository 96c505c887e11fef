// Package routes finds out which routes of an unknown API share a quota. Like
// package learn, it has no queue, lock or clock.
//
// All routes start in one [Group], so that they learn together. A route leaves on
// one of two kinds of evidence: its headers report another quota (readings.go), or
// it is refused while other routes get through (oneroute.go).
package routes

import (
	"slices"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/shard"
)

const (
	maxRoutes = 1024 // routes and families that a Table remembers
	maxGroups = 64   // quotas that it tells apart
)

// Table is the routes of one owner of quota.
type Table struct {
	config *learn.Config
	routes shard.Map[uint64, *route]
	groups []*Group // the first has every route that no evidence has moved
	lastID uint32

	only    uint64 // the first route seen
	several bool   // and there was another

	settled int  // families seen to share the first group's reported quota
	rises   bool // quota was seen to come back early, so a higher reading proves nothing
}

// Group is routes that share a quota, with all that they have learned about it.
type Group struct {
	learn.Learner
	// ID is never used again for another group of the Table.
	ID uint32
	// Key names the quota in a store. Processes that see the same evidence arrive at
	// the same Key. It can change.
	Key string

	reporter uint64 // the route that last reported a quota
	mixed    bool   // more than one has

	stop    stop
	sharing sharing
	tally   tally
	trial   *trial
	side    *side // if routes were set aside to make this group
}

// route is what is known of one route, or of a family of them.
type route struct {
	group  *Group // nil for that of its family, or else the first
	family uint64 // 0 for a family

	strikes   int   // refusals in a row, each of a call sent after the one before
	struckAt  int64 // the last of them
	heldUntil int64 // its own reply stopped its group until then
	toldUntil int64 // the end of its own longest Retry-After

	served    bool  // a call got through
	compared  bool  // it has had a reply to tell by
	confirmed bool  // its readings continued another route's count
	votes     int32 // of a family: its confirmed routes
}

// New returns a Table whose Learners have the config.
func New(config *learn.Config) *Table {
	t := &Table{config: config}
	t.add("", learn.New(config))
	return t
}

// Groups returns the groups, for reading.
func (t *Table) Groups() []*Group { return t.groups }

// Group returns the group that a route is in.
func (t *Table) Group(p Path) *Group {
	if len(t.groups) == 1 {
		return t.groups[0]
	}
	return t.groupOf(t.known(p))
}

// Arrive notes a call that is about to wait or go. If its group is stopped by
// another route's reply, the call may get to test whether the stop concerns it.
// Regroup says that calls which already wait may now belong in other groups.
func (t *Table) Arrive(now int64, p Path) (regroup bool) {
	if t.only == 0 {
		t.only = p.ID
	}
	if t.several = t.several || p.ID != t.only; !t.several {
		return false
	}
	regroup = t.expireSides(now)
	g := t.Group(p)
	return t.inDoubt(now, g) && t.test(now, g, p) || regroup
}

// Call is a Table's note of a call in flight.
type Call struct {
	Ticket learn.Ticket

	path     Path
	group    *Group
	sent     int64
	before   learn.Snapshot
	reporter uint64
}

// Start notes that a call leaves by the given group.
func (t *Table) Start(now, due int64, g *Group, p Path, load learn.Load) Call {
	c := Call{path: p, group: g, sent: now, reporter: g.reporter, before: g.Snapshot(now)}
	c.Ticket = g.Start(now, due, load)
	return c
}

// Result is what a reply has changed.
type Result struct {
	learn.Change
	// Group is the one that the reply was about.
	Group *Group
	// Regroup says that calls which wait must be routed again.
	Regroup bool
}

// Finish learns from the end of a call. Succeeded says that its status was 2xx,
// so that a lack of quota headers means something.
func (t *Table) Finish(now int64, c *Call, reply *learn.Reply, succeeded bool) Result {
	r := t.route(c.path)
	moved := t.placeByReadings(now, c, r, reply, succeeded)
	g, ticket := t.groupOf(r), c.Ticket
	if g != c.group {
		c.group.Abandon(ticket)
		ticket = g.Adopt(ticket)
	}
	if len(reply.Readings) > 0 {
		g.mixed = g.mixed || g.reporter != 0 && g.reporter != c.path.ID
		g.reporter = c.path.ID
	}

	if g.trial.ofRefusals() && reply.Outcome == learn.Accepted && c.sent >= g.trial.since {
		g.Retract(now) // before this success can look like the end of a shared limit's refusals
	}
	result := Result{Change: g.Finish(now, ticket, reply), Group: g}
	if reply.Outcome == learn.Accepted && c.sent >= r.struckAt {
		r.toldUntil = 0
	}
	// A route's own Retry-After goes with it when it moves.
	if r.toldUntil = max(r.toldUntil, now+int64(reply.Wait)); r.toldUntil > max(now, g.StatedUntil()) {
		result.Setback = g.Pause(now, time.Duration(r.toldUntil-now), reply.Random) || result.Setback
	}
	moved = t.weigh(now, c, r, reply, &result) || moved
	result.Regroup = moved || result.Setback && t.inDoubt(now, result.Group)
	return result
}

// Forget joins all routes again, and drops every belief.
func (t *Table) Forget(now int64) {
	first := t.groups[0]
	first.Forget(now)
	*first = Group{Learner: first.Learner, ID: first.ID}
	*t = Table{config: t.config, groups: []*Group{first}, lastID: t.lastID}
}

// Rested reports whether forgetting the Table would cost no more than a probe.
func (t *Table) Rested(now int64) bool {
	return !slices.ContainsFunc(t.groups, func(g *Group) bool { return !g.Rested(now) })
}

func (t *Table) groupOf(r *route) *Group {
	if r.group != nil {
		return r.group
	}
	if len(t.groups) > 1 {
		if f := t.routes.Get(r.family); f != nil && f.group != nil {
			return f.group
		}
	}
	return t.groups[0]
}

// known returns what is known of a route, for reading. It remembers no new one, or
// a long queue of routes would push out those that have had replies.
func (t *Table) known(p Path) *route {
	if r := t.routes.Get(p.ID); r != nil {
		return r
	}
	return &route{family: p.Family}
}

func (t *Table) route(p Path) *route { return t.remember(p.ID, p.Family) }

func (t *Table) family(id uint64) *route { return t.remember(id, 0) }

func (t *Table) remember(id, family uint64) *route {
	r := t.routes.Get(id)
	if r != nil {
		return r
	}
	if t.routes.Len() == maxRoutes {
		// Names in paths make routes without end. Those that never moved lose least.
		t.routes.Sweep(func(r *route) bool {
			return t.groupOf(r) == t.groups[0] && r.strikes == 0 && r.family != 0
		})
		if t.routes.Len() > maxRoutes/2 {
			t.routes = shard.Map[uint64, *route]{}
		}
	}
	r = &route{family: family}
	t.routes.Put(id, r)
	return r
}

// add makes a group. The caller has checked that there is room.
func (t *Table) add(key string, l learn.Learner) *Group {
	t.lastID++
	g := &Group{Learner: l, ID: t.lastID, Key: key}
	t.groups = append(t.groups, g)
	return g
}

// merge ends a group, and puts its routes in another.
func (t *Table) merge(from, into *Group) {
	t.groups = slices.DeleteFunc(t.groups, func(g *Group) bool { return g == from })
	for _, g := range t.groups {
		if g.side != nil && g.side.parent == from {
			g.side.parent = into
		}
	}
	for _, r := range t.routes.All() {
		if r.group == from {
			r.group = into
		}
	}
}
