package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestRoundTripClosesEachRequestBodyOnce(t *testing.T) {
	oneAMinute := throttle.WithLimits(quota.TokenBucket(1, time.Minute, 1))
	cancelAfter := func(d time.Duration) func(*testing.T) context.Context {
		return func(t *testing.T) context.Context {
			ctx, cancel := context.WithCancel(t.Context())
			if time.AfterFunc(d, cancel); d == 0 {
				cancel()
			}
			return ctx
		}
	}
	costing := func(cost int) func(*testing.T) context.Context {
		return func(t *testing.T) context.Context { return throttle.ContextWithCost(t.Context(), cost) }
	}
	for name, c := range map[string]struct {
		answer  stubAnswer
		options []throttle.Option
		ctx     func(*testing.T) context.Context
		fails   bool
	}{
		"success":               {answer: stubOK},
		"retried":               {answer: stubAlways(500, "")},
		"errors":                {answer: stubError(io.EOF), fails: true},
		"retry too late":        {answer: stubRefusal("99999")},
		"cancelled before":      {ctx: cancelAfter(0), fails: true},
		"cancelled in queue":    {options: []throttle.Option{oneAMinute}, ctx: cancelAfter(time.Second), fails: true},
		"cancelled in pause":    {answer: stubRefusal("5"), ctx: cancelAfter(time.Second), fails: true},
		"cancelled in back-off": {answer: stubAlways(500, ""), ctx: cancelAfter(time.Millisecond), fails: true},
		"queue full":            {options: []throttle.Option{oneAMinute, throttle.WithMaxQueue(0)}, fails: true},
		"wait too long":         {options: []throttle.Option{oneAMinute, throttle.WithMaxWait(0)}, fails: true},
		"cost too high":         {options: []throttle.Option{oneAMinute}, ctx: costing(2), fails: true},
		"negative cost":         {ctx: costing(-1), fails: true},
	} {
		for _, kind := range []string{"GetBody", "small", "stream"} {
			runInBubble(t, name+" "+kind, func(t *testing.T) {
				s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
					if n == 1 {
						return stubOK(n, r)
					}
					return c.answer(n, r)
				}, c.options...)
				s.get(t.Context(), "/")
				ctx, text := t.Context(), "text"
				if c.ctx != nil {
					ctx = c.ctx(t)
				}
				if kind == "stream" {
					text = strings.Repeat("x", 300_000)
				}
				bodies := []*countedBody{newCountedBody(text)}
				req := stubRequest(ctx, "PUT", "/", bodies[0])
				if kind == "GetBody" {
					req.GetBody = func() (io.ReadCloser, error) {
						bodies = append(bodies, newCountedBody(text))
						return bodies[len(bodies)-1], nil
					}
				}
				if got := s.do(req); kind != "stream" {
					assert.Equal(t, c.fails, got.err != nil, "error: %v", got.err)
				}
				assert.Same(t, bodies[0], req.Body)
				for i, b := range bodies {
					assert.EqualValues(t, 1, b.closes.Load(), "closes of body %d", i+1)
				}
			})
		}
	}
}

func TestRoundTripTakesOddRequestsAndReplies(t *testing.T) {
	runInBubble(t, "no URL", func(t *testing.T) {
		body := newCountedBody("x")
		require.ErrorContains(t, newStub(t, providers.Generic(), stubOK).do(&http.Request{Body: body}).err, "no URL")
		assert.EqualValues(t, 1, body.closes.Load())
	})
	for _, body := range []io.ReadCloser{nil, http.NoBody} {
		runInBubble(t, fmt.Sprintf("request body %T", body), func(t *testing.T) {
			s := newStub(t, providers.Auto(), stubScript(stubRefusal("1")))
			assert.Equal(t, 200, s.do(&http.Request{Method: http.MethodPost, URL: stubRequest(t.Context(), "", "", nil).URL, Body: body}).status)
			for _, hit := range s.seen() {
				assert.Equal(t, body, hit.Body)
			}
		})
	}
	runInBubble(t, "reply without body or header", func(t *testing.T) {
		transport := newTransport(t, providers.GitHub(), roundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusInternalServerError}, nil
		}))
		req := stubRequest(t.Context(), "GET", "/", nil)
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Same(t, req, resp.Request)
	})
	runInBubble(t, "reply beside an error", func(t *testing.T) {
		s := newStub(t, providers.Generic(), func(int, *http.Request) (*http.Response, error) { return reply(200, ""), io.EOF })
		require.ErrorIs(t, s.get(t.Context(), "/").err, io.EOF)
	})
}

func TestSuccessPassesThroughUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, _ := io.Pipe()
		req, want := stubRequest(t.Context(), "GET", "/", nil), &http.Response{StatusCode: http.StatusOK, Body: stream}
		got, err := newTransport(t, providers.Generic(), roundTripFunc(func(r *http.Request) (*http.Response, error) {
			assert.Same(t, req, r)
			return want, nil
		})).RoundTrip(req)
		require.NoError(t, err)
		assert.Same(t, want, got)
		assert.Same(t, stream, got.Body)
	})
}

func TestDuplexRequestIsNotHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		echo := newTransport(t, providers.Generic(), roundTripFunc(func(r *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: r.Body}, nil
		}))
		r, w := io.Pipe()
		resp, err := echo.RoundTrip(stubRequest(t.Context(), "POST", "/", r))
		require.NoError(t, err)
		defer resp.Body.Close()
		for _, word := range []string{"ping", "pong"} {
			go fmt.Fprint(w, word)
			got, err := io.ReadAll(io.LimitReader(resp.Body, 4))
			require.NoError(t, err)
			assert.Equal(t, word, string(got))
		}
	})
}

func TestUpgradedConnectionStaysWritableAndHoldsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		transport := newTransport(t, providers.Generic(), roundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: near}, nil
		}), throttle.WithAttemptTimeout(time.Second), throttle.WithLimits(quota.Concurrency(1).UntilClose()), throttle.WithMaxWait(0))
		req := stubRequest(t.Context(), "GET", "/", nil)
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		conn, ok := resp.Body.(io.ReadWriteCloser)
		require.True(t, ok)
		time.Sleep(time.Minute)
		go fmt.Fprint(conn, "hi")
		got, err := io.ReadAll(io.LimitReader(far, 2))
		require.NoError(t, err)
		assert.Equal(t, "hi", string(got))

		_, err = transport.RoundTrip(req)
		require.ErrorIs(t, err, throttle.ErrWaitTooLong)
		conn.Close()
		resp, err = transport.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()
	})
}

type idleCloser struct {
	http.RoundTripper
	calls int
}

func (c *idleCloser) CloseIdleConnections() { c.calls++ }

func TestCloseIdleConnectionsReachesTheBase(t *testing.T) {
	base := new(idleCloser)
	newTransport(t, providers.Generic(), base).Client().CloseIdleConnections()
	assert.Equal(t, 1, base.calls)
	assert.NotPanics(t, newTransport(t, providers.Generic(), struct{ http.RoundTripper }{}).CloseIdleConnections)
}

func TestPanicReachesTheCallerAndLeaksNothing(t *testing.T) {
	for _, place := range []string{
		"scope", "route", "base", "judge", "back-off", "GetBody", "queued", "stalled", "waited", "throttled", "failed", "replied", "quota",
	} {
		runInBubble(t, place, func(t *testing.T) {
			armed := true
			trap := func(at string) {
				if armed && at == place {
					panic(place)
				}
			}
			api := providers.API{
				Name:  "mine",
				Scope: func(*http.Request) providers.Scope { trap("scope"); return providers.Scope{} },
				Route: func(*http.Request) providers.Route { trap("route"); return providers.Route{} },
				Judge: func(r *http.Response, report *quota.Report) providers.Verdict {
					trap("judge")
					return providers.DefaultJudge(r, report)
				},
			}
			stub := newStub(t, api, stubScript(stubRefusal("2"), stubAlways(500, ""), stubAlways(200, "", "RateLimit", `"a";r=9;t=1`)))
			stub.Transport = newTransport(t, api, roundTripFunc(func(r *http.Request) (*http.Response, error) { trap("base"); return stub.serve(r) }),
				throttle.WithLimits(quota.Concurrency(1).UntilClose()), throttle.WithAttemptTimeout(time.Hour),
				throttle.WithHook(func(_ context.Context, ev throttle.Event) { trap(string(ev.Kind)) }),
				throttle.WithBackOff(func() backoff.BackOff { trap("back-off"); return &backoff.ZeroBackOff{} }))

			body := newCountedBody("x")
			req := stubRequest(t.Context(), "PUT", "/", body)
			req.GetBody = func() (io.ReadCloser, error) { trap("GetBody"); return newCountedBody("x"), nil }
			assert.PanicsWithValue(t, place, func() { stub.do(req) })
			assert.EqualValues(t, 1, body.closes.Load())
			armed = false
			assert.Equal(t, 200, stub.get(withinTime(t, 10*time.Second), "/").status)
		})
	}
}

func TestCancelCauseReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cause := newStub(t, providers.Generic(), stubRefusal("5")), errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		result := s.begin(ctx, "/")
		cancel(cause)
		err := (<-result).err
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, cause)
	})
}

func TestPauseDrainsInOrder(t *testing.T) {
	for name, first := range map[string]stubAnswer{"429": stubRefusal("5"), "bare 429": stubAlways(429, ""), "503": stubAlways(503, "", "Retry-After", "5")} {
		for suffix, options := range map[string][]throttle.Option{"": nil, ", with a back-off": {stubConstantBackOff(time.Second)}} {
			runInBubble(t, name+suffix, func(t *testing.T) {
				s := newStub(t, providers.Generic(), stubScript(first), options...)
				var results []<-chan stubResult
				want := []string{"0", "high"}
				for i := range 30 {
					results, want = append(results, s.begin(t.Context(), "/?"+strconv.Itoa(i))), append(want, strconv.Itoa(i))
					if i == 10 {
						results = append(results, s.begin(throttle.ContextWithPriority(t.Context(), -100), "/?low"))
					}
				}
				s.get(throttle.ContextWithPriority(t.Context(), 100), "/?high")
				for _, result := range results {
					<-result
				}
				assert.Equal(t, append(want, "low"), s.queries())
			})
		}
	}
}

func TestWaiterFailsWhenAPauseOutlastsItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("60")), throttle.WithLimits(quota.Concurrency(1)))
		s.latency = time.Second
		first, patient := s.begin(t.Context(), "/"), s.begin(t.Context(), "/")
		got := s.get(withinTime(t, 30*time.Second), "/")
		assert.Equal(t, time.Second, got.at)
		assertSpan(t, requireThrottleError(t, got.err, throttle.ErrWaitTooLong).RetryAt.Sub(s.start), 61*time.Second, 66*time.Second)
		assert.Equal(t, 200, (<-first).status)
		assert.Equal(t, 200, (<-patient).status)
	})
}

func TestFullQueueOfATransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("5")), throttle.WithMaxQueue(2), throttle.WithLimits(quota.Concurrency(1)))
		s.latency = time.Second
		retried, older, newer := s.begin(t.Context(), "/"), s.begin(t.Context(), "/"), s.begin(t.Context(), "/")
		require.ErrorIs(t, s.get(t.Context(), "/").err, throttle.ErrQueueFull)
		other := s.begin(t.Context(), "/", "X-Api-Key", "other")
		high := s.begin(throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh), "/")
		require.ErrorIs(t, (<-newer).err, throttle.ErrQueueFull)
		for _, result := range []<-chan stubResult{retried, older, other, high} {
			assert.Equal(t, 200, (<-result).status)
		}
	})
}

func TestContextMaxWaitReplacesTheOption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithMaxWait(time.Second), throttle.WithLimits(quota.SlidingLog(1, 2*time.Hour)))
		s.get(t.Context(), "/")
		require.ErrorIs(t, s.get(t.Context(), "/").err, throttle.ErrWaitTooLong)
		require.ErrorIs(t, s.get(throttle.ContextWithMaxWait(t.Context(), -1), "/").err, throttle.ErrWaitTooLong)
		assert.Equal(t, 2*time.Hour, s.get(throttle.ContextWithMaxWait(t.Context(), 2*time.Hour), "/").at)
	})
}

func TestRequestsAreChargedTheirCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK,
			throttle.WithLimits(quota.TokenBucket(1, time.Second, 10).Named("tokens"), quota.SlidingLog(4, time.Minute).PerCall()))
		costing := func(n int) context.Context { return throttle.ContextWithCost(t.Context(), n) }
		refusal := requireThrottleError(t, s.get(costing(11), "/").err, throttle.ErrCostTooHigh)
		assert.Equal(t, "tokens", refusal.Limit)
		assert.Zero(t, refusal.RetryAt)

		s.get(costing(8), "/")
		large := s.begin(costing(10), "/")
		s.get(t.Context(), "/") // it would fit, but must not starve the large one
		s.get(costing(0), "/")
		s.get(costing(0), "/")
		<-large
		assert.Equal(t, []time.Duration{0, 8 * time.Second, 9 * time.Second, 9 * time.Second, time.Minute}, s.times())
	})
}

