package throttle_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestSetLimitsKeepsWhatWasSpent(t *testing.T) {
	for name, next := range map[string]quota.Limit{
		"log": quota.SlidingLog(15, time.Hour), "window": quota.FixedWindow(15, time.Hour), "bucket": quota.TokenBucket(15, time.Hour, 15),
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.SlidingLog(10, time.Hour)))
			wait := s.crowd(t.Context(), 30, "/")
			require.NoError(t, s.SetLimits(next))
			synctest.Wait()
			assert.Len(t, s.seen(), 15)

			require.NoError(t, s.SetLimits())
			assert.Zero(t, wait())
			assert.Zero(t, s.elapsed())
		})
	}
}

func TestSetLimitsSlowsAQueueAtOnce(t *testing.T) {
	for name, options := range map[string][]throttle.Option{
		"from a limit": {throttle.WithLimits(quota.TokenBucket(10, time.Second, 1))},
		"from another": {throttle.WithLimits(quota.Concurrency(1).Named("other"))},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubOK, options...)
			s.latency = 100 * time.Millisecond
			wait := s.crowd(t.Context(), 100, "/")
			rest(time.Second)
			before := len(s.seen())
			require.NoError(t, s.SetLimits(quota.TokenBucket(1, time.Second, 1)))
			rest(20 * time.Second)
			assert.InDelta(t, 20, len(s.seen())-before, 1)
			assert.Zero(t, wait())
		})
	}
}

func TestSetLimitsReplacesAPresetsLimitAndBringsItBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Stripe(), stubOK)
		pace := func() float64 {
			start := time.Now()
			require.Zero(t, s.crowd(t.Context(), 200, "/v1/customers", "Authorization", "Bearer sk_live_1")())
			return 200 / time.Since(start).Seconds()
		}
		preset := pace()
		require.NoError(t, s.SetLimits(quota.TokenBucket(2, time.Second, 1).Named(providers.StripeEndpoint)))
		assert.InDelta(t, 2, pace(), 0.2)
		require.NoError(t, s.SetLimits())
		assert.InEpsilon(t, preset, pace(), 0.2)
	})
}

func TestSetLimitsRejectsABadLimitWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.SlidingLog(1, time.Minute)))
		require.ErrorContains(t, s.SetLimits(quota.SlidingLog(9, time.Minute), quota.SlidingLog(-1, time.Minute)), "SetLimits")
		s.batch(1, 2, "/")
		assert.GreaterOrEqual(t, s.elapsed(), time.Minute)
	})
}

func TestSetLimitsRefusesAWaiterThatNoLongerFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.TokenBucket(10, time.Minute, 10)))
		s.batch(1, 10, "/")
		dear := s.begin(throttle.ContextWithCost(t.Context(), 8), "/")
		require.NoError(t, s.SetLimits(quota.TokenBucket(5, time.Minute, 5)))
		require.ErrorIs(t, (<-dear).err, throttle.ErrCostTooHigh)
	})
}

func TestRaisingTheRateLimiterWorksWithinASecond(t *testing.T) {
	for _, to := range []rate.Limit{1000, rate.Inf} {
		runInBubble(t, fmt.Sprint(to), func(t *testing.T) {
			limiter := rate.NewLimiter(rate.Every(time.Minute), 1)
			s := newStub(t, providers.Generic(), stubOK, throttle.WithRateLimiter(limiter))
			wait := s.crowd(t.Context(), 20, "/")
			rest(5 * time.Second)
			limiter.SetLimit(to)
			assert.Zero(t, wait())
			assertSpan(t, s.elapsed(), 5*time.Second, 6*time.Second)
		})
	}
}

func TestPauseHoldsCallsInOrderHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubAlways(500, "")), throttle.WithLimits(quota.Concurrency(1)))
		s.latency = time.Second
		results := []<-chan stubResult{s.begin(t.Context(), "/?0")}
		s.Pause()
		s.Pause()
		rest(time.Minute)
		for _, query := range []string{"1", "2", "3"} {
			results = append(results, s.begin(t.Context(), "/?"+query))
		}
		hurried := s.begin(withinTime(t, time.Minute), "/?hurried", "Authorization", "a new scope")
		rest(30 * time.Hour)
		require.ErrorIs(t, (<-hurried).err, context.DeadlineExceeded)
		assert.Len(t, s.seen(), 1, "not even the retry")
		assert.True(t, s.Snapshot().Paused)
		assert.Equal(t, throttle.ReasonStopped, s.Snapshot().Lanes[0].Reason)

		s.Resume()
		for _, result := range results {
			assert.Equal(t, http.StatusOK, (<-result).status)
		}
		assert.Equal(t, []string{"0", "0", "1", "2", "3"}, s.queries())
	})
}

