package fakeserver_test

import (
	"context"
	"errors"
	"go/build"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

func TestBadConfigurationNamesTheCause(t *testing.T) {
	limit := fakeserver.SlidingLog(1, time.Second)
	for want, p := range map[string]fakeserver.Persona{
		"persona is nil":   nil,
		"unknown dialect":  fakeserver.Generic{Dialect: "klingon"},
		"two limits":       generic(limit, limit),
		"constructor":      generic(fakeserver.Limit{}),
		"count must be":    generic(fakeserver.Concurrency(0)),
		"burst must be":    generic(fakeserver.TokenBucket(1, time.Second, 0)),
		"period must be":   generic(fakeserver.FixedWindow(1, 0)),
		"printable":        generic(limit.Named("a\nb")),
		"begin with a sla": generic(limit.Under("search")),
	} {
		_, err := fakeserver.New(p)
		require.ErrorContains(t, err, want)
	}
	for want, opt := range map[string]fakeserver.Option{
		"option is nil":       nil,
		"no limit is named":   fakeserver.WithLimits(limit),
		"keep the algorithm":  fakeserver.WithChange(0, limit.Named(fakeserver.GitHubCore)),
		"time of a change":    fakeserver.WithChange(-1, limit),
		"amount spent":        fakeserver.WithSpent(fakeserver.GitHubCore, -1),
		"limit over time":     fakeserver.WithSpent(fakeserver.GitHubConcurrency, 1),
		"rival's rate":        fakeserver.WithRival(fakeserver.GitHubCore, 1, 0),
		"latency":             fakeserver.WithLatency(-1),
		"clock skew":          fakeserver.WithClockSkew(-1 << 63),
		"owner function":      fakeserver.WithOwner(nil),
		"record size":         fakeserver.WithRecordSize(-1),
		"does nothing":        fakeserver.WithFaults(fakeserver.Fault{}),
		"the status, 42":      fakeserver.WithFaults(fakeserver.Fault{Status: 42}),
		"has no status":       fakeserver.WithFaults(fakeserver.Fault{Status: 500, Drop: true}),
		"body needs a status": fakeserver.WithFaults(fakeserver.Fault{Body: "{}"}),
		"the delay":           fakeserver.WithFaults(fakeserver.Fault{Delay: -1}),
	} {
		_, err := fakeserver.New(fakeserver.GitHub{}, opt)
		require.ErrorContains(t, err, want)
	}
}

func TestLatency(t *testing.T) {
	trips := func(seed uint64) (all []time.Duration) {
		play(t, generic(), with(fakeserver.WithLatency(100*ms), fakeserver.WithSeed(seed)), func(_ *testing.T, h harness) {
			for i := range 100 {
				sent := time.Now()
				h.do("GET /")
				arrived := h.Record()[i].At
				all = append(all, arrived.Sub(sent), time.Since(arrived))
			}
		})
		return all
	}
	all := trips(1)
	assert.InDelta(t, 52*ms, slices.Min(all), float64(2*ms))
	assert.InDelta(t, 148*ms, slices.Max(all), float64(2*ms))
	assert.Equal(t, all, trips(1))
	assert.NotEqual(t, all, trips(2))
}

type closeSpy struct {
	io.Reader
	closed bool
}

func (c *closeSpy) Close() error {
	c.closed = true
	return nil
}

func TestCancellation(t *testing.T) {
	slow := fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Delay: time.Hour})
	for name, tt := range map[string]struct {
		limit   fakeserver.Limit
		opts    []fakeserver.Option
		arrived int
	}{
		"on the way in":   {fakeserver.SlidingLog(1, 100*time.Hour), with(fakeserver.WithLatency(time.Hour)), 0},
		"on the way back": {fakeserver.Concurrency(1), with(slow), 1},
		"while held":      {fakeserver.SlidingLog(1, time.Hour), with(fakeserver.WithHolding(), fakeserver.WithSpent(fakeserver.DefaultLimit, 1)), 1},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, generic(tt.limit), tt.opts, func(t *testing.T, h harness) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				req, body := request(t, "POST /").WithContext(ctx), &closeSpy{Reader: strings.NewReader("x")}
				req.Body = body
				start := time.Now()
				_, err := h.RoundTrip(req)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, time.Second, time.Since(start))
				assert.True(t, body.closed)
				assert.Equal(t, tt.arrived, h.Counts().Arrived)
				h.do("GET /").has(t, http.StatusOK)
			})
		})
	}
}

func TestUnreadableBodyIsAnError(t *testing.T) {
	play(t, generic(), nil, func(t *testing.T, h harness) {
		broken := errors.New("broken")
		req := request(t, "POST /")
		req.Body = io.NopCloser(iotest.ErrReader(broken))
		_, err := h.RoundTrip(req)
		require.ErrorIs(t, err, broken)
	})
}

