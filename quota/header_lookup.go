package quota

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

// mayConcernQuota is the cheap test that spares most headers the grammar. It
// passes names that contain "limit" or end in "after" or "after-ms".
func mayConcernQuota(key string) bool {
	if len(key) < len("ratelimit") || len(key) > maxKey {
		return false
	}
	// Any five bytes in a row include one of those looked at here.
	for i := 4; i < len(key); i += 5 {
		switch key[i] | lowerBit {
		case 'l':
			if limitAt(key, i) {
				return true
			}
		case 'i':
			if limitAt(key, i-1) || limitAt(key, i-3) {
				return true
			}
		case 'm':
			if limitAt(key, i-2) {
				return true
			}
		case 't':
			if limitAt(key, i-4) {
				return true
			}
		}
	}
	switch tail := key[len(key)-2:]; {
	case tail[0]|lowerBit == 'e' && tail[1]|lowerBit == 'r':
		return is(key[len(key)-len("after"):], "after")
	case tail[0]|lowerBit == 'm' && tail[1]|lowerBit == 's':
		return is(key[len(key)-len("after-ms"):len(key)-len("-ms")], "after")
	case is(tail, "ng"), is(tail, "et"):
		return true
	case is(tail, "in"):
		return is(key[len(key)-len("retry-in"):len(key)-len("-in")], "retry")
	}
	return false
}

// lowerBit turns an ASCII letter to lower case.
const lowerBit = 0x20

func limitAt(s string, i int) bool {
	return i+4 < len(s) && s[i]|lowerBit == 'l' && s[i+1]|lowerBit == 'i' &&
		s[i+2]|lowerBit == 'm' && s[i+3]|lowerBit == 'i' && s[i+4]|lowerBit == 't'
}

// A program meets the same few names on every reply, so each is parsed once.
// The memo takes no lock, and a server that invents names cannot make it grow.
var (
	memo     [512]atomic.Pointer[meaning]
	memoSeed = maphash.MakeSeed()
)

// memoProbes is the number of neighbouring slots in which a name may be kept.
const memoProbes = 8

func meaningOf(key string) *meaning {
	home := maphash.String(memoSeed, key)
	slot := func(i uint64) *atomic.Pointer[meaning] { return &memo[(home+i)%uint64(len(memo))] }
	var i uint64
	for ; i < memoProbes; i++ {
		m := slot(i).Load()
		if m == nil {
			break
		}
		if m.key == key {
			return m
		}
	}
	if i == memoProbes {
		i = rand.Uint64N(memoProbes) // at random, so that two names do not evict each other for ever
	}
	m := parseKey(strings.Clone(key))
	slot(i).Store(m)
	return m
}
