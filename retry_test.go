package throttle_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestWhatIsRetried(t *testing.T) {
	dial := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	reset := &net.OpError{Op: "read", Err: syscall.ECONNRESET}
	traced := func(connected bool, err error) stubAnswer {
		return func(_ int, r *http.Request) (*http.Response, error) {
			trace := httptrace.ContextClientTrace(r.Context())
			if trace.GetConn(""); connected {
				trace.GotConn(httptrace.GotConnInfo{})
			}
			return nil, err
		}
	}
	for _, c := range []struct {
		name, method string
		header       http.Header
		answer       stubAnswer
		attempts     int
	}{
		{"throttled", "POST", nil, stubRefusal("1"), 8},
		{"throttled without a time", "PATCH", nil, stubAlways(429, ""), 8},
		{"overload", "GET", nil, stubAlways(529, ""), 4},
		{"500", "", nil, stubAlways(500, ""), 4},
		{"500", "HEAD", nil, stubAlways(500, ""), 4},
		{"500", "PUT", nil, stubAlways(500, ""), 4},
		{"500", "DELETE", nil, stubAlways(500, ""), 4},
		{"500", "POST", nil, stubAlways(500, ""), 1},
		{"503", "PATCH", nil, stubAlways(503, ""), 1},
		{"key", "POST", http.Header{"Idempotency-Key": {"k"}}, stubAlways(500, ""), 4},
		{"older key", "POST", http.Header{"X-Idempotency-Key": {"k"}}, stubError(reset), 4},
		{"key in lower case", "POST", http.Header{"idempotency-key": {"k"}}, stubAlways(500, ""), 4},
		{"empty key", "POST", http.Header{"Idempotency-Key": {""}}, stubAlways(500, ""), 1},
		{"400", "GET", nil, stubAlways(400, ""), 1},
		{"402", "GET", nil, stubAlways(402, ""), 1},
		{"403", "GET", nil, stubAlways(403, ""), 1},
		{"413", "PUT", nil, stubAlways(413, "", "Retry-After", "5"), 1},
		{"501", "GET", nil, stubAlways(501, ""), 1},
		{"reset", "GET", nil, stubError(reset), 4},
		{"reset", "POST", nil, stubError(reset), 1},
		{"dial", "POST", nil, stubError(dial), 4},
		{"handshake", "POST", nil, traced(false, io.EOF), 4},
		{"dial after sending", "POST", nil, traced(true, dial), 1},
		{"certificate", "GET", nil, stubError(&tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}), 1},
		{"wrapped certificate", "GET", nil, stubError(fmt.Errorf("proxy: %w", &tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}})), 1},
		{"not TLS", "GET", nil, stubError(tls.RecordHeaderError{Msg: "first record does not look like a TLS handshake"}), 1},
		{"scheme", "GET", nil, stubError(errors.New(`unsupported protocol scheme "ftp"`)), 1},
		{"refusal beneath", "GET", nil, stubError(&throttle.Error{}), 1},
		{"nothing at all", "GET", nil, stubError(nil), 1},
	} {
		runInBubble(t, c.name+" "+c.method, func(t *testing.T) {
			s := newStub(t, providers.Generic(), c.answer)
			req := stubRequest(t.Context(), c.method, "/", strings.NewReader("x"))
			req.Method, req.Header = c.method, c.header
			got := s.do(req)
			require.Len(t, s.seen(), c.attempts)
			assert.Equal(t, s.times()[c.attempts-1], got.at, "no wait follows the last attempt")
		})
	}
}

func TestLastErrorIsTheBaseTransports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("1"), stubError(io.EOF), stubError(io.ErrClosedPipe)), throttle.WithMaxAttempts(3))
		assert.Same(t, io.ErrClosedPipe, s.get(t.Context(), "/").err)
	})
}

func TestFailuresSlowNothing(t *testing.T) {
	spent := []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "600"}
	for name, answer := range map[string]stubAnswer{"500": stubAlways(500, "", spent...), "413": stubAlways(413, ""), "error": stubError(io.EOF)} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(answer))
			failed := s.begin(t.Context(), "/")
			assert.Zero(t, s.batch(5, 100, "/"))
			assert.Zero(t, s.elapsed())
			assert.Empty(t, s.Stats().Quotas)
			<-failed
		})
	}
}