func TestFaults(t *testing.T) {
	faults := fakeserver.WithFaults(
		fakeserver.Fault{When: fakeserver.Nth(1), Status: 503, Body: `"down"`, Header: http.Header{"retry-after": {"7"}}},
		fakeserver.Fault{When: fakeserver.Nth(1, 2), Drop: true},
		fakeserver.Fault{When: fakeserver.Nth(3), Header: http.Header{"X-Ratelimit-Limit": {"-1"}, "Date": nil}},
		fakeserver.Fault{When: func(a fakeserver.Arrival) bool { return a.Body == "late" }, Status: 504, AfterServing: true},
	)
	play(t, generic(fakeserver.SlidingLog(2, time.Hour)), with(faults), func(t *testing.T, h harness) {
		h.do("GET /").has(t, 503, "Retry-After", "7", "X-Ratelimit-Remaining", "").says(t, "down")
		_, err := h.RoundTrip(request(t, "GET /"))
		require.ErrorIs(t, err, fakeserver.ErrDropped)
		h.do("GET /").has(t, 200, "X-Ratelimit-Limit", "-1", "X-Ratelimit-Remaining", "1", "Date", "")
		h.do("POST / late").has(t, 504, "X-Ratelimit-Remaining", "0")
		h.do("POST / late").has(t, 429)
		assert.Equal(t, fakeserver.Counts{Arrived: 5, Served: 1, Refused: 1, Faulted: 3}, h.Counts())
	})
}

func TestRecordKeepsTheLatest(t *testing.T) {
	play(t, generic(fakeserver.SlidingLog(4, time.Hour)), with(fakeserver.WithRecordSize(2)), func(t *testing.T, h harness) {
		h.served(3, "GET /")
		h.do("PUT /big " + strings.Repeat("x", 9<<20))
		h.do("POST /items?a=1 hello", "Idempotency-Key", "k")
		record := h.Record()
		require.Len(t, record, 2)
		assert.Len(t, record[0].Body, 4<<10)
		assert.EqualValues(t, 9<<20, record[0].BodySize)
		assert.Equal(t, fakeserver.Arrival{
			Number: 5, At: time.Now(), Method: "POST", Path: "/items", Query: "a=1", Header: http.Header{"Idempotency-Key": {"k"}},
			Body: "hello", BodySize: 5, Outcome: fakeserver.Refused, Status: 429, Limit: fakeserver.DefaultLimit,
		}, record[1])
	})
}

func TestOverASocket(t *testing.T) {
	fake, err := fakeserver.New(generic(fakeserver.SlidingLog(1, time.Hour)),
		fakeserver.WithClockSkew(-24*time.Hour), fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Drop: true}))
	require.NoError(t, err)
	server := httptest.NewServer(fake)
	defer server.Close()

	_, err = server.Client().Get(server.URL)
	require.Error(t, err)
	for _, want := range []int{200, 429} {
		resp, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, want, resp.StatusCode)
		date, err := http.ParseTime(resp.Header.Get("Date"))
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(-24*time.Hour), date, time.Hour)
	}
}

// A mistake shared with the code under test would hide in both.
func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	require.NotEmpty(t, pkg.Imports)
	for _, path := range pkg.Imports {
		assert.NotContains(t, path, ".")
	}
}

func FuzzPersonas(f *testing.F) {
	for _, path := range []string{"", "/", "//", "/api", "/api/v10", "/v1", "/v1/s", "/graphql", "/v1/messages", "/webhooks/1", "/openai/deployments/", "/repos/%22/\x00"} {
		f.Add("POST", path, `{"model":"\u0000\"","max_tokens":-1,"query":7}`)
		f.Add("POST", path, `{"model":"\u0000\"","max_tokens":99999999}`)
		f.Add("", path, "%zz")
	}
	personas := []fakeserver.Persona{
		generic(fakeserver.SlidingLog(1, time.Hour).Under("/v1")), fakeserver.GitHub{}, fakeserver.Stripe{}, fakeserver.OpenAI{},
		fakeserver.OpenAI{Azure: true}, fakeserver.Anthropic{}, fakeserver.Discord{}, fakeserver.Slack{},
	}
	f.Fuzz(func(t *testing.T, method, path, body string) {
		for _, p := range personas {
			s, err := fakeserver.New(p)
			require.NoError(t, err)
			req := request(t, "GET / "+body)
			req.Method, req.URL.Path = method, path
			resp, err := s.RoundTrip(req)
			require.NoError(t, err)
			assert.Less(t, resp.StatusCode, 500)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	s, err := fakeserver.New(generic(fakeserver.FixedWindow(1<<30, time.Second)))
	require.NoError(b, err)
	req, err := http.NewRequest(http.MethodGet, "https://api.invalid/", nil)
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := s.RoundTrip(req); err != nil {
			b.Fatal(err)
		}
	}
}
