package throttle_test

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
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

// unknownAPI is a fake of which the client is told nothing.
type unknownAPI struct {
	*fakeserver.Server
	client *http.Client
}

func newUnknownAPI(t *testing.T, persona fakeserver.Generic, options []fakeserver.Option, ours ...throttle.Option) unknownAPI {
	t.Helper()
	server := newFake(t, persona, options...)
	ours = append(ours, throttle.WithLogger(slog.New(slog.DiscardHandler)))
	return unknownAPI{server, newTransport(t, providers.Generic(), server, ours...).Client()}
}

func speaking(dialect fakeserver.Dialect, limits ...fakeserver.Limit) fakeserver.Generic {
	return fakeserver.Generic{Dialect: dialect, Limits: limits}
}

// runBatch makes the calls, none of which may be lost, and returns the time they took.
func runBatch(t *testing.T, client *http.Client, calls, workers int, path func(i int) string) time.Duration {
	t.Helper()
	var next, lost atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= calls; i = int(next.Add(1)) {
				resp, err := client.Get("https://api.invalid" + path(i))
				if err != nil || resp.StatusCode != http.StatusOK {
					lost.Add(1)
				}
				if err == nil {
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
			}
		})
	}
	wg.Wait()
	assert.Zero(t, lost.Load(), "calls lost")
	return time.Since(start)
}

func itemsUnder(prefix string) func(int) string {
	return func(i int) string { return fmt.Sprintf("%s/%d", prefix, i) }
}

// letters spells a number without digits, as a name in a path is.
func letters(i int) string {
	return strings.Map(func(r rune) rune { return r - '0' + 'a' }, fmt.Sprint(i))
}

func TestNoCallIsLostAtAnyScale(t *testing.T) {
	algorithms := map[string]func(n int, per time.Duration) fakeserver.Limit{
		"bucket":   func(n int, per time.Duration) fakeserver.Limit { return fakeserver.TokenBucket(n, per, n) },
		"window":   fakeserver.FixedWindow,
		"anchored": fakeserver.AnchoredWindow,
		"log":      fakeserver.SlidingLog,
		"counter":  fakeserver.SlidingCounter,
	}
	for _, scale := range []struct {
		n, windows int
		per        time.Duration
	}{{10, 40, time.Minute}, {200, 10, time.Minute}, {50, 30, 10 * time.Second}, {1000, 5, time.Second}} {
		for name, algorithm := range algorithms {
			for _, dialect := range []fakeserver.Dialect{fakeserver.Silent, fakeserver.RetryAfterOnly, fakeserver.XRateLimit, fakeserver.FullAgain} {
				t.Run(fmt.Sprintf("%d per %v, %s, %s", scale.n, scale.per, name, dialect), func(t *testing.T) {
					t.Parallel()
					synctest.Test(t, func(t *testing.T) {
						time.Sleep(scale.per * 3 / 7)
						api := newUnknownAPI(t, speaking(dialect, algorithm(scale.n, scale.per)), nil)
						calls := scale.n * scale.windows
						took := runBatch(t, api.client, calls, 64, itemsUnder("/items"))
						pace := float64(scale.per) * float64(scale.windows-1) / float64(took)
						t.Logf("refused %.1f %%, pace about %.0f %%", 100*float64(api.Counts().Refused)/float64(calls), 100*pace)
						assert.Greater(t, pace, 0.4)
					})
				})
			}
		}
	}
}

func TestAnAPIThatNeverRefusesIsNotSlowed(t *testing.T) {
	for _, dialect := range []fakeserver.Dialect{fakeserver.Silent, fakeserver.XRateLimit, fakeserver.FullAgain} {
		synctest.Test(t, func(t *testing.T) {
			api := newUnknownAPI(t, speaking(dialect, fakeserver.FixedWindow(1e6, time.Second)), nil)
			runBatch(t, api.client, 1, 1, itemsUnder("/items"))
			if dialect == fakeserver.Silent { // nothing is known of it, so it gets one slow start
				runBatch(t, api.client, 300, 100, itemsUnder("/items"))
			}
			var stats throttle.CallStats
			api.client.Transport = withCallStats(api.client.Transport, &stats)
			for range 3 {
				runBatch(t, api.client, 1000, 100, func(i int) string { return "/users/" + letters(i) })
				time.Sleep(time.Minute)
			}
			assert.Zero(t, stats.Waited(), dialect)
		})
	}
}

