// Package shard is a map split among locks, whose idle entries are swept out by
// later calls rather than by a goroutine.
package shard

import (
	"hash/maphash"
	"maps"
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

var seed = maphash.MakeSeed()

// Of returns the shard of a key.
func Of(key string) int { return int(Hash(key) % Count) }

// Hash hashes text with a seed of this process.
func Hash(text string) uint64 { return maphash.String(seed, text) }

// Map is a map that gives memory back when most of its entries are gone, which
// a Go map does not. The zero Map is empty. The caller locks.
type Map[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

// Get returns the value of key, or the zero V.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// All returns the entries, for reading.
func (m *Map[K, V]) All() map[K]V { return m.entries }

// Put sets the value of key.
func (m *Map[K, V]) Put(key K, value V) {
	if m.entries == nil {
		m.entries = make(map[K]V)
	}
	m.entries[key] = value
}

// Sweep deletes the entries for which idle returns true.
func (m *Map[K, V]) Sweep(idle func(K, V) bool) {
	m.peak = max(m.peak, len(m.entries))
	maps.DeleteFunc(m.entries, idle)
	if len(m.entries) < m.peak/2 {
		kept := make(map[K]V, len(m.entries))
		maps.Copy(kept, m.entries)
		m.entries, m.peak = kept, len(kept)
	}
}
