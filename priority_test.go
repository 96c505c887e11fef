package throttle_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// frontDoor starts a call of cost 1 for a key.
type frontDoor func(ctx context.Context, key string) *pendingCall

// throughBothDoors runs a test on a limiter and on a transport whose scopes are the keys.
func throughBothDoors(t *testing.T, test func(*testing.T, frontDoor), options ...throttle.LimiterOption) {
	options = append(options, throttle.WithLogger(silentLogger))
	t.Run("limiter", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, options...)
			test(t, func(ctx context.Context, key string) *pendingCall { return startWait(ctx, l, key, 1) })
		})
	})
	t.Run("transport", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var all []throttle.Option
			for _, o := range options {
				all = append(all, o)
			}
			transport := newTransport(t, providers.Generic(), roundTripFunc(func(*http.Request) (*http.Response, error) {
				return reply(http.StatusOK, ""), nil
			}), all...)
			test(t, func(ctx context.Context, key string) *pendingCall {
				return startCall(ctx, func(ctx context.Context) error {
					req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+key+".test/", nil)
					if err != nil {
						return err
					}
					resp, err := transport.RoundTrip(req)
					if err != nil {
						return err
					}
					return resp.Body.Close()
				})
			})
		})
	})
}

func atPriority(t *testing.T, p throttle.Priority) context.Context {
	return throttle.ContextWithPriority(t.Context(), p)
}

var oneEachSecond = quota.TokenBucket(1, time.Second, 1)

func TestKnownAnswers(t *testing.T) {
	type step struct {
		at           time.Duration
		calls, admit int
	}
	const ms = time.Millisecond
	for name, steps := range map[string][]step{
		"edge: 5/s burst 5":          {{900 * ms, 5, 5}, {1000 * ms, 5, 0}},
		"edge: 5/s fixed":            {{900 * ms, 5, 5}, {1000*ms - 1, 1, 0}, {1000 * ms, 5, 5}},
		"edge: 5/s":                  {{900 * ms, 5, 5}, {1000 * ms, 5, 0}, {1900*ms - 1, 1, 0}, {1900 * ms, 6, 5}},
		"edge: 5/s sliding-counter":  {{900 * ms, 5, 5}, {1000 * ms, 5, 0}, {1200*ms - 1, 1, 0}, {1200 * ms, 2, 1}},
		"again: 5/s burst 5":         {{0, 6, 5}, {1000 * ms, 6, 5}, {time.Hour, 9, 5}},
		"again: 5/s fixed":           {{0, 6, 5}, {1000 * ms, 6, 5}, {time.Hour, 9, 5}},
		"again: 5/s":                 {{0, 6, 5}, {1000 * ms, 6, 5}, {time.Hour, 9, 5}},
		"again: 5/s sliding-counter": {{0, 6, 5}, {1000 * ms, 6, 0}, {2000 * ms, 6, 5}, {time.Hour, 9, 5}},
		"leaky: 5/s burst 1":         {{0, 3, 1}, {200*ms - 1, 1, 0}, {200 * ms, 3, 1}, {time.Hour, 3, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			throughBothDoors(t, func(t *testing.T, call frontDoor) {
				start := time.Now()
				for _, s := range steps {
					time.Sleep(time.Until(start.Add(s.at)))
					admitted := 0
					for range s.calls {
						if err := call(t.Context(), "k").err; err == nil {
							admitted++
						} else {
							require.ErrorIs(t, err, throttle.ErrQueueFull)
						}
					}
					assert.Equal(t, s.admit, admitted, "at %v", s.at)
				}
			}, throttle.WithLimits(limitsFrom(t, name)...), throttle.WithMaxQueue(0))

			l := limiterOf(t, name)
			for _, s := range steps {
				for i := range s.calls {
					at := time.Unix(1_700_000_000, 0).Add(s.at)
					assert.Equal(t, i < s.admit, l.AllowAt(at, "k", 1).OK, "AllowAt %v, call %d", s.at, i)
				}
			}
		})
	}
}