func TestServersWaitIsAFloorForAll(t *testing.T) {
	for _, status := range []int{429, 503} {
		for _, wait := range []time.Duration{time.Second, 20 * time.Second, time.Hour} {
			for name, options := range map[string][]throttle.Option{"default": nil, "eager": {stubConstantBackOff(0)}} {
				runInBubble(t, fmt.Sprint(status, " ", wait, " ", name), func(t *testing.T) {
					s := newStub(t, providers.Generic(), stubScript(stubAlways(status, "", "Retry-After", fmt.Sprint(wait.Seconds()))), options...)
					first := s.begin(t.Context(), "/")
					s.get(t.Context(), "/")
					<-first
					for _, at := range s.times()[1:] {
						assertSpan(t, at, wait, wait+min(wait/10, 5*time.Second)+time.Millisecond)
					}
				})
			}
		}
	}
}

// A route may be tried during a pause, but never by a call that was itself told to wait.
func TestNoRetryComesBeforeItsOwnRetryAfter(t *testing.T) {
	for _, status := range []int{429, 503} {
		runInBubble(t, fmt.Sprint(status), func(t *testing.T) {
			long, short := stubAlways(status, "", "Retry-After", "60"), stubAlways(status, "", "Retry-After", "50")
			s := newStub(t, providers.Generic(), stubScript(stubOK, long, short, short))
			s.get(t.Context(), "/users")
			s.latency = 10 * time.Millisecond
			var results []<-chan stubResult
			for _, path := range []string{"/users", "/orders", "/items"} {
				results = append(results, s.begin(t.Context(), path))
				time.Sleep(time.Millisecond)
			}
			for _, result := range results {
				assert.GreaterOrEqual(t, (<-result).at, 50*time.Second)
			}
		})
	}
}

func TestRouteThatMovesKeepsItsRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := func(n int, r *http.Request) (*http.Response, error) {
			time.Sleep(time.Second)
			return stubRefusal("30")(n, r)
		}
		s := newStub(t, providers.Generic(), stubScript(stubOK, late, stubRefusal("60")))
		s.get(t.Context(), "/users")
		orders, users := s.begin(t.Context(), "/orders"), s.begin(t.Context(), "/users")
		require.Zero(t, s.get(t.Context(), "/orders").at, "this call shows that the routes differ")
		assert.GreaterOrEqual(t, (<-orders).at, 31*time.Second)
		<-users
	})
}

func TestDefaultDelaysGrow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubAlways(500, ""), throttle.WithMaxAttempts(12))
		s.get(t.Context(), "/")
		times := s.times()
		require.Len(t, times, 12)
		for i := range 11 {
			bound := min(500*time.Millisecond<<i, 30*time.Second)
			assertSpan(t, times[i+1]-times[i], bound/2, bound)
		}
	})
}

func TestWithBackOffSetsTheDelays(t *testing.T) {
	twice := throttle.WithBackOff(func() backoff.BackOff { return backoff.WithMaxRetries(backoff.NewConstantBackOff(7*time.Second), 2) })
	for _, status := range []int{429, 500} {
		runInBubble(t, fmt.Sprint(status), func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubAlways(status, ""), twice)
			assert.Equal(t, status, s.get(t.Context(), "/").status)
			times := s.times()
			require.Len(t, times, 3)
			assertSpan(t, times[1], 7*time.Second, 7700*time.Millisecond)
			assertSpan(t, times[2]-times[1], 7*time.Second, 7700*time.Millisecond)
			s.get(t.Context(), "/")
			assert.Len(t, s.seen(), 6, "each call has a BackOff of its own")
		})
		for _, delay := range []time.Duration{math.MinInt64, 0, math.MaxInt64} {
			runInBubble(t, fmt.Sprint(status, " ", delay), func(t *testing.T) {
				s := newStub(t, providers.Generic(), stubAlways(status, ""), stubConstantBackOff(delay))
				got := s.get(t.Context(), "/")
				assert.Equal(t, status, got.status)
				assert.Less(t, got.at, time.Minute)
			})
		}
	}
	runInBubble(t, "nil", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubAlways(500, "")), throttle.WithBackOff(func() backoff.BackOff { return nil }))
		assertSpan(t, s.get(t.Context(), "/").at, 250*time.Millisecond, 500*time.Millisecond)
	})
}

