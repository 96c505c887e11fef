package throttle

import (
	"container/heap"
	"time"
)

const (
	// wallCheck is how often a long wait looks whether the machine has slept.
	wallCheck = int64(time.Minute)
	// maxLate bounds how much of a timer's lateness is made up for.
	maxLate = int64(5 * time.Millisecond)
)

// turnstile is the part of every gate that the queue owns.
type turnstile struct {
	line      *line // nil while no lane waits here
	announced int64 // the end of the last stall that was told
	swept     int64 // the last sweep that found a lane using the gate
}

func (t *turnstile) stile() *turnstile { return t }

// line is the lanes that wait at one gate, in the order of their turns: higher
// priority first, then the lane that was served longest ago.
//
// A lane stands in one line only, that of the gate which holds it longest, so an
// exhausted lane is in nobody's way elsewhere. The first lane either has the
// timer set or waits for a release; the others wait to become first.
type line struct {
	gate  *turnstile
	lanes []*lane
	heads [priorities]load // of the lanes' first waiters

	timer *time.Timer
	due   int64
	moved int64 // the last grant through the gate
	dirty bool
}

// place is a lane's position in a line.
type place struct {
	line     *line
	index    int
	priority Priority
	load     load
	turn     uint64
}

func (p *place) before(priority Priority, turn uint64) bool {
	return p.priority > priority || p.priority == priority && p.turn < turn
}

// Len, Less, Swap, Push and Pop are for container/heap.

func (l *line) Len() int { return len(l.lanes) }

func (l *line) Less(i, j int) bool {
	other := &l.lanes[j].place
	return l.lanes[i].place.before(other.priority, other.turn)
}

func (l *line) Swap(i, j int) {
	l.lanes[i], l.lanes[j] = l.lanes[j], l.lanes[i]
	l.lanes[i].place.index, l.lanes[j].place.index = i, j
}

func (l *line) Push(x any) {
	ln := x.(*lane)
	ln.place.index = len(l.lanes)
	l.lanes = append(l.lanes, ln)
}

func (l *line) Pop() any {
	last := len(l.lanes) - 1
	l.lanes[last], l.lanes = nil, l.lanes[:last]
	return nil
}

// ahead is the load that other lanes are due before a newcomer to ln.
func (l *line) ahead(ln *lane, p Priority) (sum load) {
	if l == nil {
		return sum
	}
	for _, head := range l.heads[p.index():] {
		sum = sum.Plus(head)
	}
	if ln.place.line == l && ln.place.priority >= p {
		sum = sum.Minus(ln.place.load)
	}
	return sum
}

// turnOf is the lane's rank with c at its head. A newcomer cannot use the turn
// that a waiter of lower priority has been keeping.
func (ln *lane) turnOf(c *claim) uint64 { return max(ln.turn, c.seq) }

// stand puts the lane in the line of a gate, or in none, ranked by its first waiter.
func (ln *lane) stand(now int64, at *turnstile) {
	p, old := &ln.place, ln.place.line
	wasFirst := old != nil && p.index == 0
	if old != nil {
		old.heads[p.priority.index()] = old.heads[p.priority.index()].Minus(p.load)
		if old.gate != at {
			heap.Remove(old, p.index)
			p.line = nil
		}
	}
	if at != nil {
		if at.line == nil {
			at.line = &line{gate: at, due: never, moved: now}
		}
		l, head := at.line, ln.head()
		p.line, p.priority, p.load, p.turn = l, head.priority, head.load, ln.turnOf(head)
		l.heads[p.priority.index()] = l.heads[p.priority.index()].Plus(p.load)
		if l == old {
			heap.Fix(l, p.index)
		} else {
			heap.Push(l, ln)
		}
	}
	switch {
	case old != nil && len(old.lanes) == 0:
		old.arm(ln.domain, now, never)
		old.gate.line = nil
	case wasFirst && old.lanes[0] != ln:
		ln.domain.touch(old)
	}
}

// arm sets the line's timer, or stops it.
func (l *line) arm(d *domain, now, due int64) {
	if due == l.due {
		return
	}
	l.due = due
	switch {
	case due == never:
		l.timer.Stop()
	case l.timer == nil:
		l.timer = time.AfterFunc(time.Duration(due-now), func() { l.fire(d) })
	default:
		l.timer.Reset(time.Duration(due - now))
	}
}

func (l *line) fire(d *domain) {
	d.Lock()
	defer d.Unlock()
	now := d.engine.clock.now()
	if l.due > now {
		return // it was set anew while this call waited for the lock
	}
	d.engine.clock.noteSleep()
	d.late, l.due = min(now-l.due, maxLate), never
	d.touch(l)
	d.serve(now)
	d.late = 0
}
