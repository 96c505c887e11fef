package throttle

import (
	"context"
	"math"
	"time"

	"golang.org/x/time/rate"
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
	domain domain
	bucket bucket
	lane   lane
	owner  owner
	clock  *clock
	made   bool // by NewRateLimiter, so clock can be read without the lock
}

// NewRateLimiter returns a full bucket of b tokens that gains r a second.
func NewRateLimiter(r rate.Limit, b int) *RateLimiter {
	l := &RateLimiter{bucket: bucket{limit: r, burst: b, tokens: float64(b)}, made: true}
	l.start()
	return l
}

func (l *RateLimiter) start() {
	e := &engine{config: config{maxQueue: math.MaxInt, patient: true, label: func(string) string { return "" }}}
	e.clock.start()
	l.domain.engine, l.clock = e, &e.clock
	l.bucket.last = l.clock.instant(time.Time{})
	l.bucket.lastEvent = l.bucket.last
	l.lane = lane{domain: &l.domain, owner: &l.owner, plan: &plan{gates: []gate{&l.bucket}}}
}

// lock also starts a zero RateLimiter.
func (l *RateLimiter) lock() {
	l.domain.Lock()
	if l.clock == nil {
		l.start()
	}
}

// Allow reports whether one event may happen now, and if so spends a token.
func (l *RateLimiter) Allow() bool {
	var now instant
	if l.made {
		now.ns = l.clock.now() // most of the work, so not under the lock
	}
	l.lock()
	ok, decided := l.bucket.takeOne(now)
	if !decided {
		ok = l.allowLocked(instant{ns: l.clock.now()}, 1)
	}
	l.domain.Unlock()
	return ok
}

// AllowN reports whether n events may happen at time t, and if so spends n tokens.
func (l *RateLimiter) AllowN(t time.Time, n int) bool {
	l.lock()
	defer l.domain.Unlock()
	return l.allowLocked(l.clock.instant(t), n)
}

func (l *RateLimiter) allowLocked(at instant, n int) bool {
	b := &l.bucket
	if b.limit >= rate.Inf {
		return true
	}
	queued := l.queued()
	spare := b.level(at, queued) - float64(n)
	if n > b.burst || spare < 0 && b.timeFor(-spare) > 0 {
		return false
	}
	b.tokens, b.last, b.lastEvent = spare+queued, at, at
	if l.lane.size > 0 {
		l.rescheduleLocked()
	}
	return true
}

// queued is the tokens that waiters will take.
func (l *RateLimiter) queued() float64 {
	return float64(l.lane.queues[PriorityNormal.index()].load.Cost)
}

