package throttle_test

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

var handlerOK = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })

func visitAs(h http.Handler, user string, p throttle.Priority) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("User", user)
	h.ServeHTTP(w, r.WithContext(throttle.ContextWithPriority(r.Context(), p)))
	return w
}

func userOf(r *http.Request) string { return r.Header.Get("User") }

// guardSaid is a reply's limit, remaining, reset and Retry-After.
func guardSaid(w *httptest.ResponseRecorder) []string {
	h := w.Header()
	return []string{h.Get("X-RateLimit-Limit"), h.Get("X-RateLimit-Remaining"), h.Get("X-RateLimit-Reset"), h.Get("Retry-After")}
}

func TestMiddlewareRefusesWithHeadersAndName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "burst: 2/10s", "daily: 100/d")
		h := l.Middleware(userOf)(handlerOK)

		w := visitAs(h, "a", 0)
		assert.Equal(t, "ok", w.Body.String())
		assert.Equal(t, []string{"2", "1", "10", ""}, guardSaid(w))
		time.Sleep(2500 * time.Millisecond)
		assert.Equal(t, []string{"2", "0", "8", ""}, guardSaid(visitAs(h, "a", 0)))

		w = visitAs(h, "a", 0)
		assert.Equal(t, http.StatusTooManyRequests, w.Code)
		assert.Equal(t, []string{"2", "0", "8", "8"}, guardSaid(w))
		assert.Equal(t, "7.501", w.Header().Get("X-RateLimit-Reset-After"))
		assert.Equal(t, "rate limit exceeded: burst\n", w.Body.String())
		assert.Equal(t, http.StatusOK, visitAs(h, "b", 0).Code, "another key")

		time.Sleep(7500*time.Millisecond - 1)
		assert.Equal(t, "1", visitAs(h, "a", 0).Header().Get("Retry-After"), "never 0")
		time.Sleep(time.Nanosecond)
		assert.Equal(t, http.StatusOK, visitAs(h, "a", 0).Code)
		assert.Equal(t, throttle.LimiterStats{Allowed: 4, Refused: 2, Keys: 2}, l.Stats())
	})
}

func TestMiddlewareWithoutKeyFunctionHasOneKey(t *testing.T) {
	h := limiterOf(t, "1/h").Middleware(nil)(handlerOK)
	assert.Equal(t, http.StatusOK, visitAs(h, "a", 0).Code)
	assert.Equal(t, http.StatusTooManyRequests, visitAs(h, "b", 0).Code)
}

func TestMiddlewareReportsWhatThePriorityMayUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limiterOf(t, "4/m keep 50%", "a: 9 concurrent", "b: 10 concurrent keep 50%").Middleware(nil)(handlerOK)
		w := visitAs(h, "", throttle.PriorityNormal)
		assert.Equal(t, []string{"2", "1", "60", ""}, guardSaid(w))
		assert.Equal(t, "5", w.Header().Get("X-RateLimit-Concurrent-Limit"))
		visitAs(h, "", throttle.PriorityNormal)
		assert.Equal(t, http.StatusTooManyRequests, visitAs(h, "", throttle.PriorityNormal).Code)
		assert.Equal(t, []string{"4", "1", "60", ""}, guardSaid(visitAs(h, "", throttle.PriorityHigh)))
	})
}

func TestNestedMiddlewareReportsTheTightest(t *testing.T) {
	for tight, loose := range map[string]string{"2/m": "100/h", "2/60s": "2/s"} {
		synctest.Test(t, func(t *testing.T) {
			a, b := limiterOf(t, tight, "3 concurrent").Middleware(userOf), limiterOf(t, loose, "9 concurrent").Middleware(userOf)
			for user, h := range map[string]http.Handler{"tight outside": a(b(handlerOK)), "tight inside": b(a(handlerOK))} {
				w := visitAs(h, user, 0)
				assert.Equal(t, []string{"2", "1", "60", ""}, guardSaid(w), user)
				assert.Equal(t, "3", w.Header().Get("X-RateLimit-Concurrent-Limit"), user)
			}
		})
	}
}

func TestMiddlewareHoldsASlotUntilTheHandlerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := limiterOf(t, "slots: 1 concurrent").Middleware(nil)
		go visitAs(guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })), "", 0)
		time.Sleep(time.Second - 1)
		w := visitAs(guard(handlerOK), "", 0)
		assert.Equal(t, http.StatusTooManyRequests, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
		assert.Contains(t, w.Body.String(), "slots")

		passTime(1)
		assert.Panics(t, func() {
			visitAs(guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("handler") })), "", 0)
		})
		assert.Equal(t, http.StatusOK, visitAs(guard(handlerOK), "", 0).Code, "a panic frees the slot")
	})
}

