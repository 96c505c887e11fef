package quota

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

// meanings has the header names met so far, since a program meets the same few
// on every reply. It takes no lock, and a server that invents names cannot make
// it grow.
//
// It is not a map because a search looks up every header of a reply. For one
// from GitHub, sync.Map adds more than a tenth to the time that throttle's
// RoundTrip takes: compare the two in BenchmarkMeaningOf.
var meanings [1 << slotBits]atomic.Pointer[meaning]

const (
	slotBits = 9
	probes   = 8 // the neighbouring slots in which a name may be kept
)

// meaningOf returns what a header's name says. The name must not be empty.
func meaningOf(key string) *meaning {
	first := firstSlot(key)
	slot := func(i uint32) *atomic.Pointer[meaning] { return &meanings[(first+i)%uint32(len(meanings))] }
	var i uint32
	for ; i < probes; i++ {
		m := slot(i).Load()
		if m == nil {
			break
		}
		if m.key == key {
			return m
		}
	}
	if i == probes {
		i = rand.Uint32N(probes) // at random, so that two names do not evict each other for ever
	}
	m := parseKey(strings.Clone(key))
	slot(i).Store(m)
	return m
}

// firstSlot hashes a name's length and three of its bytes, which tells real
// names apart in a fraction of the time that hashing all of them takes.
func firstSlot(key string) uint32 {
	const golden = 0x9e3779b1 // 2^32 over the golden ratio, as in Fibonacci hashing
	n := len(key)
	sample := uint32(n) | uint32(key[n/2])<<8 | uint32(key[n*3/4])<<16 | uint32(key[n-1])<<24
	return sample * golden >> (32 - slotBits)
}
