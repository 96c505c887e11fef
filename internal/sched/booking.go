package sched

import (
	"slices"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// leastPatience lets a booking outlast the lateness of its lane's timer.
	leastPatience = int64(10 * time.Millisecond)
	// trustedMisses is how often one claim may miss its turn before the gate's
	// forecasts are no longer relied on. The first miss makes the booking, and the
	// second can be due to a third gate, or to too little patience.
	trustedMisses = 2
)

// booking keeps room at a gate for a lane that waits at another.
//
// Without it, a lane that needs gates A and B starves between two backlogs that
// need one each: while it waits at A the second backlog takes B, and while it waits
// at B the first takes A. So a lane that leaves A because it was overtaken at B
// books A. Lanes that rank behind it may then use A only as far as that leaves
// room for it when B is ready. If B is spent for an hour, they use A for an hour,
// all but its last moment.
//
// A booking lasts until its lane is empty.
type booking struct {
	lane *Lane
	gate *waitState
	// patience bounds the room that stands idle where there is no forecast, such
	// as a slot: others are held for at most this long before and after the lane is
	// due. Each miss adds twice the time that the lane had waited for this gate, so
	// the lane gets through in the end, and costs the gate no more than a few times
	// what the gate cost it.
	patience int64
	misses   int // by the present head

	needed  bool // it has held another lane at some time
	holding bool // and that lane has not been woken since
}

// noteGrant notes whom a grant of the given rank, made at seq, has overtaken.
func (g *waitState) noteGrant(now int64, r rank, seq uint64) {
	i := r.priority.index()
	g.lastGrant, g.overtaken[i] = now, max(g.overtaken[i], r.turn)
	for i++; i < priorities; i++ {
		g.overtaken[i] = seq
	}
}

// bookIfOvertaken books the gate that the lane is leaving, if it must go on to
// wait for room that a claim behind it took meanwhile.
func (ln *Lane) bookIfOvertaken(now int64, next *waitState) {
	p := &ln.place
	if p.line == nil || p.line.gate == next {
		return
	}
	r := ln.rankOf(ln.head())
	if overtaken := next.lastGrant >= p.since && next.overtaken[r.priority.index()] > r.turn; !overtaken {
		return
	}
	b := ln.book(p.line.gate)
	b.patience += 2 * (now - p.since)
	b.misses++
	if b.needed {
		// Others want both gates. Booking both saves each later waiter a miss, and
		// the first gate the room that it keeps idle during one.
		ln.book(next)
	}
}

func (ln *Lane) book(g *waitState) *booking {
	for _, b := range ln.bookings {
		if b.gate == g {
			return b
		}
	}
	b := &booking{lane: ln, gate: g, patience: leastPatience}
	ln.bookings, g.bookings = append(ln.bookings, b), append(g.bookings, b)
	return b
}

// behindBooking returns a gate at which c would take room that is booked.
func (ln *Lane) behindBooking(now int64, c *Claim) (meter.Hold, *waitState) {
	for _, g := range ln.gates {
		w := g.state().waits
		if w == nil {
			continue
		}
		for _, b := range w.bookings {
			if b.lane == ln || !b.lane.place.rank.before(ln.rankOf(c)) {
				continue
			}
			if until := b.holdsUntil(now, g, c); until > now {
				b.needed, b.holding = true, true
				return b.lane.goesFirst(until), b.gate
			}
		}
	}
	return meter.Hold{}, nil
}

// holdsUntil returns when c, which g has room for, may try again, or 0 if it is
// not in the way of the booking.
func (b *booking) holdsUntil(now int64, g Gate, c *Claim) int64 {
	due := b.lane.place.due
	expires, near := min(due, meter.Horizon)+b.patience, now >= due-b.patience
	switch h := g.Earliest(now, b.lane.head(), c.load); {
	case near && (h.Holds() && h.Guess || b.misses > trustedMisses):
		return expires
	case !h.Guess && h.Until > max(due, now):
		return min(h.Until, expires)
	default:
		return 0
	}
}

// expect notes when the head may go, which its bookings go by.
func (ln *Lane) expect(h meter.Hold) {
	due := h.Until
	if due == meter.Never {
		due = ln.place.since
	}
	if due != ln.place.due {
		ln.place.due = due
		ln.wakeHeld()
	}
}

// renewBookings hands the bookings on to a new head.
func (ln *Lane) renewBookings() {
	ln.wakeHeld()
	for _, b := range ln.bookings {
		b.misses = 0
	}
}

func (ln *Lane) dropBookings() {
	ln.wakeHeld()
	for _, b := range ln.bookings {
		i := slices.Index(b.gate.bookings, b)
		b.gate.bookings = slices.Delete(b.gate.bookings, i, i+1)
	}
	ln.bookings = nil
}

// wakeHeld has the lanes that this one's bookings hold look again.
func (ln *Lane) wakeHeld() {
	for _, b := range ln.bookings {
		if b.holding {
			b.holding = false
			ln.group.shard.wake(b.gate.line)
		}
	}
}