// throughMiddleware makes calls through a transport to a guarded handler, and
// returns the number that were refused and the time taken.
func throughMiddleware(t *testing.T, limits []string, workers, calls int, latency time.Duration, seed uint64) (int64, time.Duration) {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 0))
	travel := func() {
		mu.Lock()
		d := time.Duration(rng.Int64N(int64(latency)/3*2 + 1))
		mu.Unlock()
		time.Sleep(d)
	}
	time.Sleep(time.Duration(rng.Int64N(int64(time.Minute))))
	l := limiterOf(t, limits...)
	h := l.Middleware(nil)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { travel() }))
	client := newTransport(t, providers.Generic(), roundTripFunc(func(r *http.Request) (*http.Response, error) {
		travel()
		w := httptest.NewRecorder()
		w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
		h.ServeHTTP(w, r)
		travel()
		return w.Result(), nil
	}), throttle.WithLogger(silentLogger)).Client()

	start := time.Now()
	var wg sync.WaitGroup
	var taken atomic.Int64
	for range workers {
		wg.Go(func() {
			for taken.Add(1) <= int64(calls) {
				if resp, err := client.Get("http://api.test/things"); assert.NoError(t, err) {
					assert.Equal(t, http.StatusOK, resp.StatusCode)
					resp.Body.Close()
				}
			}
		})
	}
	wg.Wait()
	return l.Stats().Refused, time.Since(start)
}

func TestTransportIsNeverRefusedByMiddleware(t *testing.T) {
	const calls = 200
	for limits, ideal := range map[string]time.Duration{
		"10/s":                             19 * time.Second,
		"10/s fixed":                       19 * time.Second,
		"10/s sliding-counter":             21 * time.Second,
		"10/s burst 10":                    19 * time.Second,
		"10/s burst 50":                    15 * time.Second,
		"2/s burst 1":                      100 * time.Second,
		"100/s burst 20":                   1800 * time.Millisecond,
		"40/m":                             4 * time.Minute,
		"40/m fixed":                       4 * time.Minute,
		"40/m sliding-counter":             5 * time.Minute,
		"40/m burst 40":                    4 * time.Minute,
		"20/s keep 50%":                    19 * time.Second,
		"3 concurrent":                     2 * time.Second,
		"10/s; 3 concurrent":               19 * time.Second,
		"10/s; 60/20s":                     61 * time.Second,
		"10/s burst 5; 60/20s fixed":       62 * time.Second,
		"5/s fixed; 50/15s; 4 concurrent":  54 * time.Second,
		"20/s; 100/m burst 20; 5000/h":     108 * time.Second,
		"10/s; 10/2s sliding-counter; 9/s": 43 * time.Second,
	} {
		t.Run(limits, func(t *testing.T) {
			// Under seed 81, a late reply brings a reset that has already passed.
			for seed, latency := range map[uint64]time.Duration{
				0: 0, 81: time.Millisecond, 1: 10 * time.Millisecond, 2: 60 * time.Millisecond, 3: 400 * time.Millisecond,
			} {
				synctest.Test(t, func(t *testing.T) {
					refused, took := throughMiddleware(t, strings.Split(limits, "; "), 32, calls, latency, seed)
					t.Logf("latency %v: %.2f of the ideal time, %d refused", latency, float64(took)/float64(ideal), refused)
					assert.Zero(t, refused, "latency %v", latency)
					if latency <= 10*time.Millisecond {
						assert.Less(t, took, ideal*115/100+time.Second, "latency %v", latency)
					}
				})
			}
		})
	}
}

func TestTransportIsNeverRefusedByMiddlewareOverSockets(t *testing.T) {
	l := newLimiter(t, throttle.WithLimits(quota.SlidingLog(20, 50*time.Millisecond), quota.Concurrency(4)))
	server := httptest.NewServer(l.Middleware(nil)(handlerOK))
	defer server.Close()
	client := newTransport(t, providers.Generic(), server.Client().Transport).Client()
	var wg sync.WaitGroup
	for range 60 {
		wg.Go(func() {
			if resp, err := client.Get(server.URL); assert.NoError(t, err) {
				resp.Body.Close()
			}
		})
	}
	wg.Wait()
	require.Equal(t, throttle.LimiterStats{Allowed: 60, Keys: 1}, l.Stats())
}
