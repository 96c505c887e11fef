package throttle

import (
	"context"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/bucket"
	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// TokenLimiter is the methods that *rate.Limiter and [*RateLimiter] share: all
// but Reserve and ReserveN, whose results differ in type.
type TokenLimiter interface {
	Allow() bool
	AllowN(t time.Time, n int) bool
	Wait(ctx context.Context) error
	WaitN(ctx context.Context, n int) error
	Limit() rate.Limit
	Burst() int
	Tokens() float64
	TokensAt(t time.Time) float64
	SetLimit(limit rate.Limit)
	SetLimitAt(t time.Time, limit rate.Limit)
	SetBurst(burst int)
	SetBurstAt(t time.Time, burst int)
}

var _, _ TokenLimiter = (*RateLimiter)(nil), (*rate.Limiter)(nil)

// RateLimiter is a token bucket with the methods of *rate.Limiter from
// golang.org/x/time/rate, and the same decisions, except that:
//
//   - a Wait that is cancelled moves up those behind it;
//   - SetLimit and SetBurst reschedule those who wait;
//   - Wait's refusals are an [*Error], and one for a deadline matches
//     context.DeadlineExceeded;
//   - cancelling a reservation twice refunds it once;
//   - a rate of NaN counts as 0, and one of math.Inf(1) as rate.Inf.
//
// It is safe for concurrent use. As there, its queue has no bound, and the zero
// RateLimiter has a rate and a burst of 0.
type RateLimiter struct {
	shard  engineShard
	bucket bucket.Bucket
	lane   sched.Lane
	tenant tenant
	clock  *clock.Clock
	made   bool // by NewRateLimiter, so clock can be read without the lock
}

// NewRateLimiter returns a full bucket of b tokens that gains r a second.
func NewRateLimiter(r rate.Limit, b int) *RateLimiter {
	l := &RateLimiter{made: true}
	l.start(r, b)
	return l
}

func (l *RateLimiter) start(r rate.Limit, b int) {
	e := &engine{config: config{maxQueue: math.MaxInt, patient: true, label: func(string) string { return "" }}}
	e.clock.Start()
	l.shard.start(e)
	l.clock, l.tenant = &e.clock, l.shard.newTenant()
	l.bucket.Start(l.clock, r, b)
	l.lane = sched.NewLane(&l.tenant.Group, []sched.Gate{&l.bucket})
}

// locked calls f under the lock.
func (l *RateLimiter) locked(f func(*bucket.Bucket)) {
	l.shard.Lock()
	defer l.shard.Unlock()
	f(l.bucketLocked())
}

// bucketLocked returns the bucket, after starting a zero RateLimiter.
func (l *RateLimiter) bucketLocked() *bucket.Bucket {
	if l.clock == nil {
		l.start(0, 0)
	}
	return &l.bucket
}

// Allow reports whether one event may happen now, and if so spends a token.
func (l *RateLimiter) Allow() bool {
	if !l.made {
		return l.AllowN(time.Now(), 1)
	}
	now := l.clock.Now() // most of the work, so not under the lock
	l.shard.Lock()
	ok, decided := false, false
	if l.lane.Len() == 0 {
		ok, decided = l.bucket.AllowOne(now)
	}
	if !decided {
		ok = l.allowLocked(bucket.ByClock(l.clock.Now()), 1)
	}
	l.shard.Unlock() // a defer would add a twentieth
	return ok
}

// AllowN reports whether n events may happen at time t, and if so spends n tokens.
func (l *RateLimiter) AllowN(t time.Time, n int) bool {
	var ok bool
	l.locked(func(b *bucket.Bucket) { ok = l.allowLocked(b.At(t), n) })
	return ok
}

func (l *RateLimiter) allowLocked(at bucket.Instant, n int) bool {
	if l.lane.Len() == 0 {
		return l.bucket.Allow(at, n, 0)
	}
	ok := l.bucket.Allow(at, n, l.owed())
	if ok {
		l.rescheduleLocked()
	}
	return ok
}

// owed is the tokens that waiters will take.
func (l *RateLimiter) owed() float64 { return float64(l.lane.Load().Cost) }

// Wait is WaitN(ctx, 1).
func (l *RateLimiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until n events may happen. It fails at once if n exceeds the
// burst, or if the wait would outlast the context's deadline.
func (l *RateLimiter) WaitN(ctx context.Context, n int) error {
	c, err := l.takeOrQueue(ctx, n)
	if c == nil {
		return err
	}
	return c.acquire(ctx)
}

// takeOrQueue returns a claim to wait for, unless the call is decided at once.
func (l *RateLimiter) takeOrQueue(ctx context.Context, n int) (*claim, error) {
	l.shard.Lock()
	defer l.shard.Unlock()
	b := l.bucketLocked()
	switch now := l.clock.Now(); {
	case b.Exceeds(n):
		return nil, &Error{Reason: ReasonLimit, Limit: "burst", cause: ErrCostTooHigh}
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case n == 1 && l.takeOneLocked(now), l.allowLocked(bucket.ByClock(now), n):
		return nil, nil
	default:
		c := l.queueLocked(ctx, now, n)
		if c.Waiting() {
			b.Promise(bucket.ByClock(c.Hold().Until))
		}
		return c, nil
	}
}

// takeOneLocked is the quick way to a token. A false result decides nothing.
func (l *RateLimiter) takeOneLocked(now int64) (ok bool) {
	if l.lane.Len() == 0 {
		ok, _ = l.bucket.AllowOne(now)
	}
	return ok
}

// queueLocked admits a claim for n tokens.
func (l *RateLimiter) queueLocked(ctx context.Context, now int64, n int) *claim {
	c := new(claim)
	c.start(c, &l.tenant, meter.Load{Calls: 1, Cost: int64(n)}, PriorityNormal)
	c.Bound(ctx, now, noMaxWait)
	c.admitLocked(now, &l.lane)
	return c
}

// Reserve is ReserveN(time.Now(), 1).
func (l *RateLimiter) Reserve() *RateReservation { return l.ReserveN(time.Now(), 1) }

// ReserveN spends n tokens in advance, and says how long after t the events may
// happen. The reservation is not OK if n exceeds the burst.
func (l *RateLimiter) ReserveN(t time.Time, n int) *RateReservation {
	r := new(RateReservation)
	l.locked(func(b *bucket.Bucket) {
		if b.Exceeds(n) {
			return
		}
		*r = RateReservation{ok: true, limiter: l, tokens: n, actAt: t}
		if b.Unlimited() {
			return
		}
		at, owed := b.At(t), l.owed()
		delay := b.Delay(at, n, owed)
		if l.lane.Len() > 0 && delay > 0 {
			// Charging now would delay those who wait, so it pays when its turn comes.
			r.claim = l.queueLocked(context.Background(), l.clock.Now(), n)
		} else {
			b.Spend(at, n, owed)
		}
		if r.limit = b.Limit(); delay > 0 {
			r.actAt = t.Add(delay)
			at = b.At(r.actAt)
		}
		b.Promise(at)
	})
	return r
}

// Limit returns the tokens gained each second.
func (l *RateLimiter) Limit() rate.Limit {
	var limit rate.Limit
	l.locked(func(b *bucket.Bucket) { limit = b.Limit() })
	return limit
}

// Burst returns the size of the bucket.
func (l *RateLimiter) Burst() int {
	var burst int
	l.locked(func(b *bucket.Bucket) { burst = b.Burst() })
	return burst
}

// Tokens is TokensAt(time.Now()).
func (l *RateLimiter) Tokens() float64 { return l.TokensAt(time.Now()) }

// TokensAt returns the tokens available at time t. It is negative while
// reservations or waiters are owed some.
func (l *RateLimiter) TokensAt(t time.Time) float64 {
	var tokens float64
	l.locked(func(b *bucket.Bucket) { tokens = b.Level(b.At(t), l.owed()) })
	return tokens
}

// SetLimit is SetLimitAt(time.Now(), limit).
func (l *RateLimiter) SetLimit(limit rate.Limit) { l.SetLimitAt(time.Now(), limit) }

// SetLimitAt changes the rate from time t on, for those who wait too.
func (l *RateLimiter) SetLimitAt(t time.Time, limit rate.Limit) {
	l.locked(func(b *bucket.Bucket) {
		b.Set(b.At(t), limit, b.Burst())
		l.rescheduleLocked()
	})
}

// SetBurst is SetBurstAt(time.Now(), burst).
func (l *RateLimiter) SetBurst(burst int) { l.SetBurstAt(time.Now(), burst) }

// SetBurstAt changes the size of the bucket from time t on. A waiter that no
// longer fits goes when the bucket is full, and leaves it in debt.
func (l *RateLimiter) SetBurstAt(t time.Time, burst int) {
	l.locked(func(b *bucket.Bucket) {
		b.Set(b.At(t), b.Limit(), burst)
		l.rescheduleLocked()
	})
}

func (l *RateLimiter) rescheduleLocked() {
	if l.lane.Len() > 0 {
		l.lane.Reconsider(l.clock.Now())
	}
}

// RateReservation is tokens that a [RateLimiter] has handed out in advance. It
// has the methods of *rate.Reservation.
type RateReservation struct {
	ok      bool
	limiter *RateLimiter
	tokens  int
	limit   rate.Limit
	actAt   time.Time
	claim   *claim // its place behind waiters, if there were any
}

// OK reports whether the limiter can ever provide the tokens.
func (r *RateReservation) OK() bool { return r.ok }

// Delay is DelayFrom(time.Now()).
func (r *RateReservation) Delay() time.Duration { return r.DelayFrom(time.Now()) }

// DelayFrom returns how long after t the holder must wait before acting, or
// rate.InfDuration if the reservation is not OK.
func (r *RateReservation) DelayFrom(t time.Time) time.Duration {
	if !r.ok {
		return rate.InfDuration
	}
	return max(r.actAt.Sub(t), 0)
}

// Cancel is CancelAt(time.Now()).
func (r *RateReservation) Cancel() { r.CancelAt(time.Now()) }

// CancelAt says that the holder will not act. Unless its time has passed at t,
// the tokens go back, less those that later reservations count on.
func (r *RateReservation) CancelAt(t time.Time) {
	l := r.limiter
	if l == nil {
		return
	}
	l.locked(func(b *bucket.Bucket) {
		if b.Unlimited() || r.tokens == 0 || r.actAt.Before(t) {
			return
		}
		if r.claim != nil && r.claim.Waiting() {
			r.claim.Cancel(l.clock.Now(), sched.Unused)
		} else {
			b.Cancel(t, r.tokens, r.limit, r.actAt)
			l.rescheduleLocked()
		}
		r.tokens = 0
	})
}
