package throttle_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// These tests are about refusals that concern one route, or one call, of an API.

// refusing answers the paths that contain part in one way, and the rest in another.
func refusing(part string, refusal, rest stubAnswer) stubAnswer {
	return func(n int, r *http.Request) (*http.Response, error) {
		if strings.Contains(r.URL.Path, part) {
			return refusal(n, r)
		}
		return rest(n, r)
	}
}

// keepCalling makes a call each second from several workers, for the given time.
// None may fail. It returns the time that the slowest took.
func (s *stubAPI) keepCalling(d time.Duration, paths ...string) (slowest time.Duration) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	end := s.elapsed() + d
	for _, path := range paths {
		wg.Go(func() {
			for began := s.elapsed(); began < end; began = s.elapsed() {
				got := s.get(s.t.Context(), path)
				if !assert.Equal(s.t, http.StatusOK, got.status, "%s at %v: %v", path, began, got.err) {
					return
				}
				mu.Lock()
				slowest = max(slowest, got.at-began)
				mu.Unlock()
				time.Sleep(time.Second)
			}
		})
	}
	wg.Wait()
	return slowest
}

func (s *stubAPI) timesOf(part string) (times []time.Duration) {
	for _, h := range s.seen() {
		if strings.Contains(h.URL.Path, part) {
			times = append(times, h.at)
		}
	}
	return times
}

func TestARouteThatAlwaysRefusesStallsNoOther(t *testing.T) {
	refusals := map[string]stubAnswer{
		"429": stubAlways(429, ""), "503": stubAlways(503, ""), "wait 1": stubRefusal("1"), "wait 45": stubRefusal("45"),
	}
	exports := map[string]func(int) string{
		"one route": func(int) string { return "/export" },
		"names":     func(i int) string { return "/export/" + letters(i) },
	}
	for name, refusal := range refusals {
		for shape, export := range exports {
			for _, calls := range []int{1, 4, 30} {
				for _, lead := range []time.Duration{0, 20 * time.Second} {
					runInBubble(t, fmt.Sprint(name, ", ", shape, ", ", calls, " after ", lead), func(t *testing.T) {
						s := newStub(t, providers.Generic(), refusing("/export", refusal, stubOK))
						s.latency = 40 * time.Millisecond
						var wg sync.WaitGroup
						for i := range calls {
							wg.Go(func() {
								time.Sleep(lead)
								assert.GreaterOrEqual(t, s.get(t.Context(), export(i)).status, 429)
							})
						}
						time.Sleep(time.Millisecond)
						assert.Less(t, s.keepCalling(12*time.Minute, "/users/1", "/orders", "/items/2"), 10*time.Second)
						began := s.elapsed()
						assert.Zero(t, s.batch(10, 500, "/users/1"))
						assert.Less(t, s.elapsed()-began, 5*time.Second, "the route must teach no rate")
						wg.Wait()
						assert.LessOrEqual(t, len(s.timesOf("/export")), 8*calls+20)
					})
				}
			}
		}
	}
}

func TestADaysWaitOnOneRouteHoldsNoOther(t *testing.T) {
	allRefusedAtFirst := func() stubAnswer {
		start := time.Now()
		return func(n int, r *http.Request) (*http.Response, error) {
			if age := time.Since(start); age > 5*time.Second && age < 15*time.Second {
				return stubRefusal("10")(n, r)
			}
			return stubOK(n, r)
		}
	}
	for name, healthy := range map[string]func() stubAnswer{
		"no headers":         func() stubAnswer { return stubOK },
		"a shared quota":     func() stubAnswer { return faultWindow(5000, 10*time.Minute) },
		"all refused before": allRefusedAtFirst,
	} {
		for _, closes := range []time.Duration{30 * time.Second, time.Hour} {
			for _, served := range []bool{false, true} {
				runInBubble(t, fmt.Sprint(name, " at ", closes, ", served ", served), func(t *testing.T) {
					var closed atomic.Bool
					rest := healthy()
					s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
						if closed.Load() {
							return refusing("/export", stubRefusal("86400"), rest)(n, r)
						}
						return rest(n, r)
					})
					s.latency = 30 * time.Millisecond
					paths := []string{"/users", "/orders", "/export"}
					if !served {
						paths = paths[:2]
					}
					s.keepCalling(min(closes, 2*time.Minute), paths...)
					time.Sleep(closes - min(closes, s.elapsed()))
					closed.Store(true)
					assert.Equal(t, 429, s.get(t.Context(), "/export").status)
					sent := len(s.timesOf("/export"))

					assert.Less(t, s.keepCalling(20*time.Minute, "/users", "/orders", "/new"), 3*time.Second)
					require.ErrorIs(t, s.get(t.Context(), "/export").err, throttle.ErrWaitTooLong)
					assert.Len(t, s.timesOf("/export"), sent, "its own wait stands")
				})
			}
		}
	}
}

