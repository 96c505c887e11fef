package throttle

import (
	"context"
	"math"
	"time"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/shard"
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
	replay   bool            // the time is not the clock's
	request  *guardedRequest // from the middleware, which holds slots and reports more
}

// meterDecision is the decision for a key that is only a meter. For other keys,
// and for costs that are an error, its limit is nil.
type meterDecision struct {
	limit      *limit.Limit
	wait, left int64
}

// decideByMeter spends the cost if there is room. A call that waits is not yet refused.
func (l *Limiter) decideByMeter(now int64, key string, cost int, priority Priority, waits bool) meterDecision {
	hashed, p := shard.KeyOf(key), sched.Priority(priority)
	t := &l.tables[hashed.Shard()]
	t.shard.Lock() // unlocked by hand: a defer would add a twentieth to an Allow
	e, only, load := t.entries.Get(hashed), t.only, meter.Load{Calls: 1, Cost: max(int64(cost), 1)}
	needsLane := only == nil || e != nil && e.lane != nil || e == nil && t.overrides[hashed] != nil
	if needsLane || cost < 0 || !only.Fits(load, p) {
		t.shard.Unlock()
		return meterDecision{}
	}
	switch {
	case cost > 0 && e == nil:
		e = t.entries.Add(hashed)
	case e == nil:
		e = &entry{}
	}
	n := only.Units(load)
	wait, left := e.meter.Try(&only.Rule, now, n+only.KeptFrom(p), min(n, int64(cost)))
	if wait == 0 || !waits {
		t.shard.count(cost, wait == 0)
	}
	t.shard.Unlock()
	return meterDecision{only, wait, left}
}

// describe fills d in place: each copy of a Decision costs a tenth of an Allow.
func (m meterDecision) describe(d *Decision) {
	d.OK, d.RetryAfter = m.wait == 0, time.Duration(m.wait)
	d.Near = d.OK && m.limit.Near(m.left)
	d.Limit, d.Remaining = m.limit.Label, clampInt(m.left)
}

// decide completes a meter's decision, or decides where there is none.
func (l *Limiter) decide(ctx context.Context, now int64, q query, m meterDecision) (d Decision) {
	if m.limit != nil {
		m.describe(&d)
	} else {
		d = l.decideInLane(ctx, now, q)
	}
	if l.hook != nil && q.cost > 0 {
		l.decisionEvent(ctx, q.key, d)
	}
	return d
}

func (l *Limiter) decisionEvent(ctx context.Context, key string, d Decision) {
	if d.OK {
		l.allowedEvent(ctx, key)
		return
	}
	l.hook(ctx, Event{Kind: EventRefused, Scope: l.label(key), Limit: d.Limit, Reason: ReasonLimit, Wait: d.RetryAfter, Err: d.Err})
}

// decideInLane decides for a key with a queue.
func (l *Limiter) decideInLane(ctx context.Context, now int64, q query) (d Decision) {
	load, err := loadOf(q.cost)
	if err != nil {
		return Decision{Err: err}
	}
	load.Cost = max(load.Cost, 1)

	var c *claim
	var store *storeGate // if it has yet to agree
	l.withLane(now, q.key, func(k *keyLane) {
		if q.cost > 0 && q.request == nil && k.hasSlots() {
			d.Err = errNeedsReserve
			return
		}
		if !q.replay {
			k.CatchUp(now)
		}
		c = k.tenant.shard.newClaim(l.store != nil || q.request != nil)
		c.start(c, &k.tenant, load, q.priority)
		if k.decide(now, c, q.cost == 0, &d); d.OK {
			store = storeGateAmong(k.Gates())
		}
		if store == nil {
			q.concludeLocked(now, c, &d)
		}
	})
	if store != nil {
		l.decideInStore(ctx, c, store, q, &d)
	}
	return d
}

// newClaim returns a zero claim. Unless it is to outlast the lock, that is the
// shard's spare one, so that a decision allocates nothing.
func (s *engineShard) newClaim(outlastsLock bool) *claim {
	if outlastsLock {
		return new(claim)
	}
	if s.spare == nil {
		s.spare = new(claim)
	}
	*s.spare = claim{}
	return s.spare
}

// concludeLocked counts the final decision, and hands it to the middleware.
func (q *query) concludeLocked(now int64, c *claim, d *Decision) {
	c.tenant.shard.count(q.cost, d.OK)
	if q.request != nil {
		q.request.readLimitsLocked(now, c, d)
	}
}

// decide grants c, or with probe only says whether it would.
func (k *keyLane) decide(now int64, c *claim, probe bool, d *Decision) {
	h, exceeds := c.exceeds(&k.Lane)
	switch {
	case exceeds:
		d.Err = c.refusal(ErrCostTooHigh, h)
	case probe:
		h = k.Peek(now, &c.Claim)
	default:
		h = k.Try(now, &c.Claim)
	}
	if d.OK = !exceeds && !h.Holds(); h.Holds() {
		d.RetryAfter = retryAfter(now, h)
	}

	d.Limit, d.Remaining = h.Limit, math.MaxInt
	for g := range limit.Among(k.Gates()) {
		left := g.Remaining(now)
		d.Near = d.Near || d.OK && g.Near(left)
		if (d.OK || g.Label == h.Limit) && clampInt(left) < d.Remaining {
			d.Limit, d.Remaining = g.Label, clampInt(left)
		}
	}
	if !d.OK && d.Remaining == math.MaxInt {
		d.Remaining = 0
	}
}

// retryAfter is when to come back, with a guess where only a release can tell.
func retryAfter(now int64, h meter.Hold) time.Duration {
	if h.Until == meter.Never {
		return time.Second
	}
	return time.Duration(max(h.Until-now, 1))
}

// decideInStore puts what this process would allow to the store, and corrects d.
func (l *Limiter) decideInStore(ctx context.Context, c *claim, g *storeGate, q query, d *Decision) {
	s := c.ask(ctx, g, min(int64(q.cost), c.Load().Cost), false)
	a := &s.answer
	c.locked(func(now int64) {
		overShare := g.holdToShare(now, c, a, c.Granted())
		if c.Granted() && a.OK {
			g.accept(c, s)
		} else if c.Granted() {
			c.Release(now, sched.Unused)
		}
		switch tightest := g.limitOf(a); {
		case a.OK && a.Down == nil && tightest != nil:
			d.Limit, d.Remaining = tightest.Label, clampInt(a.Remaining)
			d.Near = d.Near || tightest.Near(a.Remaining)
		case a.OK:
		case ctx.Err() != nil:
			*d = Decision{Err: contextError(ctx)}
		case a.Down != nil && !overShare:
			*d = Decision{Err: c.storeError(a.Down)}
		default:
			h := g.holdFor(now, a)
			*d = Decision{RetryAfter: retryAfter(now, h), Limit: h.Limit, Remaining: clampInt(a.Remaining)}
		}
		q.concludeLocked(now, c, d)
	})
	if a.OK || ctx.Err() == nil {
		l.noteHealth(ctx, a.Health)
	}
}

func clampInt(n int64) int { return int(min(n, math.MaxInt)) }
