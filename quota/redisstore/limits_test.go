package redisstore_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

// long is a period in which no test sees a refill or the edge of a window.
const long = meter.MaxPeriod

func timed(n int, per time.Duration) []quota.Limit {
	return []quota.Limit{
		quota.TokenBucket(n, per, n), quota.FixedWindow(n, per), quota.SlidingLog(n, per), quota.SlidingCounter(n, per),
	}
}

func algorithms(n int) []quota.Limit { return append(timed(n, long), quota.Concurrency(n)) }

func TestRacingProcessesGetExactlyTheLimit(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, limit := range algorithms(20) {
			var wg sync.WaitGroup
			var granted atomic.Int64
			for range 3 {
				p := e.process()
				for range 12 {
					wg.Go(func() {
						if a := p.Take(e.Context(), claim(limit)); assert.NoError(e, a.Down) && a.OK {
							granted.Add(1)
						}
					})
				}
			}
			wg.Wait()
			assert.EqualValues(e, 20, granted.Load(), limit)
		}
	})
}

func TestScriptsAgreeWithLocalMeters(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		rng := rand.New(rand.NewPCG(1, 2))
		for i, limit := range append(timed(7, time.Second), quota.TokenBucket(3, time.Second, 9)) {
			c, local := claim(limit), meter.Meter{}
			c.Scope = strconv.Itoa(i)
			rule := c.Draws[0].Rule
			for step := range 80 {
				time.Sleep(time.Duration(rng.IntN(300_000)) * time.Microsecond)
				now := time.Now().UnixNano()
				c.Cost, c.Learns = 1+rng.Int64N(4), rng.IntN(2) == 0 // both scripts share a bucket
				p := e.process()
				a, wait := p.take(c), time.Duration(local.ReadyAt(rule, now, 0, c.Cost)-now)
				require.Equal(e, wait == 0, a.OK, "%v, step %d", limit, step)
				require.InDelta(e, wait, a.RetryAfter, 2000, "%v, step %d", limit, step)
				if a.OK {
					local.Take(rule, now, c.Cost)
				}
				require.Equal(e, local.Remaining(rule, now), a.Remaining, "%v, step %d", limit, step)
				if a.OK && rng.IntN(4) == 0 {
					time.Sleep(time.Duration(rng.IntN(400)) * time.Millisecond)
					p.settle(c, a, share.Settlement{Unsent: true})
					local.Refund(rule, time.Now().UnixNano(), local.Mark(rule), c.Cost)
				}
				p.Crash()
			}
		}
	})
}

func TestQuotaComesBackWhenPromised(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, limit := range timed(2, 100*time.Millisecond) {
			p, c := e.process(), claim(limit)
			a := p.take(c)
			for ; a.OK; a = p.take(c) {
				require.NotEmpty(e, a.Ticket)
			}
			assert.True(e, a.Certain)
			time.Sleep(a.RetryAfter + time.Millisecond)
			p.granted(c)
		}
	})
}

func TestAllOrNone(t *testing.T) {
	everywhere(t, func(e *env) {
		p, c := e.process(), claim(append(algorithms(5), quota.SlidingLog(2, long))...)
		grants := p.drain(c)
		require.Len(e, grants, 2)
		assert.Equal(e, 5, grants[0].Draw)
		assert.EqualValues(e, 1, grants[0].Remaining)
		assert.Equal(e, 5, e.process().refused(c, share.ByLimit).Draw)
		for i := range 5 {
			assert.Len(e, p.drain(with(c, func(c *share.Claim) { c.Draws = c.Draws[i : i+1] })), 3)
		}
	})
}

func TestUnsentCallIsRefunded(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, limit := range append(algorithms(3), quota.SlidingLog(3, long).UntilReply().Named("held")) {
			p, c := e.process(), claim(limit)
			grants := p.drain(c)
			p.settle(c, grants[1], share.Settlement{Unsent: true})
			assert.Len(e, p.drain(c), 1, limit)
		}
	})
}

