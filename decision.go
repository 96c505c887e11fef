package throttle

import (
	"context"
	"math"
	"time"
)

// Decision is the answer of [Limiter.Allow].
type Decision struct {
	// OK permits the work.
	OK bool
	// Near says that the work is permitted, but a limit's soft threshold is reached.
	Near bool
	// RetryAfter is, for a refusal, when the same call can succeed at the earliest.
	RetryAfter time.Duration
	// Limit is the name (or else the text) of the limit that refused, or of the one
	// with least left. Remaining is what that limit has left after this call.
	Limit     string
	Remaining int
	// Err is set when coming back later is not the cure: [ErrCostTooHigh],
	// [ErrStoreDown], an ended context or misuse. It is nil for a plain refusal.
	Err error
}

// query is a request for a decision without waiting.
type query struct {
	key      string
	cost     int
	priority Priority
	replay   bool   // the time is not the clock's
	visit    *visit // from the middleware, which holds slots and reports more
}

// decide completes a glance, or decides where that did not.
func (l *Limiter) decide(ctx context.Context, now int64, q query, g glance) (d Decision) {
	if g.limit != nil {
		g.describe(&d)
	} else {
		d = l.decideInLane(ctx, now, q)
	}
	if l.hook != nil && q.cost > 0 {
		l.decisionEvent(ctx, q.key, d)
	}
	return d
}

// describe fills d in place: each copy of a Decision costs a tenth of an Allow.
func (g glance) describe(d *Decision) {
	d.OK, d.RetryAfter = g.wait == 0, time.Duration(g.wait)
	d.Near = d.OK && g.limit.Near(g.left)
	d.Limit, d.Remaining = g.limit.label, clampInt(g.left)
}

func (l *Limiter) decisionEvent(ctx context.Context, key string, d Decision) {
	if d.OK {
		l.allowedEvent(ctx, key)
		return
	}
	l.hook(ctx, Event{Kind: EventRefused, Scope: l.label(key), Limit: d.Limit, Reason: ReasonLimit, Wait: d.RetryAfter, Err: d.Err})
}

// decideInLane decides for a key with a queue.
func (l *Limiter) decideInLane(ctx context.Context, now int64, q query) Decision {
	amount, err := loadOf(q.cost)
	if err != nil {
		return Decision{Err: err}
	}
	amount.Cost = max(amount.Cost, 1)
	k := l.lockLane(now, q.key)
	d := k.domain
	if q.cost > 0 && q.visit == nil && k.hasSlots() {
		d.Unlock()
		return Decision{Err: errNeedsReserve}
	}
	if !q.replay {
		k.catchUp(now)
	}

	c, p := d.spare, k.plan
	if c == nil || p.store != nil || q.visit != nil {
		c = new(claim)
	}
	*c = claim{domain: d, owner: &k.owner, load: amount, priority: q.priority}
	decision := k.decide(now, c, q.cost == 0)
	if decision.OK && p.store != nil {
		d.Unlock()
		return l.decideInStore(ctx, k, c, p, q, decision)
	}
	if q.visit != nil {
		q.visit.note(now, c, decision)
	} else {
		d.spare = c
	}
	d.count(q.cost, decision.OK)
	d.Unlock()
	return decision
}

// decide grants c, or with probe only says whether it would.
func (k *keyLane) decide(now int64, c *claim, probe bool) (d Decision) {
	var h hold
	switch l := k.plan.exceeded(c); {
	case l != nil:
		h = hold{reason: ReasonLimit, limit: l.label}
		d.Err = c.refusal(ErrCostTooHigh, h)
	case probe:
		h = k.offer(now, c)
		d.OK = !h.holds()
	default:
		h, d.OK = k.try(now, c)
	}
	if !d.OK && d.Err == nil {
		if known := k.estimate(now, c, k.ahead(c), true); known.holds() {
			h = known
		}
		d.RetryAfter = h.retryAfter(now)
	}

	d.Limit, d.Remaining = h.limit, math.MaxInt
	for _, g := range k.plan.limits {
		left := g.meter.Remaining(&g.Rule, now)
		d.Near = d.Near || d.OK && g.Near(left)
		if (d.OK || g.label == h.limit) && clampInt(left) < d.Remaining {
			d.Limit, d.Remaining = g.label, clampInt(left)
		}
	}
	if !d.OK && d.Remaining == math.MaxInt {
		d.Remaining = 0
	}
	return d
}

// retryAfter is when to come back, with a guess where only a release can tell.
func (h hold) retryAfter(now int64) time.Duration {
	if h.until == never {
		return time.Second
	}
	return time.Duration(max(h.until-now, 1))
}

// decideInStore puts what this process would allow to the store.
func (l *Limiter) decideInStore(ctx context.Context, k *keyLane, c *claim, p *plan, q query, d Decision) Decision {
	s := c.ask(ctx, p, min(int64(q.cost), c.load.Cost), false)
	a := &s.answer

	k.domain.Lock()
	now := l.clock.now()
	overShare := c.divide(now, p, a, q.cost > 0)
	if q.cost > 0 && !c.accept(s) {
		c.releaseLocked(now, unsent)
	}
	switch {
	case a.OK && a.Down == nil && a.Draw >= 0:
		d.Limit, d.Remaining = p.drawn[a.Draw].label, clampInt(a.Remaining)
		d.Near = d.Near || p.drawn[a.Draw].Near(a.Remaining)
	case a.OK:
	case ctx.Err() != nil:
		d = Decision{Err: contextError(ctx)}
	case a.Down != nil && !overShare:
		d = Decision{Err: c.storeError(a.Down)}
	default:
		h := p.refusal(now, a)
		d = Decision{RetryAfter: h.retryAfter(now), Limit: h.limit, Remaining: clampInt(a.Remaining)}
	}
	if q.visit != nil {
		q.visit.note(now, c, d)
	}
	k.domain.count(q.cost, d.OK)
	k.domain.serve(now)
	k.domain.Unlock()

	if a.OK || ctx.Err() == nil {
		l.noteHealth(ctx, a.Health)
	}
	return d
}

func clampInt(n int64) int { return int(min(n, math.MaxInt)) }
