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
	many map[K]V // nil while few is in use
	peak int     // of many
}

type pair[K comparable, V any] struct {
	key   K
	value V
}

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.few) + len(m.many) }

// Get returns the value of key, or the zero V.
func (m *Map[K, V]) Get(key K) V {
	for i := range m.few {
		if m.few[i].key == key {
			return m.few[i].value
		}
	}
	return m.many[key]
}

// All yields the entries, in no set order.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, p := range m.few {
			if !yield(p.key, p.value) {
				return
			}
		}
		maps.All(m.many)(yield)
	}
}

// Put adds a key that is not in the map.
func (m *Map[K, V]) Put(key K, value V) {
	if len(m.few) == fewEntries {
		m.few, m.many = nil, maps.Collect(m.All())
	}
	if m.many != nil {
		m.many[key] = value
	} else {
		m.few = append(m.few, pair[K, V]{key, value})
	}
}

// Sweep calls idle once for each entry, and deletes those for which it returns true.
func (m *Map[K, V]) Sweep(idle func(V) bool) {
	m.peak = max(m.peak, len(m.many))
	m.few = slices.DeleteFunc(m.few, func(p pair[K, V]) bool { return idle(p.value) })
	maps.DeleteFunc(m.many, func(_ K, v V) bool { return idle(v) })
	if kept := m.many; len(kept) < m.peak/2 {
		*m = Map[K, V]{}
		for key, value := range kept {
			m.Put(key, value)
		}
	}
}
