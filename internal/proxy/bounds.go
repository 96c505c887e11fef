package proxy

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/providers"
)

// gauge counts something that is bounded.
type gauge struct{ atomic.Int64 }

// add adds n, unless that would exceed most.
func (g *gauge) add(n, most int64) bool {
	for {
		old := g.Load()
		if old+n > most {
			return false
		}
		if g.CompareAndSwap(old, old+n) {
			return true
		}
	}
}

func (g *gauge) release(n int64) { g.Add(-n) }

// The shares of the open files for callers, and for the connections to one host. Callers
// who took every file would leave none with which to send their calls.
const callersPercent, hostPercent = 60, 25

// admit counts a call in p.calls, or refuses it.
func (p *Proxy) admit(most int) *refusal {
	bound := "max_calls"
	if room := p.options.OpenFiles * callersPercent / 100; room > 0 && room < most {
		most, bound = room, "all that its limit on open files allows"
	}
	if !p.calls.add(1, int64(most)) {
		return busy("too_many_calls", "the proxy already holds %d calls (%s)", most, bound)
	}
	return nil
}

const (
	// scopeLinger is how long a scope counts as in use after its last call. A transport
	// forgets an idle one after the same time.
	scopeLinger = 5 * time.Minute
	// sweepInterval keeps a flood of new credentials from causing a sweep each.
	sweepInterval = time.Second
)

var scopeSeed = maphash.MakeSeed()

// scopeSet bounds the scopes in use with one transport. The library trusts its program
// to have few, but a proxy's callers can make up credentials. Only hashes are kept.
type scopeSet struct {
	mu      sync.Mutex
	uses    map[uint64]*scopeUse
	sweptAt time.Time
}

type scopeUse struct {
	calls   int
	endedAt time.Time // of the last call
}

// enter counts a call, unless its scope is new and the set is full.
func (s *scopeSet) enter(scope providers.Scope, most int) (*scopeUse, bool) {
	key := maphash.Comparable(scopeSeed, scope)
	s.mu.Lock()
	defer s.mu.Unlock()
	use := s.uses[key]
	if use == nil {
		if now := time.Now(); len(s.uses) >= most && now.Sub(s.sweptAt) >= sweepInterval {
			s.sweptAt = now
			maps.DeleteFunc(s.uses, func(_ uint64, u *scopeUse) bool { return u.calls == 0 && now.Sub(u.endedAt) >= scopeLinger })
		}
		if len(s.uses) >= most {
			return nil, false
		}
		use = new(scopeUse)
		s.uses[key] = use
	}
	use.calls++
	return use, true
}

func (s *scopeSet) leave(use *scopeUse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	use.calls, use.endedAt = use.calls-1, time.Now()
}
