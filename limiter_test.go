package throttle_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

var silentLogger = slog.New(slog.DiscardHandler)

func limitsFrom(t testing.TB, texts ...string) (limits []quota.Limit) {
	t.Helper()
	for _, text := range texts {
		limit, err := quota.ParseLimit(text)
		require.NoError(t, err)
		limits = append(limits, limit)
	}
	return limits
}

func limiterOf(t testing.TB, limits ...string) *throttle.Limiter {
	t.Helper()
	return newLimiter(t, throttle.WithLimits(limitsFrom(t, limits...)...), throttle.WithLogger(silentLogger))
}

// inBothForms runs a test on a limiter whose keys are bare meters, and on one
// whose keys have queues, which a global limit brings about.
func inBothForms(t *testing.T, limit string, test func(*testing.T, *throttle.Limiter)) {
	for name, global := range map[string][]quota.Limit{"meter": nil, "lane": {quota.Unlimited()}} {
		t.Run(limit+" as "+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, newLimiter(t, throttle.WithLimits(limitsFrom(t, limit)...),
					throttle.WithGlobalLimits(global...), throttle.WithLogger(silentLogger)))
			})
		})
	}
}

// passTime sleeps, and then lets all that is due happen.
func passTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pendingCall is a call that runs in the background.
type pendingCall struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	took   time.Duration
}

// startCall returns once the call has ended or is blocked, so that calls queue in order.
func startCall(ctx context.Context, call func(context.Context) error) *pendingCall {
	ctx, cancel := context.WithCancel(ctx)
	p, start := &pendingCall{cancel: cancel, done: make(chan struct{})}, time.Now()
	go func() {
		defer close(p.done)
		p.err = call(ctx)
		p.took = time.Since(start)
	}()
	synctest.Wait()
	return p
}

func startWait(ctx context.Context, l *throttle.Limiter, key string, cost int) *pendingCall {
	return startCall(ctx, func(ctx context.Context) error { return l.Wait(ctx, key, cost) })
}

func startWaits(ctx context.Context, l *throttle.Limiter, key string, n int) (calls []*pendingCall) {
	for range n {
		calls = append(calls, startWait(ctx, l, key, 1))
	}
	return calls
}

// passedAfter asserts that the call succeeds after exactly so long.
func (p *pendingCall) passedAfter(t *testing.T, want time.Duration) {
	t.Helper()
	<-p.done
	require.NoError(t, p.err)
	assert.Equal(t, want, p.took)
}

// failedAfter asserts that the call fails after exactly so long.
func (p *pendingCall) failedAfter(t *testing.T, want time.Duration, cause error) (refusal throttle.Error) {
	t.Helper()
	<-p.done
	require.ErrorIs(t, p.err, cause)
	assert.Equal(t, want, p.took)
	if typed, ok := errors.AsType[*throttle.Error](p.err); ok {
		refusal = *typed
	}
	return refusal
}

func mustReserve(t *testing.T, l *throttle.Limiter, key string, cost int) *throttle.Reservation {
	t.Helper()
	r, err := l.Reserve(t.Context(), key, cost)
	require.NoError(t, err)
	return r
}

func TestNewLimiterNamesWhatIsWrong(t *testing.T) {
	one := quota.SlidingLog(1, time.Second)
	for want, options := range map[string][]throttle.LimiterOption{
		"needs a limit":   nil,
		"option 1 is nil": {nil},
		"zero Limit":      {throttle.WithLimits(quota.Limit{})},
		"count 0":         {throttle.WithGlobalLimits(quota.Concurrency(0))},
		`named "a"`:       {throttle.WithLimits(one.Named("a"), one.Named("a"))},
		"threshold NaN":   {throttle.WithLimits(quota.Unlimited().Soft(math.NaN()))},
		"WithMaxQueue":    {throttle.WithLimits(one), throttle.WithMaxQueue(-1)},
	} {
		_, err := throttle.NewLimiter(options...)
		assert.ErrorContains(t, err, want)
	}
}