func withCallStats(base http.RoundTripper, stats *throttle.CallStats) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		return base.RoundTrip(r.WithContext(throttle.ContextWithCallStats(r.Context(), stats)))
	})
}

func TestRefusalsAtRandomDoNotGrindTheRateDown(t *testing.T) {
	for _, every := range []int{10, 20, 100} {
		synctest.Test(t, func(t *testing.T) {
			dice := rand.New(rand.NewPCG(1, uint64(every)))
			fault := fakeserver.Fault{Status: http.StatusTooManyRequests, When: func(fakeserver.Arrival) bool { return dice.IntN(every) == 0 }}
			api := newUnknownAPI(t, speaking(fakeserver.Silent, fakeserver.FixedWindow(1e6, time.Second)), []fakeserver.Option{fakeserver.WithFaults(fault)})
			took := runBatch(t, api.client, 2000, 20, itemsUnder("/items"))
			t.Log(every, took)
			assert.Less(t, took, time.Duration(api.Counts().Faulted)*2*time.Second, "one in %d refused", every)
		})
	}
}

func TestAnOutageThatLooksLikeALimitIsSoonForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outage := fakeserver.Fault{
			Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}},
			When: func(a fakeserver.Arrival) bool { return a.Number > 10 && a.Number <= 25 },
		}
		api := newUnknownAPI(t, speaking(fakeserver.Silent, fakeserver.FixedWindow(1e6, time.Second)), []fakeserver.Option{fakeserver.WithFaults(outage)})
		assert.Less(t, runBatch(t, api.client, 1000, 20, itemsUnder("/items")), 95*time.Second)
	})
}

func TestARateFoundFromRefusalsExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		raised := fakeserver.WithChange(5*time.Minute, fakeserver.TokenBucket(1e4, time.Second, 1e4))
		api := newUnknownAPI(t, speaking(fakeserver.Silent, fakeserver.TokenBucket(2, time.Second, 5)), []fakeserver.Option{raised})
		runBatch(t, api.client, 400, 20, itemsUnder("/items"))
		time.Sleep(2 * time.Minute)
		assert.Less(t, runBatch(t, api.client, 200, 20, itemsUnder("/items")), 2*time.Second)
	})
}

func TestSeveralQuotasInOneReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newUnknownAPI(t, speaking(fakeserver.IETF8,
			fakeserver.FixedWindow(20, 5*time.Second).Named("burst"), fakeserver.FixedWindow(100, time.Minute).Named("minute")), nil)
		took := runBatch(t, api.client, 450, 30, itemsUnder("/items"))
		assert.Zero(t, api.Counts().Refused)
		assert.InDelta(t, 251, took.Seconds(), 2)
	})
}

func TestVendorsThroughGeneric(t *testing.T) {
	for name, c := range map[string]struct {
		persona fakeserver.Generic
		ideal   time.Duration
	}{
		"GitLab":          {speaking(fakeserver.GitLab, fakeserver.FixedWindow(200, time.Minute)), 4 * time.Minute},
		"GitLab, hourly":  {speaking(fakeserver.GitLab, fakeserver.FixedWindow(360, time.Hour)), 2 * time.Hour},
		"Shopify":         {speaking(fakeserver.Shopify, fakeserver.TokenBucket(2, time.Second, 40)), 430 * time.Second},
		"Shopify, faster": {speaking(fakeserver.Shopify, fakeserver.TokenBucket(4, time.Second, 40)), 215 * time.Second},
		"Shopify Plus":    {speaking(fakeserver.Shopify, fakeserver.TokenBucket(20, time.Second, 400)), 25 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newUnknownAPI(t, c.persona, nil)
				took := runBatch(t, api.client, 900, 50, itemsUnder("/api/v4/projects"))
				assert.Zero(t, api.Counts().Refused)
				assert.InEpsilon(t, c.ideal.Seconds(), took.Seconds(), 0.05)
			})
		})
	}
}

