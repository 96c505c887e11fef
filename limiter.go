package throttle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/throttle/throttle/internal/label"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/shard"
)

var (
	errNeedsReserve = errors.New("throttle: a concurrency limit needs Reserve, whose Cancel frees the slot")
	errAtWithStore  = errors.New("throttle: AllowAt is not supported with a store")
)

// Limiter limits any kind of work, by key and cost. A call takes from all of its
// key's limits and the global ones, or from none. Keys need no setting up, and
// later calls forget the idle ones.
//
// Most callers want [Limiter.Wait], or [Limiter.Allow] to refuse rather than
// wait. A concurrency limit needs [Limiter.Reserve]. A Limiter is made by
// [NewLimiter], and is safe for concurrent use.
type Limiter struct {
	engine
	tables      [shard.Count]keyTable
	changing    sync.Mutex     // keeps two calls of SetLimits from interleaving
	replaySweep shard.Schedule // for the times of AllowAt
}

// NewLimiter returns a limiter. It needs [WithLimits] or [WithGlobalLimits].
func NewLimiter(options ...LimiterOption) (*Limiter, error) {
	c, err := newConfig(options, limit.Use{})
	if err != nil {
		return nil, err
	}
	if len(c.limits)+len(c.global) == 0 {
		return nil, errors.New("throttle: NewLimiter needs a limit: use WithLimits or WithGlobalLimits")
	}
	c.label = label.Fingerprint
	l := new(Limiter)
	l.start(c)
	for i := range l.tables {
		l.tables[i].shard = l.shards[i]
		l.tables[i].setDefault(c.limits)
	}
	return l, nil
}

// Allow spends cost from key's limits if they have room now and nobody waits
// ahead. A cost of 0 spends nothing, and tells whether a cost of 1 would pass.
func (l *Limiter) Allow(key string, cost int) (d Decision) {
	now := l.now()
	m := l.decideByMeter(now, key, cost, PriorityNormal, false)
	if m.limit != nil && l.hook == nil {
		m.describe(&d)
		return d
	}
	return l.decide(context.Background(), now, query{key: key, cost: cost}, m)
}

// AllowContext is [Limiter.Allow] with a context, for its priority and to bound
// the trip to a store.
func (l *Limiter) AllowContext(ctx context.Context, key string, cost int) Decision {
	if ctx.Err() != nil {
		return Decision{Err: contextError(ctx)}
	}
	now, p := l.now(), settingsOf(ctx).priority
	return l.decide(ctx, now, query{key: key, cost: cost, priority: p}, l.decideByMeter(now, key, cost, p, false))
}

// AllowAt is [Limiter.Allow] at a given time, for tests and replays. A time
// before the key's last spending counts as that time, but a key that was at rest
// ten seconds before the latest time given may have been forgotten. It fails
// with a store, and for times before 1970 or more than a century from now.
func (l *Limiter) AllowAt(t time.Time, key string, cost int) Decision {
	const century = int64(100 * 365 * 24 * time.Hour)
	now := l.clock.At(t)
	switch {
	case l.store != nil:
		return Decision{Err: errAtWithStore}
	case now < 0 || now > l.clock.Started()+century:
		return Decision{Err: fmt.Errorf("throttle: AllowAt: %v is before 1970 or over a century away", t)}
	}
	l.sweepReplay(now)
	m := l.decideByMeter(now, key, cost, PriorityNormal, false)
	return l.decide(context.Background(), now, query{key: key, cost: cost, replay: true}, m)
}

// Wait blocks until key's limits have room for cost, and spends it. It fails at
// once with an [*Error] if that cannot happen within the context's deadline or
// the maximum wait. A cost of 0 returns at once.
func (l *Limiter) Wait(ctx context.Context, key string, cost int) error {
	r, err := l.reserve(ctx, key, cost, false)
	if r == nil {
		return err
	}
	defer r.Cancel()
	return r.Wait()
}

// Reserve joins the queue without blocking. Call the reservation's Wait before
// the work, and always its Cancel. If the context ends before Wait has succeeded,
// the reservation is cancelled. Errors are those of [Limiter.Wait].
func (l *Limiter) Reserve(ctx context.Context, key string, cost int) (*Reservation, error) {
	r, err := l.reserve(ctx, key, cost, true)
	if r != nil && ctx.Done() != nil {
		r.stop = context.AfterFunc(ctx, r.cancel)
	}
	return r, err
}

// reserve returns no reservation if the caller would only wait for it, and need not.
func (l *Limiter) reserve(ctx context.Context, key string, cost int, handedOut bool) (*Reservation, error) {
	amount, err := loadOf(cost)
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	set, now := settingsOf(ctx), l.now()
	if !handedOut && cost == 0 {
		return nil, nil
	}
	if !handedOut {
		if m := l.decideByMeter(now, key, cost, set.priority, true); m.limit != nil && m.wait == 0 {
			l.allowedEvent(ctx, key)
			return nil, nil
		}
	}
	return l.reserveInLane(ctx, now, key, amount, &set, handedOut)
}

func (l *Limiter) reserveInLane(ctx context.Context, now int64, key string, amount meter.Load, set *settings, handedOut bool) (*Reservation, error) {
	var r *Reservation
	refused := false
	l.withLane(now, key, func(k *keyLane) {
		if !handedOut && k.hasSlots() {
			return
		}
		r = &Reservation{ctx: ctx, stop: func() bool { return false }}
		c, ln := &r.claim, &k.Lane
		c.start(c, &k.tenant, amount, set.priority)
		c.Bound(ctx, now, set.maxWaitOr(l.maxWait))
		c.inStore.unattended = handedOut
		if amount.Cost == 0 {
			ln = new(sched.NewLane(&k.tenant.Group, nil)) // it has no gate to pass
		}
		r.ready = c.admitLocked(now, ln) && l.store == nil
		refused = !c.Waiting() && !c.Granted()
	})
	switch {
	case r == nil:
		return nil, errNeedsReserve
	case refused:
		return nil, r.Wait()
	default:
		return r, nil
	}
}

// Key returns one key of the limiter, for libraries that ask for a value with
// Wait(ctx) error or Allow() bool.
func (l *Limiter) Key(key string) KeyLimiter { return KeyLimiter{l, key} }

// KeyLimiter is one key of a [Limiter], at a cost of 1 a call.
type KeyLimiter struct {
	limiter *Limiter
	key     string
}

// Allow reports whether [Limiter.Allow] permits the call.
func (k KeyLimiter) Allow() bool { return k.limiter.Allow(k.key, 1).OK }

// Wait is [Limiter.Wait].
func (k KeyLimiter) Wait(ctx context.Context) error { return k.limiter.Wait(ctx, k.key, 1) }
