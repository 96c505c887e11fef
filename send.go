package throttle

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/sched"
)

var errNoResponse = errors.New("throttle: the base transport returned neither a response nor an error")

// send makes one attempt.
func (c *call) send() {
	t, req, ctx := c.transport, c.next, c.ctx
	c.dropReply()
	c.err, c.next, c.bodyOpen = nil, nil, false
	t.sent.Add(1)
	if c.attempt > 1 {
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
	var w *connWatch
	if !c.idempotent() {
		w = new(connWatch)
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

// connWatch watches whether a request that is not safe to repeat gets a connection.
type connWatch struct{ asked, connected atomic.Bool }

func (w *connWatch) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { w.asked.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { w.connected.Store(true) },
	})
}

// neverLeft reports whether the failed request surely did not reach the server. A
// dial error alone is no proof: net/http may have been sending it a second time.
func (w *connWatch) neverLeft(err error) bool {
	if w == nil || w.connected.Load() {
		return false
	}
	op, ok := errors.AsType[*net.OpError](err)
	return w.asked.Load() || ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// ending says how the attempt's claim is to be released.
func (c *call) ending() sched.Ending {
	switch {
	case c.neverLeft:
		return sched.Unused
	case c.resp != nil && anyLimit(c.Gates(), func(g *limit.Gate) bool { return g.UntilClose }):
		return sched.Open
	default:
		return sched.Done
	}
}
