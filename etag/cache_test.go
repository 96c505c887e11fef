package etag_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/etag"
)

func key(n int) etag.Key { return sha256.Sum256(fmt.Append(nil, n)) }

func value(n, size int) []byte { return bytes.Repeat([]byte{byte(n)}, size) }

func openDir(t *testing.T, path string, maxBytes int64) *etag.Cache {
	t.Helper()
	c, err := etag.Dir(path, maxBytes)
	require.NoError(t, err)
	return c
}

func get(t *testing.T, c *etag.Cache, n int) []byte {
	t.Helper()
	v, err := c.Get(key(n))
	require.NoError(t, err)
	return v
}

func forBoth(t *testing.T, maxBytes int64, test func(*testing.T, *etag.Cache)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, etag.Memory(maxBytes)) })
	})
	t.Run("dir", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, openDir(t, t.TempDir(), maxBytes)) })
	})
}

func TestValuesAreReplacedAndDeleted(t *testing.T) {
	forBoth(t, 40_000, func(t *testing.T, c *etag.Cache) {
		assert.Nil(t, get(t, c, 1))
		require.NoError(t, c.Put(key(2), value(2, 4000)))
		for n := range 100 {
			require.NoError(t, c.Put(key(1), value(n, 4000)))
		}
		assert.Equal(t, value(99, 4000), get(t, c, 1))
		assert.Equal(t, value(2, 4000), get(t, c, 2), "a replaced value gives its room back")

		require.NoError(t, c.Delete(key(1)))
		require.NoError(t, c.Delete(key(1)))
		assert.Nil(t, get(t, c, 1))
	})
}

func TestWhatWasUsedLongestAgoGoesFirst(t *testing.T) {
	forBoth(t, 80_000, func(t *testing.T, c *etag.Cache) {
		for n := range 100 {
			require.NoError(t, c.Put(key(n), value(n, 4000)))
			time.Sleep(time.Second)
			require.NotNil(t, get(t, c, 0))
			time.Sleep(time.Second)
		}
		for n := 1; n <= 80; n++ {
			assert.Nil(t, get(t, c, n), "value %d", n)
		}
		for n := 88; n < 100; n++ {
			assert.Equal(t, value(n, 4000), get(t, c, n))
		}
	})
}

func TestAValueAboveHalfTheBoundIsNotKept(t *testing.T) {
	forBoth(t, 40_000, func(t *testing.T, c *etag.Cache) {
		require.NoError(t, c.Put(key(1), value(1, 20_000)))
		assert.Len(t, get(t, c, 1), 20_000)
		require.NoError(t, c.Put(key(1), value(1, 20_001)))
		assert.Nil(t, get(t, c, 1), "nor is the value that it replaces")
	})
}

func TestReadersSeeWholeValues(t *testing.T) {
	forBoth(t, 100_000, func(t *testing.T, c *etag.Cache) { hammer(t, c, c) })
}

// hammer writes and reads the same few keys through each of the caches at once.
func hammer(t *testing.T, caches ...*etag.Cache) {
	var wg sync.WaitGroup
	for i, c := range caches {
		wg.Go(func() {
			for n := range 300 {
				require.NoError(t, c.Put(key(n%20), value(i, 9000)))
				v, err := c.Get(key(n % 7))
				if assert.NoError(t, err) && v != nil {
					assert.True(t, bytes.Equal(value(int(v[0]), 9000), v))
				}
			}
		})
	}
	wg.Wait()
}

func TestMemoryCountsTheCostOfSmallValues(t *testing.T) {
	const bound = 8 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, c := heap(), etag.Memory(bound)
	for n := range 100_000 {
		require.NoError(t, c.Put(key(n), value(n, 64)))
	}
	assert.LessOrEqual(t, heap()-before, int64(bound))
	assert.NotNil(t, get(t, c, 80_000))
}
