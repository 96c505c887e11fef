package throttle

import (
	"strings"

	"github.com/throttle/throttle/internal/label"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/routes"
)

// This file says which of a scope's quotas a call spends. A provider with routes
// names the quota, and a reply may correct that. For any other, package routes
// finds it out.

// defaultName stands for a quota or lane that nobody has named.
const defaultName = "default"

// maxAliases bounds the endpoints whose quota replies have corrected.
const maxAliases = 4096

// quotaID identifies one quota of a scope.
type quotaID struct {
	name, key string // as the provider gives them
	group     uint32 // or else the ID of a routes.Group
}

// quotaOf returns the gate of the quota that a call is subject to.
func (s *scope) quotaOf(c *call) *learnGate {
	if s.routes != nil {
		return s.groupQuota(s.routes.Group(c.path))
	}
	return s.namedQuota(s.quotaName(c), c.route.QuotaKey)
}

// quotaName is the provider's name for a call's quota, as replies have corrected it.
func (s *scope) quotaName(c *call) string {
	r := &c.route
	name, corrected := s.aliases[r.Endpoint]
	if !corrected {
		return r.Quota
	}
	// A first call that left under the old name is still out: its reply moves the rest.
	old := s.quotas.Get(quotaID{name: r.Quota, key: r.QuotaKey})
	if old != nil && old.Busy() && s.quotas.Get(quotaID{name: name, key: r.QuotaKey}) == nil {
		return r.Quota
	}
	return name
}

func (s *scope) namedQuota(name, key string) *learnGate {
	g := s.quotas.Get(quotaID{name: name, key: key})
	if g == nil {
		id := quotaID{name: strings.Clone(name), key: strings.Clone(key)}
		g = &learnGate{Learner: new(learn.New(&s.api.learning)), clock: &s.transport.clock, id: id, title: label.ASCII(name)}
		s.quotas.Put(id, g)
	}
	return g
}

func (s *scope) groupQuota(group *routes.Group) *learnGate {
	id := quotaID{group: group.ID}
	g := s.quotas.Get(id)
	if g == nil {
		g = &learnGate{Learner: &group.Learner, clock: &s.transport.clock, id: id, group: group}
		s.quotas.Put(id, g)
	}
	return g
}

// teachQuota hands a reply to the quota that it is about. Regroup says that calls
// which wait may now belong to another quota.
func (c *call) teachQuota(now int64, reply *learn.Reply) (g *learnGate, change learn.Change, regroup bool) {
	s, from := c.scope, c.lane.quota
	now = from.time(now)
	if s.routes != nil {
		result := s.routes.Finish(now, &c.flight.quota, reply, c.status()/100 == 2)
		if g = from; result.Group != from.group {
			g = s.groupQuota(result.Group)
		}
		return g, result.Change, result.Regroup
	}
	g, ticket := c.chargedQuota(), c.flight.quota.Ticket
	if g != from {
		from.Abandon(ticket)
		ticket = g.Adopt(ticket)
	}
	return g, g.Finish(now, ticket, reply), g != from && c.route.Endpoint != ""
}

// chargedQuota returns the quota that the reply says it was charged to, and
// remembers that for the call's endpoint.
func (c *call) chargedQuota() *learnGate {
	s, name := c.scope, c.verdict.Quota
	if name == "" || name == c.lane.quota.id.name && len(s.aliases) == 0 {
		return c.lane.quota
	}
	if c.route.Endpoint != "" && s.quotaName(c) != name {
		if s.aliases == nil || len(s.aliases) == maxAliases {
			s.aliases = make(map[string]string)
		}
		s.aliases[strings.Clone(c.route.Endpoint)] = strings.Clone(name)
	}
	return s.namedQuota(name, c.route.QuotaKey)
}

// chooseLane sets the lane for the call's next attempt.
func (c *call) chooseLane(now int64) error {
	s := c.scope
	if s.routes != nil && s.routes.Arrive(s.whole.time(now), c.path) {
		s.regroup(now)
	}
	return s.join(c)
}

// regroup moves the waiters that replies have shown to belong in another lane.
func (s *scope) regroup(now int64) {
	if s.routes != nil {
		// First, as one waiter's test can move those ahead of it.
		for waiter := range s.Waiters() {
			s.routes.Arrive(s.whole.time(now), callOf(waiter).path)
		}
	}
	for waiter := range s.Waiters() {
		if c := callOf(waiter); s.join(c) == nil {
			waiter.Move(now, &c.lane.Lane)
		}
	}
	s.Reconsider()
}
