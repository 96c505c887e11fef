package shard

import "maps"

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
