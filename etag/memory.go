package etag

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// entryOverhead is about what a key, its list element and its place in the map take.
const entryOverhead = 256

// Memory returns a cache that takes at most maxBytes of memory. If that is not
// positive, throttle.New refuses the cache.
func Memory(maxBytes int64) *Cache {
	m := &memory{room: maxBytes}
	// The bound is on bytes, not on the count. NewLRU fails only for a count below 1.
	m.values, _ = simplelru.NewLRU(math.MaxInt, func(_ Key, value []byte) { m.room += footprint(value) })
	return &Cache{store: m, maxBytes: maxBytes}
}

type memory struct {
	mu     sync.Mutex
	values *simplelru.LRU[Key, []byte]
	room   int64
}

func footprint(value []byte) int64 { return int64(cap(value)) + entryOverhead }

func (m *memory) get(key Key) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, _ := m.values.Get(key)
	return value, nil
}

func (m *memory) put(key Key, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values.Remove(key) // Add would replace it without giving its room back
	m.values.Add(key, value)
	m.room -= footprint(value)
	for m.room < 0 && m.values.Len() > 0 {
		m.values.RemoveOldest()
	}
	return nil
}

func (m *memory) delete(key Key) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values.Remove(key)
	return nil
}
