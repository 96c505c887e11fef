package redisstore

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/throttle/throttle/internal/share"
)

const (
	memoShards  = 16
	shardSize   = 1024 // entries, so 16,384 in all
	maxRefusals = 8    // an entry's refusals, one for each cost
	sweepEvery  = time.Second
)

// memo is what the process knows without asking: refusals and leases. Losing an
// entry costs a round trip or the rest of a lease, so a full memo drops any.
type memo struct {
	seed   maphash.Seed
	shards [memoShards]shard
}

type shard struct {
	mu      sync.Mutex
	entries map[uint64]*entry
	swept   time.Time
}

// entry is about the claims of one identity. Its shard's lock guards it.
type entry struct {
	refusals []refusal
	lease    lease
	waited   bool // the last call was refused and may have a place in line
}

type refusal struct {
	ask
	answer       share.Answer
	asked, until time.Time // it is not used from until on
}

// ask is what sets claims of one identity apart.
type ask struct {
	cost, output int64
	waits        bool
}

func askOf(c *share.Claim) ask { return ask{cost(c), c.Output, c.Waits} }

// identity is the same for this process's claims on the same limits at the same
// priority. The seed makes it differ between processes, so it also names a waiter.
func (m *memo) identity(c *share.Claim) uint64 {
	type head struct {
		scope, quota string
		learns, high bool
	}
	id := maphash.Comparable(m.seed, head{c.Scope, c.Quota, c.Learns, c.High})
	for i := range c.Draws {
		type draw struct {
			name, key                   string
			before                      uint64
			count, period, burst, spare int64
			ordinal                     int
			algorithm                   uint8
			perCall, held, global       bool
		}
		d, r := &c.Draws[i], c.Draws[i].Rule
		id = maphash.Comparable(m.seed, draw{
			r.Name, d.Key, id, r.Count, int64(r.Period), r.Burst, r.Headroom(),
			d.Ordinal, uint8(r.Algorithm), r.PerCall, r.UntilReply, d.Global,
		})
	}
	return id
}

func (m *memo) shard(id uint64) *shard { return &m.shards[id%memoShards] }

// recall answers c if it can. If another call is fetching a lease that may serve
// c too, it returns a channel to wait for. Otherwise it completes the plan, for a
// lease of at most the given size, and the caller must go on to record.
func (s *shard) recall(c *share.Claim, p *plan, most int64) (a share.Answer, known bool, refill <-chan struct{}) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.swept) >= sweepEvery {
		s.sweepLocked(now)
	}
	e := s.entries[p.id]
	if p.recalls++; most > 1 && p.recalls == 1 {
		e = s.entryLocked(p.id, now)
		e.lease.count(now)
	}
	p.entry, p.asked = e, now
	if e == nil {
		return a, false, nil
	}
	if a, known = e.lease.take(c, now); !known {
		a, known = e.refused(c, now)
	}
	switch {
	case known || most <= 1:
	case e.lease.refill == nil:
		if p.extra = e.lease.wanted(most); p.extra > 0 {
			e.lease.refill, e.lease.ends = make(chan struct{}), time.Time{}
		}
	case e.lease.granted && p.recalls <= maxRefillWaits:
		return a, false, e.lease.refill
	}
	p.short = p.short && p.extra == 0 && !e.waited
	return a, known, nil
}

// record notes the server's verdict, if it gave one.
func (s *shard) record(c *share.Claim, p *plan, v *verdict, decided bool) {
	e := p.entry
	if e == nil && (!decided || v.OK) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e == nil {
		e = s.entryLocked(p.id, p.asked)
	}
	if p.extra > 0 {
		close(e.lease.refill)
		e.lease.refill = nil
	}
	if !decided {
		return
	}
	if p.extra > 0 {
		e.lease.renew(c, v, p.extra, p.asked)
	}
	if worthKeeping(c, &v.Answer) {
		e.refuse(c, v.Answer, p.asked)
	}
	e.waited = c.Waits && !v.OK
}

// revise drops what the settlement may have made untrue.
func (m *memo) revise(c *share.Claim, end *share.Settlement) {
	id := m.identity(c)
	s := m.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[id]
	if e == nil {
		return
	}
	e.refusals, e.lease.dryUntil = nil, time.Time{}
	if end.Unsent {
		e.lease.giveBack(c, end.Ticket)
	} else {
		e.lease.ends = time.Time{}
	}
}

func (m *memo) dropRefusals() {
	for i := range m.shards {
		s := &m.shards[i]
		s.mu.Lock()
		for _, e := range s.entries {
			e.refusals = nil
		}
		s.mu.Unlock()
	}
}

// entryLocked returns the entry for id, which it adds if need be.
func (s *shard) entryLocked(id uint64, now time.Time) *entry {
	e := s.entries[id]
	if e == nil {
		e = new(entry)
		s.makeRoomLocked(now)
		s.entries[id] = e
	}
	return e
}

func (s *shard) makeRoomLocked(now time.Time) {
	if s.entries == nil {
		s.entries = make(map[uint64]*entry)
	}
	if len(s.entries) < shardSize {
		return
	}
	s.sweepLocked(now)
	for id := range s.entries {
		if len(s.entries) <= shardSize/2 {
			break
		}
		delete(s.entries, id)
	}
}

func (s *shard) sweepLocked(now time.Time) {
	s.swept = now
	maps.DeleteFunc(s.entries, func(_ uint64, e *entry) bool {
		return e.lease.idle(now) && !slices.ContainsFunc(e.refusals, func(r refusal) bool { return r.until.After(now) })
	})
}

// refused returns the refusal that still holds for c, if there is one.
func (e *entry) refused(c *share.Claim, now time.Time) (share.Answer, bool) {
	for i := range e.refusals {
		if r := &e.refusals[i]; r.ask == askOf(c) && r.until.After(now) {
			a := r.answer
			a.RetryAfter -= now.Sub(r.asked)
			return a, true
		}
	}
	return share.Answer{}, false
}

// worthKeeping reports whether asking again before RetryAfter would be in vain.
// A waiter's turn can come early, and it will not ask often anyway.
func worthKeeping(c *share.Claim, a *share.Answer) bool {
	return !a.OK && (a.Certain || a.Cause == share.ByTurn && !c.Waits)
}

func (e *entry) refuse(c *share.Claim, a share.Answer, asked time.Time) {
	a.Health = share.Health{}
	e.refusals = slices.DeleteFunc(e.refusals, func(r refusal) bool { return r.ask == askOf(c) || !r.until.After(asked) })
	if len(e.refusals) == maxRefusals {
		e.refusals = slices.Delete(e.refusals, 0, 1)
	}
	e.refusals = append(e.refusals, refusal{askOf(c), a, asked, asked.Add(a.ValidFor())})
}
