package sched

import (
	"errors"
	"iter"

	"github.com/throttle/throttle/internal/meter"
)

// The scheduler's own causes for refusing a claim.
var (
	ErrFull    = errors.New("the queue is full")
	ErrTooLong = errors.New("the claim cannot start in time")
)

// Lane is the queue of a group's claims that pass the same gates.
//
// Only its head is ever granted, by all gates or by none. So nobody is overtaken
// within a priority, and small costs cannot starve a large one.
type Lane struct {
	group *Group
	gates []Gate
	turn  uint64 // when it was last served

	*backlog // nil until a claim has had to wait, as in most lanes none does
}

// backlog is the part of a lane that is about waiting.
type backlog struct {
	lists  [priorities]list
	size   int
	busyAt int // its index in group.busy
	stale  bool

	place    place
	bookings []*booking
	// What is certain to hold the head, and the last such hold.
	stall, lastStall meter.Hold

	bounded int // waiters with a deadline
	changes int // since they were last reviewed
}

// NewLane returns an empty lane. It must not be copied once in use.
//
// Gates that can pause all calls come first, so that estimates know that the
// claims ahead sit out the pause too.
func NewLane(g *Group, gates []Gate) Lane { return Lane{group: g, gates: gates} }

// Gates returns the lane's gates, for reading.
func (ln *Lane) Gates() []Gate { return ln.gates }

// SetGates replaces the lane's gates, also for its waiters. Claims that were
// granted are released by the gates that they passed.
func (ln *Lane) SetGates(gates []Gate) {
	ln.gates = gates
	if ln.Len() > 0 {
		s := ln.group.shard
		ln.leaveLine()
		ln.dropBookings()
		ln.prepareGates()
		s.regated, s.pending = append(s.regated, ln), true
	}
}

// Len returns the number of waiters.
func (ln *Lane) Len() int {
	if ln.backlog == nil {
		return 0
	}
	return ln.size
}

// Load returns what all the waiters will take.
func (ln *Lane) Load() (sum meter.Load) {
	if ln.Len() > 0 {
		for i := range ln.lists {
			sum = sum.Plus(ln.lists[i].load)
		}
	}
	return sum
}

// Waiters yields the waiters in the order of service. The loop may refuse, cancel
// or move the one that it is given.
func (ln *Lane) Waiters() iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) { ln.each(yield) }
}

func (ln *Lane) each(yield func(*Claim) bool) bool {
	for i := priorities - 1; i >= 0 && ln.Len() > 0; i-- {
		if !ln.lists[i].each(yield) {
			return false
		}
	}
	return true
}

func (ln *Lane) head() *Claim {
	for i := priorities - 1; i >= 0 && ln.Len() > 0; i-- {
		if c := ln.lists[i].first; c != nil {
			return c
		}
	}
	return nil
}

// Try grants c if the gates have room and that overtakes nobody. Otherwise it
// returns what holds c. It takes now on trust, so it serves for replays too; a
// caller that goes by the clock calls [Lane.CatchUp] first.
func (ln *Lane) Try(now int64, c *Claim) meter.Hold {
	if h := ln.Peek(now, c); h.Holds() {
		return h
	}
	ln.grantNewcomer(now, c)
	return meter.Hold{}
}

// Peek is [Lane.Try] without the grant.
func (ln *Lane) Peek(now int64, c *Claim) meter.Hold {
	h := ln.offer(now, c)
	if h.Holds() {
		if known := ln.estimateNewcomer(now, c); known.Holds() {
			return known
		}
	}
	return h
}

// offer says what holds a claim that is not in the lane.
func (ln *Lane) offer(now int64, c *Claim) meter.Hold {
	c.lane, c.refusal = ln, nil
	if c.seq == 0 {
		c.seq, c.arrived = ln.group.shard.next(), now
	}
	if head := ln.head(); head == nil {
		ln.turn = c.seq
	} else if head.goesBefore(c) {
		return head.hold
	}
	h, _ := ln.blocker(now, c)
	return h
}

// Admit grants c, queues it or refuses it; [Claim.Wait] tells which. It reports
// whether c was granted at once. A claim that is admitted again keeps its place in
// the order of arrival.
func (ln *Lane) Admit(now int64, c *Claim) bool {
	ln.CatchUp(now)
	h := ln.offer(now, c)
	if byServer(h) && ln.group.shard.config.Clock.NoteSleep() {
		h = ln.offer(now, c)
	}
	if !h.Holds() {
		ln.grantNewcomer(now, c)
		return true
	}
	ln.enqueue(now, c, h)
	return false
}

// enqueue queues a claim that h holds, unless it is bound to fail.
func (ln *Lane) enqueue(now int64, c *Claim, h meter.Hold) {
	known := ln.estimateNewcomer(now, c)
	if known.Holds() {
		h = known
	}
	maxQueue := ln.group.shard.config.MaxQueue
	hasPlace := c.returning && maxQueue > 0
	var victim *Claim
	if ln.group.waiters >= maxQueue && !hasPlace {
		if victim = ln.group.newestBelow(c.priority); victim == nil {
			c.Refuse(now, ErrFull, h)
			return
		}
	}
	if c.deadline <= now || ln.hopeless(now, c, known) {
		c.Refuse(now, ErrTooLong, h)
		return
	}
	if victim != nil {
		victim.Refuse(now, ErrFull, victim.hold)
	}

	c.hold, c.joined, c.queuedAt = h, now, now
	ln.insert(c)
	if ln.head() == c {
		ln.advance(now)
	} else if delaysOthers := ln.loadAhead(c).Calls+1 < int64(ln.size); delaysOthers {
		ln.review(now, false)
	}
}

