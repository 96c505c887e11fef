package throttle

import (
	"container/list"
	"net/http"
	"time"

	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// With WithCache, identical GETs that wait together leave as one request. This file
// is about their waiting, and merge_attempt.go about the request.

// merge is such calls, from their wait until their next attempt leaves. The leader
// waits in the queue as any call does. The followers stand by, each within its own
// bounds, and the first of them takes the leader's place if that gives up.
//
// Their scope's lock guards it.
type merge struct {
	leader     *call
	followers  list.List // of *call
	priorities [3]int    // how many of them all have each, from PriorityLow
	notBefore  int64     // the end of the leader's back-off
	soonest    int64     // no follower that may still wait has an earlier deadline
}

// membership is a call's part in a merge. The scope's lock guards it.
type membership struct {
	identity etag.Key // equal for identical requests
	merge    *merge
	place    *list.Element  // among the followers
	attempt  *sharedAttempt // that the leader has sent for it
}

// roundTripMerged is RoundTrip's loop for a call that may share its attempts.
func (c *call) roundTripMerged() (*http.Response, error) {
	if err := c.meet(0); err != nil {
		return nil, err
	}
	for {
		shared, leads, err := c.awaitDeparture()
		if err != nil {
			return c.giveUp(err)
		}
		var done bool
		switch {
		case shared == nil:
			delay, again := c.try()
			if !again {
				return c.result()
			}
			err = c.meet(delay)
		case leads:
			done, err = c.lead(shared)
		default:
			done, err = c.follow(shared)
		}
		if err != nil {
			return nil, err
		}
		if done {
			c.returned = true
			return c.resp, c.err
		}
	}
}

// meet has the call follow an identical one that waits, or else lead a new merge that
// will leave after the delay at the earliest.
func (c *call) meet(delay time.Duration) (err error) {
	c.arrive(func(now int64) {
		if err = c.chooseLane(now); err != nil {
			return
		}
		s, me := c.scope, &c.cached.membership
		c.SetPriority(now, sched.Priority(c.settings.priority))
		m, mayMerge := s.merges[me.identity], !c.cached.alone && c.CanWait(now)
		// A first attempt need not sit out another call's back-off.
		if c.cached.follows = mayMerge && m != nil && (c.attempt > 0 || m.notBefore <= now); c.cached.follows {
			m.add(now, c)
			return
		}
		me.merge = &merge{leader: c, notBefore: clock.Add(now, delay)}
		me.merge.priorities[c.settings.priority-PriorityLow]++
		if mayMerge {
			if s.merges == nil {
				s.merges = make(map[etag.Key]*merge)
			}
			s.merges[me.identity] = me.merge
		}
	})
	return err
}

func (m *merge) add(now int64, c *call) {
	c.cached.merge, c.cached.place = m, m.followers.PushBack(c)
	m.priorities[c.settings.priority-PriorityLow]++
	m.prioritize(now)
	h := m.hold(now)
	c.StandBy(now, h)
	m.refuseIfLate(now, c, h)
}

// priority is the highest among the calls.
func (m *merge) priority() sched.Priority {
	p := PriorityHigh
	for p > PriorityLow && m.priorities[p-PriorityLow] == 0 {
		p--
	}
	return sched.Priority(p)
}

// prioritize gives it to a leader in the queue.
func (m *merge) prioritize(now int64) {
	if l, p := m.leader, m.priority(); l.Waiting() && l.Priority() != p {
		l.SetPriority(now, p)
	}
}

// takeMergePriority gives it to a leader that is about to enter the queue, which may
// have neither time nor room for the leader's own.
func (c *call) takeMergePriority(now int64) {
	if c.cached != nil && c.cached.merge != nil {
		c.SetPriority(now, c.cached.merge.priority())
	}
}

// hold is what the leader waits for. Unless it is a guess, it cannot leave sooner.
func (m *merge) hold(now int64) meter.Hold {
	switch l := m.leader; {
	case m.notBefore > now:
		return meter.Hold{Until: m.notBefore, Reason: meter.ReasonBackoff}
	case !l.Waiting():
		return meter.Hold{Until: meter.Never, Reason: meter.ReasonTurn, Guess: true}
	default:
		h, earliest := l.Hold(), l.Estimate(now)
		if h.Guess = earliest == 0; !h.Guess {
			h.Until = earliest
		}
		return h
	}
}

// refuseIfLate tells a follower at once if its leader will not leave in time for it.
func (m *merge) refuseIfLate(now int64, c *call, h meter.Hold) {
	if deadline, _ := c.Deadline(); !h.Guess && h.Until > deadline {
		c.Refuse(now, sched.ErrTooLong, h)
	} else {
		m.soonest = min(m.soonest, deadline)
	}
}

// reviewMerge applies to a leader's wait, which begins or has changed, what concerns
// the followers.
func (c *call) reviewMerge(now int64) {
	m := c.cached.merge
	if m == nil || m.leader != c || m.followers.Len() == 0 {
		return
	}
	m.prioritize(now) // a call may have joined while the leader asked the store
	h := m.hold(now)
	if h.Guess || h.Until <= m.soonest {
		return // each of thousands may lead in turn, so none may look at all the others
	}
	m.soonest = meter.Never
	for e := m.followers.Front(); e != nil; e = e.Next() {
		m.refuseIfLate(now, e.Value.(*call), h)
	}
}

// awaitDeparture waits until the call's next attempt leaves, and reports whether the
// call is to send it. Shared is nil for an attempt that is the call's alone.
func (c *call) awaitDeparture() (shared *sharedAttempt, leads bool, err error) {
	if c.cached.follows {
		if err := c.standBy(c.ctx); err != nil {
			return nil, false, err
		}
	}
	me := &c.cached.membership
	var backOff time.Duration
	c.locked(func(now int64) {
		if shared, me.attempt = me.attempt, nil; shared == nil {
			backOff = time.Duration(me.merge.notBefore - now)
		}
	})
	if shared != nil {
		return shared, false, nil
	}
	if err := c.delay(backOff, meter.Hold{Reason: meter.ReasonBackoff}); err != nil {
		return nil, true, err
	}
	if err := c.reserve(); err != nil {
		return nil, true, err
	}
	c.locked(func(now int64) { shared = me.merge.depart(now) })
	return shared, true, nil
}

// depart ends the merge just before its request is sent. So no call gets the reply to
// a request that is older than the call itself, and a read after a write sees the write.
func (m *merge) depart(now int64) *sharedAttempt {
	m.close()
	if m.leader.cached.merge = nil; m.followers.Len() == 0 {
		return nil
	}
	shared := newSharedAttempt(m.leader, 1+m.followers.Len())
	for e := m.followers.Front(); e != nil; e = e.Next() {
		c := e.Value.(*call)
		c.cached.merge, c.cached.place, c.cached.attempt = nil, nil, shared
		c.StandDown(now)
	}
	return shared
}

// close lets no more calls join.
func (m *merge) close() {
	s, identity := m.leader.scope, m.leader.cached.identity
	if s.merges[identity] == m {
		delete(s.merges, identity)
	}
	if len(s.merges) == 0 {
		s.merges = nil // a map does not shrink
	}
}

// remove takes out a call that ends.
func (m *merge) remove(now int64, c *call) {
	m.priorities[c.settings.priority-PriorityLow]--
	switch first := m.followers.Front(); {
	case c != m.leader:
		m.followers.Remove(c.cached.place)
		c.StandDown(now)
		m.prioritize(now)
	case first == nil:
		m.close()
	default:
		m.leader = m.followers.Remove(first).(*call)
		m.leader.Succeed(&c.Claim)
		m.leader.StandDown(now)
	}
}

// leaveMerge ends the call's part in a merge, or in the attempt that has left for it.
func (c *call) leaveMerge() {
	var shared *sharedAttempt
	c.locked(func(now int64) {
		if shared = c.cached.attempt; c.cached.merge != nil {
			c.cached.merge.remove(now, c)
		}
	})
	if shared != nil {
		shared.leave()
	}
}
