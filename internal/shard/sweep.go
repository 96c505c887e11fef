// Package shard is a map split among locks, whose idle entries are swept out by
// later calls rather than by a goroutine.
package shard

import (
	"sync/atomic"
	"time"
)

const (
	// Count is the number of shards.
	Count = 64

	// Period is the time in which a busy table sweeps every shard once.
	Period = 32 * time.Second

	step = int64(Period) / Count
	// catchUp bounds the shards that one call sweeps after a quiet spell.
	catchUp = 16
)

// Schedule says which shards are due for a sweep. The zero Schedule is ready.
type Schedule struct {
	next   atomic.Int64
	cursor atomic.Uint32
}

// Due reports cheaply whether Sweep has anything to do.
func (s *Schedule) Due(now int64) bool { return now >= s.next.Load() }

// Started reports whether Sweep has ever run.
func (s *Schedule) Started() bool { return s.next.Load() != 0 }

// Sweep calls sweep for the shards whose turn has come.
func (s *Schedule) Sweep(now int64, sweep func(shard int)) {
	for range catchUp {
		next := s.next.Load()
		if now < next || !s.next.CompareAndSwap(next, max(next, now-int64(Period))+step) {
			return
		}
		sweep(int(s.cursor.Add(1) % Count))
	}
}
