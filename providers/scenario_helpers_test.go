package providers_test

import (
	"io"
	"log/slog"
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
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// scenario runs a subtest in virtual time.
func scenario(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// client calls an upstream that is in memory, whatever host a request names.
type client struct {
	*throttle.Transport
	t *testing.T
}

func clientOf(t *testing.T, p providers.Provider, upstream http.RoundTripper, options ...throttle.Option) client {
	t.Helper()
	quiet := throttle.WithLogger(slog.New(slog.DiscardHandler))
	transport, err := throttle.New(p, append([]throttle.Option{throttle.WithBase(upstream), quiet}, options...)...)
	require.NoError(t, err)
	return client{transport, t}
}

func autoClient(t *testing.T, upstream http.RoundTripper, options ...throttle.Option) client {
	t.Helper()
	return clientOf(t, providers.Auto(), upstream, options...)
}

func fake(t *testing.T, p fakeserver.Persona, options ...fakeserver.Option) *fakeserver.Server {
	t.Helper()
	server, err := fakeserver.New(p, append([]fakeserver.Option{fakeserver.WithLatency(40 * time.Millisecond)}, options...)...)
	require.NoError(t, err)
	return server
}

// refusing is an API that reports no quota, and words its refusals as given.
func refusing(t *testing.T, limit fakeserver.Limit, status int, body string, headers ...string) *fakeserver.Server {
	t.Helper()
	return fake(t, fakeserver.Generic{
		Dialect: fakeserver.Silent, Limits: []fakeserver.Limit{limit},
		Refusal: fakeserver.Refusal{Status: status, Body: body, Header: headerOf(headers)},
	})
}

// upstream is an API whose replies a function writes, one at a time, after a trip of 50 ms.
type upstream struct {
	mu    sync.Mutex
	serve func(r *http.Request, body string) (status int, reply string, headers []string)
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	const trip = 50 * time.Millisecond
	sent, _ := io.ReadAll(r.Body)
	r.Body.Close()
	time.Sleep(trip)
	u.mu.Lock()
	status, body, headers := u.serve(r, string(sent))
	u.mu.Unlock()
	time.Sleep(trip)
	w := httptest.NewRecorder()
	w.Code = status
	w.Body.WriteString(body)
	resp := w.Result()
	resp.Header = headerOf(headers)
	return resp, nil
}

// result is how a call ended. The status is 0 after an error.
type result struct {
	status int
	body   string
	err    error
	took   time.Duration
}

func (c client) do(line, body string, headers ...string) result {
	start := time.Now()
	resp, err := c.RoundTrip(request(c.t, line, body, headers...))
	if err != nil {
		return result{err: err, took: time.Since(start)}
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	return result{resp.StatusCode, string(got), err, time.Since(start)}
}

// promptly checks that a call gets the status without having waited.
func (c client) promptly(status int, line, body string, headers ...string) {
	c.t.Helper()
	got := c.do(line, body, headers...)
	require.NoError(c.t, got.err, line)
	assert.Equal(c.t, status, got.status, line)
	assert.Less(c.t, got.took, time.Second, line)
}

// inBackground starts a call, and lets it run for a second. The call ends with the test.
func (c client) inBackground(line, body string, headers ...string) {
	r := request(c.t, line, body, headers...).WithContext(c.t.Context())
	done := make(chan struct{})
	c.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		if resp, err := c.RoundTrip(r); err == nil {
			resp.Body.Close()
		}
	}()
	time.Sleep(time.Second)
}

// batch makes n calls with some workers, checks that each gets a 200, and returns the time taken.
func (c client) batch(n, workers int, call func(i int) result) time.Duration {
	c.t.Helper()
	var (
		next, lost atomic.Int64
		wg         sync.WaitGroup
	)
	start := time.Now()
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				if got := call(i); got.status != http.StatusOK || strings.Contains(got.body, `"errors"`) {
					lost.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.Zero(c.t, lost.Load(), "calls lost")
	return time.Since(start)
}

// repeat is a batch of one call.
func (c client) repeat(n, workers int, line, body string, headers ...string) time.Duration {
	c.t.Helper()
	return c.batch(n, workers, func(int) result { return c.do(line, body, headers...) })
}

// bucket is a server's token bucket.
type bucket struct {
	size, perSecond float64
	missing         float64
	at              time.Time
}

func (b *bucket) level() float64 {
	b.missing, b.at = max(b.missing-time.Since(b.at).Seconds()*b.perSecond, 0), time.Now()
	return b.size - b.missing
}

// take reports whether there were n units, and if so takes them.
func (b *bucket) take(n float64) bool {
	if b.level() < n {
		return false
	}
	b.missing += n
	return true
}

func (b *bucket) untilFull() time.Duration {
	return time.Duration(b.missing / b.perSecond * float64(time.Second)).Round(time.Millisecond)
}

// best is the least time in which a full bucket gives so many units.
func (b *bucket) best(units float64) time.Duration {
	return time.Duration((units - b.size) / b.perSecond * float64(time.Second))
}

func pace(best, took time.Duration) float64 { return best.Seconds() / took.Seconds() }