func TestOneSpentRouteDoesNotStopTheOthers(t *testing.T) {
	for _, dialect := range []fakeserver.Dialect{fakeserver.XRateLimit, fakeserver.IETF8, fakeserver.RetryAfterOnly} {
		for _, otherQuota := range []int{30, 5000} {
			for _, order := range []string{"spent first", "other first", "together"} {
				t.Run(fmt.Sprintf("%s, %d, %s", dialect, otherQuota, order), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						api := newUnknownAPI(t, speaking(dialect,
							fakeserver.FixedWindow(30, 10*time.Minute).Under("/v1/search").Named("a"),
							fakeserver.FixedWindow(otherQuota, 10*time.Minute).Under("/v1/users").Named("b")), nil)
						if order == "other first" {
							runBatch(t, api.client, 5, 1, itemsUnder("/v1/users"))
						}
						var wg sync.WaitGroup
						wg.Go(func() { runBatch(t, api.client, 50, 10, itemsUnder("/v1/search")) })
						if order != "together" {
							time.Sleep(5 * time.Second)
						}
						assert.Less(t, runBatch(t, api.client, 24, 1, itemsUnder("/v1/users")), 5*time.Second)
						wg.Wait()
						if dialect != fakeserver.RetryAfterOnly {
							assert.Zero(t, api.Counts().Refused)
						}
					})
				})
			}
		}
	}
}

func TestRoutesThatShareAQuotaStayTogether(t *testing.T) {
	paths := map[string]func(int) string{
		"a few routes":   func(i int) string { return fmt.Sprintf("/v1/%s/%d", []string{"users", "orders", "items"}[i%3], i) },
		"names in paths": func(i int) string { return "/v1/users/" + letters(i) + "/repos" },
		"names at root":  func(i int) string { return "/" + letters(i) },
	}
	for name, path := range paths {
		for _, persona := range []fakeserver.Generic{
			speaking(fakeserver.XRateLimit, fakeserver.FixedWindow(60, 30*time.Second)),
			speaking(fakeserver.XRateLimitEpoch, fakeserver.SlidingLog(60, 30*time.Second)),
			speaking(fakeserver.FullAgain, fakeserver.TokenBucket(60, 30*time.Second, 60)),
		} {
			t.Run(fmt.Sprintf("%s, %s", name, persona.Dialect), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					api := newUnknownAPI(t, persona, nil)
					runBatch(t, api.client, 1500, 20, path)
					assert.Zero(t, api.Counts().Refused)
				})
			})
		}
	}
}

func TestOneCallMayProbeDuringAPauseOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newUnknownAPI(t, speaking(fakeserver.RetryAfterOnly, fakeserver.FixedWindow(1, time.Minute)), nil)
		runBatch(t, api.client, 1, 1, itemsUnder("/first"))
		var wg sync.WaitGroup
		for i := range 6 {
			wg.Go(func() { runBatch(t, api.client, 1, 1, itemsUnder("/"+letters(i))) })
			time.Sleep(time.Second)
		}
		time.Sleep(50 * time.Second)
		assert.Equal(t, 3, api.Counts().Arrived, "the success, the refusal and one probe")
		wg.Wait()
	})
}