func TestCostsHeadroomAndPeeking(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, limit := range timed(10, long) {
			p, c := e.process(), claim(limit.KeepForHigh(0.3), limit.PerCall())
			assert.EqualValues(e, 10, p.granted(costing(c, 0)).Remaining)
			assert.Len(e, p.drain(costing(c, 3)), 2)
			assert.Len(e, p.drain(c), 1)
			p.refused(costing(c, 0), share.ByLimit)
			assert.Len(e, p.drain(with(c, func(c *share.Claim) { c.High = true })), 3)
			assert.Len(e, p.drain(with(c, func(c *share.Claim) { c.Draws, c.Cost = c.Draws[1:], 99 })), 4)
		}
	})
}

func TestWhatIdentifiesALimit(t *testing.T) {
	everywhere(t, func(e *env) {
		p, limit := e.process(), quota.FixedWindow(2, long)
		p.drain(claim(limit))
		assert.Len(e, p.drain(claim(quota.FixedWindow(3, long))), 1, "a new count keeps what was spent")

		for name, change := range map[string]func(*share.Claim){
			"scope":   func(c *share.Claim) { c.Scope = "{other}\x00" },
			"key":     func(c *share.Claim) { c.Draws[0].Key = "other" },
			"ordinal": func(c *share.Claim) { c.Draws[0].Ordinal = 1 },
			"name":    func(c *share.Claim) { c.Draws[0].Rule.Name = "other" },
			"global":  func(c *share.Claim) { c.Draws[0].Global = true },
		} {
			assert.Len(e, p.drain(with(claim(limit), change)), 2, name)
		}
		assert.Len(e, e.process(redisstore.WithPrefix(e.prefix+"other")).drain(claim(limit)), 2, "prefix")
	})
}

func TestExtremeLimits(t *testing.T) {
	everywhere(t, func(e *env) {
		p := e.process()
		for _, limit := range append(timed(meter.MaxCount, long), quota.TokenBucket(1, long, meter.MaxCount).Named("slow")) {
			for _, c := range []*share.Claim{claim(limit), claim(limit.Named("two"), quota.Concurrency(99))} {
				c.Scope, c.Cost = limit.String(), meter.MaxCount
				p.granted(c)
				assert.Greater(e, p.refused(waiting(c), share.ByLimit).RetryAfter, time.Hour, limit)
			}
		}
		for _, limit := range timed(1, time.Nanosecond) {
			for range 3 {
				p.granted(claim(limit))
				time.Sleep(time.Millisecond)
			}
		}
	})
}

func TestGlobalLimit(t *testing.T) {
	everywhere(t, func(e *env) {
		p, c := e.process(), learning(quota.SlidingLog(5, long), quota.SlidingLog(3, long), quota.Concurrency(9))
		c.Draws[0].Global, c.Draws[2].Global = true, true
		other := with(c, func(c *share.Claim) { c.Scope = "other" })

		first := p.drain(c)
		require.Len(e, first, 3)
		assert.Equal(e, 1, first[2].Draw)
		assert.Equal(e, 1, p.refused(c, share.ByLimit).Draw)
		assert.Len(e, p.drain(other), 2)
		assert.Equal(e, 0, e.process().refused(other, share.ByLimit).Draw)

		p.settle(c, first[0], share.Settlement{Unsent: true})
		assert.Len(e, e.process().drain(other), 1, "refusals by the global limit cost the scope nothing")
	})
}

func TestScopesSpreadOverShards(t *testing.T) {
	if realCluster == nil {
		t.Skip("needs THROTTLE_REDIS_SERVER")
	}
	e := newEnv(t, realCluster)
	p := e.process()
	for i := range 60 {
		p.granted(with(claim(quota.FixedWindow(1, long)), func(c *share.Claim) { c.Scope = strconv.Itoa(i) }))
	}
	require.NoError(t, realCluster.onEach(func(ctx context.Context, _ int, node *redis.Client) error {
		assert.Greater(t, len(node.Keys(ctx, e.prefix+"*").Val()), 5)
		return nil
	}))
}

func TestLargeLogStaysSmall(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.process(), costing(claim(quota.SlidingLog(2000, 1000*time.Second)), 20)
		start := time.Now()
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			p.granted(c)
		}
		for _, key := range e.keys() {
			if strings.HasSuffix(key, ":log") {
				assert.EqualValues(e, 11, e.admin().LLen(e.Context(), key).Val(), "the total, and an entry a second")
			}
		}
		e.about(1001*time.Second-time.Since(start), p.refused(c, share.ByLimit).RetryAfter)
	})
}

