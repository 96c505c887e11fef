package throttle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/revalidate"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/spool"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// WithCache keeps replies that have an ETag or a Last-Modified, and makes later GETs
// for them conditional. After a 304 the caller gets an ordinary 200, with the stored
// body and the new headers. Every call is put to the server, so none is stale.
//
// Identical GETs of one scope that wait together leave as one request, at the highest
// priority among them, and each caller gets a reply of its own. None joins a request
// that has been sent. Each keeps its own context and maximum wait.
//
// The cache cannot see a credential that the base transport adds. If that differs from
// call to call, tell the callers apart with [WithScope], or they may get each other's replies.
//
// A request with a condition, range or no-store of its own passes untouched, and so
// does a stream. A body above 8 MiB is neither kept nor shared. A cache that fails
// causes a miss and a log line, at most one a minute, and never fails a call.
func WithCache(store *etag.Cache) Option {
	return option(func(c *config) error {
		switch {
		case store == nil:
			return errors.New("WithCache: the cache is nil")
		case store.MaxBytes() <= 0:
			return fmt.Errorf("WithCache: the cache's bound, %d bytes, is not positive", store.MaxBytes())
		}
		c.cache = &cache{
			Cache: revalidate.New(store), failures: rate.NewLimiter(rate.Every(time.Minute), 1),
			shared: spool.Budget{Total: maxSharedBodies, Exempt: smallSharedBody},
		}
		return nil
	})
}

// cache is what [WithCache] adds to a transport.
type cache struct {
	*revalidate.Cache
	failures *rate.Limiter // for the log: a full disk fails every call
	shared   spool.Budget
}

// cachedCall is what it adds to a call.
type cachedCall struct {
	*revalidate.Exchange
	membership

	follows bool         // it has joined another call's merge, and has yet to wait for that
	alone   bool         // it has met a reply that could not be shared
	lent    atomic.Int32 // to shared attempts, each of which closes the call once more
}

// useCache starts the call's exchange with the cache, unless it must pass untouched.
func (c *call) useCache() {
	if c.route.NoCache || !revalidate.Applies(c.req) {
		return
	}
	t, ctx := c.transport, c.ctx // the body may be read after the call has ended
	c.cached = &cachedCall{Exchange: t.cache.Begin(c.req, revalidate.About{
		Owner: fmt.Sprintf("%+q %+q", c.id.Credential, c.id.Account), PageSizes: c.api.PageSizes,
		Failed: func(err error) { t.cacheFailed(ctx, err) },
	})}
	c.cached.identity = c.cached.Identity()
}

func (t *Transport) cacheFailed(ctx context.Context, err error) {
	if t.cache.failures.Allow() {
		cmp.Or(t.logger, slog.Default()).WarnContext(ctx, "throttle: the cache failed, going on without it", "error", err)
	}
}

// revalidate hands the call's last reply to the cache. Only then does a 304 become a
// 200: the provider and the learner have seen what the server really sent.
func (c *call) revalidate() {
	if c.verdict.Outcome == providers.Final && c.cached.Finish(c.ctx, c.resp) {
		c.countSaved(EventRevalidated, &c.transport.revalidated)
	}
}

func (c *call) countSaved(kind EventKind, count *atomic.Int64) {
	count.Add(1)
	if hook := c.transport.hook; hook != nil {
		hook(c.ctx, c.event(kind))
	}
}

// mayBeFree reports whether the request could get a 304 that the API does not charge,
// be the condition the cache's or the caller's. Only spacing needs to know that in
// advance, so without it the cache is not asked.
func (c *call) mayBeFree() bool {
	switch {
	case !c.api.FreeNotModified || !c.api.learning.Spread:
		return false
	case c.cached != nil:
		return c.cached.Stored()
	default:
		return c.req.Header.Get("If-None-Match") != "" || c.req.Header.Get("If-Modified-Since") != ""
	}
}

// wasFree reports whether the attempt got one. It looks for the credential in the
// request as it was sent, since the base transport may add it.
func (c *call) wasFree() bool {
	return c.api.FreeNotModified && c.status() == http.StatusNotModified && c.api.Scope(c.resp.Request).Credential != ""
}

// refundedLimits returns the limits that a free attempt gets back: those that stand
// for a reported quota, by having its name.
func (c *call) refundedLimits(reply *learn.Reply) (gates []sched.Gate, names []string) {
	if !reply.Free {
		return nil, nil
	}
	for g := range limit.Among(c.Gates()) {
		if g.Name != "" && !g.Slots() && slices.ContainsFunc(reply.Readings, func(r quota.Reading) bool { return r.Name == g.Name }) {
			gates, names = append(gates, g), append(names, g.Name)
		}
	}
	return gates, names
}
