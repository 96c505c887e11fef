package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// exchange is a call through the transport. Only its own goroutine writes to it.
type exchange struct {
	*call
	method, path   string
	lane           string // calls with the same one share their pauses and their order
	random         *rand.Rand
	attempts       []attempt
	queued, waited int
}

type attempt struct {
	at, replied, end time.Duration
	floor            time.Duration // the reply's Retry-After
	unsent, executed bool
}

type exchangeKey struct{}

// bodies counts the bodies that are open, and those closed more than once.
type bodies struct{ open, twice atomic.Int64 }

type body struct {
	io.Reader
	all    *bodies
	closed atomic.Bool
}

func (b *bodies) new(text string) io.ReadCloser {
	b.open.Add(1)
	return &body{Reader: strings.NewReader(text), all: b}
}

func (b *body) Close() error {
	if b.closed.Swap(true) {
		b.all.twice.Add(1)
	} else {
		b.all.open.Add(-1)
	}
	return nil
}

// upstream is a base transport that fails in every way.
type upstream struct {
	*world
	bodies
	t *testing.T
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	x, ok := r.Context().Value(exchangeKey{}).(*exchange)
	if !ok {
		return &http.Response{StatusCode: http.StatusOK, Body: u.new("")}, nil
	}
	a := attempt{at: u.now()}
	defer func() {
		a.replied, a.end = u.now(), u.now()
		x.attempts = append(x.attempts, a)
	}()
	text, _ := io.ReadAll(r.Body)
	r.Body.Close()
	assert.Equal(u.t, strconv.Itoa(x.id), string(text))

	select {
	case <-time.After(time.Duration(x.random.IntN(11)) * 50 * time.Millisecond):
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}
	switch fault := x.random.IntN(40); fault {
	case 0:
		a.unsent = true
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	case 1:
		a.executed = true
		return nil, io.ErrUnexpectedEOF
	case 2:
		resp.StatusCode, a.executed = http.StatusBadGateway, true
	case 3:
		resp.StatusCode = http.StatusTooManyRequests
	case 4, 5:
		resp.StatusCode = []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[fault-4]
		a.floor = time.Duration(1+x.random.IntN(6)) * time.Second
		resp.Header.Set("Retry-After", fmt.Sprint(a.floor.Seconds()))
	case 6, 7, 8:
		a.executed = true
		resp.Header.Set("RateLimit", fmt.Sprintf(`"q";r=%d;t=%d`, x.random.IntN(5), x.random.IntN(5)))
	default:
		a.executed = true
	}
	resp.Body = u.new(string(text))
	return resp, nil
}

func countWaits(ctx context.Context, ev throttle.Event) {
	x, ok := ctx.Value(exchangeKey{}).(*exchange)
	switch {
	case ok && ev.Kind == throttle.EventQueued:
		x.queued++
	case ok && ev.Kind == throttle.EventWaited:
		x.waited++
	}
}