func TestAllowNamesTheLimitAndTheTime(t *testing.T) {
	for limit, due := range map[string]time.Duration{
		"api: 4/s burst 4":         500 * time.Millisecond,
		"api: 4/s fixed":           700 * time.Millisecond,
		"api: 4/s":                 time.Second,
		"api: 4/s sliding-counter": 1200 * time.Millisecond,
	} {
		inBothForms(t, limit, func(t *testing.T, l *throttle.Limiter) {
			time.Sleep(300 * time.Millisecond)
			assert.Equal(t, throttle.Decision{OK: true, Limit: "api", Remaining: 1}, l.Allow("k", 3))
			assert.Equal(t, throttle.Decision{OK: true, Limit: "api"}, l.Allow("k", 1))
			assert.Equal(t, throttle.Decision{Limit: "api", RetryAfter: due}, l.Allow("k", 2))
			assert.True(t, l.Allow("other", 4).OK)
			time.Sleep(due - 1)
			assert.Equal(t, time.Nanosecond, l.Allow("k", 2).RetryAfter)
			time.Sleep(time.Nanosecond)
			assert.True(t, l.Allow("k", 2).OK)
			assert.Equal(t, throttle.LimiterStats{Allowed: 4, Refused: 2, Keys: 2}, l.Stats())

			startWait(t.Context(), l, "late", 4).passedAfter(t, 0)
			promised := l.Allow("late", 2).RetryAfter
			startWait(t.Context(), l, "late", 2).passedAfter(t, promised)
		})
	}
}

func TestCostZeroProbes(t *testing.T) {
	inBothForms(t, "2/m", func(t *testing.T, l *throttle.Limiter) {
		for range 3 {
			assert.Equal(t, throttle.Decision{OK: true, Limit: "2/m", Remaining: 2}, l.Allow("k", 0))
		}
		require.True(t, l.Allow("k", 2).OK)
		assert.Equal(t, throttle.Decision{Limit: "2/m", RetryAfter: time.Minute}, l.Allow("k", 0))
		startWait(t.Context(), l, "k", 0).passedAfter(t, 0)
		r := mustReserve(t, l, "k", 0)
		require.NoError(t, r.Wait())
		r.Cancel()
		assert.Equal(t, throttle.LimiterStats{Allowed: 1, Keys: 1}, l.Stats())
	})
}

func TestImpossibleCostsFailAtOnce(t *testing.T) {
	for _, limit := range []string{"x: 100/s burst 5", "x: 5/s", "x: 5/s fixed", "x: 5/s sliding-counter", "x: 10/s keep 50%"} {
		inBothForms(t, limit, func(t *testing.T, l *throttle.Limiter) {
			for _, cost := range []int{6, math.MaxInt} {
				d := l.Allow("k", cost)
				require.ErrorIs(t, d.Err, throttle.ErrCostTooHigh)
				assert.False(t, d.OK)
				assert.Equal(t, "x", d.Limit)
				refusal := startWait(t.Context(), l, "k", cost).failedAfter(t, 0, throttle.ErrCostTooHigh)
				assert.Equal(t, "x", refusal.Limit)
				assert.Zero(t, refusal.RetryAt)
				r, err := l.Reserve(t.Context(), "k", cost)
				require.ErrorIs(t, err, throttle.ErrCostTooHigh)
				r.Cancel()
			}
			require.ErrorContains(t, l.Allow("k", -1).Err, "negative")
			require.ErrorContains(t, l.Wait(t.Context(), "k", -1), "negative")
			assert.True(t, l.Allow("k", 5).OK, "nothing was spent")
			assert.Equal(t, throttle.LimiterStats{Allowed: 1, Refused: 6, Keys: 1}, l.Stats())
		})
	}
}

func TestEndedContextSpendsNothing(t *testing.T) {
	inBothForms(t, "1/m", func(t *testing.T, l *throttle.Limiter) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, l.AllowContext(ctx, "k", 1).Err, context.Canceled)
		require.ErrorIs(t, l.Wait(ctx, "k", 1), context.Canceled)
		_, err := l.Reserve(ctx, "k", 1)
		require.ErrorIs(t, err, context.Canceled)
		assert.True(t, l.AllowContext(t.Context(), "k", 1).OK)
	})
}

func TestSoftThreshold(t *testing.T) {
	inBothForms(t, "10/m soft 70%", func(t *testing.T, l *throttle.Limiter) {
		for i := 1; i <= 11; i++ {
			assert.Equal(t, i >= 7 && i <= 10, l.Allow("k", 1).Near, "call %d", i)
		}
	})
}

func TestUnlimitedAdmitsAnyCost(t *testing.T) {
	inBothForms(t, "unlimited", func(t *testing.T, l *throttle.Limiter) {
		d := l.Allow("k", math.MaxInt)
		assert.True(t, d.OK)
		assert.Equal(t, math.MaxInt, d.Remaining)
		startWait(t.Context(), l, "k", math.MaxInt).passedAfter(t, 0)
	})
}

func TestLimitsAreTakenAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, throttle.WithLimits(limitsFrom(t, "calls: 2/s per-call", "points: 10/m")...),
			throttle.WithGlobalLimits(limitsFrom(t, "all: 15/10s")...), throttle.WithLogger(silentLogger))
		assert.Equal(t, throttle.Decision{OK: true, Limit: "calls", Remaining: 1}, l.Allow("a", 8))
		assert.Equal(t, throttle.Decision{Limit: "points", Remaining: 2, RetryAfter: time.Minute}, l.Allow("a", 3))
		assert.Equal(t, throttle.Decision{Limit: "all", Remaining: 7, RetryAfter: 10 * time.Second}, l.Allow("b", 8))
		assert.True(t, l.Allow("a", 2).OK)
		assert.Equal(t, "points", l.Allow("a", 1).Limit, "the limit that holds it longest")

		waiter := startWait(t.Context(), l, "a", 5)
		assert.True(t, l.Allow("b", 5).OK, "a waiter holds no part of the global limit")
		waiter.passedAfter(t, time.Minute)
	})
}

func TestConcurrencyNeedsReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "slots: 2 concurrent", "3/h")
		require.ErrorContains(t, l.Allow("k", 1).Err, "Reserve")
		require.ErrorContains(t, l.Wait(t.Context(), "k", 1), "Reserve")
		a, b, c := mustReserve(t, l, "k", 1), mustReserve(t, l, "k", 1), mustReserve(t, l, "k", 1)
		require.NoError(t, errors.Join(a.Wait(), b.Wait()))
		third := startCall(t.Context(), func(context.Context) error { return c.Wait() })
		assert.False(t, l.Allow("k", 0).OK)

		time.Sleep(time.Minute)
		a.Cancel()
		third.passedAfter(t, time.Minute)
		b.Cancel()
		c.Cancel()
		assert.Equal(t, throttle.Decision{Limit: "3/h", RetryAfter: 59 * time.Minute}, l.Allow("k", 0), "only slots came back")
	})
}

func TestAllowAtRefusesTimesOutOfReach(t *testing.T) {
	l := limiterOf(t, "1/s")
	for _, at := range []time.Time{{}, time.Unix(-1, 0), time.Now().AddDate(101, 0, 0), time.Now().AddDate(9000, 0, 0)} {
		require.ErrorContains(t, l.AllowAt(at, "k", 1).Err, "1970")
	}
	assert.True(t, l.AllowAt(time.Unix(0, 0), "k", 1).OK)
	assert.False(t, l.AllowAt(time.Unix(0, 0), "k", 1).OK)
}

func TestWaitersGoInOrderAndNobodyOvertakes(t *testing.T) {
	inBothForms(t, "1/s burst 5", func(t *testing.T, l *throttle.Limiter) {
		require.True(t, l.Allow("k", 5).OK)
		large, small := startWait(t.Context(), l, "k", 5), startWait(t.Context(), l, "k", 1)
		passTime(3 * time.Second)
		d := l.Allow("k", 1)
		assert.False(t, d.OK, "three tokens are there, but spoken for")
		assert.Equal(t, 4*time.Second, d.RetryAfter)
		assert.Equal(t, 2, l.Stats().Queued)
		large.passedAfter(t, 5*time.Second)
		small.passedAfter(t, 6*time.Second)
		assert.Equal(t, throttle.LimiterStats{Allowed: 3, Refused: 1, Waited: 11 * time.Second, Keys: 1}, l.Stats())
	})
}

func TestCancelledWaitersMoveTheRestUp(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		synctest.Test(t, func(t *testing.T) {
			l := limiterOf(t, "1/s burst 1")
			calls := startWaits(t.Context(), l, "k", 6)[1:]
			time.Sleep(time.Second / 2)
			for _, i := range order {
				calls[i].cancel()
				calls[i].failedAfter(t, time.Second/2, context.Canceled)
			}
			calls[3].passedAfter(t, time.Second)
			calls[4].passedAfter(t, 2*time.Second)
		})
		for _, limit := range []string{"7/m burst 7", "7/m", "7/m fixed", "7/m sliding-counter"} {
			synctest.Test(t, func(t *testing.T) {
				l := limiterOf(t, limit)
				granted := []*throttle.Reservation{mustReserve(t, l, "k", 1), mustReserve(t, l, "k", 2), mustReserve(t, l, "k", 4)}
				left := 0
				for _, i := range order {
					granted[i].Cancel()
					left += 1 << i
					assert.Equal(t, left, l.Allow("k", 0).Remaining, "%s in order %v", limit, order)
				}
			})
		}
	}
}

func TestHopelessWaitsFailAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "slow: 1/10s burst 1")
		require.True(t, l.Allow("k", 1).OK)
		call := startWait(withinTime(t, time.Second), l, "k", 1)
		refusal := call.failedAfter(t, 0, throttle.ErrWaitTooLong)
		require.ErrorIs(t, call.err, context.DeadlineExceeded)
		assert.Equal(t, "slow", refusal.Limit)
		assert.Equal(t, 10*time.Second, time.Until(refusal.RetryAt))

		call = startWait(throttle.ContextWithMaxWait(t.Context(), 10*time.Second-1), l, "k", 1)
		call.failedAfter(t, 0, throttle.ErrWaitTooLong)
		require.NotErrorIs(t, call.err, context.DeadlineExceeded)
		startWait(throttle.ContextWithMaxWait(t.Context(), 10*time.Second), l, "k", 1).passedAfter(t, 10*time.Second)
	})
	for _, limit := range []string{"1/s burst 1", "1/s", "1/s fixed"} {
		inBothForms(t, limit, func(t *testing.T, l *throttle.Limiter) {
			calls := startWaits(t.Context(), l, "k", 11)
			refusal := startWait(withinTime(t, 5*time.Second), l, "k", 1).failedAfter(t, 0, throttle.ErrWaitTooLong)
			assert.Equal(t, 11*time.Second, time.Until(refusal.RetryAt))
			startWait(withinTime(t, 11*time.Second), l, "k", 1).failedAfter(t, 0, throttle.ErrWaitTooLong)
			startWait(withinTime(t, 11*time.Second+1), l, "k", 1).passedAfter(t, 11*time.Second)
			calls[10].passedAfter(t, 10*time.Second)
		})
	}
}

func TestWaitFailsAsSoonAsItBecomesHopeless(t *testing.T) {
	high := throttle.ContextWithPriority(context.Background(), throttle.PriorityHigh)
	for name, setback := range map[string]func(*testing.T, *throttle.Limiter){
		"lower limit": func(t *testing.T, l *throttle.Limiter) {
			require.NoError(t, l.SetLimits(limitsFrom(t, "1/m burst 5")...))
		},
		"higher priority": func(_ *testing.T, l *throttle.Limiter) { startWait(high, l, "k", 5) },
	} {
		for _, ahead := range []int{0, 2, 200} {
			t.Run(name+" behind "+strconv.Itoa(ahead), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := limiterOf(t, "1/s burst 5")
					startWaits(t.Context(), l, "k", 5+ahead)
					call := startWait(withinTime(t, time.Duration(ahead+2)*time.Second), l, "k", 1)
					time.Sleep(time.Second / 2)
					setback(t, l)
					<-call.done
					require.ErrorIs(t, call.err, throttle.ErrWaitTooLong)
					assert.LessOrEqual(t, call.took, time.Second/2+time.Duration(ahead/40)*time.Second, "a long queue is looked over every few grants")
					time.Sleep(time.Minute)
				})
			})
		}
	}
}

func TestWaitForASlotEndsAtItsBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "1 concurrent")
		defer mustReserve(t, l, "k", 1).Cancel()
		work := func(ctx context.Context) error {
			r, err := l.Reserve(ctx, "k", 1)
			if err != nil {
				return err
			}
			defer r.Cancel()
			return r.Wait()
		}
		startCall(withinTime(t, time.Second), work).failedAfter(t, time.Second, context.DeadlineExceeded)
		startCall(throttle.ContextWithMaxWait(t.Context(), time.Second), work).failedAfter(t, time.Second, throttle.ErrWaitTooLong)
		first, second := startCall(t.Context(), work), startCall(t.Context(), work)
		first.failedAfter(t, 65*time.Minute, throttle.ErrWaitTooLong)
		second.failedAfter(t, 65*time.Minute, throttle.ErrWaitTooLong)
	})
}

