package throttle_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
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

// The tests in this file are faults that users of other clients have met.

func faultQuota(resource string, remaining int, reset time.Time) []string {
	return []string{
		"X-RateLimit-Resource", resource, "X-RateLimit-Limit", "5000",
		"X-RateLimit-Remaining", strconv.Itoa(remaining), "X-RateLimit-Reset", strconv.FormatInt(reset.Unix(), 10),
	}
}

// faultWindow admits limit calls in each fixed window, and reports that in headers.
func faultWindow(limit int, window time.Duration) stubAnswer {
	var mu sync.Mutex
	used := map[time.Time]int{}
	return func(int, *http.Request) (*http.Response, error) {
		mu.Lock()
		defer mu.Unlock()
		end, status := time.Now().Truncate(window).Add(window), http.StatusOK
		if used[end]++; used[end] > limit {
			status = http.StatusTooManyRequests
		}
		return reply(status, "", "X-RateLimit-Limit", strconv.Itoa(limit), "X-RateLimit-Remaining", strconv.Itoa(max(limit-used[end], 0)),
			"X-RateLimit-Reset", strconv.FormatInt(end.Unix(), 10)), nil
	}
}

func TestFaultGitHub403(t *testing.T) {
	runInBubble(t, "secondary limit", func(t *testing.T) {
		left := faultQuota("core", 4000, time.Now().Add(time.Hour))
		s := newStub(t, providers.GitHub(), stubScript(stubAlways(403, `{"message":"You have exceeded a secondary rate limit."}`, left...)))
		first := s.begin(t.Context(), "/repos/a/b")
		assert.Equal(t, 200, s.get(t.Context(), "/search/issues").status)
		assert.Equal(t, 200, (<-first).status)
		for _, at := range s.times()[1:] {
			assertSpan(t, at, time.Minute, 2*time.Minute)
		}
	})
	runInBubble(t, "permission", func(t *testing.T) {
		body := `{"message":"Resource not accessible by integration","more":"` + strings.Repeat("x", 100_000) + `"}`
		s := newStub(t, providers.GitHub(), stubScript(stubAlways(403, body, faultQuota("core", 4000, time.Now().Add(time.Hour))...)))
		got := s.get(t.Context(), "/repos/a/b")
		assert.Equal(t, 403, got.status)
		assert.Equal(t, body, got.body)
		s.get(t.Context(), "/repos/a/b")
		assert.Equal(t, []time.Duration{0, 0}, s.times())
	})
}

func TestFaultGraphQL200(t *testing.T) {
	query := func(s *stubAPI) stubResult {
		return s.do(stubRequest(s.t.Context(), "POST", "/graphql", strings.NewReader(`{"query":"{viewer{login}}"}`)))
	}
	runInBubble(t, "refusal", func(t *testing.T) {
		spent := faultQuota("graphql", 0, time.Now().Add(10*time.Minute))
		s := newStub(t, providers.GitHub(), stubScript(stubAlways(200, `{"errors":[{"type":"RATE_LIMITED"}]}`, spent...)))
		got := query(s)
		assert.Equal(t, "ok", got.body)
		assertSpan(t, got.at, 10*time.Minute, 10*time.Minute+7*time.Second)
	})
	runInBubble(t, "success on the last unit", func(t *testing.T) {
		const data = `{"data":{"viewer":{"login":"API rate limit exceeded"}}}`
		s := newStub(t, providers.GitHub(), stubAlways(200, data, faultQuota("graphql", 0, time.Now().Add(time.Hour))...))
		assert.JSONEq(t, data, query(s).body)
		assert.Equal(t, []time.Duration{0}, s.times())
	})
}