// Wait is WaitN(ctx, 1).
func (l *RateLimiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until n events may happen. It fails at once if n exceeds the
// burst, or if the wait would outlast the context's deadline.
func (l *RateLimiter) WaitN(ctx context.Context, n int) error {
	l.lock()
	now := l.clock.now()
	switch {
	case l.bucket.exceeds(int64(n)):
		l.domain.Unlock()
		return &Error{Reason: ReasonLimit, Limit: "burst", cause: ErrCostTooHigh}
	case ctx.Err() != nil:
		l.domain.Unlock()
		return ctx.Err()
	case l.allowLocked(instant{ns: now}, n):
		l.domain.Unlock()
		return nil
	}
	c := l.newClaim(n)
	c.bound(ctx, l.domain.engine, now, noMaxWait)
	l.lane.admit(now, c)
	if c.state == waiting {
		l.bucket.lastEvent = instant{ns: c.hold.until}
	}
	l.domain.Unlock()
	return c.acquire(ctx)
}

func (l *RateLimiter) newClaim(n int) *claim {
	return &claim{domain: &l.domain, owner: &l.owner, load: load{Calls: 1, Cost: int64(n)}, deadline: never}
}

// Reserve is ReserveN(time.Now(), 1).
func (l *RateLimiter) Reserve() *RateReservation { return l.ReserveN(time.Now(), 1) }

// ReserveN spends n tokens in advance, and says how long after t the events may
// happen. The reservation is not OK if n exceeds the burst.
func (l *RateLimiter) ReserveN(t time.Time, n int) *RateReservation {
	l.lock()
	defer l.domain.Unlock()
	b, at := &l.bucket, l.clock.instant(t)
	if b.limit >= rate.Inf {
		return &RateReservation{ok: true, limiter: l, tokens: n, actAt: t}
	}
	if n > b.burst {
		return &RateReservation{}
	}
	spare := b.level(at, l.queued()) - float64(n)
	delay := b.timeFor(-spare)
	r := &RateReservation{ok: true, limiter: l, tokens: n, limit: b.limit, actAt: t.Add(delay)}
	if l.lane.size > 0 && delay > 0 {
		// Charging now would delay those who wait, so it pays when its turn comes.
		r.claim = l.newClaim(n)
		l.lane.admit(l.clock.now(), r.claim)
	} else {
		b.tokens, b.last = spare+l.queued(), at
	}
	b.lastEvent = l.clock.instant(r.actAt)
	return r
}

// Limit returns the tokens gained each second.
func (l *RateLimiter) Limit() rate.Limit {
	l.lock()
	defer l.domain.Unlock()
	return l.bucket.limit
}

// Burst returns the size of the bucket.
func (l *RateLimiter) Burst() int {
	l.lock()
	defer l.domain.Unlock()
	return l.bucket.burst
}

// Tokens is TokensAt(time.Now()).
func (l *RateLimiter) Tokens() float64 { return l.TokensAt(time.Now()) }

// TokensAt returns the tokens available at time t. It is negative while
// reservations or waiters are owed some.
func (l *RateLimiter) TokensAt(t time.Time) float64 {
	l.lock()
	defer l.domain.Unlock()
	return l.bucket.level(l.clock.instant(t), l.queued())
}

// SetLimit is SetLimitAt(time.Now(), limit).
func (l *RateLimiter) SetLimit(limit rate.Limit) { l.SetLimitAt(time.Now(), limit) }

// SetLimitAt changes the rate from time t on, for those who wait too.
func (l *RateLimiter) SetLimitAt(t time.Time, limit rate.Limit) {
	l.change(t, func(b *bucket) { b.limit = limit })
}

// SetBurst is SetBurstAt(time.Now(), burst).
func (l *RateLimiter) SetBurst(burst int) { l.SetBurstAt(time.Now(), burst) }

// SetBurstAt changes the size of the bucket from time t on. A waiter that no
// longer fits goes when the bucket is full, and leaves it in debt.
func (l *RateLimiter) SetBurstAt(t time.Time, burst int) {
	l.change(t, func(b *bucket) { b.burst = burst })
}

func (l *RateLimiter) change(t time.Time, change func(*bucket)) {
	l.lock()
	defer l.domain.Unlock()
	b, at := &l.bucket, l.clock.instant(t)
	b.tokens, b.last = b.level(at, 0), at
	change(b)
	l.rescheduleLocked()
}

func (l *RateLimiter) rescheduleLocked() {
	now := l.clock.now()
	l.lane.advance(now)
	l.lane.review(now, true)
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
	l.lock()
	defer l.domain.Unlock()
	b, at, actAt := &l.bucket, l.clock.instant(t), l.clock.instant(r.actAt)
	tokens := float64(r.tokens)
	if b.limit >= rate.Inf || tokens == 0 || r.actAt.Before(t) {
		return
	}
	r.tokens = 0
	if r.claim != nil && r.claim.state == waiting {
		r.claim.endLocked(unsent)
		return
	}
	then := bucket{limit: r.limit}
	refund := tokens - then.gain(b.lastEvent.sub(actAt))
	if refund <= 0 {
		return
	}
	b.refund(at, refund)
	if previous := r.actAt.Add(then.timeToGain(-tokens)); actAt == b.lastEvent && !previous.Before(t) {
		b.lastEvent = l.clock.instant(previous)
	}
	l.rescheduleLocked()
}
