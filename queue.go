package throttle

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// maxStall is the longest standstill that a call without a bound of its own
	// sits out: an hourly quota, with time to spare.
	maxStall = int64(65 * time.Minute)
	// longWait is the wait from which it is announced beforehand.
	longWait = int64(time.Second)
	// reviewBatch is the number of waiters that one change pays to look over.
	reviewBatch = 64
)

// owner is one owner of quota, a transport's scope or a limiter's key. The
// bound on waiters is the owner's.
type owner struct {
	name    string  // for engine.label
	busy    []*lane // the lanes with waiters
	waiters [priorities]int
}

func (o *owner) depth() int { return o.waiters[0] + o.waiters[1] + o.waiters[2] }

// lane is the queue of an owner's claims that pass the same gates.
//
// Only its head is ever granted, and only when all gates have room at that
// moment. So nobody is overtaken within a priority, small costs cannot starve a
// large one, and a cancel or a new limit moves everyone who waits.
type lane struct {
	domain *domain
	owner  *owner
	plan   *plan

	queues [priorities]queue
	size   int
	busyAt int    // its index in owner.busy
	turn   uint64 // when it was last served
	place  place
	// What is certain to hold the head, and the last such hold.
	stall, lastStall hold

	bounded int // waiters with a deadline
	changes int // since they were last reviewed
}

// queue is the waiters of one priority, in order of arrival.
type queue struct {
	first, last *claim
	load        load
}

func (ln *lane) head() *claim {
	for i := priorities - 1; i >= 0; i-- {
		if c := ln.queues[i].first; c != nil {
			return c
		}
	}
	return nil
}

// try grants c if that overtakes nobody. Otherwise it says what holds c.
func (ln *lane) try(now int64, c *claim) (hold, bool) {
	h := ln.offer(now, c)
	if !h.holds() {
		ln.grant(now, c)
		if ln.size > 0 {
			ln.review(now, false)
			ln.domain.serve(now)
		}
	}
	return h, !h.holds()
}

// offer says what would hold c, without granting it.
func (ln *lane) offer(now int64, c *claim) hold {
	d := ln.domain
	c.lane, c.weight = ln, 0
	if c.seq == 0 {
		c.seq, c.arrived = d.next(), now
	}
	head := ln.head()
	if head == nil {
		ln.turn = c.seq
	} else if head.priority > c.priority || head.priority == c.priority && head.seq < c.seq {
		return head.hold
	}
	h, _ := ln.blocker(now, c)
	return h
}

// admit grants c, queues it or refuses it.
func (ln *lane) admit(now int64, c *claim) {
	d := ln.domain
	ln.catchUp(now)
	if l := ln.plan.exceeded(c); l != nil {
		c.refuse(ErrCostTooHigh, hold{reason: ReasonLimit, limit: l.label})
		return
	}
	h, ok := ln.try(now, c)
	if h.byServer() && d.engine.clock.noteSleep() {
		h, ok = ln.try(now, c)
	}
	if ok {
		return
	}
	known := ln.estimate(now, c, ln.ahead(c), true)
	if known.holds() {
		h = known
	}
	// A retry is let back in: it has its place already.
	full := ln.owner.depth() >= d.engine.maxQueue && (c.attempt <= 1 && !c.requeued || d.engine.maxQueue == 0)
	victim := ln.owner.newestBelow(c.priority, full)
	switch {
	case full && victim == nil:
		c.refuse(ErrQueueFull, h)
	case c.deadline <= now || ln.hopeless(now, c, known):
		c.refuse(ErrWaitTooLong, h)
	default:
		if full {
			victim.lane.evict(now, victim, ErrQueueFull, victim.hold)
		}
		c.hold, c.joined, c.queuedAt = h, now, now
		ln.insert(c)
		if ln.head() == c {
			ln.advance(now)
		} else if c != ln.queues[c.priority.index()].last || ln.ahead(c).Calls+1 < int64(ln.size) {
			ln.review(now, false)
		}
		d.serve(now)
	}
}

// catchUp serves a timer that is due but has not run, so that a newcomer is
// judged by the queue as it should be.
func (ln *lane) catchUp(now int64) {
	if l := ln.place.line; l != nil && l.due <= now {
		ln.domain.late = min(now-l.due, maxLate)
		ln.domain.touch(l)
		ln.domain.serve(now)
		ln.domain.late = 0
	}
}

// advance grants from the head until a gate holds it, and waits at that gate.
func (ln *lane) advance(now int64) {
	for c := ln.head(); c != nil; c = ln.head() {
		h, at := ln.blocker(now, c)
		if at == nil {
			if ln.lastStall.until > c.queuedAt {
				c.hold = ln.lastStall // rather than the brief hold that may have followed it
			}
			ln.remove(now, c)
			ln.grant(now, c)
			ln.turn = ln.domain.next()
			c.signal()
		} else if ln.waitAt(now, c, h, at) {
			return
		}
		if l := ln.place.line; l != nil && ln.size > 0 {
			ln.stand(now, l.gate) // the lane's rank has changed
		}
	}
	ln.stall = hold{}
	ln.stand(now, nil)
}