func TestTwoClosedRoutesHoldNoThird(t *testing.T) {
	runInBubble(t, "", func(t *testing.T) {
		s := newStub(t, providers.Generic(), refusing("port", stubRefusal("86400"), stubOK))
		s.keepCalling(time.Second, "/users")
		assert.Equal(t, 429, s.get(t.Context(), "/export").status)
		assert.Equal(t, 429, s.get(t.Context(), "/import").status)
		assert.Zero(t, s.keepCalling(time.Minute, "/users"))
	})
}

func TestASpentModelHoldsNoOther(t *testing.T) {
	for name, spent := range map[string]stubAnswer{
		"a wait":  stubRefusal("80"),
		"bare":    stubAlways(429, ""),
		"headers": stubAlways(429, "", "X-RateLimit-Limit", "5", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "80"),
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), refusing("-pro:", spent, stubOK))
			s.latency = 200 * time.Millisecond
			ctx, cancel := context.WithCancel(t.Context())
			pro := s.begin(ctx, "/v1/models/a-2.5-pro:generate")
			time.Sleep(time.Second)
			assert.Less(t, s.keepCalling(5*time.Minute, "/v1/models/a-2.5-flash:generate"), 3*time.Second)
			cancel()
			<-pro
		})
	}
}

func TestARouteWithALimitOfItsOwnSlowsNoOther(t *testing.T) {
	runInBubble(t, "", func(t *testing.T) {
		api := newUnknownAPI(t, speaking(fakeserver.Silent, fakeserver.TokenBucket(2, time.Second, 4).Under("/search")), nil)
		var wg sync.WaitGroup
		wg.Go(func() { runBatch(t, api.client, 1500, 2, itemsUnder("/search")) })
		took := runBatch(t, api.client, 6000, 4, itemsUnder("/users"))
		assert.Less(t, took, 8*time.Minute, "at the rate of /search it would take 25")
		wg.Wait()
	})
}

func TestRoutesThatShareASilentLimitLearnItTogether(t *testing.T) {
	paths := map[string]func(int) string{
		"a few routes":   func(i int) string { return "/" + []string{"users", "orders", "items"}[i%3] },
		"names in paths": func(i int) string { return "/users/" + letters(i) },
		"names at root":  func(i int) string { return "/" + letters(i) },
	}
	for name, path := range paths {
		for _, dialect := range []fakeserver.Dialect{fakeserver.Silent, fakeserver.RetryAfterOnly} {
			for _, limit := range []fakeserver.Limit{
				fakeserver.TokenBucket(20, time.Second, 20), fakeserver.FixedWindow(20, time.Second), fakeserver.FixedWindow(200, 10*time.Second),
			} {
				runInBubble(t, fmt.Sprint(name, ", ", dialect, ", ", limit), func(t *testing.T) {
					const calls, ideal = 6000, 300 * time.Second
					api := newUnknownAPI(t, speaking(dialect, limit), nil)
					took := runBatch(t, api.client, calls, 20, path)
					t.Log(api.Counts().Refused, took)
					assert.Less(t, api.Counts().Refused, calls*4/100)
					assert.Less(t, took, ideal*100/80)
				})
			}
		}
	}
}

func TestOneCallThatIsAlwaysRefusedDoesNotKeepItsRouteWaiting(t *testing.T) {
	for _, p := range []providers.Provider{providers.Generic(), providers.Stripe()} {
		for name, refusal := range map[string]stubAnswer{"bare": stubAlways(429, ""), "wait 1": stubRefusal("1")} {
			runInBubble(t, p.APIs()[0].Name+" "+name, func(t *testing.T) {
				s := newStub(t, p, refusing("666", refusal, stubOK))
				s.latency = 30 * time.Millisecond
				s.get(t.Context(), "/v1/items/1")
				cursed := s.begin(t.Context(), "/v1/items/666")
				assert.Less(t, s.keepCalling(10*time.Minute, "/v1/items/1", "/v1/items/2"), 3*time.Minute)
				got := <-cursed
				assert.Equal(t, 429, got.status)
				assert.Less(t, got.at, 10*time.Minute)
			})
		}
	}
}
