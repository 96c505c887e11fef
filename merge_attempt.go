package throttle

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/revalidate"
	"github.com/throttle/throttle/internal/spool"
	"github.com/throttle/throttle/providers"
)

// maxSharedBodies bounds what the replies of shared attempts hold until their callers
// have their copies, apart from the first smallSharedBody bytes of each.
const maxSharedBodies, smallSharedBody = 64 << 20, 256 << 10

// sharedAttempt is one request that is sent for several calls. It has a goroutine and
// a context of its own, so that it goes on for as long as any of them wants it.
type sharedAttempt struct {
	number  int // among the leader's attempts
	ctx     context.Context
	cancel  context.CancelFunc
	callers atomic.Int64
	done    chan struct{}

	// How it ended, once done is closed.
	ended     bool // or else it panicked
	panic     any
	delay     time.Duration // before the next attempt
	last      bool          // the leader does not try again
	verdict   providers.Verdict
	err       error
	head      *http.Response // without a body
	body      *spool.Spool   // nil if it cannot be shared
	closeBody func() error   // of a last reply; it may be called twice
}

func newSharedAttempt(leader *call, callers int) *sharedAttempt {
	a := &sharedAttempt{number: leader.attempt, done: make(chan struct{})}
	a.ctx, a.cancel = context.WithCancel(context.WithoutCancel(leader.ctx))
	a.callers.Store(int64(callers))
	return a
}

// leave says that one caller needs the attempt no longer.
func (a *sharedAttempt) leave() {
	if a.callers.Add(-1) > 0 {
		return
	}
	a.cancel()
	select {
	case <-a.done:
		a.release()
	default: // run will
	}
}

func (a *sharedAttempt) release() {
	if a.closeBody != nil {
		_ = a.closeBody() // nobody is left to tell
	}
	if a.last && a.body != nil {
		a.body.Refund()
	}
}

// wait reports whether the attempt ends before ctx does. If not, the caller has left.
func (a *sharedAttempt) wait(ctx context.Context) bool {
	select {
	case <-a.done:
		return true
	case <-ctx.Done():
		a.leave()
		return false
	}
}

// lead sends the attempt, and reports whether the call is over.
func (c *call) lead(a *sharedAttempt) (done bool, err error) {
	ctx, req := c.ctx, c.req
	c.req = req.Clone(a.ctx) // a caller that has left may change its own
	c.ctx, c.next = a.ctx, c.req
	c.cached.lent.Add(1)
	go a.run(ctx, c, req)

	switch {
	case !a.wait(ctx):
		return true, contextError(ctx)
	case !a.ended:
		a.leave()
		panic(a.panic) // where the caller can recover from it
	case a.closeBody == nil:
		a.leave()
	default:
		c.resp.Body = a.newLeadersBody(ctx, c.resp.Body)
	}
	return a.last, nil
}

// run makes the attempt with the leader's call, and then gives that back its own
// context and request.
func (a *sharedAttempt) run(ctx context.Context, c *call, req *http.Request) {
	defer func() {
		a.panic = recover()
		c.close()
		if close(a.done); a.ctx.Err() != nil {
			a.release()
		}
	}()
	delay, again := c.try()
	if again {
		a.delay = delay
		a.keepFailure(c)
	} else {
		a.keepResult(c)
	}
	if c.ctx, c.req = ctx, req; c.resp != nil {
		c.resp.Request = req
	}
	if again {
		_ = c.meet(delay) // before the followers look for it; it cannot fail for a call that has a lane
	}
	a.ended = true
}

// keepFailure is for followers that turn out to have no time for another attempt.
func (a *sharedAttempt) keepFailure(c *call) {
	if a.verdict, a.err = c.verdict, c.err; c.kept != nil && c.kept.Whole() {
		a.head, a.body = headOf(c.resp), c.kept
	} else {
		c.dropReply() // the rest of it would not outlive the attempt's context
	}
}

func (a *sharedAttempt) keepResult(c *call) {
	// Trailers are not there until the body has been read.
	shareable := c.resp != nil && len(c.resp.Trailer) == 0 && !revalidate.IsStream(c.resp) && c.resp.ContentLength <= revalidate.MaxBody
	if c.resp != nil {
		c.revalidate()
	}
	if a.last, a.verdict, a.err = true, c.verdict, c.err; c.resp == nil {
		return
	}
	if a.head = headOf(c.resp); shareable {
		a.body = c.transport.cache.shared.NewSpool(c.resp.Body, revalidate.MaxBody)
		c.resp.Body = a.body.Reader()
	}
	a.closeBody, c.returned = sync.OnceValue(c.resp.Body.Close), true
}

func headOf(r *http.Response) *http.Response {
	return &http.Response{
		Status: r.Status, StatusCode: r.StatusCode, Proto: r.Proto, ProtoMajor: r.ProtoMajor, ProtoMinor: r.ProtoMinor,
		Header: r.Header.Clone(), ContentLength: r.ContentLength, TransferEncoding: slices.Clone(r.TransferEncoding),
		Close: r.Close, Uncompressed: r.Uncompressed, TLS: r.TLS,
	}
}

// leadersBody is the reply's body as it comes. Closing it leaves it to the followers.
type leadersBody struct {
	io.Reader
	ctx context.Context
	end func()
}

func (a *sharedAttempt) newLeadersBody(ctx context.Context, body io.Reader) *leadersBody {
	open, cancel := context.WithCancel(ctx)
	if a.body != nil {
		body = a.body.ReaderContext(open) // followers keep the request alive, so that would not end a Read
	}
	leave := sync.OnceFunc(a.leave)
	stop := context.AfterFunc(open, leave)
	return &leadersBody{Reader: body, ctx: ctx, end: func() {
		stop()
		cancel()
		leave()
	}}
}

func (b *leadersBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil {
		b.end()
		if !errors.Is(err, io.EOF) && b.ctx.Err() != nil {
			err = contextError(b.ctx)
		}
	}
	return n, err
}

func (b *leadersBody) Close() error {
	b.end()
	return nil
}

// follow takes the attempt's end for the call's own, and reports whether the call is
// over. If not, it has begun to wait for another attempt.
func (c *call) follow(a *sharedAttempt) (done bool, err error) {
	if !a.wait(c.ctx) {
		return true, contextError(c.ctx)
	}
	copied := a.ended && c.copyEnd(a)
	a.leave()
	if copied {
		c.attempt++
	}
	// A call that joined a retry has attempts left when the leader has none.
	succeeded := a.err == nil && a.verdict.Outcome == providers.Final
	if copied && a.last && (succeeded || c.attempt >= a.number) {
		c.countSaved(EventMerged, &c.transport.merged)
		return true, nil
	}
	c.cached.alone = a.last && !copied
	return false, c.meet(a.delay)
}

// copyEnd gives the call the attempt's error, or a reply of its own. It reports false
// for a body that is a stream, too large, too slow or cut short.
func (c *call) copyEnd(a *sharedAttempt) bool {
	if a.err == nil && (a.body == nil || !a.body.Wait(c.ctx, replyPatience) || !a.body.Whole()) {
		return false
	}
	c.dropReply()
	if c.verdict, c.err = a.verdict, a.err; a.err != nil {
		return true
	}
	c.resp = headOf(a.head)
	c.resp.Request, c.resp.Body = c.req, io.NopCloser(a.body.Reader())
	if c.settings.stats != nil {
		c.settings.stats.status.Store(int64(c.resp.StatusCode))
	}
	return true
}