func TestClockThatStepsBackMintsNothing(t *testing.T) {
	for _, limit := range []string{"5/s burst 5", "5/s fixed", "5/s", "5/s sliding-counter"} {
		inBothForms(t, limit, func(t *testing.T, l *throttle.Limiter) {
			now := time.Now()
			require.True(t, l.AllowAt(now, "k", 4).OK)
			assert.True(t, l.AllowAt(now.Add(-time.Hour), "k", 1).OK)
			for _, back := range []time.Duration{time.Hour, time.Minute, time.Second, 0} {
				assert.False(t, l.AllowAt(now.Add(-back), "k", 1).OK, "%v back", back)
			}
		})
	}
}

func TestHigherPrioritiesGoFirst(t *testing.T) {
	const low, normal, high = throttle.PriorityLow, throttle.PriorityNormal, throttle.PriorityHigh
	test := func(keys ...string) func(*testing.T, frontDoor) {
		return func(t *testing.T, call frontDoor) {
			var calls []*pendingCall
			for i, p := range []throttle.Priority{low, low, normal, high, low, normal, high} {
				calls = append(calls, call(atPriority(t, p), keys[i%len(keys)]))
			}
			for i, turn := range []time.Duration{0, 5, 3, 1, 6, 4, 2} {
				calls[i].passedAfter(t, turn*time.Second)
			}
		}
	}
	throughBothDoors(t, test("k"), throttle.WithLimits(oneEachSecond))
	throughBothDoors(t, test("a", "b", "c", "d", "e", "f", "g"), throttle.WithGlobalLimits(oneEachSecond))
}

func TestShareKeptForHighPriority(t *testing.T) {
	for _, with := range []func(...quota.Limit) throttle.LimiterOption{throttle.WithLimits, throttle.WithGlobalLimits} {
		throughBothDoors(t, func(t *testing.T, call frontDoor) {
			for range 8 {
				call(t.Context(), "k").passedAfter(t, 0)
			}
			normal := call(t.Context(), "k")
			for range 2 {
				call(atPriority(t, throttle.PriorityHigh), "k").passedAfter(t, 0)
			}
			call(atPriority(t, throttle.PriorityHigh), "k").passedAfter(t, time.Minute)
			normal.passedAfter(t, time.Minute)
		}, with(quota.SlidingLog(10, time.Minute).KeepForHigh(0.2)))
	}
	inBothForms(t, "10/m keep 20%", func(t *testing.T, l *throttle.Limiter) {
		require.True(t, l.Allow("k", 8).OK)
		assert.False(t, l.Allow("k", 1).OK)
		assert.True(t, l.AllowContext(atPriority(t, throttle.PriorityHigh), "k", 2).OK)
	})
}

func TestFullQueueShedsTheNewestOfLowestPriority(t *testing.T) {
	throughBothDoors(t, func(t *testing.T, call frontDoor) {
		low, high := atPriority(t, throttle.PriorityLow), atPriority(t, throttle.PriorityHigh)
		call(low, "k").passedAfter(t, 0)
		older, newer, normal := call(low, "k"), call(low, "k"), call(t.Context(), "k")
		refusal := call(low, "k").failedAfter(t, 0, throttle.ErrQueueFull)
		assert.Equal(t, 4*time.Second, time.Until(refusal.RetryAt))
		call(low, "other").passedAfter(t, 0)

		hopeless := throttle.ContextWithMaxWait(high, time.Millisecond)
		call(hopeless, "k").failedAfter(t, 0, throttle.ErrWaitTooLong) // and sheds nobody
		time.Sleep(time.Second / 2)
		urgent := call(high, "k")
		newer.failedAfter(t, time.Second/2, throttle.ErrQueueFull)
		urgent.passedAfter(t, time.Second/2)
		normal.passedAfter(t, 2*time.Second)
		older.passedAfter(t, 3*time.Second)
	}, throttle.WithLimits(oneEachSecond), throttle.WithMaxQueue(3))
}

