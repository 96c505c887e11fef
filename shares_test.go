package throttle_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestKeepForHighBesideABatch(t *testing.T) {
	const share = 0.2
	keep := []throttle.Option{throttle.WithKeepForHigh(share)}
	for name, c := range map[string]struct {
		provider providers.Provider
		server   fakeserver.Persona
		options  []throttle.Option
		rate     float64 // of the whole quota, a second
	}{
		"reported window": {providers.Generic(), limited(fakeserver.XRateLimit, fakeserver.FixedWindow(100, 10*time.Second)), keep, 10},
		"reported bucket": {providers.Generic(), limited(fakeserver.FullAgain, fakeserver.TokenBucket(600, time.Minute, 50)), keep, 10},
		"reported log":    {providers.Generic(), limited(fakeserver.IETF8, fakeserver.SlidingLog(100, 10*time.Second)), keep, 10},
		"inferred":        {providers.Generic(), limited(fakeserver.Silent, fakeserver.TokenBucket(10, time.Second, 10)), keep, 10},
		"preset":          {providers.Stripe(), fakeserver.Stripe{}, keep, 25},
		"configured":      {providers.Generic(), fakeserver.Generic{}, append(keep, throttle.WithLimits(quota.SlidingLog(100, 10*time.Second))), 10},
		"by name": {
			providers.Generic(), limited(fakeserver.IETF8, fakeserver.FixedWindow(100, 10*time.Second).Named("main")),
			[]throttle.Option{throttle.WithLimits(quota.Unlimited().Named("main").KeepForHigh(share))}, 10,
		},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, c.provider, stubFake(t, c.server), c.options...)
			s.latency = 40 * time.Millisecond
			calls := int(c.rate * 200)
			wait := s.crowd(t.Context(), calls, "/v1/customers", "Authorization", "Bearer sk_live_1")
			rest(time.Minute)
			var stats throttle.CallStats
			urgent := throttle.ContextWithCallStats(throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh), &stats)
			for range 30 {
				assert.Equal(t, http.StatusOK, s.get(urgent, "/v1/customers", "Authorization", "Bearer sk_live_1").status)
				rest(3100 * time.Millisecond)
			}
			if name == "inferred" { // testing the rate draws a refusal now and then, whose pause holds everyone
				assert.Less(t, stats.Waited(), time.Second)
			} else {
				assert.Zero(t, stats.Waited())
			}
			require.Zero(t, wait())
			used := float64(calls) / s.elapsed().Seconds() / c.rate
			assert.Greater(t, used, 0.9*(1-share), "the batch's share")
		})
	}
}

func TestHeadroomLowersAPresetsRates(t *testing.T) {
	pace := func(options ...throttle.Option) (perSecond float64) {
		synctest.Test(t, func(t *testing.T) {
			s := newStub(t, providers.Stripe(), stubOK, options...)
			require.Zero(t, s.crowd(t.Context(), 1000, "/v1/customers", "Authorization", "Bearer sk_live_1")())
			perSecond = 1000 / s.elapsed().Seconds()
		})
		return perSecond
	}
	assert.InDelta(t, 0.4, pace(throttle.WithHeadroom(0.6))/pace(), 0.03)
	assert.InDelta(t, 5, pace(throttle.WithHeadroom(0.6), throttle.WithLimits(quota.TokenBucket(5, time.Second, 1))), 0.1, "the program's own limit")
}
