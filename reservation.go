package throttle

import (
	"context"
	"time"
)

// claim is one call's bid for room: waiting, then granted, then released; or
// refused; or cancelled on the way. Its domain's lock guards it.
type claim struct {
	// What a cancel touches comes first: in a long queue it is not in the cache.
	domain     *domain
	lane       *lane
	prev, next *claim
	wake       chan struct{}
	load       load
	deadline   int64 // the latest time to start, or never
	queuedAt   int64 // when it last entered or left a lane
	waited     time.Duration
	shared     *sharedGrant
	state      state
	priority   Priority
	byContext  bool // the deadline is the context's
	requeued   bool // a store sent it back
	asking     bool // the store has yet to answer
	awaited    bool // and others wait for that answer
	unattended bool // a reservation before its Wait, which alone asks the store

	owner   *owner
	trip    *trip // nil unless it is an HTTP call
	attempt int
	seq     uint64
	arrived int64

	// While it waits.
	joined int64 // when it was queued, until its goroutine has taken note
	hold   hold
	notice hold  // a stall for its goroutine to announce
	cause  error // why it was refused

	// Once granted.
	plan      *plan
	due       int64
	weight    int64 // the replicas, if it went while they divided the limits
	marks     []int64
	markSpace [6]int64
}

type state uint8

const (
	idle state = iota
	waiting
	granted
	refused
	cancelled
)

// bound sets the claim's deadline from the context and the wait it has left.
func (c *claim) bound(ctx context.Context, e *engine, now int64, maxWait time.Duration) {
	c.deadline, c.byContext = never, false
	if maxWait != noMaxWait {
		c.deadline = plus(now, max(maxWait-c.waited, 0))
	}
	// At the deadline itself the context has ended.
	if t, ok := ctx.Deadline(); ok && e.clock.at(t) <= c.deadline {
		c.deadline, c.byContext = e.clock.at(t)-1, true
	}
}

// canWait reports whether queueing the claim is an option at all.
func (c *claim) canWait(now int64) bool { return c.deadline > now && c.domain.engine.maxQueue > 0 }

func (c *claim) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *claim) refuse(cause error, h hold) {
	c.state, c.cause, c.hold = refused, cause, h
	c.signal()
}

// releaseLocked ends a grant. The caller serves the domain.
func (c *claim) releaseLocked(now int64, how ending) {
	for i, g := range c.plan.gates {
		g.release(now, c, c.marks[i], how)
		c.domain.touch(g.stile().line)
	}
	c.state = idle
}

// end takes the claim out of the queue, or releases its grant.
func (c *claim) end(ctx context.Context, how ending) {
	c.domain.Lock()
	shared := c.endLocked(how)
	c.domain.Unlock()
	shared.settle(ctx, c, settlement{Unsent: how == unsent})
}

// endLocked returns what is left to settle with the store.
func (c *claim) endLocked(how ending) *sharedGrant {
	now := c.domain.engine.clock.now()
	switch c.state {
	case waiting:
		c.lane.withdraw(now, c)
	case granted:
		c.releaseLocked(now, how)
	default:
		return nil
	}
	c.state = cancelled
	c.signal()
	c.domain.serve(now)
	shared := c.shared
	c.shared = nil
	return shared
}

// Reservation is a place in a [Limiter]'s queue, and then the room it was
// granted. Its methods are safe for concurrent use.
type Reservation struct {
	ctx  context.Context
	stop func() bool // ends the watch on ctx

	// Guarded by the domain's lock.
	waiting, ended, permitted bool
	claim                     claim
	err                       error
	others                    chan struct{} // for calls of Wait beside the first
}

// Wait blocks until the reservation's turn. Only a nil result permits the work.
// An error is the context's, context.Canceled after [Reservation.Cancel], or an
// [*Error]. Later calls return what the first did.
func (r *Reservation) Wait() error {
	d := r.claim.domain
	d.Lock()
	first, ended := !r.waiting, r.ended
	r.claim.unattended = false
	if r.waiting = true; !first && !ended && r.others == nil {
		r.others = make(chan struct{})
	}
	others := r.others
	d.Unlock()
	switch {
	case first:
		r.wait()
	case !ended:
		<-others
	}
	return r.err
}

func (r *Reservation) wait() {
	err := context.Canceled // stands if a hook panics
	defer func() {
		if r.conclude(err) {
			r.claim.domain.engine.allowedEvent(r.ctx, r.claim.owner.name)
		}
	}()
	r.stop()
	err = r.claim.acquire(r.ctx)
}

// conclude settles the end of the wait against a Cancel, and reports success.
func (r *Reservation) conclude(err error) bool {
	d := r.claim.domain
	d.Lock()
	defer d.Unlock()
	if err == nil && r.claim.state != granted {
		err = context.Canceled
	}
	r.err, r.ended, r.permitted = err, true, err == nil
	if r.permitted || isRefusal(err) {
		d.count(int(min(r.claim.load.Cost, 1)), r.permitted)
	}
	if r.others != nil {
		close(r.others)
	}
	return r.permitted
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
	c, how := &r.claim, unsent
	c.domain.Lock()
	if r.permitted {
		how = done
	}
	shared := c.endLocked(how)
	c.domain.Unlock()
	shared.settle(r.ctx, c, settlement{Unsent: how == unsent})
}

// Estimate guesses how long Wait will block from now, by the limits and the
// cost queued ahead. It is 0 once the reservation has left the queue, and also
// when only a concurrency limit holds it.
func (r *Reservation) Estimate() time.Duration {
	c := &r.claim
	c.domain.Lock()
	defer c.domain.Unlock()
	if c.state != waiting {
		return 0
	}
	now := c.domain.engine.clock.now()
	until := c.lane.estimate(now, c, c.lane.ahead(c), false).until
	if c.lane.place.index > 0 && !c.hold.guess {
		until = max(until, c.hold.until) // other keys have their turns first
	}
	return time.Duration(max(until-now, 0))
}