func TestFaultStripe429(t *testing.T) {
	runInBubble(t, "without a wait", func(t *testing.T) {
		var mu sync.Mutex
		used := map[int64]int{}
		s := newStub(t, providers.Stripe(), func(n int, r *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if used[time.Now().Unix()]++; used[time.Now().Unix()] > 8 {
				return reply(429, `{"error":{"code":"rate_limit"}}`), nil
			}
			return stubOK(n, r)
		})
		s.latency = 30 * time.Millisecond
		assert.Zero(t, s.batch(10, 600, "/v1/customers"))
		assert.Less(t, s.Stats().Throttled, int64(60))
	})
	runInBubble(t, "lock timeout", func(t *testing.T) {
		s := newStub(t, providers.Stripe(), stubScript(stubAlways(429, `{"error":{"code":"lock_timeout"}}`)))
		assert.Equal(t, 200, s.do(stubRequest(t.Context(), "POST", "/v1/customers/cus_1", strings.NewReader("a=b"))).status)
		start := time.Now()
		assert.Zero(t, s.batch(10, 240, "/v1/customers/cus_1"))
		assert.LessOrEqual(t, time.Since(start), 10*time.Second)
		assert.Zero(t, s.Stats().Throttled)
	})
}

func TestFaultInsufficientQuota(t *testing.T) {
	for name, p := range map[string]providers.Provider{"openai": providers.OpenAI(), "generic": providers.Generic()} {
		runInBubble(t, name, func(t *testing.T) {
			const body = `{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}`
			s := newStub(t, p, stubAlways(429, body, "Retry-After", "20"))
			for range 2 {
				got := s.do(stubRequest(t.Context(), "POST", "/v1/chat/completions", strings.NewReader(`{"model":"m"}`)))
				assert.Equal(t, 429, got.status)
				assert.JSONEq(t, body, got.body)
			}
			assert.Equal(t, []time.Duration{0, 0}, s.times())
		})
	}
}

func TestFaultUnknownValuesKeepWhatWasLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(
			stubAlways(200, "", "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "50", "X-RateLimit-Reset", "600"),
			stubAlways(429, "", "X-RateLimit-Limit", "-1", "X-RateLimit-Remaining", "-1", "X-RateLimit-Reset", "0"),
		))
		s.get(t.Context(), "/")
		second := s.begin(t.Context(), "/")
		quotas := s.Stats().Quotas
		got := <-second
		assert.Equal(t, 200, got.status)
		assertSpan(t, got.at, 10*time.Millisecond, 10*time.Second)
		require.Len(t, quotas, 1)
		assert.EqualValues(t, 100, quotas[0].Limit)
		assert.InDelta(t, 50, quotas[0].Remaining, 1)
	})
}

func TestFaultRefusedAgainAtTheReset(t *testing.T) {
	for name, headers := range map[string][]string{
		"epoch":          faultQuota("core", 0, time.Date(2000, 1, 1, 0, 0, 5, 0, time.UTC)),
		"zero reset":     {"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "0"},
		"zero wait":      {"Retry-After", "0"},
		"date that past": {"Retry-After", "Sat, 01 Jan 2000 00:00:05 GMT"},
	} {
		for _, p := range []providers.Provider{providers.Generic(), providers.GitHub()} {
			runInBubble(t, name+" "+p.APIs()[0].Name, func(t *testing.T) {
				s := newStub(t, p, stubAlways(429, "API rate limit exceeded", headers...))
				assert.Equal(t, 429, s.get(t.Context(), "/user").status)
				times := s.times()
				require.Len(t, times, 8)
				for i := 1; i < len(times); i++ {
					assert.GreaterOrEqual(t, times[i]-times[i-1], 50*time.Millisecond, "attempt %d", i+1)
				}
				assert.Greater(t, times[7]-times[1], 5*time.Second, "the delays must grow")
			})
		}
	}
}

// The bubble fails if a goroutine stays.
func TestFaultCancelDuringAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubRefusal("60"))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		for _, result := range []<-chan stubResult{s.begin(ctx, "/"), s.begin(ctx, "/")} {
			got := <-result
			require.ErrorIs(t, got.err, context.Canceled)
			assert.Equal(t, time.Second, got.at)
		}
		time.Sleep(time.Hour)
		assert.Len(t, s.seen(), 1)
	})
}