func TestWhenASlotIsFreed(t *testing.T) {
	for name, c := range map[string]struct {
		limit quota.Limit
		end   func(io.ReadCloser, context.CancelFunc)
		freed time.Duration
	}{
		"at the headers": {quota.Concurrency(1), func(io.ReadCloser, context.CancelFunc) {}, 0},
		"on close":       {quota.Concurrency(1).UntilClose(), func(b io.ReadCloser, _ context.CancelFunc) { b.Close() }, time.Minute},
		"at the end":     {quota.Concurrency(1).UntilClose(), func(b io.ReadCloser, _ context.CancelFunc) { _, _ = io.ReadAll(b) }, time.Minute},
		"on cancel":      {quota.Concurrency(1).UntilClose(), func(_ io.ReadCloser, cancel context.CancelFunc) { cancel() }, time.Minute},
	} {
		runInBubble(t, name, func(t *testing.T) {
			start := time.Now()
			transport := newTransport(t, providers.Generic(), roundTripFunc(func(r *http.Request) (*http.Response, error) { return stubOK(0, r) }),
				throttle.WithLimits(c.limit))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			first, err := transport.RoundTrip(stubRequest(ctx, "GET", "/", nil))
			require.NoError(t, err)
			time.AfterFunc(time.Minute, func() { c.end(first.Body, cancel) })
			second, err := transport.RoundTrip(stubRequest(t.Context(), "GET", "/", nil))
			require.NoError(t, err)
			defer second.Body.Close()
			assert.Equal(t, c.freed, time.Since(start))

			if c.freed > 0 {
				first.Body.Close()
				_, err = transport.RoundTrip(stubRequest(withinTime(t, time.Second), "GET", "/", nil))
				require.ErrorIs(t, err, throttle.ErrWaitTooLong, "a slot is freed only once")
			}
		})
	}
}

func TestSlotOfALeakedBodyEndsWithTheAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.Concurrency(1).UntilClose()), throttle.WithAttemptTimeout(time.Minute))
		resp, err := s.RoundTrip(stubRequest(t.Context(), "GET", "/", nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, time.Minute, s.get(t.Context(), "/").at)
	})
}

func TestLimitNamedLikeAPresetsReplacesIt(t *testing.T) {
	runInBubble(t, "higher", func(t *testing.T) {
		s := newStub(t, providers.Stripe(), stubOK, throttle.WithLimits(
			quota.Unlimited().Named(providers.StripeSandbox), quota.SlidingLog(200, time.Second).Named(providers.StripeEndpoint)))
		assert.Zero(t, s.batch(1, 201, "/v1/customers"))
		assert.Equal(t, []time.Duration{0, time.Second}, s.times()[199:])
	})
	runInBubble(t, "lower, for its own requests, whatever replies say", func(t *testing.T) {
		s := newStub(t, providers.GitHub(), func(_ int, r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/user" {
				return stubOK(0, r)
			}
			return reply(200, "", faultQuota("search", 4000, time.Now().Add(time.Hour))...), nil
		}, throttle.WithLimits(quota.SlidingLog(1, time.Minute).Named(providers.GitHubSearch)))
		for _, path := range []string{"/search/issues", "/user", "/user", "/search/issues"} {
			s.get(t.Context(), path)
		}
		assert.Equal(t, []time.Duration{0, 0, 0, time.Minute}, s.times())
	})
}

func TestWithScopeSaysWhoseQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stubEvents
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLimits(quota.SlidingLog(1, time.Minute)), throttle.WithHook(events.add),
			throttle.WithScope(func(r *http.Request) string { return r.Header.Get("Tenant") }))
		for i, tenant := range []string{"acme", "globex", "", "acme"} {
			s.get(t.Context(), "/", "Tenant", tenant, "Authorization", "Bearer "+strconv.Itoa(i))
		}
		assert.Equal(t, []time.Duration{0, 0, 0, time.Minute}, s.times())
		assert.NotContains(t, fmt.Sprint(events.all()), "acme")
	})
}

func TestScopesOfATransportTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubOK, throttle.WithGlobalLimits(quota.TokenBucket(1, time.Second, 1)))
		for _, key := range strings.Split("aaaabbb", "") {
			s.begin(t.Context(), "/?"+key, "X-Api-Key", key)
		}
		time.Sleep(time.Minute)
		assert.Equal(t, strings.Split("aababab", ""), s.queries())
	})
}