func TestOnlyAStallOver65MinutesIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for i, call := range startWaits(t.Context(), limiterOf(t, "1/65m"), "k", 5) {
			call.passedAfter(t, time.Duration(i)*65*time.Minute)
		}
		l := limiterOf(t, "1/65m1ns")
		require.True(t, l.Allow("k", 1).OK)
		refusal := startWait(t.Context(), l, "k", 1).failedAfter(t, 0, throttle.ErrWaitTooLong)
		assert.Equal(t, 65*time.Minute+1, time.Until(refusal.RetryAt))
		startWait(withinTime(t, 2*time.Hour), l, "k", 1).passedAfter(t, 65*time.Minute+1)
	})
}

func TestLimiterThatNeverWaits(t *testing.T) {
	for cause, option := range map[error]throttle.LimiterOption{
		throttle.ErrQueueFull:   throttle.WithMaxQueue(0),
		throttle.ErrWaitTooLong: throttle.WithMaxWait(0),
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, throttle.WithLimits(quota.SlidingLog(1, time.Second)), option)
			calls := startWaits(t.Context(), l, "k", 2)
			calls[0].passedAfter(t, 0)
			assert.Equal(t, time.Second, time.Until(calls[1].failedAfter(t, 0, cause).RetryAt))
			time.Sleep(time.Second)
			startWait(t.Context(), l, "k", 1).passedAfter(t, 0)
		})
	}
}

func TestReservationInAnyOrder(t *testing.T) {
	// Each script gets a reservation that is granted (0) or queued (1), and says
	// whether it ends up having spent.
	type script func(t *testing.T, r *throttle.Reservation, endContext func(), due time.Duration) (spent bool)
	for name, run := range map[string]script{
		"cancel twice, then wait": func(t *testing.T, r *throttle.Reservation, _ func(), _ time.Duration) bool {
			r.Cancel()
			r.Cancel()
			require.ErrorIs(t, r.Wait(), context.Canceled)
			return false
		},
		"cancel during wait": func(t *testing.T, r *throttle.Reservation, _ func(), due time.Duration) bool {
			call := startCall(t.Context(), func(context.Context) error { return r.Wait() })
			r.Cancel()
			<-call.done
			assert.Equal(t, due > 0, errors.Is(call.err, context.Canceled))
			assert.Zero(t, call.took)
			return due == 0
		},
		"wait twice at once, then cancel": func(t *testing.T, r *throttle.Reservation, endContext func(), due time.Duration) bool {
			assert.Equal(t, due, r.Estimate())
			other := startCall(t.Context(), func(context.Context) error { return r.Wait() })
			require.NoError(t, r.Wait())
			other.passedAfter(t, due)
			endContext()
			r.Cancel()
			r.Cancel()
			require.NoError(t, r.Wait())
			return true
		},
		"context ends, never waited": func(_ *testing.T, _ *throttle.Reservation, endContext func(), _ time.Duration) bool {
			endContext()
			return false
		},
		"context ends, then wait": func(t *testing.T, r *throttle.Reservation, endContext func(), _ time.Duration) bool {
			endContext()
			require.ErrorIs(t, r.Wait(), context.Canceled)
			return false
		},
		"granted unawaited, then cancel": func(_ *testing.T, r *throttle.Reservation, _ func(), due time.Duration) bool {
			passTime(due + time.Second)
			r.Cancel()
			return false
		},
	} {
		for _, due := range []time.Duration{0, time.Second} {
			t.Run(name+" due in "+due.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := limiterOf(t, "1/s per-call", "points: 100/h", "1 concurrent")
					before := mustReserve(t, l, "k", 1)
					require.NoError(t, before.Wait())
					before.Cancel()
					time.Sleep(time.Second - due)
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					r, err := l.Reserve(ctx, "k", 99)
					require.NoError(t, err)
					spent := run(t, r, cancel, due)
					passTime(time.Second)
					assert.Zero(t, r.Estimate())
					assert.Zero(t, l.Stats().Queued)
					assert.Equal(t, !spent, l.Allow("k", 0).OK)
					require.NoError(t, l.SetLimits(quota.Concurrency(1)))
					assert.Equal(t, 1, l.Allow("k", 0).Remaining, "the slot is free")
				})
			})
		}
	}
}

func TestReservationKeepsItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "1/s burst 1")
		a, b, c := mustReserve(t, l, "k", 1), mustReserve(t, l, "k", 1), mustReserve(t, l, "k", 1)
		assert.Equal(t, 2*time.Second, c.Estimate())
		a.Cancel()
		assert.Zero(t, b.Estimate())
		assert.Equal(t, time.Second, c.Estimate())
		startWait(t.Context(), l, "k", 1).passedAfter(t, 2*time.Second)
		require.NoError(t, errors.Join(c.Wait(), b.Wait()))
	})
}

