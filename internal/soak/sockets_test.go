package soak

import (
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

var socketCalls = flag.Int("calls", 100, "number of calls for each soak over sockets")

const (
	socketSlots, socketWorkers = 6, 12
	socketPatience             = 5 * time.Minute
	sample                     = 64 << 10 // what is read of an endless body
)

// troubles are what a call's first attempt meets.
var troubles = strings.Fields(`none refusal overload abort goaway redirect gzip endless endless-refusal
	panic-base panic-route panic-judge panic-hook`)

// visit is one call over a socket.
type visit struct {
	trouble            string
	arrivals, executed atomic.Int32
}

type (
	visitKey struct{}
	connKey  struct{}
)

// site is the server of a soak. It echoes a request's body, after its trouble.
type site struct {
	visits []visit
	busy   atomic.Int64
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.busy.Add(1)
	defer s.busy.Add(-1)
	id, _ := strconv.Atoi(r.Header.Get("X-Api-Key"))
	v := &s.visits[id]
	text, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	first := v.arrivals.Add(1) == 1
	refuse := func(status int) {
		w.Header().Set("Retry-After-Ms", "1")
		w.WriteHeader(status)
	}
	switch {
	case v.trouble == "redirect" && r.URL.Path != "/moved":
		http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		return
	case v.trouble == "endless-refusal":
		refuse(http.StatusTooManyRequests)
		pour(w)
		return
	case v.trouble == "gzip":
		w.Header().Set("Content-Encoding", "gzip")
		if first { // only the body says that this is a refusal
			w.Header().Set("RateLimit", `"q";r=0;t=0`)
			w.WriteHeader(http.StatusForbidden)
			text = []byte("rate limit exceeded")
		}
		z := gzip.NewWriter(w)
		_, _ = z.Write(text)
		_ = z.Close()
		return
	case first && (v.trouble == "refusal" || v.trouble == "goaway"):
		if v.trouble == "goaway" {
			w.Header().Set("Connection", "close") // which HTTP/2 turns into GOAWAY
		}
		refuse(http.StatusTooManyRequests)
		fmt.Fprint(w, strings.Repeat("slow down ", 5000))
		return
	}

	v.executed.Add(1)
	switch {
	case first && v.trouble == "overload":
		refuse(http.StatusServiceUnavailable)
	case first && v.trouble == "abort":
		panic(http.ErrAbortHandler)
	case first && v.trouble == "drop":
		_ = r.Context().Value(connKey{}).(net.Conn).Close()
	case v.trouble == "endless":
		pour(w)
	default:
		_, _ = w.Write(text)
	}
}

func pour(w io.Writer) {
	for chunk := make([]byte, 32<<10); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// uncounted hides the bodies that net/http gets for retries of its own: after a
// GOAWAY it can drop one unclosed.
func uncounted(r *http.Request) *http.Request {
	getBody := r.GetBody
	if r = r.WithContext(r.Context()); getBody != nil {
		r.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			if err != nil {
				return nil, err
			}
			defer body.Close()
			text, err := io.ReadAll(body)
			return io.NopCloser(strings.NewReader(string(text))), err
		}
	}
	return r
}

var errPanic = errors.New("planned panic")

func panicIf(ctx context.Context, trouble string) {
	if ctx.Value(visitKey{}).(*visit).trouble == trouble {
		panic(errPanic)
	}
}

func TestSockets(t *testing.T) {
	t.Run("HTTP1", func(t *testing.T) { soak(t, 1, "drop") })
	t.Run("HTTP2", func(t *testing.T) { soak(t, 2) })
	t.Run("HTTP2 with dropped connections", func(t *testing.T) { soak(t, 2, "drop") })
}

func soak(t *testing.T, version int, more ...string) {
	s, all := &site{visits: make([]visit, *socketCalls+socketSlots)}, slices.Concat(troubles, more)
	for i := range *socketCalls {
		s.visits[i].trouble = all[i%len(all)]
	}
	server := httptest.NewUnstartedServer(s)
	server.EnableHTTP2 = version == 2
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	server.StartTLS()
	defer server.Close()
	defer server.CloseClientConnections() // or a leaked endless body would hang Close
	base := server.Client().Transport.(*http.Transport)
	base.MaxIdleConnsPerHost = socketSlots

	// Each call has its own scope, so that it sits out no other's pause in real time.
	transport, err := throttle.New(providers.API{
		Name:  "soak",
		Route: func(r *http.Request) providers.Route { panicIf(r.Context(), "panic-route"); return providers.Route{} },
		Judge: func(r *http.Response, report *quota.Report) providers.Verdict {
			assert.Equal(t, version, r.ProtoMajor)
			panicIf(r.Request.Context(), "panic-judge")
			return providers.DefaultJudge(r, report)
		},
	},
		throttle.WithBase(baseFunc(func(r *http.Request) (*http.Response, error) {
			panicIf(r.Context(), "panic-base")
			return base.RoundTrip(uncounted(r))
		})),
		throttle.WithHook(func(ctx context.Context, _ throttle.Event) { panicIf(ctx, "panic-hook") }),
		throttle.WithGlobalLimits(quota.Concurrency(socketSlots).UntilClose()),
		throttle.WithMaxAttempts(20),
		throttle.WithBackOff(func() backoff.BackOff { return throttle.FullJitter(time.Millisecond, 20*time.Millisecond) }))
	require.NoError(t, err)

	// One context for all, since its end would free the slots that a call leaked.
	ctx, cancel := context.WithTimeout(t.Context(), socketPatience)
	defer cancel()
	c := &caller{t: t, site: s, client: transport.Client(), url: server.URL, bystanders: version == 2 && len(more) > 0}
	var next atomic.Int64
	var wg sync.WaitGroup
	for range socketWorkers {
		wg.Go(func() {
			for id := int(next.Add(1)) - 1; id < *socketCalls && ctx.Err() == nil; id = int(next.Add(1)) - 1 {
				c.call(ctx, id)
			}
		})
	}
	wg.Wait()
	require.NoError(t, ctx.Err())
	assert.Positive(t, c.succeeded.Load())
	assert.Positive(t, transport.Stats().Retried)
	assert.Zero(t, transport.Stats().Queued)

	for id := range socketSlots {
		resp, err := c.client.Do(c.request(throttle.ContextWithMaxWait(ctx, 0), http.MethodPut, *socketCalls+id, strings.NewReader("x")))
		require.NoError(t, err, "a slot was leaked")
		defer resp.Body.Close()
	}
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Zero(t, s.busy.Load(), "replies still being written")
		assert.Zero(t, c.open.Load(), "request bodies left open")
		stacks := make([]byte, 1<<20)
		assert.NotRegexp(t, `/throttle(/providers|/internal/spool)?\.`, string(stacks[:runtime.Stack(stacks, true)]))
	}, 20*time.Second, 10*time.Millisecond)
}

