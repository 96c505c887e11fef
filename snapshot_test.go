package throttle_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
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

func onlyLane(t *testing.T, s *stubAPI) throttle.LaneState {
	t.Helper()
	lanes := s.Snapshot().Lanes
	require.Len(t, lanes, 1)
	return lanes[0]
}

func limitsBy(lane throttle.LaneState, source throttle.Source) map[string]throttle.LimitState {
	limits := map[string]throttle.LimitState{}
	for _, l := range lane.Limits {
		if l.Source == source {
			limits[l.Name] = l
		}
	}
	return limits
}

func limited(d fakeserver.Dialect, limits ...fakeserver.Limit) fakeserver.Generic {
	return fakeserver.Generic{Dialect: d, Limits: limits}
}

func TestSnapshotExplainsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secondary := stubAlways(403, `{"message":"You have exceeded a secondary rate limit"}`,
			append(faultQuota("core", 4900, time.Now().Add(time.Hour)), "Retry-After", "60")...)
		s := newStub(t, providers.GitHub(), stubScript(secondary), throttle.WithLimits(quota.SlidingLog(900, time.Hour).Named("mine")))
		wait := s.crowd(t.Context(), 200, "/repos/secret-owner/x?page=secret", "Authorization", "Bearer secret")
		rest(time.Second)

		lane := onlyLane(t, s)
		assert.Equal(t, "github core", lane.Provider+" "+lane.Name)
		assert.Equal(t, 200, lane.Queued+lane.BackingOff)
		assert.Equal(t, throttle.ReasonPause, lane.Reason)
		assertSpan(t, lane.Until.Sub(s.start), time.Minute, 66*time.Second)
		assert.GreaterOrEqual(t, lane.DrainIn, time.Until(lane.Until))
		assert.EqualValues(t, 4900, limitsBy(lane, throttle.SourceReported)["core"].Remaining)
		assert.EqualValues(t, 899, limitsBy(lane, throttle.SourceConfigured)["mine"].Remaining)
		assert.NotEmpty(t, limitsBy(lane, throttle.SourcePreset))

		text, err := json.Marshal(s.Snapshot())
		require.NoError(t, err)
		assert.NotContains(t, string(text), "secret")

		assert.Zero(t, wait())
		lane = onlyLane(t, s)
		assert.Zero(t, lane.Queued+lane.InFlight)
		assert.Empty(t, lane.Reason)
		assert.Zero(t, lane.DrainIn)
	})
}

func TestSnapshotShowsAnInferredRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.Silent, fakeserver.TokenBucket(20, time.Second, 5))))
		s.latency = 30 * time.Millisecond
		wait := s.crowd(t.Context(), 2000, "/")
		rest(time.Minute)
		lane := onlyLane(t, s)
		assert.Zero(t, wait())
		require.Len(t, lane.Limits, 1)
		assert.Equal(t, throttle.SourceInferred, lane.Limits[0].Source)
		assert.InDelta(t, 20, lane.Limits[0].PerSecond, 8, "it may be testing a higher one")
		assert.NotEmpty(t, lane.Limits[0].Evidence)
	})
}

func TestSnapshotForeseesTheDrain(t *testing.T) {
	own := func(l ...quota.Limit) []throttle.Option { return []throttle.Option{throttle.WithLimits(l...)} }
	open := fakeserver.Generic{}
	for name, c := range map[string]struct {
		provider providers.Provider
		server   fakeserver.Persona
		options  []throttle.Option
		calls    int
		after    time.Duration
	}{
		"own bucket":       {server: open, options: own(quota.TokenBucket(7, time.Second, 20)), calls: 600},
		"own log":          {server: open, options: own(quota.SlidingLog(50, time.Minute)), calls: 420},
		"own window":       {server: open, options: own(quota.FixedWindow(30, time.Hour)), calls: 200},
		"own counter":      {server: open, options: own(quota.SlidingCounter(40, time.Minute)), calls: 500},
		"two limits":       {server: open, options: own(quota.TokenBucket(5, time.Second, 5), quota.SlidingLog(100, time.Minute)), calls: 700},
		"slots":            {server: open, options: own(quota.Concurrency(2)), calls: 900},
		"rate limiter":     {server: open, options: []throttle.Option{throttle.WithRateLimiter(rate.NewLimiter(3, 1))}, calls: 300},
		"preset":           {provider: providers.Stripe(), server: fakeserver.Stripe{}, calls: 1500},
		"reported window":  {server: limited(fakeserver.XRateLimit, fakeserver.FixedWindow(60, time.Minute)), calls: 700},
		"reported in full": {server: limited(fakeserver.IETF8, fakeserver.AnchoredWindow(25, 10*time.Minute)), calls: 140},
		"reported bucket":  {server: limited(fakeserver.FullAgain, fakeserver.TokenBucket(120, time.Minute, 120)), calls: 700},
		"bucket by model":  {server: limited(fakeserver.XRateLimit, fakeserver.TokenBucket(5, time.Second, 30)), calls: 900, after: 20 * time.Second},
		"reported log":     {server: limited(fakeserver.XRateLimitEpoch, fakeserver.SlidingLog(30, 20*time.Second)), calls: 500, after: time.Minute},
		"spread":           {server: limited(fakeserver.XRateLimit, fakeserver.FixedWindow(600, time.Minute)), options: []throttle.Option{throttle.WithSpread()}, calls: 400},
		"headroom":         {server: limited(fakeserver.XRateLimit, fakeserver.FixedWindow(60, time.Minute)), options: []throttle.Option{throttle.WithHeadroom(0.5)}, calls: 400},
		"kept for high":    {server: limited(fakeserver.XRateLimit, fakeserver.FixedWindow(60, time.Minute)), options: []throttle.Option{throttle.WithKeepForHigh(0.5)}, calls: 400},
		"inferred":         {server: limited(fakeserver.Silent, fakeserver.TokenBucket(10, time.Second, 10)), calls: 2000, after: time.Minute},
		"GitHub":           {provider: providers.GitHub(), server: fakeserver.GitHub{}, calls: 900},
	} {
		runInBubble(t, name, func(t *testing.T) {
			var options []fakeserver.Option
			if name == "GitHub" {
				options = append(options, fakeserver.WithLimits(fakeserver.AnchoredWindow(200, time.Hour).Named(fakeserver.GitHubCore)))
			}
			if c.provider == nil {
				c.provider = providers.Generic()
			}
			s := newStub(t, c.provider, stubFake(t, c.server, options...), c.options...)
			s.latency = 80 * time.Millisecond
			wait := s.crowd(t.Context(), c.calls, "/v1/customers", "Authorization", "Bearer sk_live_1")
			rest(max(c.after, 5*time.Second))
			forecast, at := onlyLane(t, s).DrainIn, time.Now()
			require.Zero(t, wait())
			assert.InEpsilon(t, time.Since(at).Seconds(), forecast.Seconds(), 1.0/6, "%v for %v", forecast, time.Since(at))
		})
	}
}

func TestSnapshotForeseesTheDrainOfTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, err := fakeserver.New(fakeserver.OpenAI{}, fakeserver.WithLatency(40*time.Millisecond))
		require.NoError(t, err)
		transport := newTransport(t, providers.OpenAI(), fake)
		var calls sync.WaitGroup
		for i := range 600 {
			calls.Go(func() {
				body := fmt.Sprintf(`{"model":"m%d","max_tokens":2000,"messages":[{"role":"user","content":"Hello"}]}`, i%2)
				resp, err := transport.Client().Post(stubURL+"/v1/chat/completions", "application/json", strings.NewReader(body)) //nolint:noctx // the bubble ends it
				if assert.NoError(t, err) {
					assert.NoError(t, resp.Body.Close())
				}
			})
		}
		rest(3 * time.Second)
		lanes, at := transport.Snapshot().Lanes, time.Now()
		calls.Wait()
		require.Len(t, lanes, 2)
		for _, lane := range lanes {
			assert.InEpsilon(t, time.Since(at).Seconds(), lane.DrainIn.Seconds(), 0.1)
		}
	})
}

func TestSnapshotIsBoundedAndBusiestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tenant := func(r *http.Request) string { return r.Header.Get("Tenant") }
		s := newStub(t, providers.Generic(), stubOK, throttle.WithScope(tenant), throttle.WithScopeName(tenant),
			throttle.WithLimits(quota.SlidingLog(1, time.Minute)))
		for i := range 1000 {
			s.get(t.Context(), "/", "Tenant", strconv.Itoa(i))
		}
		for _, i := range []int{3, 9, 5} {
			defer s.crowd(t.Context(), i, "/", "Tenant", strconv.Itoa(100*i))()
		}
		snap := s.Snapshot()
		require.Len(t, snap.Lanes, 200)
		assert.Equal(t, 800, snap.Omitted)
		assert.Equal(t, 17, snap.Queued)
		for i, queued := range []int{9, 5, 3} {
			assert.Equal(t, queued, snap.Lanes[i].Queued)
			assert.Equal(t, fmt.Sprint(100*queued), snap.Lanes[i].Scope)
		}
	})
}

func TestScopeNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLogger(log.logger()), throttle.WithLimits(quota.SlidingLog(1, time.Minute)),
			throttle.WithScopeName(func(r *http.Request) string { return r.URL.Query().Get("name") }))
		s.get(t.Context(), "/?name=billing", "Authorization", "one")
		assert.Zero(t, s.get(t.Context(), "/?name=billing", "Authorization", "two").at, "a name joins no scopes")
		s.get(t.Context(), "/?name=other", "Authorization", "one")
		assert.Equal(t, "api.test/billing", log.lines(t, "waited")[0].Scope)

		s.get(t.Context(), "/?name=%0A%1B%FF"+strings.Repeat("x", 5000), "Authorization", "three")
		for _, lane := range s.Snapshot().Lanes {
			assert.Less(t, len(lane.Scope), 150)
			assert.False(t, strings.ContainsAny(lane.Scope, "\n\x1b"), "%q", lane.Scope)
		}
	})
}

func TestStatsRenewAQuotaAndTellModelsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.OpenAI(), stubAlways(200, "{}",
			"X-RateLimit-Limit-Requests", "50", "X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", "1m"))
		for _, model := range []string{"large", "small"} {
			s.do(stubRequest(t.Context(), http.MethodPost, "/v1/chat/completions", strings.NewReader(`{"model":"`+model+`"}`), "Content-Type", "application/json"))
		}
		left := func() map[string]int64 {
			left := map[string]int64{}
			for _, q := range s.Stats().Quotas {
				left[q.Lane] = q.Remaining
			}
			return left
		}
		assert.Equal(t, map[string]int64{"large": 0, "small": 0}, left())
		assert.Len(t, s.Snapshot().Lanes, 2)
		rest(65 * time.Second)
		assert.Equal(t, map[string]int64{"large": 50, "small": 50}, left())
	})
}

func TestCallStatsShowWhatACancelledCallMet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubRefusal("60"))
		var stats throttle.CallStats
		ctx, cancel := context.WithCancel(throttle.ContextWithCallStats(t.Context(), &stats))
		assert.Zero(t, stats.LastStatus())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, s.get(ctx, "/").err, context.Canceled)
		assert.Equal(t, http.StatusTooManyRequests, stats.LastStatus())
	})
}