func TestFaultDeadlineThatCannotBeMet(t *testing.T) {
	runInBubble(t, "next token", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.TokenBucket(1, 10*time.Second, 1).Named("slow")))
		s.get(t.Context(), "/")
		got := s.get(withinTime(t, time.Second), "/")
		refusal := requireThrottleError(t, got.err, throttle.ErrWaitTooLong)
		require.ErrorIs(t, got.err, context.DeadlineExceeded)
		assert.Zero(t, got.at)
		assert.Equal(t, 10*time.Second, refusal.RetryAt.Sub(s.start))
		assert.Equal(t, "slow", refusal.Limit)
		assert.True(t, refusal.Timeout())
	})
	runInBubble(t, "ten waiters", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.TokenBucket(1, time.Second, 1)))
		var last <-chan stubResult
		for range 11 {
			last = s.begin(t.Context(), "/")
		}
		got := s.get(withinTime(t, 5*time.Second), "/")
		assert.Equal(t, 10*time.Second, (<-last).at)
		assert.Zero(t, got.at)
		assert.Equal(t, 11*time.Second, requireThrottleError(t, got.err, throttle.ErrWaitTooLong).RetryAt.Sub(s.start))
	})
}

func TestFaultWaitBeyondTheMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("3600")), throttle.WithMaxWait(30*time.Second))
		got := s.get(t.Context(), "/")
		assert.Equal(t, stubResult{status: 429, header: http.Header{"Retry-After": {"3600"}}, body: "slow down"}, got)
		for range 60 {
			before := s.elapsed()
			got := s.get(t.Context(), "/")
			refusal := requireThrottleError(t, got.err, throttle.ErrWaitTooLong)
			require.NotErrorIs(t, got.err, context.DeadlineExceeded)
			assert.Equal(t, before, got.at)
			assertSpan(t, refusal.RetryAt.Sub(s.start), time.Hour, time.Hour+5*time.Second)
			time.Sleep(time.Minute)
		}
		assert.Equal(t, 200, s.get(t.Context(), "/").status)
		assert.Len(t, s.seen(), 2)
	})
}

func TestFaultLongWaitIsLoggedBeforehand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.GitHub(), stubScript(stubAlways(200, "", faultQuota("core", 0, time.Now().Add(45*time.Minute))...)),
			throttle.WithLogger(log.logger()))
		s.get(t.Context(), "/user")
		result := s.begin(t.Context(), "/user")
		lines := log.lines(t, "waiting")
		<-result
		require.Len(t, lines, 1)
		assert.Equal(t, "core", lines[0].Limit)
		assertSpan(t, lines[0].Until.Sub(s.start), 45*time.Minute, 45*time.Minute+6*time.Second)
	})
}

func TestFaultSeparateClientsDoNotReturnTogether(t *testing.T) {
	for _, status := range []int{429, 503} {
		runInBubble(t, strconv.Itoa(status), func(t *testing.T) {
			returns := make([]time.Duration, 500)
			var wg sync.WaitGroup
			for i := range returns {
				s := newStub(t, providers.Generic(), stubScript(stubAlways(status, "", "Retry-After", "10")),
					throttle.WithLogger(slog.New(slog.DiscardHandler)))
				wg.Go(func() { returns[i] = s.get(t.Context(), "/").at })
			}
			wg.Wait()
			slices.Sort(returns)
			assert.GreaterOrEqual(t, returns[0], 10*time.Second)
			assert.LessOrEqual(t, returns[499], 11*time.Second)
			for i := range 400 {
				require.Greater(t, returns[i+100]-returns[i], 100*time.Millisecond)
			}
		})
	}
}

