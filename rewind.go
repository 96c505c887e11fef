package throttle

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/throttle/throttle/internal/spool"
)

const (
	// maxRequestBuffer is the largest body without GetBody that can be sent again.
	maxRequestBuffer = 256 << 10
	// requestPatience is how long such a body may take before it counts as a stream.
	requestPatience = 100 * time.Millisecond
)

var errNoBody = errors.New("throttle: GetBody returned neither a body nor an error")

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// makeReplayable reads ahead in a body that has no GetBody. A small one gets
// one; a larger one goes out as a stream, once.
func (c *call) makeReplayable() {
	req := c.req
	if !hasBody(req) || req.GetBody != nil || req.ContentLength > maxRequestBuffer {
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
	return !hasBody(req) || req.GetBody != nil
}

// rewind gives a retry a body of its own.
func (c *call) rewind() error {
	if c.claim.attempt == 1 || !hasBody(c.req) {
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
