package throttle

// ahead is the load in the lane that goes before c, which may be in it or not.
func (ln *lane) ahead(c *claim) (sum load) {
	i := c.priority.index()
	for _, q := range ln.queues[i+1:] {
		sum = sum.Plus(q.load)
	}
	switch q := &ln.queues[i]; {
	case q.last == c:
		return sum.Plus(q.load).Minus(c.load)
	case q.last == nil || q.last.seq < c.seq:
		return sum.Plus(q.load)
	default:
		for w := q.first; w.seq < c.seq; w = w.next {
			sum = sum.Plus(w.load)
		}
		return sum
	}
}

// estimate returns what is certain to hold c if nobody ahead of it cancels.
// A newcomer also comes after one turn of each lane that shares a gate.
func (ln *lane) estimate(now int64, c *claim, ahead load, newcomer bool) (longest hold) {
	from := now
	for _, g := range ln.plan.gates {
		before := ahead
		if newcomer {
			before = before.Plus(g.stile().line.ahead(ln, c.priority))
		}
		h := g.earliest(from, c, before)
		if h.outlasts(longest) {
			longest = h
		}
		if h.reason == ReasonPause {
			from = h.until // those ahead sit it out too
		}
	}
	return longest
}

// hopeless reports whether c cannot start in time, given what is known to hold it.
func (ln *lane) hopeless(now int64, c *claim, known hold) bool {
	if c.deadline != never {
		return known.until > c.deadline
	}
	if ln.domain.engine.patient || known.until-now <= maxStall {
		return false
	}
	// A long queue is fine for as long as it moves.
	if head := ln.head(); head != nil && head.priority >= c.priority && ln.stall.until-now > maxStall {
		return true
	}
	return ln.estimate(now, c, load{}, false).until-now > maxStall
}

// review refuses the waiters behind the head that can no longer start in time.
// Unless forced, a long queue is looked over only after so many changes that
// each pays a constant share.
func (ln *lane) review(now int64, force bool) {
	if ln.changes++; ln.bounded == 0 || !force && ln.changes*reviewBatch < ln.size {
		return
	}
	ln.changes = 0
	var ahead load
	head := ln.head()
	ln.each(func(c *claim) {
		if c != head {
			if known := ln.estimate(now, c, ahead, false); ln.hopeless(now, c, known) {
				ln.remove(now, c)
				c.refuse(ErrWaitTooLong, known)
				return
			}
		}
		ahead = ahead.Plus(c.load)
	})
}

// reconsider looks at all of the owner's waiters again, after bad news.
func (o *owner) reconsider(now int64) {
	// Backwards, because a lane that empties is replaced by the last one.
	for i := len(o.busy) - 1; i >= 0; i-- {
		if i < len(o.busy) {
			o.busy[i].advance(now)
		}
	}
}
