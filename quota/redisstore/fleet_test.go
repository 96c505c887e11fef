package redisstore_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

// The tests in this file go through the public API.

func (e *env) api(p fakeserver.Persona, opts ...fakeserver.Option) *fakeserver.Server {
	api, err := fakeserver.New(p, opts...)
	require.NoError(e, err)
	return api
}

func (p process) httpClient(api http.RoundTripper, opts ...throttle.Option) *http.Client {
	t, err := throttle.New(providers.Generic(), append(opts, throttle.WithBase(api), throttle.WithStore(p.Store))...)
	require.NoError(p.e, err)
	return t.Client()
}

func (p process) limiter(limit quota.Limit, opts ...throttle.LimiterOption) *throttle.Limiter {
	l, err := throttle.NewLimiter(append(opts, throttle.WithLimits(limit), throttle.WithStore(p.Store))...)
	require.NoError(p.e, err)
	return l
}

func get(ctx context.Context, client *http.Client) (status int, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.example/items", nil)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func (e *env) succeeds(client *http.Client) bool {
	status, err := get(e.Context(), client)
	return assert.NoError(e, err) && assert.Equal(e, http.StatusOK, status)
}

// job makes the calls with so many workers on each client, and returns how many
// each client made.
func (e *env) job(calls int64, workers int, clients ...*http.Client) []int64 {
	var left atomic.Int64
	left.Store(calls)
	counts := make([]int64, len(clients))
	var wg sync.WaitGroup
	for i, client := range clients {
		for range workers {
			wg.Go(func() {
				for left.Add(-1) >= 0 && e.succeeds(client) {
					atomic.AddInt64(&counts[i], 1)
				}
			})
		}
	}
	wg.Wait()
	return counts
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.buf.String(), text)
}

func (l *logBuffer) option() throttle.LimiterOption {
	return throttle.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

const downLine, backLine = "store is down", "store is back"

func TestFleetLearnsOneQuota(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		limit   fakeserver.Limit
		dialect fakeserver.Dialect
		refused int   // at most
		least   int64 // calls of each process
		pace    float64
	}{
		"fixed window": {fakeserver.FixedWindow(15, 10*time.Second), fakeserver.XRateLimit, 0, 15, 0.95},
		"epoch reset":  {fakeserver.AnchoredWindow(15, time.Minute), fakeserver.XRateLimitEpoch, 0, 15, 0.95},
		"sliding log":  {fakeserver.SlidingLog(15, 20*time.Second), fakeserver.IETF8, 0, 15, 0.95},
		"bucket":       {fakeserver.TokenBucket(5, time.Second, 15), fakeserver.XRateLimit, 0, 15, 0.95},
		"steady":       {fakeserver.TokenBucket(5, time.Second, 15), fakeserver.FullAgain, 0, 15, 0.95},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(e *env) {
				const calls = 90
				api := fakeserver.Generic{Dialect: tc.dialect, Limits: []fakeserver.Limit{tc.limit}}
				latency := fakeserver.WithLatency(20 * time.Millisecond)
				ideal, start := e.api(api, latency, fakeserver.WithHolding()).Client(), time.Now()
				e.job(calls, 24, ideal)
				best := time.Since(start)

				time.Sleep(time.Until(start.Add(time.Hour)))
				server, start := e.api(api, latency), time.Now()
				var clients []*http.Client
				for range 3 {
					clients = append(clients, e.process().httpClient(server))
				}
				counts := e.job(calls, 8, clients...)
				pace := best.Seconds() / time.Since(start).Seconds()
				e.Logf("%+v, pace %.2f, by process %v, %d scripts", server.Counts(), pace, counts, e.trips.Load())
				assert.LessOrEqual(e, server.Counts().Refused, tc.refused)
				assert.GreaterOrEqual(e, pace, tc.pace)
				assert.GreaterOrEqual(e, slices.Min(counts), tc.least)
			})
		})
	}
}

