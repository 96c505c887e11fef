package shard

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
)

var seed = maphash.MakeSeed()

// Key stands for a string: its hash, seeded by this process. Not keeping the text
// saves memory, a cache miss and holding on to secrets. With ten million keys in
// use, a new one is taken for another once in 10^12 times.
type Key uint64

// KeyOf returns the key of text.
func KeyOf(text string) Key { return Key(maphash.String(seed, text)) }

// KeyOfBytes is KeyOf for text that is being built.
func KeyOfBytes(text []byte) Key { return Key(maphash.Bytes(seed, text)) }

// And returns the key of the texts of k and one more.
func (k Key) And(text string) Key {
	const odd = 0x9e3779b97f4a7c15 // so that the order of the texts counts
	if text == "" {
		return k * odd
	}
	return k*odd + KeyOf(text)
}

// Shard returns the key's shard.
func (k Key) Shard() int { return int(k % Count) }

func (k Key) tag() uint32 { return uint32(k >> 32) }

// Table maps millions of keys to small values. Unlike a Go map of pointers it
// keeps each value beside its key, which saves a cache miss on every look-up and
// lets a sweep read memory in order. The zero Table is empty. The caller locks.
//
// Pointers to values are good until the next Add or Sweep.
type Table[V any] struct {
	records []record[V]
	slots   []slot // open addressing; a power of two, at most three quarters full
}

type record[V any] struct {
	key   Key
	value V
}

type slot struct {
	tag    uint32
	record uint32 // from 1; 0 for a free slot
}

// Len returns the number of keys.
func (t *Table[V]) Len() int { return len(t.records) }

// Get returns the value of key, or nil.
func (t *Table[V]) Get(key Key) *V {
	if len(t.slots) == 0 {
		return nil
	}
	mask := uint32(len(t.slots) - 1)
	for i := key.tag() & mask; t.slots[i].record != 0; i = (i + 1) & mask {
		if s := t.slots[i]; s.tag == key.tag() && t.records[s.record-1].key == key {
			return &t.records[s.record-1].value
		}
	}
	return nil
}

// Add adds a key that is not in the table, and returns its zero value.
func (t *Table[V]) Add(key Key) *V {
	t.records = append(t.records, record[V]{key: key})
	if old := t.slots; 4*len(t.records) > 3*len(old) {
		t.makeSlots()
		for _, s := range old {
			if s.record != 0 {
				t.place(s)
			}
		}
	}
	t.place(slot{key.tag(), uint32(len(t.records))})
	return &t.records[len(t.records)-1].value
}

// All yields every key with its value.
func (t *Table[V]) All() iter.Seq2[Key, *V] {
	return func(yield func(Key, *V) bool) {
		for i := 0; i < len(t.records) && yield(t.records[i].key, &t.records[i].value); {
			i++
		}
	}
}

// Sweep deletes the keys for which idle returns true, and gives memory back.
func (t *Table[V]) Sweep(idle func(*V) bool) {
	kept := 0
	for i := range t.records {
		if !idle(&t.records[i].value) {
			t.records[kept] = t.records[i]
			kept++
		}
	}
	if kept == len(t.records) {
		return
	}
	clear(t.records[kept:])
	if t.records = t.records[:kept]; kept < cap(t.records)/2 {
		t.records = slices.Concat(t.records)
	}
	t.makeSlots()
	for i := range t.records {
		t.place(slot{t.records[i].key.tag(), uint32(i + 1)})
	}
}

func (t *Table[V]) makeSlots() { t.slots = make([]slot, 1<<bits.Len(uint(len(t.records)*4/3))) }

func (t *Table[V]) place(s slot) {
	mask := uint32(len(t.slots) - 1)
	i := s.tag & mask
	for t.slots[i].record != 0 {
		i = (i + 1) & mask
	}
	t.slots[i] = s
}