func TestFaultOutageIsNotMultiplied(t *testing.T) {
	for name, answer := range map[string]stubAnswer{
		"503":             stubAlways(503, ""),
		"503 with a wait": stubAlways(503, "", "Retry-After", "1"),
		"lost connection": stubError(io.ErrUnexpectedEOF),
	} {
		for _, workers := range []int{1, 50, 2000} {
			runInBubble(t, fmt.Sprint(name, " from ", workers), func(t *testing.T) {
				s := newStub(t, providers.Generic(), answer)
				s.latency = 20 * time.Millisecond
				assert.Equal(t, 2000, s.batch(workers, 2000, "/"))
				assert.LessOrEqual(t, len(s.seen()), 2400)
				assert.Zero(t, s.Stats().Refused)
			})
		}
	}
}

func TestFaultRareFailuresLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 2))
		s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if random.IntN(20) == 0 {
				return reply(503, ""), nil
			}
			return stubOK(n, r)
		})
		assert.Zero(t, s.batch(1, 2000, "/"))
		assert.Greater(t, s.Stats().Retried, int64(50))
	})
}

// faultBatchTime is how long 1,000 calls take when the given requests get a 429.
func faultBatchTime(t *testing.T, from, to int, headers ...string) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
			if from <= n && n <= to {
				return reply(429, "", headers...), nil
			}
			return stubOK(n, r)
		})
		s.latency = 50 * time.Millisecond
		assert.Zero(t, s.batch(10, 1000, "/"))
		took = s.elapsed()
	})
	return took
}

func TestFaultParallelRefusalsCutOnce(t *testing.T) {
	one, nine := faultBatchTime(t, 202, 202), faultBatchTime(t, 202, 210)
	assert.Less(t, nine, one+2*time.Second)
}

func TestFaultStrayRefusalCostsLittle(t *testing.T) {
	healthy := faultBatchTime(t, 0, 0)
	for _, n := range []int{1, 3, 20, 500} {
		assert.Less(t, faultBatchTime(t, n, n), healthy+3*time.Second, "bare, request %d", n)
		assert.Less(t, faultBatchTime(t, n, n, "Retry-After", "3"), healthy+3*time.Second+2500*time.Millisecond, "request %d", n)
	}
}

func TestFaultManyWorkersOnASmallQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), faultWindow(10, time.Minute))
		s.latency = 40 * time.Millisecond
		assert.Zero(t, s.batch(64, 800, "/"))
		assert.Zero(t, s.Stats().Throttled)
		assert.Less(t, s.elapsed(), 81*time.Minute)
	})
}

func TestFaultFreshJWTsShareAScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.TokenBucket(1, time.Second, 1)))
		encode := base64.RawURLEncoding.EncodeToString
		for i, issuer := range []string{"a", "a", "a", "b"} {
			token := encode([]byte(`{"alg":"RS256"}`)) + "." + encode(fmt.Appendf(nil, `{"iss":%q,"iat":%d}`, issuer, i)) + "." + encode([]byte{byte(i)})
			s.get(t.Context(), "/", "Authorization", "Bearer "+token)
		}
		assert.Equal(t, []time.Duration{0, time.Second, 2 * time.Second, 2 * time.Second}, s.times())
	})
}

func TestFaultHugeUploadStreamsOnce(t *testing.T) {
	const size = 1 << 30
	for _, length := range []int64{size, -1} {
		runInBubble(t, strconv.FormatInt(length, 10), func(t *testing.T) {
			var made atomic.Int64
			var sent, held int64
			source := io.LimitReader(stubReader(func(p []byte) (int, error) { made.Add(int64(len(p))); return len(p), nil }), size)
			transport := newTransport(t, providers.Generic(), roundTripFunc(func(r *http.Request) (*http.Response, error) {
				defer r.Body.Close()
				for buf := make([]byte, 1<<20); ; {
					held = max(held, made.Load()-sent)
					n, err := r.Body.Read(buf)
					if sent += int64(n); err != nil {
						return reply(429, "", "Retry-After", "1"), nil
					}
				}
			}))
			req := stubRequest(t.Context(), "PUT", "/", source)
			req.ContentLength = length
			resp, err := transport.RoundTrip(req)
			require.NoError(t, err)
			resp.Body.Close()
			assert.Equal(t, 429, resp.StatusCode)
			assert.EqualValues(t, size, sent)
			assert.EqualValues(t, 1, transport.Stats().Sent)
			assert.Less(t, held, int64(1<<20), "bytes read ahead")
		})
	}
}