func TestFleetKeepsAConfiguredLimit(t *testing.T) {
	everywhere(t, func(e *env) {
		api := e.api(fakeserver.Generic{
			Dialect: fakeserver.Silent,
			Limits:  []fakeserver.Limit{fakeserver.SlidingLog(10, 100*time.Millisecond), fakeserver.Concurrency(3).Named("slots")},
		}, fakeserver.WithLatency(2*time.Millisecond))
		limits := throttle.WithLimits(quota.SlidingLog(10, 100*time.Millisecond).UntilReply())
		slots := throttle.WithGlobalLimits(quota.Concurrency(3))
		e.job(30, 4, e.process().httpClient(api, limits, slots), e.process().httpClient(api, limits, slots))
		assert.Equal(e, fakeserver.Counts{Arrived: 30, Served: 30}, api.Counts())
	})
}

func TestAFree304IsRefundedToTheFleet(t *testing.T) {
	everywhere(t, func(e *env) {
		transport, err := throttle.New(providers.GitHub(), throttle.WithBase(e.api(fakeserver.GitHub{})), throttle.WithStore(e.process().Store),
			throttle.WithCache(etag.Memory(1<<20)), throttle.WithMaxWait(time.Second),
			throttle.WithLimits(quota.SlidingLog(2, time.Hour).Named(providers.GitHubCore), quota.SlidingLog(10, time.Hour)))
		require.NoError(e, err)
		read := func() error {
			req, err := http.NewRequestWithContext(e.Context(), http.MethodGet, "https://token@api.example/user", nil)
			require.NoError(e, err)
			resp, err := transport.Client().Do(req)
			if err == nil {
				resp.Body.Close()
			}
			return err
		}
		for range 10 {
			require.NoError(e, read())
		}
		require.ErrorIs(e, read(), throttle.ErrWaitTooLong, "the other limit has counted them")
	})
}

func TestOneRefusalHoldsTheOthers(t *testing.T) {
	for name, dialect := range map[string]fakeserver.Dialect{"pause": fakeserver.RetryAfterOnly, "quota": fakeserver.XRateLimit} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(e *env) {
				api := e.api(fakeserver.Generic{Dialect: dialect, Limits: []fakeserver.Limit{fakeserver.AnchoredWindow(9, time.Hour)}},
					fakeserver.WithSpent(fakeserver.DefaultLimit, 9))
				hurry := throttle.WithMaxWait(time.Minute)
				status, err := get(e.Context(), e.process().httpClient(api, hurry))
				require.NoError(e, err)
				require.Equal(e, http.StatusTooManyRequests, status)

				_, err = get(e.Context(), e.process().httpClient(api, hurry))
				require.ErrorIs(e, err, throttle.ErrWaitTooLong)
				assert.Equal(e, 1, api.Counts().Arrived)
			})
		})
	}
}

func TestNobodyStarves(t *testing.T) {
	t.Parallel()
	// A turn for each of 100 workers comes every 20 s, or with the next lump.
	for limit, fair := range map[quota.Limit]time.Duration{
		quota.TokenBucket(300, time.Minute, 1): 20 * time.Second,
		quota.SlidingLog(300, time.Minute):     time.Minute,
	} {
		virtually(t, func(e *env) {
			end := time.Now().Add(15 * time.Second)
			var wg sync.WaitGroup
			for range 4 {
				l := e.process().limiter(limit)
				for range 25 {
					wg.Go(func() {
						for start := time.Now(); start.Before(end); start = time.Now() {
							if assert.NoError(e, l.Wait(e.Context(), "key", 1)) {
								assert.Less(e, time.Since(start), fair*11/10, limit)
							}
							time.Sleep(10 * time.Millisecond)
						}
					})
				}
			}
			wg.Wait()
		})
	}
}

// A process never sends its time, so only its distance from the server's matters.
func TestClocksDiffer(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-5 * time.Second, 5 * time.Second} {
		for _, limit := range timed(5, 10*time.Second) {
			virtually(t, func(e *env) {
				e.skew.Store(int64(skew))
				ctx, cancel := context.WithTimeout(e.Context(), 59*time.Second)
				defer cancel()
				var calls atomic.Int64
				var wg sync.WaitGroup
				for range 2 {
					l := e.process().limiter(limit)
					wg.Go(func() {
						for l.Wait(ctx, "key", 1) == nil {
							calls.Add(1)
						}
					})
				}
				wg.Wait()
				assert.InDelta(e, 30, calls.Load(), 5, "%v, skew %v", limit, skew)
			})
		}
	}
}

