package throttle_test

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestNewNamesAnInvalidOption(t *testing.T) {
	twin := quota.Concurrency(1).Named("twin")
	for want, options := range map[string][]throttle.Option{
		"option 2 is nil":    {nil},
		"WithBase":           {throttle.WithBase(nil), throttle.WithBase((*http.Transport)(nil)), throttle.WithBase(roundTripFunc(nil))},
		"WithScope":          {throttle.WithScope(nil)},
		"WithMaxAttempts":    {throttle.WithMaxAttempts(0), throttle.WithMaxAttempts(-1)},
		"WithAttemptTimeout": {throttle.WithAttemptTimeout(-1)},
		"WithRequestBuffer":  {throttle.WithRequestBuffer(-1), throttle.WithRequestBuffer(math.MaxInt)},
		"WithBackOff":        {throttle.WithBackOff(nil)},
		"WithRateLimiter":    {throttle.WithRateLimiter(nil)},
		"WithHeadroom":       {throttle.WithHeadroom(-0.1), throttle.WithHeadroom(1), throttle.WithHeadroom(math.NaN())},
		"WithMaxQueue":       {throttle.WithMaxQueue(-1)},
		"WithMaxWait":        {throttle.WithMaxWait(-1)},
		"WithHook":           {throttle.WithHook(nil)},
		"WithStore":          {throttle.WithStore(nil)},
		"WithGlobalLimits":   {throttle.WithGlobalLimits(quota.Concurrency(0)), throttle.WithGlobalLimits(twin, twin)},
		"WithLimits": {
			throttle.WithLimits(quota.Limit{}), throttle.WithLimits(quota.TokenBucket(1, 0, 1)),
			throttle.WithLimits(quota.TokenBucket(1, time.Second, 0)), throttle.WithLimits(quota.FixedWindow(-1, time.Second)),
		},
		`"twin"`: {throttle.WithLimits(twin, twin)},
		"search": {throttle.WithLimits(quota.SlidingLog(5, -time.Second).Named("search"))},
	} {
		for _, option := range options {
			transport, err := throttle.New(providers.GitHub(), throttle.WithLogger(nil), option)
			require.ErrorContains(t, err, want)
			assert.Nil(t, transport)
		}
	}
}

func TestNewNamesAnInvalidProvider(t *testing.T) {
	for _, c := range []struct {
		provider providers.Provider
		want     string
	}{
		{nil, "provider is nil"},
		{(*providers.API)(nil), "provider is nil"},
		{providers.API{}, "no Name"},
		{providers.API{Name: "mine", Limits: []quota.Limit{quota.Concurrency(1)}}, "has no name"},
		{providers.API{Name: "mine", Limits: []quota.Limit{quota.Concurrency(0).Named("a")}}, `provider "mine"`},
	} {
		_, err := throttle.New(c.provider)
		require.ErrorContains(t, err, c.want)
	}
}

func TestExtremeOptionsWork(t *testing.T) {
	runInBubble(t, "largest", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("1"), stubAlways(500, "")),
			throttle.WithMaxWait(math.MaxInt64), throttle.WithAttemptTimeout(math.MaxInt64),
			throttle.WithMaxQueue(math.MaxInt), throttle.WithMaxAttempts(math.MaxInt))
		assert.Equal(t, 200, s.get(withinTime(t, math.MaxInt64), "/").status)
	})
	for name, option := range map[string]throttle.Option{"no wait": throttle.WithMaxWait(0), "no queue": throttle.WithMaxQueue(0)} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubOK, option)
			s.latency = time.Second
			assert.Zero(t, s.batch(10, 10, "/"), "nothing holds these calls but a probe")
			assert.Equal(t, time.Second, s.elapsed())
		})
		runInBubble(t, name+", refused", func(t *testing.T) {
			got := newStub(t, providers.Generic(), stubAlways(429, ""), option).get(t.Context(), "/")
			assert.Equal(t, 429, got.status)
			assert.Zero(t, got.at)
		})
	}
}
