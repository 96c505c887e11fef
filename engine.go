package throttle

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/shard"
)

// engine is what the front doors have in common.
type engine struct {
	config
	clock clock
	sweep shard.Schedule
	// domains guard the shards. A gate across all shards makes them share the first.
	domains [shard.Count]*domain

	// globalStore holds all lanes when the store refuses a global limit, so that
	// a process waits there once, and not once for each key.
	globalStore *storeGate

	storeDown atomic.Bool
	corruptAt atomic.Int64 // the last report of a corrupt value
}

func (e *engine) start(c config) {
	e.config, e.globalStore = c, new(storeGate)
	e.clock.start()
	for i := range e.domains {
		if i == 0 || len(c.global) == 0 && c.outer == nil {
			e.domains[i] = &domain{engine: e}
		} else {
			e.domains[i] = e.domains[0]
		}
	}
}

// eachDomain calls f for every domain, under its lock.
func (e *engine) eachDomain(f func(*domain)) {
	for i, d := range e.domains {
		if i == 0 || d != e.domains[0] {
			d.Lock()
			f(d)
			d.Unlock()
		}
	}
}

// domain is one lock with all that it guards: owners, their lanes and claims,
// and every gate that these pass. Nothing outside the module is called under it.
type domain struct {
	sync.Mutex
	allowed, refused int64
	queued           int
	waited           time.Duration

	engine *engine
	seq    uint64  // orders arrivals and turns
	dirty  []*line // lines whose first lane may be able to move
	late   int64   // by how much the timer that is being served fired late
	spare  *claim  // for decisions that end before the lock is released

	_ [40]byte // keeps two locks off one cache line
}

func (d *domain) next() uint64 {
	d.seq++
	return d.seq
}

// touch marks a line for serve.
func (d *domain) touch(l *line) {
	if l != nil && !l.dirty {
		l.dirty = true
		d.dirty = append(d.dirty, l)
	}
}

// serve moves the touched lines on as far as they can go.
func (d *domain) serve(now int64) {
	for n := len(d.dirty); n > 0; n = len(d.dirty) {
		l := d.dirty[n-1]
		d.dirty[n-1], d.dirty = nil, d.dirty[:n-1]
		l.dirty = false
		if len(l.lanes) > 0 {
			l.lanes[0].advance(now)
		}
	}
}

func (d *domain) addWait(wait time.Duration) { d.waited = sumWaits(d.waited, wait) }

// sumWaits saturates: 10,000 waiters fill a Duration in eleven days.
func sumWaits(a, b time.Duration) time.Duration { return a + min(b, math.MaxInt64-a) }