// CatchUp serves what is due but has not been served, such as a timer that is
// late, so that a newcomer is judged by the queue as it should be.
func (ln *Lane) CatchUp(now int64) {
	s := ln.group.shard
	if s.pending {
		s.serve(now)
	}
	if ln.Len() > 0 && ln.place.line != nil && ln.place.line.due <= now {
		ln.place.line.serveDue(s, now)
	}
}

// Reconsider says that the lane's gates may hold it for more or less time than
// they said, and refuses the waiters that can no longer start in time.
func (ln *Lane) Reconsider(now int64) {
	if ln.Len() > 0 {
		ln.advance(now)
		ln.review(now, true)
	}
}

// advance grants from the head until a gate holds it, and waits at that gate.
func (ln *Lane) advance(now int64) {
	for c := ln.head(); c != nil; c = ln.head() {
		if h, at := ln.blocker(now, c); !h.Holds() {
			ln.grantHead(now, c)
		} else if ln.waitAt(now, c, h, at) {
			return
		}
	}
}

// blocker returns what holds c longest, or else a lane that goes first, and at
// which gate. It returns no hold if c may go.
func (ln *Lane) blocker(now int64, c *Claim) (longest meter.Hold, at *waitState) {
	for _, g := range ln.gates {
		if h := g.Check(now, c); h.Outlasts(longest) {
			longest, at = h, g.state().waits
		}
	}
	if longest.Holds() || !ln.hasRivals() {
		return longest, at
	}
	if h, at := ln.behindInLine(c); h.Holds() {
		return h, at
	}
	return ln.behindBooking(now, c)
}

// hasRivals reports whether any other lane of the shard has waiters.
func (ln *Lane) hasRivals() bool { return ln.group.shard.queued > ln.Len() }

func (ln *Lane) grantNewcomer(now int64, c *Claim) {
	ln.grant(now, c, ln.rankOf(c))
	if ln.Len() > 0 {
		ln.review(now, false)
	}
}

func (ln *Lane) grantHead(now int64, c *Claim) {
	if ln.lastStall.Until > c.queuedAt {
		c.hold = ln.lastStall // rather than the brief hold that may have followed it
	}
	r := ln.rankOf(c)
	ln.turn = ln.group.shard.next()
	ln.remove(now, c)
	ln.grant(now, c, r)
	c.signal()
}

// grant charges c at every gate.
func (ln *Lane) grant(now int64, c *Claim, r rank) {
	s := ln.group.shard
	c.state, c.returning, c.gates, c.due = granted, true, ln.gates, now-s.late
	c.marks = c.markSpace[:0]
	for _, g := range ln.gates {
		c.marks = append(c.marks, g.Take(now, c))
	}
	if !ln.hasRivals() {
		return
	}
	seq := s.next()
	for _, g := range ln.gates {
		if w := g.state().waits; w != nil {
			w.noteGrant(now, r, seq)
		}
	}
}

func (ln *Lane) insert(c *Claim) {
	if ln.backlog == nil {
		ln.backlog = new(backlog)
	}
	if ln.size == 0 {
		ln.group.addBusy(ln)
		ln.prepareGates()
	}
	ln.lists[c.priority.index()].insert(c)
	ln.count(c, 1)
	c.state, c.lane = waiting, ln
}

// prepareGates gives the gates of a lane with waiters their waitState.
func (ln *Lane) prepareGates() {
	for _, g := range ln.gates {
		if state := g.state(); state.waits == nil {
			state.waits = new(waitState)
		}
	}
}

// remove takes a waiter out, and reports whether it was the head. The lane then
// stands where it stood, with the rank of its new head.
func (ln *Lane) remove(now int64, c *Claim) (wasHead bool) {
	wasHead = ln.head() == c
	ln.lists[c.priority.index()].remove(c)
	ln.count(c, -1)
	c.state = idle
	c.countWait(now)

	switch {
	case ln.size == 0:
		ln.group.removeBusy(ln)
		ln.stall = meter.Hold{}
		ln.leaveLine()
		ln.dropBookings()
	case wasHead && ln.place.line != nil:
		ln.place.since = now
		ln.stand(now, ln.place.line.gate)
		ln.renewBookings()
	}
	return wasHead
}

// withdraw takes a waiter out, and has those behind it move up.
func (ln *Lane) withdraw(now int64, c *Claim) {
	if ln.remove(now, c) && ln.size > 0 {
		ln.group.shard.markStale(ln)
	}
}

func (ln *Lane) count(c *Claim, n int) {
	ln.size += n
	ln.group.waiters += n
	ln.group.shard.queued += n
	if c.deadline != meter.Never {
		ln.bounded += n
	}
}