func TestKeysTakeTurnsUnderAGlobalLimit(t *testing.T) {
	throughBothDoors(t, func(t *testing.T, call frontDoor) {
		call(t.Context(), "first").passedAfter(t, 0)
		calls := map[int][]*pendingCall{}
		for key := range 3 {
			for range 4 {
				calls[key] = append(calls[key], call(t.Context(), strconv.Itoa(key)))
			}
		}
		for i := range 12 {
			calls[i%3][i/3].passedAfter(t, time.Duration(i+1)*time.Second)
		}
	}, throttle.WithGlobalLimits(oneEachSecond))
}

func TestExhaustedKeyHoldsUpNoOther(t *testing.T) {
	throughBothDoors(t, func(t *testing.T, call frontDoor) {
		call(t.Context(), "a").passedAfter(t, 0)
		spent := call(atPriority(t, throttle.PriorityHigh), "a")
		call(t.Context(), "b").passedAfter(t, time.Second)
		spent.passedAfter(t, time.Minute)
	}, throttle.WithLimits(quota.SlidingLog(1, time.Minute)), throttle.WithGlobalLimits(oneEachSecond))
}

func TestTenThousandWaitersDoNotDelayAnotherKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, throttle.WithGlobalLimits(oneEachSecond))
		for range 10_001 {
			defer mustReserve(t, l, "big", 1).Cancel()
		}
		require.ErrorIs(t, l.Wait(t.Context(), "big", 1), throttle.ErrQueueFull)
		assert.Equal(t, throttle.Decision{Limit: "1/s burst 1", RetryAfter: 2 * time.Second}, l.Allow("small", 1))
		startWait(withinTime(t, 3*time.Second), l, "small", 1).passedAfter(t, 2*time.Second)
	})
}

func TestSmallCostsOfOtherKeysDoNotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, throttle.WithGlobalLimits(quota.TokenBucket(1, time.Second, 5)))
		require.True(t, l.Allow("small", 5).OK)
		large := startWait(t.Context(), l, "large", 5)
		for i := range 4 {
			passTime(time.Second)
			assert.False(t, l.Allow(strconv.Itoa(i), 1).OK)
			startWait(t.Context(), l, "small", 1)
		}
		large.passedAfter(t, 5*time.Second)
	})
}

func TestWaiterOfLowPriorityKeepsNoTurnForItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, throttle.WithGlobalLimits(quota.TokenBucket(1, time.Second, 5)))
		require.True(t, l.Allow("small", 5).OK)
		startWait(atPriority(t, throttle.PriorityLow), l, "small", 1)
		large := startWait(t.Context(), l, "large", 5)
		passTime(time.Second)
		assert.False(t, l.Allow("small", 1).OK)
		small := startWait(t.Context(), l, "small", 1)
		large.passedAfter(t, 5*time.Second)
		small.passedAfter(t, 5*time.Second)
	})
}

func TestKeysTakeTurnsAtRoomThatAChangeMakes(t *testing.T) {
	one, four := quota.SlidingLog(1, time.Minute), quota.SlidingLog(4, time.Minute)
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, throttle.WithGlobalLimits(one), throttle.WithLogger(silentLogger))
		startWaits(t.Context(), l, "big", 10)
		small := startWait(t.Context(), l, "small", 1)
		require.NoError(t, l.SetGlobalLimits(four))
		small.passedAfter(t, 0)
	})
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, throttle.WithLimits(one), throttle.WithGlobalLimits(quota.SlidingLog(16, time.Minute)),
			throttle.WithLogger(silentLogger))
		var second []*pendingCall
		for key := range 8 {
			second = append(second, startWaits(t.Context(), l, strconv.Itoa(key), 4)[1])
		}
		require.NoError(t, l.SetLimits(four))
		for _, call := range second {
			call.passedAfter(t, 0)
		}
	})
}