func TestOneAttemptStillLearns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("5"), stubAlways(503, "")), throttle.WithMaxAttempts(1))
		assert.Equal(t, 429, s.get(t.Context(), "/").status)
		assert.Zero(t, s.elapsed())
		got := s.get(t.Context(), "/")
		assert.Equal(t, 503, got.status)
		assert.GreaterOrEqual(t, got.at, 5*time.Second)
		assert.Zero(t, s.Stats().Retried)
	})
}

func TestRetryThatCannotStartReturnsTheLastReply(t *testing.T) {
	for name, answer := range map[string]stubAnswer{"pause": stubRefusal("4"), "backoff": stubAlways(500, "slow down")} {
		for bound, ctx := range map[string]func(*testing.T) context.Context{
			"deadline":     func(t *testing.T) context.Context { return withinTime(t, 10*time.Second) },
			"maximum wait": func(t *testing.T) context.Context { return throttle.ContextWithMaxWait(t.Context(), 10*time.Second) },
		} {
			runInBubble(t, name+" "+bound, func(t *testing.T) {
				s := newStub(t, providers.Generic(), answer, stubConstantBackOff(4*time.Second))
				got := s.get(ctx(t), "/")
				assert.Equal(t, "slow down", got.body)
				require.Len(t, s.seen(), 3)
				assert.Equal(t, s.times()[2], got.at)
				assert.Zero(t, s.Stats().Refused)
			})
		}
	}
}

func TestRetryBudgetIsTheScopesAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
			if r.URL.RawQuery == "fail" {
				return reply(500, ""), nil
			}
			return stubOK(n, r)
		})
		attempts := func(headers ...string) int {
			var stats throttle.CallStats
			s.get(throttle.ContextWithCallStats(t.Context(), &stats), "/?fail", headers...)
			return stats.Attempts()
		}
		s.batch(1, 100, "/?fail")
		assert.LessOrEqual(t, attempts(), 2)
		assert.Equal(t, 4, attempts("X-Api-Key", "other"))
		s.batch(1, 100, "/")
		assert.Equal(t, 4, attempts())
	})
}

func TestAttemptTimeoutBoundsEachAttempt(t *testing.T) {
	hang := func(_ int, r *http.Request) (*http.Response, error) {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	timeout := throttle.WithAttemptTimeout(5 * time.Second)
	runInBubble(t, "GET is retried", func(t *testing.T) {
		got := newStub(t, providers.Generic(), stubScript(hang), timeout).get(t.Context(), "/")
		assert.Equal(t, 200, got.status)
		assertSpan(t, got.at, 5*time.Second, 6*time.Second)
	})
	runInBubble(t, "POST is not", func(t *testing.T) {
		got := newStub(t, providers.Generic(), hang, timeout).do(stubRequest(t.Context(), "POST", "/", nil))
		require.ErrorIs(t, got.err, context.DeadlineExceeded)
		assert.Equal(t, 5*time.Second, got.at)
	})
	runInBubble(t, "from the grant to the body's end", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("60")), timeout)
		resp, err := s.RoundTrip(stubRequest(t.Context(), "GET", "/", nil))
		require.NoError(t, err)
		attempt := s.seen()[1].Context()
		deadline, _ := attempt.Deadline()
		assert.Equal(t, 5*time.Second, time.Until(deadline))
		require.NoError(t, attempt.Err())
		resp.Body.Close()
		require.Error(t, attempt.Err())
		require.NoError(t, resp.Request.Context().Err(), "callers make further requests from this one")
	})
}

