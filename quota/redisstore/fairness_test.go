package redisstore_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
)

// compete has processes ask without rest until total calls are granted. Each is
// later to wake than the one before, and would lose every race.
func compete(e *env, total int, hold time.Duration, claims ...*share.Claim) []int {
	ctx, cancel := context.WithTimeout(e.Context(), 100*patience)
	defer cancel()
	var wg sync.WaitGroup
	var mu sync.Mutex
	counts := make([]int, len(claims))
	for i, c := range claims {
		p := e.process()
		wg.Go(func() {
			for ctx.Err() == nil {
				a := p.Take(ctx, waiting(c))
				if !a.OK {
					time.Sleep(a.RetryAfter + time.Duration(i)*time.Millisecond)
					continue
				}
				mu.Lock()
				counts[i]++
				if total--; total == 0 {
					cancel()
				}
				mu.Unlock()
				time.Sleep(hold)
				p.Settle(ctx, c, &share.Settlement{Ticket: a.Ticket})
			}
		})
	}
	wg.Wait()
	return counts
}

func TestRotation(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		limit      quota.Limit
		hold, best time.Duration // best: the time that 40 calls take at the full rate
	}{
		{quota.TokenBucket(1, 15*ms, 1), 0, 600 * ms},
		{quota.FixedWindow(2, 30*ms), 0, 600 * ms},
		{quota.FixedWindow(12, 160*ms), 0, 640 * ms},
		{quota.SlidingLog(4, 60*ms), 0, 600 * ms},
		{quota.SlidingCounter(12, 160*ms), 0, 640 * ms},
		{quota.Concurrency(1), 10 * ms, 520 * ms}, // a freed slot is found by asking every 3 ms
	} {
		t.Run(tc.limit.String(), func(t *testing.T) {
			everywhere(t, func(e *env) {
				c, start := claim(tc.limit), time.Now()
				counts := compete(e, 40, tc.hold, c, c, c, c)
				assert.Positive(e, slices.Min(counts), counts)
				if e.exact {
					assert.GreaterOrEqual(e, slices.Min(counts), 6, counts)
					// Each turn may be as late as the slowest process is to wake.
					assert.LessOrEqual(e, time.Since(start), tc.best+40*3*ms)
				}
			})
		})
	}
}

func TestSmallCostsDoNotStarveALargeOne(t *testing.T) {
	t.Parallel()
	for _, limit := range timed(6, time.Minute) {
		virtually(t, func(e *env) {
			c := claim(limit)
			counts := compete(e, 24, 0, c, costing(c, 5))
			assert.GreaterOrEqual(e, counts[1], 2, "%v: %v", limit, counts)
		})
	}
}

func TestTwoLimitsDoNotStarveWhoNeedsBoth(t *testing.T) {
	t.Parallel()
	for _, period := range []time.Duration{50 * time.Millisecond, 5 * time.Second} {
		virtually(t, func(e *env) {
			both := claim(quota.TokenBucket(1, period, 1), quota.TokenBucket(1, period*7/10, 1))
			first := with(both, func(c *share.Claim) { c.Draws = c.Draws[:1] })
			second := with(both, func(c *share.Claim) { c.Draws = c.Draws[1:] })
			counts := compete(e, 40, 0, first, second, both)
			assert.GreaterOrEqual(e, slices.Min(counts), 5, "%v: %v", period, counts)
		})
	}
}

func TestVanishedWaiterLosesItsTurn(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		gone, next, c := e.process(), e.process(), claim(quota.TokenBucket(1, time.Minute, 1))
		gone.granted(c)
		gone.refused(waiting(c), share.ByLimit)
		time.Sleep(time.Minute)
		next.refused(c, share.ByTurn)
		start := time.Now()
		next.await(e.Context(), c)
		assert.LessOrEqual(e, time.Since(start), 250*time.Millisecond)

		c = claim(quota.FixedWindow(10, time.Hour))
		gone.granted(c)
		gone.refused(waiting(costing(c, 10)), share.ByLimit)
		assert.Len(e, next.drain(c), 9, "no room is kept through a long sleep")
	})
}

func TestWaiterBlocksOnlyWhatItCanSoonUse(t *testing.T) {
	t.Parallel()
	for _, other := range []quota.Limit{quota.SlidingLog(1, 900*time.Millisecond), quota.Concurrency(1)} {
		virtually(t, func(e *env) {
			a, b := e.process(), e.process()
			search := claim(quota.TokenBucket(1, 10*time.Millisecond, 1), other)
			a.granted(search)
			ctx, cancel := context.WithTimeout(e.Context(), 800*time.Millisecond)
			defer cancel()
			go a.await(ctx, search)
			calls := 0
			for b.await(ctx, with(search, func(c *share.Claim) { c.Draws = c.Draws[:1] })).OK {
				calls++
			}
			assert.Greater(e, calls, 70, other)
		})
	}
}

func TestHighPriorityPassesWaiters(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		low, c := e.process(), claim(quota.TokenBucket(2, time.Second, 2).KeepForHigh(0.5))
		require.Len(e, low.drain(waiting(c)), 1)
		e.process().granted(with(c, func(c *share.Claim) { c.High = true }))
	})
}