func TestNoCallIsLostInAnOutage(t *testing.T) {
	for name, fault := range map[string]struct{ begin, end func(server) error }{
		"kill":  {func(s server) error { s.kill(); return nil }, server.restart},
		"pause": {server.hang, server.resume},
		"flush": {server.flush, nil},
	} {
		t.Run(name, func(t *testing.T) {
			breaking(t, func(e *env) {
				var log logBuffer
				var stop atomic.Bool
				api := e.api(fakeserver.Generic{Limits: []fakeserver.Limit{fakeserver.FixedWindow(1e6, time.Hour)}},
					fakeserver.WithLatency(10*time.Millisecond))
				client := e.process(redisstore.WithTimeout(time.Second), redisstore.WithReplicas(2)).
					httpClient(api, log.option(), throttle.WithLimits(quota.Concurrency(20), quota.TokenBucket(100, time.Second, 10)))
				var wg sync.WaitGroup
				defer wg.Wait()
				defer stop.Store(true)
				for range 3 {
					wg.Go(func() {
						for ok := true; ok && !stop.Load(); {
							ok = e.succeeds(client)
						}
					})
				}
				goesOn := func() {
					served := api.Counts().Served
					e.eventually("calls go on", func() bool { return api.Counts().Served >= served+10 })
				}

				goesOn()
				require.NoError(e, fault.begin(e.server))
				outages := 0
				if fault.end != nil {
					outages++
					e.eventually("the switch", func() bool { return log.count(downLine) > 0 })
					goesOn()
					require.NoError(e, fault.end(e.server))
					e.eventually("the return", func() bool { return log.count(backLine) > 0 })
				}
				goesOn()
				assert.NotEmpty(e, e.keys())
				assert.Equal(e, outages, log.count(downLine))
				assert.Equal(e, outages, log.count(backLine))
			})
		})
	}
}

func TestDownAtStart(t *testing.T) {
	breaking(t, func(e *env) {
		e.kill()
		var log logBuffer
		limit, timeout := quota.SlidingLog(8, time.Hour), redisstore.WithTimeout(time.Second)
		open := e.process(timeout, redisstore.WithReplicas(4)).limiter(limit, log.option())
		closed := e.process(timeout, redisstore.WithFailClosed())

		var wg sync.WaitGroup
		wg.Go(func() {
			for i := range 4 {
				assert.Equal(e, i < 2, open.Allow("key", 1).OK, "a quarter of the limit, call %d", i)
			}
		})
		l := closed.limiter(limit)
		allowErr, waitErr := l.Allow("key", 1).Err, l.Wait(e.Context(), "key", 1)
		api := e.api(fakeserver.Generic{})
		_, getErr := get(e.Context(), closed.httpClient(api))
		wg.Wait()
		require.NoError(e, e.restart())
		for _, err := range []error{allowErr, waitErr, getErr} {
			require.ErrorIs(e, err, throttle.ErrStoreDown)
		}
		assert.Zero(e, api.Counts().Arrived)

		e.eventually("the return", func() bool { return l.Allow("key", 1).OK })
		e.eventually("the return", func() bool { open.Allow("other", 0); return log.count(backLine) > 0 })
		assert.Equal(e, 1, log.count(downLine))
		assert.Equal(e, 1, log.count(backLine))
	})
}

func TestCorruptValueIsLogged(t *testing.T) {
	everywhere(t, func(e *env) {
		var log logBuffer
		l := e.process().limiter(quota.FixedWindow(9, long), log.option())
		require.True(e, l.Allow(secret, 1).OK)
		for _, key := range e.keys() { // the limit, and a receipt
			require.NoError(e, e.admin().Set(e.Context(), key, "junk", 0).Err())
		}
		assert.True(e, l.Allow(secret, 1).OK)
		assert.Equal(e, 1, log.count("corrupt"))
		assert.Zero(e, log.count(secret))
	})
}

func TestBadStoreFailsTheConstructor(t *testing.T) {
	_, err := throttle.New(providers.Generic(), throttle.WithStore(redisstore.New(nil)))
	assert.ErrorContains(t, err, "the client is nil")
}