func TestFaultRefusalsDoNotCostConnections(t *testing.T) {
	var requests, connections atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1)%3 != 0 {
			w.Header().Set("Retry-After-Ms", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		fmt.Fprint(w, strings.Repeat("x", 100_000))
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()

	for range 10 {
		// A new throttle each time, so that the test need not sit out what one learns.
		resp, err := newTransport(t, providers.Generic(), server.Client().Transport).Client().Get(server.URL)
		require.NoError(t, err)
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
	}
	assert.EqualValues(t, 30, requests.Load())
	assert.LessOrEqual(t, connections.Load(), int64(2))
}

func TestFaultRetriedPOSTIsIdentical(t *testing.T) {
	const text = "amount=2000&currency=usd"
	for name, body := range map[string]io.Reader{"GetBody": bytes.NewBufferString(text), "no GetBody": newCountedBody(text)} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(stubRefusal("1"), stubAlways(500, ""), stubError(io.EOF)),
				throttle.WithAttemptTimeout(time.Minute))
			req := stubRequest(t.Context(), "POST", "/charges?a=b", body, "Idempotency-Key", "k1")
			req.ContentLength = int64(len(text))
			before, hadGetBody := req.Clone(req.Context()), req.GetBody != nil
			assert.Equal(t, 200, s.do(req).status)
			require.Len(t, s.seen(), 4)
			for _, hit := range s.seen() {
				assert.Equal(t, text, hit.body)
				assert.Equal(t, before.ContentLength, hit.ContentLength)
				assert.Equal(t, before.Header, hit.Header)
				assert.Equal(t, before.URL, hit.URL)
			}
			assert.Equal(t, hadGetBody, req.GetBody != nil)
			req.GetBody, before.GetBody = nil, nil // functions never compare equal
			assert.Equal(t, before, req)
		})
	}
}

func TestFaultPOSTIsNotRepeatedAfter504(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubAlways(504, "timeout", "Retry-After", "1"))
		assert.Equal(t, 504, s.do(stubRequest(t.Context(), "POST", "/", strings.NewReader("x"))).status)
		assert.Len(t, s.seen(), 1)
	})
}

func TestFaultLastReplyArrivesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), func(n int, _ *http.Request) (*http.Response, error) {
			return reply(503, fmt.Sprint("maintenance ", n), "X-Request-Id", strconv.Itoa(n)), nil
		})
		got := s.get(t.Context(), "/")
		assert.Equal(t, stubResult{503, http.Header{"X-Request-Id": {"4"}}, "maintenance 4", nil, s.times()[3]}, got)
	})
}

func TestFaultSpentQuotaHoldsNoOther(t *testing.T) {
	for name, other := range map[string][2]string{"resource": {"/user", "token a"}, "credential": {"/search/issues", "token b"}} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.GitHub(), stubScript(stubAlways(200, "", faultQuota("search", 0, time.Now().Add(time.Minute))...)))
			s.get(t.Context(), "/search/issues", "Authorization", "token a")
			held := s.begin(t.Context(), "/search/issues", "Authorization", "token a")
			got := s.get(t.Context(), other[0], "Authorization", other[1])
			assert.Equal(t, 200, got.status)
			assert.Zero(t, got.at)
			assert.GreaterOrEqual(t, (<-held).at, time.Minute)
		})
	}
}

