package throttle

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
)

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
