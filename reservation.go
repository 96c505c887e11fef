package throttle

import (
	"context"
	"time"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
)

// claim is one call's request for room, from its admission to the end of its
// grant. The scheduler keeps its place, and its tenant's shard guards it.
type claim struct {
	sched.Claim
	tenant  *tenant
	attempt int // of a transport's call, from 1
	inStore storeState
}

// claimant is the front door's side of a claim, and the Owner of its sched.Claim.
// A claim is its own claimant, unless a front door embeds it to do more.
type claimant interface {
	base() *claim
	// willWait is called, without the lock, before the claim's goroutine blocks.
	willWait()
	// forecast guesses when a waiter will go.
	forecast(now int64) int64
	// describe says whose claim it is, for a store.
	describe(*share.Claim)
	// storeRefused may complete the hold. It returns the lane to wait in.
	storeRefused(now int64, a *share.Answer, h *meter.Hold) *sched.Lane
}

func (c *claim) base() *claim             { return c }
func (c *claim) willWait()                {}
func (c *claim) describe(to *share.Claim) { to.Scope = c.tenant.name }

func (c *claim) forecast(now int64) int64 { return c.Estimate(now) }

func (c *claim) storeRefused(int64, *share.Answer, *meter.Hold) *sched.Lane { return c.Lane() }

// start readies a zero claim.
func (c *claim) start(owner claimant, t *tenant, load meter.Load, p Priority) {
	c.Init(&t.Group, load, sched.Priority(p))
	c.Owner, c.tenant = owner, t
}

// claimOf returns the claim that a gate is asked about.
func claimOf(c *sched.Claim) *claim { return c.Owner.(claimant).base() }

func (c *claim) claimant() claimant { return c.Owner.(claimant) }

func (c *claim) engine() *engine { return c.tenant.shard.engine }

// locked calls f under the claim's lock, with the time at which it got that.
func (c *claim) locked(f func(now int64)) { c.tenant.shard.DoNow(f) }

// admitLocked grants the claim, queues it or refuses it; acquire tells which. It
// reports whether the lane granted it at once.
func (c *claim) admitLocked(now int64, ln *sched.Lane) bool {
	if h, exceeds := c.exceeds(ln); exceeds {
		c.Refuse(now, ErrCostTooHigh, h)
		return false
	}
	return ln.Admit(now, &c.Claim)
}

// exceeds names a limit of the lane that c could not pass even if nothing were spent.
func (c *claim) exceeds(ln *sched.Lane) (meter.Hold, bool) {
	if c.Load().Cost <= 1 {
		return meter.Hold{}, false // every limit has room for one
	}
	for g := range limit.Among(ln.Gates()) {
		if !g.Fits(c.Load(), c.Priority()) {
			return meter.Hold{Reason: meter.ReasonLimit, Limit: g.Label}, true
		}
	}
	return meter.Hold{}, false
}

// end takes the claim out of the queue, or releases its grant.
func (c *claim) end(ctx context.Context, how sched.Ending) {
	c.endAs(ctx, func() sched.Ending { return how })
}

// endAs is end for an ending that must be chosen under the lock.
func (c *claim) endAs(ctx context.Context, choose func() sched.Ending) {
	var how sched.Ending
	var shared *sharedGrant
	c.locked(func(now int64) {
		how, shared = choose(), c.takeSharedGrant()
		c.Cancel(now, how)
	})
	shared.settle(ctx, c.engine(), share.Settlement{Unsent: how == sched.Unused})
}

// Reservation is a place in a [Limiter]'s queue, and then the room it was
// granted. Its methods are safe for concurrent use.
type Reservation struct {
	ctx   context.Context
	stop  func() bool // ends the watch on ctx
	ready bool        // it was granted at once, and there is no store to ask

	// Guarded by the claim's lock.
	waiting, ended, permitted bool
	claim                     claim
	err                       error
	others                    chan struct{} // for calls of Wait beside the first
}

// Wait blocks until the reservation's turn. Only a nil result permits the work.
// An error is the context's, context.Canceled after [Reservation.Cancel], or an
// [*Error]. Later calls return what the first did.
func (r *Reservation) Wait() error {
	r.stop()
	ready := r.ready && r.ctx.Err() == nil
	var first, ended bool
	r.claim.tenant.shard.Do(func() {
		first, ended = !r.waiting, r.ended
		r.waiting, r.claim.inStore.unattended = true, false
		if first && ready {
			r.concludeLocked(nil)
		} else if !first && !ended && r.others == nil {
			r.others = make(chan struct{})
		}
	})
	switch {
	case first && ready:
		r.reportAllowed()
	case first:
		r.wait()
	case !ended:
		<-r.others
	}
	return r.err
}

func (r *Reservation) wait() {
	err := context.Canceled // stands if a hook panics
	defer func() {
		r.claim.tenant.shard.Do(func() { r.concludeLocked(err) })
		r.reportAllowed()
	}()
	err = r.claim.acquire(r.ctx)
}

func (r *Reservation) reportAllowed() {
	if r.permitted {
		r.claim.engine().allowedEvent(r.ctx, r.claim.tenant.name)
	}
}

// concludeLocked settles the end of the wait against a Cancel.
func (r *Reservation) concludeLocked(err error) {
	if err == nil && !r.claim.Granted() {
		err = context.Canceled
	}
	r.err, r.ended, r.permitted = err, true, err == nil
	if r.permitted || isRefusal(err) {
		r.claim.tenant.shard.count(int(min(r.claim.Load().Cost, 1)), r.permitted)
	}
	if r.others != nil {
		close(r.others)
	}
}

// Cancel ends the reservation, and is always right to defer. Until Wait has
// succeeded it refunds everything; after that it frees only concurrency slots.
// It does nothing on a nil Reservation or a second time.
func (r *Reservation) Cancel() {
	if r != nil {
		r.stop()
		r.cancel()
	}
}

func (r *Reservation) cancel() {
	r.claim.endAs(r.ctx, func() sched.Ending {
		if r.permitted {
			return sched.Done
		}
		return sched.Unused
	})
}

// Estimate guesses how long Wait will block from now, by the limits and the
// cost queued ahead. It is 0 once the reservation has left the queue, and also
// when only a concurrency limit holds it.
func (r *Reservation) Estimate() (wait time.Duration) {
	r.claim.locked(func(now int64) { wait = time.Duration(max(r.claim.Estimate(now)-now, 0)) })
	return wait
}
