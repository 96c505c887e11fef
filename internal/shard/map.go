package shard

import (
	"iter"
	"maps"
	"slices"
)

// fewEntries is up to how many a Map searches a slice. A Go map has room for
// eight from its first, which is most of the memory of a Map with one or two.
const fewEntries = 8

// Map is a map that is small while it has few entries, and gives memory back when
// most of them are gone. A Go map does neither. The zero Map is empty. The caller
// locks.
type Map[K comparable, V any] struct {
	few  []pair[K, V]
	many *hashed[K, V] // nil while few is in use
}

type hashed[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

type pair[K comparable, V any] struct {
	key   K
	value V
}

// Len returns the number of entries.
func (m *Map[K, V]) Len() int {
	if m.many != nil {
		return len(m.many.entries)
	}
	return len(m.few)
}

// Get returns the value of key, or the zero V.
func (m *Map[K, V]) Get(key K) V {
	if m.many != nil {
		return m.many.entries[key]
	}
	for i := range m.few {
		if m.few[i].key == key {
			return m.few[i].value
		}
	}
	var zero V
	return zero
}

// All yields the entries, in no set order.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, p := range m.few {
			if !yield(p.key, p.value) {
				return
			}
		}
		if m.many != nil {
			maps.All(m.many.entries)(yield)
		}
	}
}

// Put adds a key that is not in the map.
func (m *Map[K, V]) Put(key K, value V) {
	if len(m.few) == fewEntries {
		m.few, m.many = nil, &hashed[K, V]{entries: maps.Collect(m.All())}
	}
	if m.many != nil {
		m.many.entries[key] = value
	} else {
		m.few = append(m.few, pair[K, V]{key, value})
	}
}

// Sweep calls idle once for each entry, and deletes those for which it returns true.
// Idle may read the map.
func (m *Map[K, V]) Sweep(idle func(V) bool) {
	h := m.many
	if h == nil {
		for i := len(m.few) - 1; i >= 0; i-- {
			if idle(m.few[i].value) {
				m.few = slices.Delete(m.few, i, i+1)
			}
		}
		return
	}
	h.peak = max(h.peak, len(h.entries))
	maps.DeleteFunc(h.entries, func(_ K, v V) bool { return idle(v) })
	if len(h.entries) < h.peak/2 {
		*m = Map[K, V]{}
		for key, value := range h.entries {
			m.Put(key, value)
		}
	}
}
