package throttle_test

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

// keepBusy lets time pass while one key is in use, since only calls sweep.
func keepBusy(l *throttle.Limiter, d time.Duration) {
	for range d / time.Second {
		time.Sleep(time.Second)
		l.Allow("busy", 0)
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestRacersShareOneKey(t *testing.T) {
	inBothForms(t, "3/h", func(t *testing.T, l *throttle.Limiter) {
		const keys = 200
		var allowed atomic.Int64
		var wg sync.WaitGroup
		for racer := range 16 {
			wg.Go(func() {
				ctx := throttle.ContextWithMaxWait(t.Context(), 0)
				for i := range keys {
					if key := strconv.Itoa(i); racer%2 == 0 && l.Allow(key, 1).OK || racer%2 == 1 && l.Wait(ctx, key, 1) == nil {
						allowed.Add(1)
					}
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 3*keys, allowed.Load())
		assert.Equal(t, throttle.LimiterStats{Allowed: 3 * keys, Refused: 13 * keys, Keys: keys}, l.Stats())
	})
}

func TestIdleKeysAreForgottenButNoSpending(t *testing.T) {
	for _, limit := range []string{"1/10m burst 1", "1/10m", "1/10m fixed", "1/10m sliding-counter"} {
		inBothForms(t, limit, func(t *testing.T, l *throttle.Limiter) {
			for i := range 500 {
				require.True(t, l.Allow(strconv.Itoa(i), 1).OK)
			}
			keepBusy(l, 10*time.Minute-time.Second)
			for i := range 500 {
				require.False(t, l.Allow(strconv.Itoa(i), 1).OK)
			}
			keepBusy(l, 11*time.Minute)
			assert.LessOrEqual(t, l.Stats().Keys, 1)
		})
	}
}

func TestKeysWithSlotsOrWaitersAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "1 concurrent")
		held := mustReserve(t, l, "k", 1)
		require.NoError(t, held.Wait())
		keepBusy(l, 5*time.Minute)
		assert.False(t, l.Allow("k", 0).OK)
		held.Cancel()
		keepBusy(l, time.Minute)
		assert.Equal(t, 1, l.Stats().Keys)

		l = newLimiter(t, throttle.WithGlobalLimits(quota.SlidingLog(1, 5*time.Minute)), throttle.WithMaxQueue(1),
			throttle.WithLogger(silentLogger))
		waiter := startWaits(t.Context(), l, "k", 2)[1]
		keepBusy(l, 4*time.Minute)
		require.ErrorIs(t, l.Wait(t.Context(), "k", 1), throttle.ErrQueueFull)
		waiter.passedAfter(t, 5*time.Minute)
	})
}

func TestReplayForgetsByItsOwnTime(t *testing.T) {
	for _, start := range []time.Time{time.Unix(1e9, 0), time.Now().Add(time.Hour)} {
		l := limiterOf(t, "1/s")
		for i := range 5000 {
			l.AllowAt(start.Add(time.Duration(i)*time.Second), strconv.Itoa(i), 1)
		}
		assert.Less(t, l.Stats().Keys, 60)
	}
}

func TestAllowAtInTheFutureLeavesOtherKeysAlone(t *testing.T) {
	inBothForms(t, "1/m", func(t *testing.T, l *throttle.Limiter) {
		for i := range 200 {
			l.Allow(strconv.Itoa(i), 1)
		}
		for range 10 {
			l.AllowAt(time.Now().AddDate(1, 0, 0), "future", 0)
		}
		for i := range 200 {
			require.False(t, l.Allow(strconv.Itoa(i), 1).OK)
		}
		keepBusy(l, 2*time.Minute)
		assert.LessOrEqual(t, l.Stats().Keys, 2, "sweeping goes on")
	})
}

func TestLimiterLeavesNoGoroutineOrTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "1/h")
		for _, call := range startWaits(throttle.ContextWithMaxWait(t.Context(), 5*time.Hour), l, "k", 4) {
			call.cancel()
		}
		mustReserve(t, l, "k", 1).Cancel()
		// Either would keep the limiter alive.
		gone := weak.Make(l)
		passTime(time.Second)
		runtime.GC()
		assert.Nil(t, gone.Value())
	})
}

func TestOverrides(t *testing.T) {
	inBothForms(t, "2/h", func(t *testing.T, l *throttle.Limiter) {
		remaining := func(key string) int { return l.Allow(key, 0).Remaining }
		require.True(t, l.Allow("old", 2).OK)
		for _, key := range []string{"old", "new"} {
			require.NoError(t, l.SetKeyLimits(key, quota.SlidingLog(10, time.Hour)))
		}
		assert.Equal(t, []int{8, 10, 2}, []int{remaining("old"), remaining("new"), remaining("other")})

		require.NoError(t, l.SetLimits(quota.SlidingLog(3, time.Hour)))
		keepBusy(l, 2*time.Minute)
		assert.Equal(t, []int{8, 10, 3}, []int{remaining("old"), remaining("new"), remaining("other")})

		require.NoError(t, l.SetKeyLimits("old"))
		assert.Equal(t, 1, remaining("old"), "the default again, and still spent")
	})
}

func TestSpendingSurvivesAChangeOfLimits(t *testing.T) {
	limits := []string{"10/h", "20/h fixed", "30/2h sliding-counter", "5/h burst 40"}
	for _, from := range limits {
		for i, to := range limits {
			inBothForms(t, from, func(t *testing.T, l *throttle.Limiter) {
				require.True(t, l.Allow("k", 7).OK)
				require.NoError(t, l.SetLimits(limitsFrom(t, to)...))
				assert.Equal(t, 10*(i+1)-7, l.Allow("k", 0).Remaining, "to %s", to)
				require.NoError(t, l.SetLimits(limitsFrom(t, "fresh: 99/h", to)...))
				assert.Equal(t, 10*(i+1)-7, l.Allow("k", 0).Remaining, "to two limits")
				require.NoError(t, l.SetLimits(limitsFrom(t, "fresh: 99/h")...))
				assert.Equal(t, 99, l.Allow("k", 0).Remaining)
			})
		}
	}
}

func TestBadChangeChangesNothing(t *testing.T) {
	l, bad := limiterOf(t, "2/h"), quota.SlidingLog(0, time.Second)
	require.ErrorContains(t, l.SetLimits(), "no limit")
	require.ErrorContains(t, l.SetLimits(bad), "count 0")
	require.ErrorContains(t, l.SetKeyLimits("k", bad), "count 0")
	require.ErrorContains(t, l.SetGlobalLimits(oneEachSecond), "WithGlobalLimits")
	assert.Equal(t, 2, l.Allow("k", 0).Remaining)
}

// BenchmarkTenMillionKeys reports what a key with one token bucket takes beside
// its name, and what is left of that once it is idle.
func BenchmarkTenMillionKeys(b *testing.B) {
	const keys, nameSize = 10_000_000, 16
	for b.Loop() {
		now, before := time.Now(), liveHeap()
		l := limiterOf(b, "1/s burst 5")
		for i := range int64(keys) {
			l.AllowAt(now, strconv.FormatInt(1e15+i, 10), 1)
		}
		perKey := float64(liveHeap()-before)/keys - nameSize
		require.Equal(b, keys, l.Stats().Keys)
		assert.LessOrEqual(b, perKey, 100.0)
		for i := range 60 {
			l.AllowAt(now.Add(time.Duration(i)*time.Second), "busy", 1)
		}
		b.ReportMetric(perKey, "B/key")
		b.ReportMetric(float64(liveHeap()-before)/keys, "B/idle-key")
		require.Equal(b, 1, l.Stats().Keys)
	}
}