func TestFaultNobodyStarves(t *testing.T) {
	for name, c := range map[string]struct {
		answer  stubAnswer
		limit   quota.Limit
		longest time.Duration
	}{
		"configured": {stubOK, quota.TokenBucket(300, time.Minute, 1), 21 * time.Second},
		"reported":   {faultWindow(300, time.Minute), quota.Unlimited(), 62 * time.Second},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), c.answer, throttle.WithLimits(c.limit))
			s.latency = 30 * time.Millisecond
			var wg sync.WaitGroup
			for range 100 {
				wg.Go(func() {
					for range 15 {
						before := s.elapsed()
						got := s.get(t.Context(), "/")
						assert.Equal(t, 200, got.status)
						assert.Less(t, got.at-before, c.longest)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestFaultSweepSparesBusyScopes(t *testing.T) {
	// Calls by others are what sweeps.
	churn := func(s *stubAPI, d time.Duration) {
		for i := range int(d / (10 * time.Second)) {
			time.Sleep(10 * time.Second)
			s.get(s.t.Context(), "/", "X-Api-Key", strconv.Itoa(i))
		}
	}
	hourly := throttle.WithLimits(quota.FixedWindow(1, time.Hour))
	runInBubble(t, "pause", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("3600")), throttle.WithMaxAttempts(1))
		s.get(t.Context(), "/")
		churn(s, 59*time.Minute)
		assert.GreaterOrEqual(t, s.get(t.Context(), "/").at, time.Hour)
	})
	runInBubble(t, "spending", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, hourly)
		s.get(t.Context(), "/")
		churn(s, 59*time.Minute)
		assert.Equal(t, time.Hour, s.get(t.Context(), "/").at)
	})
	runInBubble(t, "waiter", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, hourly)
		s.get(t.Context(), "/")
		waiter := s.begin(t.Context(), "/")
		churn(s, time.Hour)
		assert.Equal(t, 2*time.Hour, s.get(t.Context(), "/").at)
		assert.Equal(t, time.Hour, (<-waiter).at)
	})
	runInBubble(t, "call in flight", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(func(n int, r *http.Request) (*http.Response, error) {
			time.Sleep(time.Hour)
			return stubOK(n, r)
		}), throttle.WithLimits(quota.Concurrency(1)))
		s.begin(t.Context(), "/")
		churn(s, 59*time.Minute)
		assert.Equal(t, time.Hour, s.get(t.Context(), "/").at)
	})
	runInBubble(t, "open body", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.Concurrency(1).UntilClose()))
		resp, err := s.RoundTrip(stubRequest(t.Context(), "GET", "/", nil))
		require.NoError(t, err)
		time.AfterFunc(time.Hour, func() { resp.Body.Close() })
		churn(s, 59*time.Minute)
		assert.Equal(t, time.Hour, s.get(t.Context(), "/").at)
	})
}

func TestFaultSecretsStayOut(t *testing.T) {
	const secret = "s3cr3t"
	all := []providers.Provider{
		providers.Generic(), providers.GitHub(), providers.Stripe(), providers.OpenAI(), providers.Anthropic(), providers.Discord(), providers.Slack(),
	}
	for _, p := range all {
		for _, path := range []string{"/things?api_key=" + secret, "/api/webhooks/123/" + secret, "/services/T1/B2/" + secret, "/v1/customers/" + secret} {
			runInBubble(t, p.APIs()[0].Name+path, func(t *testing.T) {
				var log stubLog
				var events stubEvents
				s := newStub(t, p, stubAlways(429, secret, "Retry-After", "20", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "20"),
					throttle.WithLogger(log.logger()), throttle.WithHook(events.add))
				assert.Equal(t, 429, s.get(t.Context(), path, "Authorization", "Bearer "+secret).status)
				err := s.get(withinTime(t, time.Second), path, "Authorization", "Bearer "+secret).err
				refusal := requireThrottleError(t, err, throttle.ErrWaitTooLong)
				require.NotEmpty(t, log.lines(t))
				assert.NotContains(t, fmt.Sprintf("%s %v %v %+v %+v", log.text(), err, *refusal, events.all(), s.Stats()), secret)
			})
		}
	}
}
