package sched

import (
	"container/heap"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// MaxLate bounds how much of a timer's lateness is made up for: see [Claim.Due].
	MaxLate = int64(5 * time.Millisecond)
	// LongWait is the length from which a stall is worth telling: see [Status.Stall].
	LongWait = int64(time.Second)
	// suspendCheck is how often a long wait looks whether the machine has slept.
	suspendCheck = int64(time.Minute)
)

// line is the lanes that wait at one gate, as a heap in the order of their ranks.
//
// A lane stands in one line only, that of the gate which holds it longest, so a
// spent lane is in nobody's way elsewhere. The first lane either has the timer set
// or waits for a release; the others wait to become first.
type line struct {
	gate   *waitState
	lanes  []*Lane
	heads  [priorities]meter.Load // of the lanes' first waiters
	formed int64

	timer *time.Timer
	due   int64
	woken bool
}

// place is a lane's position in a line.
type place struct {
	line  *line
	index int
	rank  rank
	load  meter.Load // of its head
	since int64      // when its head came to this gate
	due   int64      // when its head expects to go, or since if there is no telling
}

// Len, Less, Swap, Push and Pop are for container/heap.

func (l *line) Len() int { return len(l.lanes) }

func (l *line) Less(i, j int) bool { return l.lanes[i].place.rank.before(l.lanes[j].place.rank) }

func (l *line) Swap(i, j int) {
	l.lanes[i], l.lanes[j] = l.lanes[j], l.lanes[i]
	l.lanes[i].place.index, l.lanes[j].place.index = i, j
}

func (l *line) Push(x any) {
	ln := x.(*Lane)
	ln.place.index = len(l.lanes)
	l.lanes = append(l.lanes, ln)
}

func (l *line) Pop() any { return pop(&l.lanes) }

// loadAhead is what other lanes are due before a newcomer to ln: a turn each.
func (l *line) loadAhead(ln *Lane, p Priority) (sum meter.Load) {
	if l == nil {
		return sum
	}
	for _, head := range l.heads[p.index():] {
		sum = sum.Plus(head)
	}
	if ln.Len() > 0 && ln.place.line == l && ln.place.rank.priority >= p {
		sum = sum.Minus(ln.place.load)
	}
	return sum
}

// rankOf is the lane's rank with c at its head. A newcomer cannot use the turn
// that a waiter of lower priority has been keeping.
func (ln *Lane) rankOf(c *Claim) rank { return rank{c.priority, max(ln.turn, c.seq)} }

// behindInLine returns a gate at which another lane waits and goes before c.
func (ln *Lane) behindInLine(c *Claim) (meter.Hold, *waitState) {
	for _, g := range slices.Backward(ln.gates) {
		if l := lineAt(g); l != nil && l.lanes[0] != ln && l.lanes[0].place.rank.before(ln.rankOf(c)) {
			return l.lanes[0].goesFirst(meter.Never), l.gate
		}
	}
	return meter.Hold{}, nil
}

// goesFirst is the hold of a claim that must let this lane go first.
func (ln *Lane) goesFirst(until int64) meter.Hold {
	return meter.Hold{Until: until, Reason: meter.ReasonTurn, Limit: ln.head().hold.Limit, Guess: true}
}

// waitAt settles the lane at the gate where h holds its head, c. If c cannot
// start in time it refuses c instead, and returns false.
func (ln *Lane) waitAt(now int64, c *Claim, h meter.Hold, at *waitState) bool {
	before := ln.stall
	if ln.stall = ln.estimate(now, c, meter.Load{}, false); ln.stall.Holds() {
		ln.lastStall = ln.stall
	}
	if ln.stall.Outlasts(h) || h.Guess && ln.stall.Holds() {
		c.hold = ln.stall
	} else if h.Reason != meter.ReasonTurn || !c.hold.Holds() {
		c.hold = h
	}
	ln.bookIfOvertaken(now, at)
	ln.stand(now, at)
	ln.expect(h)

	giveUp := ln.giveUpAt(c, h, at)
	if now >= giveUp || ln.hopeless(now, c, ln.stall) {
		ln.remove(now, c)
		c.Refuse(now, ErrTooLong, c.hold)
		return false
	}
	if at.line.lanes[0] == ln {
		due := min(h.Until, giveUp)
		if byServer(h) {
			due = min(due, now+suspendCheck)
		}
		at.line.setTimer(ln.group.shard, now, due)
	}
	at.announce(now, c)
	// A limit's delay was foreseen when the others joined; a server's is news.
	badNews := ln.stall.Reason != meter.ReasonLimit && ln.stall.Until > max(before.Until, now)+LongWait
	ln.review(now, badNews)
	return true
}

// announce tells c of a long stall, unless a waiter at this gate was told of it.
func (g *waitState) announce(now int64, c *Claim) {
	h := c.hold
	foreseeable := !h.Guess || h.Reason == meter.ReasonPace
	if foreseeable && h.Until-now >= LongWait && h.Until > g.announced+LongWait {
		g.announced, c.stall = h.Until, h
		c.signal()
	}
}

// stand puts the lane in the line of a gate, or brings its rank there up to date.
func (ln *Lane) stand(now int64, at *waitState) {
	p, head := &ln.place, ln.head()
	if p.line != nil && p.line == at.line {
		if p.rank == ln.rankOf(head) && p.load == head.load {
			return
		}
		wasFirst := p.index == 0
		p.line.subtract(p)
		p.rank, p.load = ln.rankOf(head), head.load
		p.line.add(p)
		heap.Fix(p.line, p.index)
		if wasFirst && p.index != 0 {
			ln.group.shard.wake(p.line)
		}
		return
	}
	ln.leaveLine()
	if at.line == nil {
		at.line = &line{gate: at, formed: now, due: meter.Never}
	}
	*p = place{line: at.line, rank: ln.rankOf(head), load: head.load, since: now}
	p.line.add(p)
	heap.Push(p.line, ln)
}

func (ln *Lane) leaveLine() {
	p, l := &ln.place, ln.place.line
	if l == nil {
		return
	}
	wasFirst := p.index == 0
	l.subtract(p)
	heap.Remove(l, p.index)
	p.line = nil
	if len(l.lanes) == 0 {
		l.stopTimer()
		l.gate.line = nil
	} else if wasFirst {
		ln.group.shard.wake(l)
	}
}

func (l *line) add(p *place) {
	sum := &l.heads[p.rank.priority.index()]
	*sum = sum.Plus(p.load)
}

func (l *line) subtract(p *place) {
	sum := &l.heads[p.rank.priority.index()]
	*sum = sum.Minus(p.load)
}

func (l *line) setTimer(s *Shard, now, due int64) {
	switch {
	case due >= meter.Horizon:
		l.stopTimer()
	case l.timer == nil:
		l.due, l.timer = due, time.AfterFunc(time.Duration(due-now), func() { l.fire(s) })
	case due != l.due:
		l.due = due
		l.timer.Reset(time.Duration(due - now))
	}
}

func (l *line) stopTimer() {
	if l.due != meter.Never {
		l.due = meter.Never
		l.timer.Stop()
	}
}

func (l *line) fire(s *Shard) {
	s.DoNow(func(now int64) {
		// The timer may have been set anew while this call waited for the lock.
		if l.due <= now {
			s.config.Clock.NoteSleep()
			l.serveDue(s, now)
		}
	})
}

// serveDue serves a line whose time has come.
func (l *line) serveDue(s *Shard, now int64) {
	s.late = min(now-l.due, MaxLate)
	l.stopTimer()
	s.wake(l)
	s.serve(now)
	s.late = 0
}
