package throttle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/spool"
)

const (
	// maxRequestBuffer is the largest body without GetBody that can be sent again.
	maxRequestBuffer = 256 << 10
	// requestPatience is how long such a body may take before it counts as a stream.
	requestPatience = 100 * time.Millisecond
)

var (
	errNoResponse = errors.New("throttle: the base transport returned neither a response nor an error")
	errNoBody     = errors.New("throttle: GetBody returned neither a body nor an error")
)

// makeReplayable reads ahead in a body that has no GetBody. A small one gets
// one; a larger one goes out as a stream, once.
func (c *call) makeReplayable() {
	req := c.req
	if req.Body == nil || req.Body == http.NoBody || req.GetBody != nil || req.ContentLength > maxRequestBuffer {
		return
	}
	c.spool = spool.New(req.Body, maxRequestBuffer)
	c.req = req.WithContext(c.ctx)
	c.req.Body, c.next = c.spool.Reader(), c.req
	c.spool.Wait(c.ctx, requestPatience)
	c.replayable()
}

// replayable reports whether the request can be sent again.
func (c *call) replayable() bool {
	req := c.req
	if s := c.spool; s != nil && req.GetBody == nil && s.Whole() {
		if c.next == nil { // the base transport may still be reading the first
			req = req.WithContext(c.ctx)
		}
		req.GetBody = func() (io.ReadCloser, error) { return s.Reader(), nil }
		c.req = req
	}
	return req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
}

// rewind gives a retry a body of its own.
func (c *call) rewind() error {
	if c.claim.attempt == 1 || c.req.Body == nil || c.req.Body == http.NoBody {
		return nil
	}
	body, err := c.req.GetBody()
	if err != nil {
		return fmt.Errorf("throttle: rewinding the request's body: %w", err)
	}
	if body == nil {
		return errNoBody
	}
	c.next = c.req.WithContext(c.ctx)
	c.next.Body, c.bodyOpen = body, true
	return nil
}

// send makes one attempt.
func (c *call) send() {
	t, req, ctx := c.transport, c.next, c.ctx
	if c.resp != nil {
		c.resp.Body.Close()
	}
	c.resp, c.err, c.next, c.bodyOpen = nil, nil, nil, false
	t.sent.Add(1)
	if c.claim.attempt > 1 {
		t.retried.Add(1)
	}
	if c.settings.stats != nil {
		c.settings.stats.attempts.Add(1)
	}

	var cancel context.CancelFunc
	if t.attemptTimeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, t.attemptTimeout)
		defer func() {
			if c.resp == nil {
				cancel()
			}
		}()
	}
	var w *wire
	if !c.idempotent() {
		w = new(wire)
		ctx = w.watch(ctx)
	}
	if cancel != nil || w != nil {
		req = req.WithContext(ctx)
	}

	resp, err := handOver(t.base, req)
	c.neverLeft = err != nil && w.neverLeft(err)
	switch {
	case err != nil:
		if c.err = err; resp != nil && resp.Body != nil {
			resp.Body.Close()
		}
	case resp == nil:
		c.err = errNoResponse
	default:
		if resp.Body == nil {
			resp.Body = http.NoBody
		}
		if resp.Request == nil || resp.Request == req {
			resp.Request = c.req // its context outlives the attempt
		}
		if c.resp = resp; cancel != nil {
			whenBodyEnds(resp, cancel)
		}
	}
}

// handOver leaves closing the request's body to base, unless that panics.
func handOver(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	returned := false
	defer func() {
		if !returned && req.Body != nil {
			req.Body.Close()
		}
	}()
	resp, err := base.RoundTrip(req)
	returned = true
	return resp, err
}

// wire watches whether a request that is not safe to repeat gets a connection.
type wire struct{ asked, connected atomic.Bool }

func (w *wire) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { w.asked.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { w.connected.Store(true) },
	})
}

// neverLeft reports whether the failed request surely did not reach the server. A
// dial error alone is no proof: net/http may have been sending it a second time.
func (w *wire) neverLeft(err error) bool {
	if w == nil || w.connected.Load() {
		return false
	}
	op, ok := errors.AsType[*net.OpError](err)
	return w.asked.Load() || ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// ending says how the attempt's claim is to be released.
func (c *call) ending() ending {
	switch {
	case c.neverLeft:
		return unsent
	case c.resp != nil && c.claim.plan.holdsBody:
		return replied
	default:
		return done
	}
}

// holdSlots frees the slots of UntilClose limits when the body or the context ends.
func (c *call) holdSlots(held *claim, shared *sharedGrant) {
	ctx := c.ctx
	free := sync.OnceFunc(func() {
		d := held.domain
		d.Lock()
		now := d.engine.clock.now()
		held.releaseLocked(now, closed)
		d.serve(now)
		d.Unlock()
		shared.settle(ctx, held, settlement{OnlySlots: true})
	})
	life, cancel := ctx, func() {}
	if timeout := c.transport.attemptTimeout; timeout > 0 && c.status() != http.StatusSwitchingProtocols {
		life, cancel = context.WithTimeout(ctx, timeout) // by then the body is dead, closed or not
	}
	stop := context.AfterFunc(life, free)
	whenBodyEnds(c.resp, func() {
		stop()
		cancel()
		free()
	})
}

// detach copies what releasing the claim's slots needs, as the claim is reused.
func (c *claim) detach() *claim {
	return &claim{
		domain: c.domain, load: c.load, weight: c.weight, plan: c.plan, marks: slices.Clone(c.marks),
		trip: &trip{taught: true},
	}
}

// whenBodyEnds calls f, perhaps more than once, when the body is read to its end
// or closed.
func whenBodyEnds(resp *http.Response, f func()) {
	if resp.Body == http.NoBody {
		f()
	} else if conn, ok := resp.Body.(io.Writer); ok {
		resp.Body = &watchedConn{watchedBody{resp.Body, f}, conn}
	} else {
		resp.Body = &watchedBody{resp.Body, f}
	}
}

// watchedConn is the body of a 101, which callers also write to.
type watchedConn struct {
	watchedBody
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass on a half-close.
func (c *watchedConn) CloseWrite() error {
	if conn, ok := c.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return fmt.Errorf("CloseWrite: %w", http.ErrNotSupported)
}

type watchedBody struct {
	io.ReadCloser
	ended func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.ended()
	return b.ReadCloser.Close()
}
