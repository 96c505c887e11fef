package spool

import (
	"io"
	"sync/atomic"
)

// Budget bounds the memory that many spools hold together. It is safe for
// concurrent use.
type Budget struct {
	// Total is the bound, in bytes. The first Exempt bytes of each spool do not count.
	Total, Exempt int64

	used atomic.Int64
}

// NewSpool is [New] for a spool that also stops copying when the budget is spent.
// Its memory counts until [Spool.Refund].
func (b *Budget) NewSpool(source io.ReadCloser, limit int) *Spool { return start(source, limit, b) }

func (b *Budget) take(n int64) bool {
	for {
		used := b.used.Load()
		if used+n > b.Total {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// charge reports whether the copy may grow to the given size.
func (s *Spool) charge(size int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budget == nil {
		return true
	}
	more := max(int64(size)-s.budget.Exempt, 0) - s.charged
	if s.overBudget = !s.budget.take(more); !s.overBudget {
		s.charged += more
	}
	return !s.overBudget
}

// OverBudget reports whether copying has stopped because the budget was spent.
func (s *Spool) OverBudget() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.overBudget
}

// Refund ends the spool's draw on its budget. It can still be read.
func (s *Spool) Refund() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budget != nil {
		s.budget.used.Add(-s.charged)
		s.budget = nil
	}
}
