package throttle

import (
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// learn hands the end of an attempt to the learners and releases its claim.
func (c *call) learn() {
	s, how := c.trip.scope, c.ending()
	reply := c.lesson()

	s.domain.Lock()
	now := s.transport.clock.now()
	g, setback := c.trip.lane.quota, false
	// A pause that began while the attempt was out keeps its retry from adding load.
	excused := c.verdict.Wait > 0 && g.PausedUntil() > g.time(now)
	if how != unsent {
		g, setback = c.teach(now, &reply)
	}
	if reply.Outcome == learn.Throttled && c.races < maxRaces && g.Outrun() {
		c.races++
	}
	quotas := c.quotasToTell(now, g, &reply)
	told := c.settlement(now, g, how, quotas)
	c.claim.releaseLocked(now, how)
	c.reserved = false
	shared := c.claim.shared
	c.claim.shared, c.trip.lane.lastUsed = nil, now
	if c.verdict.Outcome == providers.Final && c.err == nil {
		c.leaveLocked()
	}
	if setback {
		s.atlas.scoutAmong(s, now, g)
		s.reconsider(now)
	}
	s.domain.touch(g.line)
	s.domain.serve(now)
	c.retryable = s.budget.settle(c, excused)
	s.domain.Unlock()

	if how == replied {
		c.holdSlots(c.claim.detach(), shared)
	}
	shared.settle(c.ctx, &c.claim, told)
	c.tell(g, quotas)
}

// lesson is the attempt's end in the learner's terms.
func (c *call) lesson() learn.Reply {
	v := &c.verdict
	r := learn.Reply{Readings: c.report.Readings, Refusals: c.refusals - c.races, Gap: v.Gap}
	if v.Outcome != providers.Final {
		r.Limit = printable(v.Limit)
	}
	switch {
	case v.Outcome == providers.Throttled:
		r.Outcome, r.Wait = learn.Throttled, v.Wait
		r.Backoff = min(v.Backoff, learn.MaxPause)
		if c.transport.backOff != nil {
			r.Exact = min(max(c.delay, time.Millisecond), learn.MaxPause)
		}
	case v.Outcome == providers.Crowded:
		r.Outcome = learn.TooMany
	case v.Outcome == providers.Failed:
		r.Readings, r.Wait = nil, v.Wait
	case c.err != nil || v.Outcome == providers.Busy && c.overloaded():
		r.Readings = nil
	case c.report.Cached:
		r.Outcome = learn.Cached
	default:
		r.Outcome = learn.Accepted
	}
	return r
}

// teach returns the gate of the quota that the reply is about, and whether its
// waiters may now have much longer to go.
func (c *call) teach(now int64, reply *learn.Reply) (g *learnGate, setback bool) {
	t, s, amount := &c.trip, c.trip.scope, c.claim.load
	from := t.lane.quota
	at, ticket := from.time(now), *t.ticket(from)
	t.taught = true

	g, moved := c.quotaOfReply(now, reply)
	if g != from {
		from.Abandon(ticket, amount)
		ticket = g.Adopt(ticket, amount)
	}
	// The learner that a refusal does not concern takes it for no answer.
	wide, narrow := learn.Reply{Outcome: reply.Outcome}, *reply
	if reply.Outcome == learn.Throttled || reply.Outcome == learn.TooMany {
		if wide.Outcome = learn.Cached; c.verdict.WholeScope {
			wide, narrow = *reply, learn.Reply{Outcome: learn.Cached, Readings: reply.Readings}
			wide.Readings = nil
		}
	}
	setback = s.whole.Finish(at, *t.ticket(&s.whole), amount, &wide)
	setback = g.Finish(at, ticket, amount, &narrow) || setback
	if t.path.id != 0 {
		if reply.Outcome == learn.Throttled || reply.Wait > 0 || g.JustSpent() {
			s.atlas.blame(t.path, g.StatedUntil())
		}
		setback = s.atlas.carry(s, now, t.path, reply.Wait) || setback
	}
	for i := range reply.Readings {
		s.outrank(now, c.claim.plan, reply.Readings[i].Name)
	}
	if moved {
		s.atlas.scoutAmong(s, now, s.atlas.origin)
		s.regroup(now)
	}
	return g, setback
}

// quotaOfReply also reports whether the request's route has just changed quota.
func (c *call) quotaOfReply(now int64, reply *learn.Reply) (g *learnGate, moved bool) {
	t, s := &c.trip, c.trip.scope
	g = t.lane.quota
	if t.path.id != 0 {
		return s.atlas.place(s, now, t, reply, c.status())
	}
	name := c.verdict.Quota
	if name == "" || name == g.name.name && len(s.aliases) == 0 {
		return g, false
	}
	if t.route.Endpoint != "" && s.quotaOf(t).name != name {
		s.alias(t.route.Endpoint, name)
	}
	to := s.quota(quotaName{name, t.route.QuotaKey})
	return to, to != g && t.route.Endpoint != ""
}

// quotasToTell returns what the reply reported, if a hook or store wants to know.
func (c *call) quotasToTell(now int64, g *learnGate, reply *learn.Reply) (quotas []learn.Quota) {
	if len(reply.Readings) > 0 && (c.transport.hook != nil || c.claim.shared != nil) {
		g.Quotas(g.time(now), func(q learn.Quota) {
			if q.Latest {
				quotas = append(quotas, q)
			}
		})
	}
	return quotas
}

// settlement is what the store is to be told.
func (c *call) settlement(now int64, g *learnGate, how ending, quotas []learn.Quota) (told settlement) {
	if c.claim.shared == nil {
		return told
	}
	told = settlement{Unsent: how == unsent, KeepSlots: how == replied, Quota: g.name.String()}
	at, v := g.time(now), &c.verdict
	if v.Outcome == providers.Throttled || v.Outcome == providers.Failed && v.Wait > 0 {
		paused := g
		if told.WholeScope = v.WholeScope && v.Outcome == providers.Throttled; told.WholeScope {
			paused = &c.trip.scope.whole
		}
		told.Pause = time.Duration(max(paused.PausedUntil()-at, 0))
	}
	for _, q := range quotas {
		for _, r := range c.report.Readings {
			if r.Name == q.Name && r.Unit != quota.UnitSlots {
				// Our own estimate of a reset knows nothing of what others have spent.
				reset := time.Duration(max(q.ResetAt-at, 0))
				if r.Reset >= 0 && (v.Wait == 0 || q.Rate > 0) {
					reset = min(r.Reset, learn.MaxPause)
				}
				told.Readings = append(told.Readings, share.Reading{
					Name: q.Name, Unit: share.Unit(q.Unit), Limit: q.Limit, Remaining: max(r.Remaining, 0),
					Reset: reset, Rate: q.Rate,
				})
			}
		}
	}
	return told
}

// tell counts the end of an attempt and hands it to the hook.
func (c *call) tell(g *learnGate, quotas []learn.Quota) {
	kind := EventReplied
	switch {
	case c.throttled():
		kind = EventThrottled
		c.transport.throttled.Add(1)
	case c.err != nil || c.verdict.Outcome != providers.Final:
		kind = EventFailed
	}
	hook := c.transport.hook
	if hook == nil {
		return
	}
	ev := c.claim.event(kind)
	ev.Status, ev.Wait = c.status(), c.verdict.Wait
	if kind == EventThrottled {
		ev.Limit = g.label(printable(c.verdict.Limit))
	}
	hook(c.ctx, ev)
	for _, q := range quotas {
		ev := c.claim.event(EventQuota)
		ev.Limit, ev.Remaining = g.label(q.Name), q.Remaining
		hook(c.ctx, ev)
	}
}