// waitAt settles the lane at the gate that holds its head, or refuses the head.
func (ln *lane) waitAt(now int64, c *claim, h hold, at *turnstile) bool {
	before := ln.stall
	if ln.stall = ln.estimate(now, c, load{}, false); ln.stall.holds() {
		ln.lastStall = ln.stall
	}
	ln.stand(now, at)
	e, l := ln.domain.engine, at.line
	giveUp := int64(never)
	if h.until == never && c.deadline == never && !e.patient {
		giveUp = l.moved + maxStall
	}
	if ln.stall.outlasts(h) || h.guess && ln.stall.holds() {
		c.hold = ln.stall
	} else if h.reason != ReasonTurn || !c.hold.holds() {
		c.hold = h
	}
	if now >= giveUp || ln.hopeless(now, c, ln.stall) {
		ln.remove(now, c)
		c.refuse(ErrWaitTooLong, c.hold)
		return false
	}

	if l.lanes[0] == ln {
		due := min(h.until, giveUp)
		if h.byServer() {
			due = min(due, now+wallCheck)
		}
		if due >= meter.Horizon {
			due = never
		}
		l.arm(ln.domain, now, due)
	}
	if s := c.hold; (!s.guess || s.reason == ReasonPace) && s.until-now >= longWait && s.until > at.announced+longWait {
		at.announced, c.notice = s.until, s
		c.signal()
	}
	// A limit's delay was foreseen when the others joined; a server's is news.
	ln.review(now, ln.stall.reason != ReasonLimit && ln.stall.until > max(before.until, now)+longWait)
	return true
}

// blocker returns the gate that holds c longest, or else one where another lane
// has its turn first, or nil.
func (ln *lane) blocker(now int64, c *claim) (longest hold, at *turnstile) {
	var busy *turnstile
	for _, g := range ln.plan.gates {
		t := g.stile()
		if h := g.check(now, c); h.outlasts(longest) {
			longest, at = h, t
		} else if l := t.line; l != nil && l.lanes[0] != ln && l.lanes[0].place.before(c.priority, ln.turnOf(c)) {
			busy = t
		}
	}
	if at == nil && busy != nil {
		return hold{until: never, reason: ReasonTurn, limit: busy.line.lanes[0].head().hold.limit, guess: true}, busy
	}
	return longest, at
}

func (ln *lane) grant(now int64, c *claim) {
	c.state, c.plan, c.due = granted, ln.plan, now-ln.domain.late
	c.marks = c.markSpace[:0]
	for _, g := range c.plan.gates {
		c.marks = append(c.marks, g.take(now, c))
		if l := g.stile().line; l != nil {
			l.moved = now
		}
	}
}

// replan changes the lane's gates, or notes that their limits have changed.
func (ln *lane) replan(now int64, p *plan) {
	ln.plan = p
	ln.each(func(c *claim) {
		if l := p.exceeded(c); l != nil {
			ln.remove(now, c)
			c.refuse(ErrCostTooHigh, hold{reason: ReasonLimit, limit: l.label})
		}
	})
	ln.stand(now, nil)
}

// evict refuses a waiter. The caller serves the domain.
func (ln *lane) evict(now int64, c *claim, cause error, h hold) {
	ln.withdraw(now, c)
	c.refuse(cause, h)
}

// withdraw takes a waiter out, and moves up those behind it.
func (ln *lane) withdraw(now int64, c *claim) {
	wasHead := ln.head() == c
	ln.remove(now, c)
	if wasHead {
		ln.advance(now)
	}
}

// each calls f with every waiter in the order of service; f may remove it.
func (ln *lane) each(f func(*claim)) {
	for i := priorities - 1; i >= 0; i-- {
		for c := ln.queues[i].first; c != nil; {
			next := c.next
			f(c)
			c = next
		}
	}
}

// insert puts c in its place: last, unless it is back for another attempt.
func (ln *lane) insert(c *claim) {
	q := &ln.queues[c.priority.index()]
	c.prev, c.next = q.last, nil
	if q.last != nil && c.seq < q.last.seq {
		for c.next = q.first; c.next.seq < c.seq; {
			c.next = c.next.next
		}
		c.prev = c.next.prev
	}
	*q.after(c.prev), *q.before(c.next) = c, c
	q.load = q.load.Plus(c.load)

	if ln.size == 0 {
		ln.busyAt, ln.owner.busy = len(ln.owner.busy), append(ln.owner.busy, ln)
	}
	ln.count(c, 1)
	c.state, c.lane = waiting, ln
}

func (ln *lane) remove(now int64, c *claim) {
	q := &ln.queues[c.priority.index()]
	*q.after(c.prev), *q.before(c.next) = c.next, c.prev
	c.prev, c.next = nil, nil
	q.load = q.load.Minus(c.load)

	ln.count(c, -1)
	if o := ln.owner; ln.size == 0 {
		last := len(o.busy) - 1
		o.busy[last].busyAt = ln.busyAt
		o.busy[ln.busyAt], o.busy[last] = o.busy[last], nil
		o.busy = o.busy[:last]
	}
	waited := time.Duration(max(now-c.queuedAt, 0))
	c.state, c.waited, c.queuedAt = idle, c.waited+waited, now
	ln.domain.addWait(waited)
}

func (ln *lane) count(c *claim, n int) {
	ln.size += n
	ln.domain.queued += n
	ln.owner.waiters[c.priority.index()] += n
	if c.deadline != never {
		ln.bounded += n
	}
}

// after returns the link that leads on from c, or into the queue if c is nil.
func (q *queue) after(c *claim) **claim {
	if c == nil {
		return &q.first
	}
	return &c.next
}

// before returns the link that leads back from c, or from the end if c is nil.
func (q *queue) before(c *claim) **claim {
	if c == nil {
		return &q.last
	}
	return &c.prev
}

// newestBelow returns, if needed, the waiter to shed for one of priority p.
func (o *owner) newestBelow(p Priority, needed bool) (victim *claim) {
	for i := 0; needed && victim == nil && i < p.index(); i++ {
		if o.waiters[i] == 0 {
			continue
		}
		for _, ln := range o.busy {
			if c := ln.queues[i].last; c != nil && (victim == nil || c.seq > victim.seq) {
				victim = c
			}
		}
	}
	return victim
}