func TestSpreadUsesAQuotaEvenly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newUnknownAPI(t, speaking(fakeserver.XRateLimit, fakeserver.FixedWindow(120, time.Minute)), nil, throttle.WithSpread())
		took := runBatch(t, api.client, 360, 20, itemsUnder("/items"))
		assert.InDelta(t, 180, took.Seconds(), 3)
		assert.Zero(t, api.Counts().Refused)
		perSlice := map[int64]int{}
		for _, a := range api.Record() {
			perSlice[a.At.Unix()/10]++
		}
		for _, n := range perSlice {
			assert.LessOrEqual(t, n, 23)
		}
	})
}

func TestHeadroomLeavesAShareToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newUnknownAPI(t, speaking(fakeserver.XRateLimit, fakeserver.FixedWindow(100, time.Minute)), nil, throttle.WithHeadroom(0.2))
		runBatch(t, api.client, 320, 20, itemsUnder("/items"))
		perWindow := map[int]int{}
		for _, a := range api.Record() {
			perWindow[a.At.Minute()]++
		}
		assert.Equal(t, map[int]int{0: 80, 1: 80, 2: 80, 3: 80}, perWindow)
	})
}

func TestHeadersOutrankAPresetButNotTheUser(t *testing.T) {
	guess := quota.TokenBucket(1, time.Second, 1).Named("api")
	took := func(options ...throttle.Option) (took time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			server, err := fakeserver.New(speaking(fakeserver.IETF8, fakeserver.FixedWindow(1000, time.Minute).Named("api")))
			require.NoError(t, err)
			provider := providers.API{Name: "own", Limits: []quota.Limit{guess}}
			took = runBatch(t, newTransport(t, provider, server, options...).Client(), 9, 3, itemsUnder("/items"))
		})
		return took
	}
	assert.Zero(t, took())
	assert.Equal(t, 8*time.Second, took(throttle.WithLimits(guess)))
}

func TestASlowFirstCallDoesNotBlockTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Delay: time.Minute})
		api := newUnknownAPI(t, speaking(fakeserver.XRateLimit, fakeserver.FixedWindow(100, time.Hour)), []fakeserver.Option{slow})
		var wg sync.WaitGroup
		wg.Go(func() { runBatch(t, api.client, 1, 1, itemsUnder("/items")) })
		synctest.Wait()
		assert.InDelta(t, 1.1, runBatch(t, api.client, 50, 50, itemsUnder("/items")).Seconds(), 0.1)
		wg.Wait()
	})
}

func TestRefusalsForConcurrencyLowerTheCallsInFlightNotTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots, work, calls = 6, 500 * time.Millisecond, 900
		var inFlight, refused atomic.Int64
		api := roundTripFunc(func(*http.Request) (*http.Response, error) {
			if inFlight.Add(1) > slots {
				inFlight.Add(-1)
				refused.Add(1)
				time.Sleep(10 * time.Millisecond)
				return reply(http.StatusTooManyRequests, "{}", "Stripe-Rate-Limited-Reason", "endpoint-concurrency"), nil
			}
			defer inFlight.Add(-1)
			time.Sleep(work)
			return reply(http.StatusOK, "{}"), nil
		})
		took := runBatch(t, newTransport(t, providers.Stripe(), api).Client(), calls, 40, itemsUnder("/v1/customers"))
		assert.Less(t, refused.Load(), int64(calls*3/100))
		assert.Less(t, took, calls/slots*work*12/10)
	})
}

func TestRoutesThatLeaveOneQuotaForAnotherMeetAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newUnknownAPI(t, speaking(fakeserver.XRateLimit,
			fakeserver.FixedWindow(5000, time.Hour).Under("/users").Named("a"),
			fakeserver.FixedWindow(30, time.Minute).Under("/search").Named("b")), nil)
		runBatch(t, api.client, 5, 1, itemsUnder("/users"))
		search := func(i int) string { return []string{"/search/code", "/search/issues"}[i%2] }
		runBatch(t, api.client, 2, 1, search)
		runBatch(t, api.client, 300, 40, search)
		assert.Zero(t, api.Counts().Refused)
	})
}