func TestRepliesAreKeptUpToABound(t *testing.T) {
	const mebibyte = 1 << 20
	refusal := func(body io.ReadCloser) stubAnswer {
		return stubScript(func(int, *http.Request) (*http.Response, error) {
			resp := reply(429, "", "Retry-After", "1")
			resp.Body = body
			return resp, nil
		})
	}
	runInBubble(t, "at the bound", func(t *testing.T) {
		body := newCountedBody(strings.Repeat("x", mebibyte))
		result := newStub(t, providers.Generic(), refusal(body)).begin(t.Context(), "/")
		assert.EqualValues(t, 1, body.closes.Load(), "closed before the wait")
		assert.Equal(t, 200, (<-result).status)
	})
	runInBubble(t, "beyond it", func(t *testing.T) {
		got := newStub(t, providers.Generic(), refusal(newCountedBody(strings.Repeat("x", mebibyte+1)))).get(t.Context(), "/")
		assert.Equal(t, 429, got.status)
		assert.Len(t, got.body, mebibyte+1)
	})
	runInBubble(t, "cut short", func(t *testing.T) {
		s := newStub(t, providers.Generic(), refusal(io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))))
		assert.Equal(t, 200, s.get(t.Context(), "/").status)
	})
	runInBubble(t, "stalled", func(t *testing.T) {
		r, w := io.Pipe()
		time.AfterFunc(time.Minute, func() { fmt.Fprint(w, "at last"); _ = w.Close() })
		got := newStub(t, providers.Generic(), refusal(r)).get(t.Context(), "/")
		assert.Equal(t, "at last", got.body)
		assert.Less(t, got.at, 15*time.Second)
	})
	runInBubble(t, "stalled until cancelled", func(t *testing.T) {
		r, _ := io.Pipe()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Second, cancel)
		resp, err := newStub(t, providers.Generic(), refusal(r)).RoundTrip(stubRequest(ctx, "GET", "/", nil))
		if err == nil {
			resp.Body.Close()
		}
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestBodiesWithoutGetBodyReplayUpToABound(t *testing.T) {
	for size, status := range map[int]int{0: 200, 256 << 10: 200, 256<<10 + 1: 429} {
		runInBubble(t, fmt.Sprint(size), func(t *testing.T) {
			s, body := newStub(t, providers.Generic(), stubScript(stubRefusal("1"))), newCountedBody(strings.Repeat("x", size))
			assert.Equal(t, status, s.do(stubRequest(t.Context(), "POST", "/", body)).status)
			for _, hit := range s.seen() {
				assert.Len(t, hit.body, size)
			}
			assert.EqualValues(t, 1, body.closes.Load())
		})
	}
	runInBubble(t, "slow", func(t *testing.T) {
		r, w := io.Pipe()
		time.AfterFunc(time.Minute, func() { fmt.Fprint(w, "late"); _ = w.Close() })
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("1")))
		assert.Equal(t, 200, s.do(stubRequest(t.Context(), "POST", "/", r)).status)
		assert.Equal(t, "late", s.seen()[1].body)
	})
	runInBubble(t, "broken", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK)
		got := s.do(stubRequest(t.Context(), "PUT", "/", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrClosedPipe))))
		require.ErrorIs(t, got.err, io.ErrClosedPipe)
		assert.EqualValues(t, 1, s.Stats().Sent)
	})
}

func TestWithRequestBufferMovesThatBound(t *testing.T) {
	for _, c := range []struct{ buffer, size, status int }{{4 << 20, 4 << 20, 200}, {4 << 20, 4<<20 + 1, 429}, {0, 1, 429}} {
		runInBubble(t, fmt.Sprint(c), func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(stubRefusal("1")), throttle.WithRequestBuffer(c.buffer))
			assert.Equal(t, c.status, s.do(stubRequest(t.Context(), "POST", "/", newCountedBody(strings.Repeat("x", c.size)))).status)
			for _, hit := range s.seen() {
				assert.Len(t, hit.body, c.size)
			}
		})
	}
}

func TestBrokenGetBodyReturnsTheLastReply(t *testing.T) {
	for name, err := range map[string]error{"error": io.ErrClosedPipe, "no body": nil} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(stubRefusal("1")), throttle.WithLimits(quota.SlidingLog(2, time.Hour)))
			req := stubRequest(t.Context(), "POST", "/", strings.NewReader("x"))
			req.GetBody = func() (io.ReadCloser, error) { return nil, err }
			assert.Equal(t, "slow down", s.do(req).body)
			assert.Less(t, s.get(t.Context(), "/").at, time.Minute, "what was not sent costs nothing")
		})
	}
}