func TestLimitsChangeWhileTenWait(t *testing.T) {
	perKey := func(l *throttle.Limiter, limits ...quota.Limit) error { return l.SetKeyLimits("k", limits...) }
	for name, set := range map[string]func(*throttle.Limiter, ...quota.Limit) error{
		"default": (*throttle.Limiter).SetLimits, "key": perKey, "global": (*throttle.Limiter).SetGlobalLimits,
	} {
		for next, gap := range map[string]time.Duration{
			"10/s burst 1": time.Second / 10, "1/m burst 1": time.Minute, "1/2s": 2 * time.Second, "unlimited": 0,
		} {
			t.Run(name+" to "+next, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					with := throttle.WithLimits
					if name == "global" {
						with = throttle.WithGlobalLimits
					}
					l := newLimiter(t, with(quota.TokenBucket(1, time.Second, 1)), throttle.WithLogger(silentLogger))
					calls := startWaits(t.Context(), l, "k", 11)
					require.NoError(t, set(l, limitsFrom(t, next)...))
					for i, call := range calls {
						call.passedAfter(t, time.Duration(i)*gap)
					}
				})
			})
		}
	}
}

func TestWaiterThatNoLongerFitsIsRefused(t *testing.T) {
	inBothForms(t, "10/s", func(t *testing.T, l *throttle.Limiter) {
		require.True(t, l.Allow("k", 10).OK)
		large, small := startWait(t.Context(), l, "k", 8), startWait(t.Context(), l, "k", 5)
		require.NoError(t, l.SetLimits(quota.SlidingLog(5, time.Second)))
		large.failedAfter(t, 0, throttle.ErrCostTooHigh)
		small.passedAfter(t, time.Second)
	})
}

// Whatever the mix of calls, cancels and changes, every call ends, the limits
// hold, and nothing stays behind.
func TestLimiterUnderRandomUse(t *testing.T) {
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, throttle.WithLimits(limitsFrom(t, "20/s burst 5", "2 concurrent")...), throttle.WithMaxQueue(6),
				throttle.WithGlobalLimits(limitsFrom(t, "30/s", "5 concurrent")...))
			var wg sync.WaitGroup
			var running, passed atomic.Int64
			start := time.Now()
			for worker := range uint64(30) {
				wg.Go(func() {
					rng := rand.New(rand.NewPCG(seed, worker))
					some := func(ms int) time.Duration { return time.Duration(rng.IntN(ms)) * time.Millisecond }
					for range 20 {
						key := strconv.Itoa(rng.IntN(4))
						if rng.IntN(10) == 0 {
							if err := l.SetKeyLimits(key, quota.TokenBucket(5+rng.IntN(20), time.Second, 5), quota.Concurrency(2)); err != nil {
								t.Error(err)
							}
						}
						ctx := throttle.ContextWithPriority(t.Context(), throttle.Priority(rng.IntN(3)-1))
						ctx, cancel := context.WithTimeout(ctx, some(3000))
						r, err := l.Reserve(ctx, key, 1+rng.IntN(3))
						if rng.IntN(4) == 0 {
							time.AfterFunc(some(100), cancel)
						}
						if err == nil && r.Wait() == nil {
							passed.Add(1)
							assert.LessOrEqual(t, running.Add(1), int64(5))
							time.Sleep(some(50))
							running.Add(-1)
						}
						r.Cancel()
						cancel()
						time.Sleep(some(200))
					}
				})
			}
			wg.Wait()
			assert.LessOrEqual(t, float64(passed.Load()), 30*(time.Since(start).Seconds()+1))
			assert.Equal(t, passed.Load(), l.Stats().Allowed)
			assert.Zero(t, l.Stats().Queued)
			require.NoError(t, l.SetGlobalLimits(quota.Concurrency(5)))
			require.NoError(t, l.SetLimits())
			assert.Equal(t, 5, l.Allow("new", 0).Remaining, "no slot leaked")
		})
	}
}

func TestAllowDoesNotAllocate(t *testing.T) {
	for _, l := range []*throttle.Limiter{limiterOf(t, "50/h burst 50"), limiterOf(t, "50/h fixed", "70/h burst 70")} {
		assert.Zero(t, testing.AllocsPerRun(100, func() { l.Allow("k", 1) }))
	}
	shim := throttle.NewRateLimiter(1, 50)
	assert.Zero(t, testing.AllocsPerRun(100, func() { shim.Allow() }))
}
