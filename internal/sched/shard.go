package sched

import (
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/throttle/throttle/internal/clock"
)

// Config is what the claims of a shard are held to.
type Config struct {
	Clock *clock.Clock
	// MaxQueue bounds the waiters of each group.
	MaxQueue int
	// Patient lets a claim without a deadline outwait [MaxStall].
	Patient bool
}

// Shard is one lock, with the groups, lanes, claims and gates that it guards.
// It needs [Shard.Init] before anything but locking.
type Shard struct {
	mu sync.Mutex

	// What Unlock has to look at.
	pending bool
	regated []*Lane // their gates have changed
	stale   []*Lane // their heads have changed, or what holds them
	woken   []*line // their first lanes may be able to move

	seq      uint64 // orders arrivals and turns
	late     int64  // by how much the timer that is being served fired late
	queued   int
	waited   time.Duration
	sleepers list
	config   Config
}

// Init configures the shard.
func (s *Shard) Init(config Config) { s.config = config }

// Lock takes the shard's lock.
func (s *Shard) Lock() { s.mu.Lock() }

// Unlock grants the waiters that can now go, and releases the lock.
func (s *Shard) Unlock() {
	if s.pending {
		s.serve(s.config.Clock.Now())
	}
	s.mu.Unlock()
}

// Do takes the lock for the length of f.
func (s *Shard) Do(f func()) {
	s.Lock()
	defer s.Unlock()
	f()
}

// DoNow is Do for an f that needs the time. The clock is read once, for f and for
// the waiters that it lets go.
func (s *Shard) DoNow(f func(now int64)) {
	s.Lock()
	defer s.Unlock()
	now := s.config.Clock.Now()
	if f(now); s.pending {
		s.serve(now)
	}
}

// Queued returns the number of claims that wait in lanes.
func (s *Shard) Queued() int { return s.queued }

// Waited returns the sum of the waits that have ended.
func (s *Shard) Waited() time.Duration { return s.waited }

// Sleepers yields the claims that are in [Claim.Sleep].
func (s *Shard) Sleepers() iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) { s.sleepers.each(yield) }
}

// Wake says that a gate may have room sooner than it told the lanes that wait
// there. Releasing a claim does so for the claim's own gates.
func (s *Shard) Wake(g Gate) {
	if s.queued > 0 {
		s.wake(lineAt(g))
	}
}

func (s *Shard) wake(l *line) {
	if l != nil && !l.woken {
		l.woken, s.pending = true, true
		s.woken = append(s.woken, l)
	}
}

func (s *Shard) markStale(ln *Lane) {
	if !ln.stale {
		ln.stale, s.pending = true, true
		s.stale = append(s.stale, ln)
	}
}

// serve moves the marked lanes on as far as they can go.
func (s *Shard) serve(now int64) {
	regated := s.regated
	s.regated = nil
	if regated != nil {
		s.lineUp(now, regated)
	}
	for len(s.woken)+len(s.stale) > 0 {
		if len(s.woken) > 0 {
			l := pop(&s.woken)
			if l.woken = false; len(l.lanes) > 0 {
				l.lanes[0].advance(now)
			}
		} else {
			ln := pop(&s.stale)
			ln.stale = false
			ln.advance(now)
		}
	}
	s.pending = false
	for _, ln := range regated {
		ln.review(now, true)
	}
}

// lineUp stands each lane at the gate that it shares with most of the others, so
// that they take turns at whatever room the change has made.
func (s *Shard) lineUp(now int64, lanes []*Lane) {
	users := make(map[*waitState]int)
	lanes = slices.DeleteFunc(slices.Clone(lanes), func(ln *Lane) bool { return ln.size == 0 })
	for _, ln := range lanes {
		for _, g := range ln.gates {
			users[g.state().waits]++
		}
	}
	for _, ln := range lanes {
		var shared *waitState
		for _, g := range ln.gates {
			if users[g.state().waits] > users[shared] {
				shared = g.state().waits
			}
		}
		if shared != nil {
			ln.stand(now, shared)
			s.wake(shared.line)
		} else {
			s.markStale(ln)
		}
	}
}

func (s *Shard) next() uint64 {
	s.seq++
	return s.seq
}

// SumWaits adds two waits, and saturates: 10,000 waiters fill a Duration in
// eleven days.
func SumWaits(a, b time.Duration) time.Duration { return a + min(b, math.MaxInt64-a) }

func pop[T any](stack *[]*T) *T {
	last := len(*stack) - 1
	top := (*stack)[last]
	(*stack)[last], *stack = nil, (*stack)[:last]
	return top
}
