package throttle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/internal/spool"
)

const (
	// defaultRequestBuffer is the largest body without GetBody that can be sent again,
	// unless WithRequestBuffer says otherwise, up to maxRequestBuffer.
	defaultRequestBuffer, maxRequestBuffer = 256 << 10, 1 << 30
	// requestPatience is how long such a body may take before it counts as a stream.
	requestPatience = 100 * time.Millisecond

	// maxReplyBuffer is the largest reply that is kept while its call is retried.
	maxReplyBuffer = 1 << 20
	// replyPatience is how long such a reply's body may take.
	replyPatience = 10 * time.Second
	// maxKeptReplies bounds what all such replies of a transport hold, apart from
	// the first smallReply bytes of each. So large ones cannot crowd out the usual
	// error message, which costs less than the goroutine that waits with it.
	maxKeptReplies, smallReply = 32 << 20, 4 << 10
)

var errNoBody = errors.New("throttle: GetBody returned neither a body nor an error")

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// makeReplayable reads ahead in a body that has no GetBody. A small one gets
// one; a larger one goes out as a stream, once.
func (c *call) makeReplayable() {
	req, limit := c.req, c.transport.requestBuffer
	if !hasBody(req) || req.GetBody != nil || req.ContentLength > int64(limit) {
		return
	}
	c.spool = spool.New(req.Body, limit)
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
	return !hasBody(req) || req.GetBody != nil
}

// rewind gives a retry a body of its own.
func (c *call) rewind() error {
	if c.attempt == 1 || !hasBody(c.req) {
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

// keepReply reads the reply into memory, which frees its connection and lets the
// caller have it if no later attempt is made. It reports false for a reply that is
// too large or too slow for that, and so must go to the caller now.
func (c *call) keepReply() bool {
	if c.resp == nil || c.resp.Body == http.NoBody {
		return true
	}
	if c.resp.ContentLength > maxReplyBuffer {
		return false
	}
	c.kept = c.transport.keptReplies.NewSpool(c.resp.Body, maxReplyBuffer)
	c.resp.Body = c.kept.Reader()
	return c.kept.Wait(c.ctx, replyPatience) || c.kept.OverBudget()
}

// willWait gives up a reply that there was no room to keep, rather than hold its
// connection through a wait. Until then the caller could still have had it whole.
func (c *call) willWait() {
	c.refuseIfShutDown()
	if c.cached != nil {
		c.locked(c.reviewMerge)
	}
	if c.kept != nil && c.kept.OverBudget() {
		c.dropReply()
	}
}

// dropReply closes the last attempt's reply, if the call has one.
func (c *call) dropReply() {
	if c.kept != nil {
		c.kept.Refund()
	}
	resp := c.resp
	if c.resp, c.kept = nil, nil; resp != nil {
		resp.Body.Close()
	}
}

// holdSlots frees the slots of UntilClose limits when the body or the context ends.
func (c *call) holdSlots(shared *sharedGrant) {
	// The call is used again long before that, so the slots get a claim of their own.
	ctx, held := c.ctx, &claim{Claim: c.Remainder(), tenant: c.tenant, inStore: c.inStore}
	held.Owner = held
	free := sync.OnceFunc(func() {
		held.locked(func(now int64) { held.Release(now, sched.Closed) })
		shared.settle(ctx, held.engine(), share.Settlement{OnlySlots: true})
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