func TestTransportSimulation(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		untilClose, paths := w.IntN(2) == 0, []string{"/users", "/orders", "/items"}[:1+2*w.IntN(2)]
		limits := func(global bool) []quota.Limit {
			limits := w.limits(global)
			for i, l := range limits {
				if untilClose && l.Name() == strconv.Itoa(int(slots)) {
					limits[i] = l.UntilClose()
				}
			}
			return limits
		}
		provider, discovers := providers.Generic(), w.IntN(2) == 0
		if !discovers {
			provider = providers.API{Name: "one quota", Route: func(*http.Request) providers.Route { return providers.Route{} }}
		}
		u := &upstream{world: w, t: t}
		transport, err := throttle.New(provider, throttle.WithBase(u), throttle.WithHook(countWaits),
			throttle.WithLimits(limits(false)...), throttle.WithGlobalLimits(limits(true)...), throttle.WithMaxQueue(w.maxQueue),
			throttle.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)

		var exchanges []*exchange
		var wg sync.WaitGroup
		for range callsPerSeed {
			ctx, c := w.arrive(t)
			x := &exchange{
				call: c, method: []string{http.MethodPut, http.MethodPost}[w.IntN(2)], path: paths[w.IntN(len(paths))],
				random: rand.New(rand.NewPCG(w.Uint64(), 0)),
			}
			if x.lane = x.key; discovers {
				x.lane += x.method + x.path
			}
			exchanges = append(exchanges, x)
			wg.Go(func() { u.play(ctx, transport, x, untilClose) })
			synctest.Wait()
		}
		wg.Wait()

		var uses []use
		var sent, unsent int64
		for _, x := range exchanges {
			x.check(t, exchanges)
			if sent += int64(len(x.attempts)); !x.granted && x.refused() {
				unsent++
			}
			for _, a := range x.attempts {
				if !a.unsent {
					uses = append(uses, use{x.key, x.cost, a.at, a.end})
				}
			}
		}
		w.checkLimits(t, uses)
		w.checkQueueing(t, func(a, b *call) bool { return exchanges[a.id].lane == exchanges[b.id].lane })
		stats := transport.Stats()
		require.Equal(t, sent, stats.Sent)
		require.GreaterOrEqual(t, stats.Refused, unsent)
		require.Zero(t, stats.Queued)
		require.Zero(t, u.open.Load(), "bodies left open")
		require.Zero(t, u.twice.Load(), "bodies closed twice")
		w.checkSlotsAreFree(t, transport)
	})
}

func (u *upstream) play(ctx context.Context, transport http.RoundTripper, x *exchange, untilClose bool) {
	ctx, text := context.WithValue(throttle.ContextWithCost(ctx, x.cost), exchangeKey{}, x), strconv.Itoa(x.id)
	req := newRequest(ctx, x.method, x.key, x.path, u.new(text))
	if x.id%2 == 0 {
		req.GetBody = func() (io.ReadCloser, error) { return u.new(text), nil }
	}
	resp, err := transport.RoundTrip(req)
	if x.err, x.left, x.granted = err, u.now(), len(x.attempts) > 0; x.granted {
		x.left = x.attempts[0].at
	}
	if !assert.NotEqual(u.t, resp == nil, err == nil, "a response or an error") || err != nil {
		return
	}
	defer resp.Body.Close()
	select {
	case <-time.After(x.hold):
	case <-ctx.Done():
	}
	if untilClose && resp.StatusCode == http.StatusOK {
		x.attempts[len(x.attempts)-1].end = u.now()
	}
	got, _ := io.ReadAll(resp.Body)
	assert.Equal(u.t, text, string(got))
}

func newRequest(ctx context.Context, method, key, path string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "https://api.test"+path, body)
	if err != nil {
		panic(err)
	}
	req.Header.Set("X-Api-Key", key)
	return req
}

func (c *call) refused() bool {
	_, ok := errors.AsType[*throttle.Error](c.err)
	return ok
}

func (x *exchange) check(t *testing.T, all []*exchange) {
	require.Equal(t, x.queued, x.waited, "waits begun and ended")
	require.LessOrEqual(t, len(x.attempts), 8)
	for i, a := range x.attempts {
		require.False(t, x.method == http.MethodPost && a.executed && i < len(x.attempts)-1, "a POST was repeated: %+v", x.attempts)
		for _, other := range all {
			if a.floor == 0 || other.lane != x.lane {
				continue
			}
			for j, b := range other.attempts {
				if (b.at > a.replied || other == x && j > i) && b.at < a.replied+a.floor {
					require.Failf(t, "sent during a pause", "call %d sent %+v after call %d had %+v", other.id, b, x.id, a)
				}
			}
		}
	}
}

// checkSlotsAreFree holds as many replies open as there are slots, for each key.
func (w *world) checkSlotsAreFree(t *testing.T, transport http.RoundTripper) {
	for key := range w.keys {
		var open []io.Closer
		for range w.slots() {
			resp, err := transport.RoundTrip(newRequest(t.Context(), http.MethodGet, strconv.Itoa(key), "/users", nil))
			require.NoError(t, err)
			open = append(open, resp.Body)
		}
		for _, body := range open {
			body.Close()
		}
	}
}
