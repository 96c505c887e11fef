package sched

import "github.com/throttle/throttle/internal/meter"

// list is claims in order of arrival, linked through the claims themselves.
type list struct {
	first, last *Claim
	load        meter.Load
}

// insert puts c in its place: last, unless it arrived before others and is back.
func (l *list) insert(c *Claim) {
	if l.last == nil || l.last.seq < c.seq {
		l.insertBefore(c, nil)
		return
	}
	next := l.first
	for next.seq < c.seq {
		next = next.next
	}
	l.insertBefore(c, next)
}

// insertBefore puts c last if next is nil.
func (l *list) insertBefore(c, next *Claim) {
	c.prev, c.next = *l.backFrom(next), next
	*l.onFrom(c.prev), *l.backFrom(next) = c, c
	l.load = l.load.Plus(c.load)
}

func (l *list) remove(c *Claim) {
	*l.onFrom(c.prev), *l.backFrom(c.next) = c.next, c.prev
	c.prev, c.next = nil, nil
	l.load = l.load.Minus(c.load)
}

// onFrom returns the link that leads on from c, or into the list if c is nil.
func (l *list) onFrom(c *Claim) **Claim {
	if c == nil {
		return &l.first
	}
	return &c.next
}

// backFrom returns the link that leads back from c, or from the end if c is nil.
func (l *list) backFrom(c *Claim) **Claim {
	if c == nil {
		return &l.last
	}
	return &c.prev
}

// each yields the claims, and reports whether it got to the end. Yield may remove
// the claim that it is given.
func (l *list) each(yield func(*Claim) bool) bool {
	for c := l.first; c != nil; {
		next := c.next
		if !yield(c) {
			return false
		}
		c = next
	}
	return true
}

// loadBefore is the load that arrived before c, which may be in the list or not.
func (l *list) loadBefore(c *Claim) (sum meter.Load) {
	switch {
	case l.last == c:
		return l.load.Minus(c.load)
	case l.last == nil || l.last.seq < c.seq:
		return l.load
	}
	for w := l.first; w.seq < c.seq; w = w.next {
		sum = sum.Plus(w.load)
	}
	return sum
}
