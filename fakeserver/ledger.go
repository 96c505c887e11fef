package fakeserver

import (
	"maps"
	"sync"
	"time"
)

// A rule is a named limit with all that is scripted for it.
type rule struct {
	limit      Limit
	spent      int
	rivalEvery time.Duration // zero without a rival
	changes    []change      // in order of time
}

type change struct {
	after time.Duration
	limit Limit
}

// A charge is what one request asks of one limit.
type charge struct {
	name string
	part string // tells apart one owner's counters under the limit: an endpoint, a model
	cost int
	// sunk marks a cost that is taken even when another limit refuses the request.
	sunk bool
}

// A reading is the state of a counter just after a request was judged.
type reading struct {
	charge
	limit     Limit
	remaining int
	next      time.Duration // until remaining rises
	full      time.Duration // until nothing is spent
	wait      time.Duration // until the request would have fitted; zero if it did
	counter   *counter
}

// tooLarge reports whether no wait would let the request fit.
func (r *reading) tooLarge() bool { return r.cost > r.limit.capacity }

// A counter is one owner's spending under one rule.
type counter struct {
	meter
	limit      *Limit
	changes    []change // still to come
	rivalEvery time.Duration
	rivalAt    instant
	// turn lines up held requests, so that only the first of them watches the clock.
	turn chan struct{}
}

func newCounter(r *rule, start instant) *counter {
	c := &counter{
		meter: newMeter(&r.limit, start), limit: &r.limit, changes: r.changes,
		rivalEvery: r.rivalEvery, rivalAt: start,
	}
	if r.spent > 0 {
		c.advance(c.limit, start)
		c.take(c.limit, start, min(r.spent, c.limit.capacity))
	}
	return c
}

// catchUp plays the changes and the rival's requests that are due, so neither needs a goroutine.
func (c *counter) catchUp(start, now instant) {
	for len(c.changes) > 0 && c.changes[0].after <= now-start {
		at := start + c.changes[0].after
		c.playRival(start, at)
		c.advance(c.limit, at)
		c.limit, c.changes = &c.changes[0].limit, c.changes[1:]
	}
	c.playRival(start, now)
	c.advance(c.limit, now)
}

func (c *counter) playRival(start, now instant) {
	for c.rivalEvery > 0 && c.rivalAt <= now {
		c.advance(c.limit, c.rivalAt)
		if wait := c.wait(c.limit, c.rivalAt, 1); wait > 0 {
			c.rivalAt += c.untilChange(start, c.rivalAt, wait)
			continue
		}
		c.take(c.limit, c.rivalAt, 1)
		c.rivalAt += c.rivalEvery - (c.rivalAt-start)%c.rivalEvery
	}
}

// untilChange cuts a wait short at the next change of the limit, which makes it void.
func (c *counter) untilChange(start, now instant, wait time.Duration) time.Duration {
	if len(c.changes) == 0 {
		return wait
	}
	return max(1, min(wait, c.changes[0].after-(now-start)))
}

type counterKey struct{ name, owner, part string }

// minSweep is the number of counters below which idle ones are not worth dropping.
const minSweep = 10_000

// A ledger holds every counter of a server, and its clock.
type ledger struct {
	rules   map[string]*rule
	holding bool
	began   time.Time
	start   instant // the server's clock at began

	mu       sync.Mutex
	counters map[counterKey]*counter
	sweepAt  int
}

// judge takes the charges of c from all of their counters or from none, and notes the outcome
// in c. If it refuses, it returns how long that verdict stands.
func (l *ledger) judge(c *call, charges []charge) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.start + time.Since(l.began)
	l.sweepLocked(now)

	c.now, c.refusal = time.Unix(0, int64(now)).UTC(), nil
	c.readings = make([]reading, 0, len(charges))
	for _, ch := range charges {
		if l.rules[ch.name].limit.algorithm == unenforced {
			continue
		}
		ctr := l.counterLocked(counterKey{ch.name, c.owner, ch.part}, now)
		c.readings = append(c.readings, reading{charge: ch, limit: *ctr.limit, counter: ctr})
		r := &c.readings[len(c.readings)-1]
		if ch.cost > 0 {
			r.wait = ctr.wait(ctr.limit, now, ch.cost)
		}
		if r.wait > 0 && (c.refusal == nil || r.outranks(c.refusal)) {
			c.refusal = r
		}
	}
	for i := range c.readings {
		r := &c.readings[i]
		if r.cost > 0 && r.wait == 0 && (c.refusal == nil || r.sunk && !l.holding) {
			r.counter.take(&r.limit, now, r.cost)
			if slot, ok := r.counter.meter.(*slotMeter); ok {
				c.slots = append(c.slots, slot)
			}
		}
		r.remaining = r.counter.remaining(&r.limit, now)
		r.next = r.counter.wait(&r.limit, now, r.remaining+1)
		r.full = r.counter.wait(&r.limit, now, r.limit.capacity)
	}
	if c.refusal == nil {
		return 0
	}
	return c.refusal.counter.untilChange(l.start, now, c.refusal.wait)
}

// outranks reports whether r is the better reason to give for a refusal.
func (r *reading) outranks(other *reading) bool {
	if r.tooLarge() != other.tooLarge() {
		return r.tooLarge()
	}
	return r.wait > other.wait
}

// release frees the concurrency slots that c holds.
func (l *ledger) release(c *call) {
	if len(c.slots) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, slot := range c.slots {
		slot.held--
	}
}

func (l *ledger) counterLocked(key counterKey, now instant) *counter {
	c := l.counters[key]
	if c == nil {
		c = newCounter(l.rules[key.name], l.start)
		if l.holding {
			c.turn = make(chan struct{}, 1)
		}
		l.counters[key] = c
	}
	c.catchUp(l.start, now)
	return c
}

// sweepLocked drops the counters with nothing spent, so that memory follows the active callers.
func (l *ledger) sweepLocked(now instant) {
	if len(l.counters) < max(minSweep, l.sweepAt) {
		return
	}
	maps.DeleteFunc(l.counters, func(_ counterKey, c *counter) bool {
		c.catchUp(l.start, now)
		return c.remaining(c.limit, now) == c.limit.capacity
	})
	l.sweepAt = 2 * len(l.counters)
}
