package redisstore

import "time"

const (
	LeaseLife = leaseLife
	MemoSize  = memoShards * shardSize
)

func WithHoldLife(d time.Duration) Option {
	return optionFunc(func(c *config) { c.holdLife = d })
}

// MemoLen is the number of entries in the local cache.
func (s *Store) MemoLen() (n int) {
	for i := range s.memo.shards {
		sh := &s.memo.shards[i]
		sh.mu.Lock()
		n += len(sh.entries)
		sh.mu.Unlock()
	}
	return n
}

// Busy reports whether the store has a sender or a timer.
func (s *Store) Busy() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.keeper.mu.Lock()
	defer s.keeper.mu.Unlock()
	return s.link.senders > 0 || s.keeper.timer != nil
}

// Crash stops renewing holds, as the death of the process would.
func (s *Store) Crash() {
	s.keeper.mu.Lock()
	clear(s.keeper.calls)
	s.keeper.mu.Unlock()
	s.keeper.drop("", false)
}
