package throttle

import (
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/label"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/routes"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// learn hands the end of an attempt to the learners and releases its claim.
func (c *call) learn() {
	s, reply := c.scope, c.lesson()
	var (
		g       = c.lane.quota
		how     sched.Ending
		change  learn.Change
		regroup bool
		shared  *sharedGrant
		told    share.Settlement
		line    logLine
	)
	logs := c.transport.log.enabled(c.ctx, slog.LevelInfo)
	c.locked(func(now int64) {
		if how = c.ending(); how != sched.Unused {
			g, change, regroup = c.teach(now, &reply)
		}
		refunded, names := c.refundedLimits(&reply)
		if shared = c.takeSharedGrant(); shared != nil {
			told = c.settlement(now, g, how, &change)
			told.Accepted, told.Refund = reply.Outcome == learn.Accepted, names
		}
		if regroup { // after the settlement, as it can rename the quota that a pause belongs to
			s.regroup(now)
		}
		c.ReleaseAndRefund(now, how, refunded)
		c.refused, c.reserved, c.lane.lastUsed = change.Refused, false, now
		if c.verdict.Outcome == providers.Final && c.err == nil {
			c.leaveLocked(now)
		}
		if change.Setback {
			s.Reconsider()
		}
		if logs {
			line = c.flowLine(now, g, reply.Outcome == learn.Accepted)
		}
		s.shard.Wake(g)
		c.countAttempt(g.time(now), &change, &s.budget)
	})

	if how == sched.Open {
		c.holdSlots(shared)
	}
	shared.settle(c.ctx, c.engine(), told)
	if line.message != "" {
		c.transport.log.write(c.ctx, line)
	}
	c.tell(g, change.Quotas)
}

// lesson is the attempt's end in the learner's terms.
func (c *call) lesson() learn.Reply {
	v := &c.verdict
	r := learn.Reply{Readings: c.report.Readings, Report: &c.report, History: c.retry.history, Gap: v.Gap}
	r.WantQuotas = len(r.Readings) > 0 && (c.transport.hook != nil || c.inStore.grant != nil)
	if v.Outcome != providers.Final {
		r.Limit, r.Random = label.ASCII(v.Limit), rand.Float64()
		r.Backoff = min(v.Backoff, learn.MaxPause)
		if c.transport.backOff != nil {
			r.Exact = min(max(c.retry.delay, time.Millisecond), learn.MaxPause)
		}
	}
	switch {
	case v.Outcome == providers.Throttled:
		r.Outcome, r.Wait = learn.Throttled, v.Wait
	case v.Outcome == providers.Crowded:
		r.Outcome = learn.TooMany
	case v.Outcome == providers.Failed && v.Wait == 0 && c.status() == http.StatusServiceUnavailable:
		r.Outcome, r.Readings = learn.Unavailable, nil
	case v.Outcome == providers.Failed:
		r.Readings, r.Wait = nil, v.Wait
	case c.err != nil || v.Outcome == providers.Busy && c.overloaded():
		r.Readings = nil
	case c.report.Cached:
		r.Outcome = learn.Cached
	default:
		r.Outcome, r.Free = learn.Accepted, c.wasFree()
	}
	return r
}

// teach returns the gate of the quota that the reply is about, and what changed.
// Regroup says that calls which wait may now belong to another quota.
func (c *call) teach(now int64, reply *learn.Reply) (_ *learnGate, _ learn.Change, regroup bool) {
	s, lane := c.scope, c.lane
	c.flight.taught = true

	// A refusal concerns either the quota or the whole scope. The learner of the
	// other takes it for a call that cost nothing.
	forScope, forQuota := learn.Reply{Outcome: reply.Outcome}, *reply
	switch reply.Outcome {
	case learn.Throttled, learn.TooMany, learn.Unavailable:
		if forScope.Outcome = learn.Cached; c.verdict.WholeScope && reply.Outcome != learn.Unavailable {
			forScope, forQuota.Outcome, forQuota.Wait = *reply, learn.Cached, 0
			forScope.Readings = nil
		}
	}
	ofScope := s.whole.Finish(s.whole.time(now), c.flight.scope, &forScope)
	g, change, regroup := c.teachQuota(now, &forQuota)
	if change.Setback = change.Setback || ofScope.Setback; ofScope.Refused {
		ofScope.Quotas, ofScope.Setback = change.Quotas, change.Setback
		change = ofScope
	}
	for i := range reply.Readings {
		s.dropPreset(now, lane, reply.Readings[i].Name)
	}
	return g, change, regroup
}

// settlement is what the store is to be told.
func (c *call) settlement(now int64, g *learnGate, how sched.Ending, change *learn.Change) share.Settlement {
	told := share.Settlement{Unsent: how == sched.Unused, KeepSlots: how == sched.Open, Quota: g.storeName()}
	at, v := g.time(now), &c.verdict
	if change.Refused || v.Outcome == providers.Failed && v.Wait > 0 {
		told.WholeScope = v.WholeScope && v.Outcome == providers.Throttled
		told.Pause = time.Duration(max(change.PausedUntil-at, 0))
	}
	for _, q := range change.Quotas {
		for _, r := range c.report.Readings {
			if r.Name == q.Name && r.Unit != quota.UnitSlots {
				// Our own estimate of a reset knows nothing of what others have spent, unless
				// it is that of a model, which their spending would have refuted.
				reset := time.Duration(max(q.ResetAt-at, 0))
				if r.Reset >= 0 && !q.Modelled && (v.Wait == 0 || q.Rate > 0) {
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
	case c.refused:
		kind = EventThrottled
		c.transport.throttled.Add(1)
	case c.err != nil || c.verdict.Outcome != providers.Final:
		kind = EventFailed
	}
	hook := c.transport.hook
	if hook == nil {
		return
	}
	ev := c.event(kind)
	ev.Status, ev.Wait = c.status(), c.verdict.Wait
	if kind == EventThrottled {
		ev.Limit = g.label(label.ASCII(c.verdict.Limit))
	}
	hook(c.ctx, ev)
	for _, q := range quotas {
		ev := c.event(EventQuota)
		ev.Limit, ev.Remaining = g.label(q.Name), q.Remaining
		hook(c.ctx, ev)
	}
}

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
	return name + "#" + label.Fingerprint(key)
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