// caller makes the calls of a soak, and judges how they end.
type caller struct {
	bodies
	t          *testing.T
	site       *site
	client     *http.Client
	url        string
	bystanders bool // a dropped connection takes other calls with it
	succeeded  atomic.Int64
}

func (c *caller) request(ctx context.Context, method string, id int, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(context.WithValue(ctx, visitKey{}, &c.site.visits[id]), method, c.url, body)
	if err != nil {
		panic(err)
	}
	req.Header.Set("X-Api-Key", strconv.Itoa(id))
	return req
}

func (c *caller) call(ctx context.Context, id int) {
	v, random := &c.site.visits[id], rand.New(rand.NewPCG(uint64(id), 0))
	method, text := []string{http.MethodPut, http.MethodPost}[random.IntN(2)], strings.Repeat(strconv.Itoa(id), 1+random.IntN(5000))
	req := c.request(ctx, method, id, c.new(text))
	if v.trouble == "redirect" || random.IntN(2) == 0 {
		req.GetBody = func() (io.ReadCloser, error) { return c.new(text), nil }
	}
	status, got, err := c.do(req)

	t, about := c.t, fmt.Sprintf("call %d, %s with trouble %q", id, method, v.trouble)
	unsafe := method == http.MethodPost
	if unsafe {
		assert.LessOrEqual(t, v.executed.Load(), int32(1), about)
	}
	switch {
	case err != nil && c.bystanders:
	case strings.HasPrefix(v.trouble, "panic"):
		assert.Same(t, errPanic, err, about)
	case unsafe && (v.trouble == "abort" || v.trouble == "drop"):
		assert.Zero(t, status, about)
	case err != nil:
		t.Errorf("%s: %v", about, err)
	case unsafe && v.trouble == "overload":
		assert.Equal(t, http.StatusServiceUnavailable, status, about)
	case strings.HasPrefix(v.trouble, "endless"):
		assert.Len(t, got, sample, about)
		assert.Equal(t, v.trouble == "endless", status == http.StatusOK, about)
	default:
		assert.True(t, status == http.StatusOK && got == text, "%s: status %d, %d bytes of %d", about, status, len(got), len(text))
		c.succeeded.Add(1)
	}
}

func (c *caller) do(req *http.Request) (status int, text string, err error) {
	defer func() {
		if p := recover(); p == errPanic { //nolint:errorlint // the very value
			err = errPanic
		} else if p != nil {
			panic(p)
		}
	}()
	resp, err := c.client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(io.LimitReader(resp.Body, sample))
	return resp.StatusCode, string(got), err
}