func TestPauseKeepsACallWhoseDeadlineOutlastsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithMaxWait(time.Minute), throttle.WithRateLimiter(rate.NewLimiter(1, 1)))
		wait := s.crowd(withinTime(t, time.Minute), 5, "/")
		s.Pause()
		rest(20 * time.Second)
		assert.Len(t, s.seen(), 1)
		s.Resume()
		assert.Zero(t, wait())
		assert.GreaterOrEqual(t, s.elapsed(), 22*time.Second, "the pause saved up no burst")
	})
}

func TestForgetDropsWhatWasLearned(t *testing.T) {
	for name, answer := range map[string]stubAnswer{
		"pause":  stubRefusal("3000"),
		"quota":  stubAlways(200, "", "RateLimit", `"hourly";r=0;t=3000`),
		"outage": stubAlways(503, "", "Retry-After", "3000"),
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(answer), throttle.WithLimits(quota.SlidingLog(10, time.Hour)))
			wait := s.crowd(t.Context(), 12, "/")
			rest(time.Minute)
			require.Len(t, s.seen(), 1)
			require.NoError(t, s.Forget(t.Context()))
			rest(time.Second)
			assert.Len(t, s.seen(), 10, "what was spent of the configured limit stays spent")
			assert.Empty(t, limitsBy(onlyLane(t, s), throttle.SourceReported))
			assert.Zero(t, wait())
		})
	}
	runInBubble(t, "rate", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.Silent, fakeserver.TokenBucket(1, time.Second, 1)),
			fakeserver.WithChange(2*time.Minute, fakeserver.TokenBucket(1000, time.Second, 1000))))
		s.latency = 20 * time.Millisecond
		wait := s.crowd(t.Context(), 600, "/")
		rest(2 * time.Minute)
		require.NoError(t, s.Forget(t.Context()))
		assert.Zero(t, wait())
		assert.Less(t, s.elapsed(), 2*time.Minute+5*time.Second)
	})
}

func TestShutdownRefusesWaitersAndLetsSentCallsFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.Concurrency(1)))
		s.latency = 10 * time.Second
		sent, waiting := s.begin(t.Context(), "/"), s.begin(t.Context(), "/")

		require.ErrorIs(t, s.Shutdown(withinTime(t, time.Second)), context.DeadlineExceeded)
		got := <-waiting
		require.ErrorIs(t, got.err, throttle.ErrShutdown)
		assert.Zero(t, got.at)

		body := newCountedBody("late")
		require.ErrorIs(t, s.do(stubRequest(t.Context(), http.MethodPost, "/", body)).err, throttle.ErrShutdown)
		assert.EqualValues(t, 1, body.closes.Load())

		require.NoError(t, s.Shutdown(t.Context()))
		assert.Equal(t, 10*time.Second, s.elapsed())
		assert.Equal(t, "ok", (<-sent).body)
		assert.Len(t, s.seen(), 1)
		assert.True(t, s.Snapshot().ShutDown)
	})
}

func TestShutdownEndsRetries(t *testing.T) {
	for name, answer := range map[string]stubAnswer{"refused": stubRefusal("600"), "failed": stubAlways(502, "")} {
		for _, after := range []time.Duration{0, 2 * time.Second} {
			runInBubble(t, name, func(t *testing.T) {
				s := newStub(t, providers.Generic(), answer, stubConstantBackOff(time.Minute))
				s.latency = time.Second
				result := s.begin(t.Context(), "/")
				rest(after)
				require.NoError(t, s.Shutdown(t.Context()))
				got := <-result
				if inFlight := after == 0; inFlight {
					assert.GreaterOrEqual(t, got.status, http.StatusTooManyRequests)
				} else {
					require.ErrorIs(t, got.err, throttle.ErrShutdown)
				}
				assert.Equal(t, max(after, time.Second), got.at)
				assert.Len(t, s.seen(), 1)
			})
		}
	}
}

func TestSteeringFromAllSidesLosesNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.XRateLimit, fakeserver.FixedWindow(200, time.Second))))
		s.latency = 10 * time.Millisecond
		var steering sync.WaitGroup
		for _, steer := range []func(i int){
			func(int) { s.Pause(); time.Sleep(10 * time.Millisecond); s.Resume() },
			func(i int) {
				assert.NoError(t, s.SetLimits(quota.TokenBucket(50+i, time.Second, 1+i%7), quota.Concurrency(1+i%9).Named("slots")))
			},
			func(int) { assert.NoError(t, s.Forget(t.Context())) },
			func(int) { assert.LessOrEqual(t, s.Snapshot().Queued, 1000) },
		} {
			steering.Go(func() {
				for i := range 200 {
					steer(i)
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
		assert.Zero(t, s.batch(50, 1000, "/"))
		steering.Wait()
		require.NoError(t, s.Shutdown(t.Context()))
	})
}