func TestUntilReply(t *testing.T) {
	everywhere(t, func(e *env) {
		const period = 50 * time.Millisecond
		for _, limit := range timed(1, period) {
			a, b, c := e.process(), e.process(), claim(limit.UntilReply())
			call := a.granted(c)
			time.Sleep(3 * period)
			b.refused(c, share.ByLimit)
			replied := time.Now()
			a.settle(c, call, share.Settlement{})
			require.True(e, b.await(e.Context(), c).OK)
			if c.Draws[0].Rule.Algorithm != meter.FixedWindow {
				assert.GreaterOrEqual(e, time.Since(replied), period-time.Millisecond, limit)
			}
		}
	})
}

func TestSlots(t *testing.T) {
	everywhere(t, func(e *env) {
		a, b := e.process(), e.process()
		c := claim(quota.Concurrency(1), quota.Concurrency(1).UntilClose())
		atHeaders := with(c, func(c *share.Claim) { c.Draws = c.Draws[:1] })
		call := a.granted(c)
		assert.False(e, b.refused(atHeaders, share.ByLimit).Certain)

		a.settle(c, call, share.Settlement{KeepSlots: true})
		b.settle(atHeaders, b.granted(atHeaders), share.Settlement{})
		assert.Equal(e, 1, b.refused(c, share.ByLimit).Draw)
		assert.True(e, a.Busy())

		a.settle(c, call, share.Settlement{OnlySlots: true})
		b.granted(c)
		e.eventually("an idle store has no goroutine or timer", func() bool { return !a.Busy() })
	})
}

func TestSlotsOutliveOnlyALiveHolder(t *testing.T) {
	everywhere(t, func(e *env) {
		life := time.Second
		holder, other, c := e.process(redisstore.WithHoldLife(life)), e.process(), claim(quota.Concurrency(1))
		holder.granted(c)
		if e.exact {
			time.Sleep(30 * life)
			other.refused(c, share.ByLimit)
			require.NoError(e, e.flush())
			time.Sleep(life / 2)
			other.refused(c, share.ByLimit)
		} else {
			e.eventually("renewal", func() bool { return e.trips.Load() > 1 })
		}
		holder.Crash()
		crashed := time.Now()
		e.eventually("the slot is freed", func() bool { return other.take(c).OK })
		if e.exact {
			assert.LessOrEqual(e, time.Since(crashed), life)
		}
	})
}

func TestCrashedCallStillCounts(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		holder, c := e.process(), claim(quota.SlidingLog(1, time.Minute).UntilReply())
		holder.granted(c)
		holder.Crash()
		time.Sleep(10 * time.Second)
		e.about(time.Minute, e.process().refused(c, share.ByLimit).RetryAfter)
		time.Sleep(time.Minute)
		e.process().granted(c)
	})
}

func TestServerClockStepsBack(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		for _, limit := range timed(4, time.Second) {
			c := claim(limit)
			require.Len(e, e.process().drain(costing(c, 3)), 1)
			e.skew.Store(int64(-time.Hour))
			assert.Len(e, e.process().drain(c), 1, limit)
			assert.Greater(e, e.process().refused(c, share.ByLimit).RetryAfter, time.Hour)

			keys := e.keys()
			for _, key := range keys {
				require.NoError(e, e.admin().Persist(e.Context(), key).Err()) // miniredis would count the hour twice
			}
			e.skew.Store(0)
			assert.Empty(e, e.process().drain(c), limit)
		}
	})
}

func TestCancelledTakeGivesBack(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, limit := range []quota.Limit{quota.Concurrency(1), quota.TokenBucket(1, long, 1)} {
			ctx, cancel := context.WithCancel(e.Context())
			left, c := make(chan struct{}), claim(limit)
			var trips atomic.Int64
			p := e.processOn(e.connect(func(cmd redis.Cmder) {
				cancel()
				<-left
				if cmd.Name() == "evalsha" {
					trips.Add(1)
				}
			}))
			a := p.Take(ctx, c)
			close(left)
			assert.False(e, a.OK)
			assert.Positive(e, a.RetryAfter)
			require.NoError(e, a.Down)
			e.eventually("the refund", func() bool { return trips.Load() == 2 && !p.Busy() })
			p.granted(c)
		}
	})
}
