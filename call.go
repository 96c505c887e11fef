package throttle

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/routes"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/spool"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// call is one RoundTrip, through all of its attempts.
type call struct {
	claim
	transport   *Transport
	ctx         context.Context
	req         *http.Request // the caller's, or a copy that can be replayed
	spool       *spool.Spool  // the request's body, if it came without GetBody
	settings    settings
	counted     bool // Shutdown waits for it
	conditional bool // see mayBeFree

	// Whose quota it spends, and on what. Others read these under the claim's lock.
	api   *api
	id    providers.Scope
	name  string // from WithScopeName
	route providers.Route
	path  routes.Path // for an API without routes of its own
	scope *scope
	lane  *routeLane

	// The next attempt, and what it holds until it is sent.
	next     *http.Request
	bodyOpen bool
	reserved bool
	token    *rate.Reservation // from the limiter of WithRateLimiter
	flight   flight

	// The last attempt.
	resp      *http.Response
	kept      *spool.Spool // its body, while the call is retried
	err       error
	neverLeft bool
	returned  bool // the response is the caller's
	report    quota.Report
	readings  [4]quota.Reading
	verdict   providers.Verdict
	refused   bool // by the API's limiter, as the provider or the learner sees it

	retry  retryState
	cached *cachedCall // nil unless WithCache applies
}

// callOf returns the call that one of a transport's own gates is asked about.
func callOf(c *sched.Claim) *call { return c.Owner.(*call) }

// calls holds no channel or timer, which must not outlive a synctest bubble.
var calls = sync.Pool{New: func() any { return new(call) }}

func (t *Transport) newCall(req *http.Request) *call {
	c := calls.Get().(*call)
	c.transport, c.ctx, c.req, c.next, c.bodyOpen = t, req.Context(), req, req, req.Body != nil
	c.counted = t.calls.enter()
	return c
}

// classify finds out whose quota the request spends, and on what.
func (c *call) classify() error {
	if c.req.URL == nil {
		return errors.New("throttle: the request has no URL")
	}
	t := c.transport
	c.settings, c.api = settingsOf(c.ctx), t.apiFor(c.req)
	c.makeReplayable()
	if t.scope != nil {
		c.id.Credential = t.scope(c.req)
	} else {
		c.id = c.api.Scope(c.req)
	}
	if t.scopeName != nil {
		c.name = t.scopeName(c.req)
	}
	if c.api.Route != nil {
		c.route = c.api.Route(c.req)
	} else {
		c.route.Limits, c.path = c.api.all, routes.PathOf(c.req.Method, c.req.URL.Path)
	}
	if t.cache != nil {
		c.useCache()
	}
	c.conditional = c.mayBeFree()
	_, err := loadOf(c.settings.cost)
	return err
}

// loadUnder is what the call takes from the given limits.
func (c *call) loadUnder(set *limitSet) meter.Load {
	cost := max(c.route.Cost, 1)
	if c.settings.hasCost {
		cost = c.settings.cost
	} else if set.ignoresCost {
		cost = 1
	}
	load, _ := loadOf(cost) // classify has checked it
	output, _ := loadOf(max(c.route.Output, 1))
	if load.Output = output.Cost; c.conditional {
		load.Conditional = 1
	}
	return load
}

// reserve waits until the next attempt may be sent.
func (c *call) reserve() error {
	c.attempt++
	for {
		if err := c.waitForTurn(); err != nil {
			return err
		}
		if t := c.transport; !t.paused.Load() && !t.calls.closed() {
			return c.rewind()
		}
		c.end(c.ctx, sched.Unused) // it was stopped while it asked the store or waited for a token
	}
}

func (c *call) waitForTurn() error {
	if c.ctx.Err() != nil {
		return contextError(c.ctx)
	}
	granted, err := c.admit()
	if err != nil {
		return err
	}
	c.reserved, c.next = true, cmp.Or(c.next, c.req)
	if !granted || c.transport.store != nil {
		if err := c.acquire(c.ctx); err != nil {
			return err
		}
	}
	if c.transport.rateGate != nil {
		return c.waitForToken()
	}
	return nil
}

// admit brings the next attempt to its lane, and reports whether that granted it at once.
func (c *call) admit() (granted bool, err error) {
	c.arrive(func(now int64) {
		if c.transport.calls.closed() {
			c.Refuse(now, ErrShutdown, stopped)
		} else if err = c.chooseLane(now); err == nil {
			c.takeMergePriority(now)
			granted = c.admitLocked(now, &c.lane.Lane)
		}
	})
	return granted, err
}

// arrive finds the call's scope, readies its claim for a wait, and calls f under the lock.
func (c *call) arrive(f func(now int64)) {
	t := c.transport
	now, key := t.clock.Now(), scopeKey(c.api, c.id)
	t.sweepScopes(now)
	t.shards[key.Shard()].Do(func() {
		if load := c.loadUnder(c.api.limits.Load()); c.scope == nil {
			c.scope = t.scopeFor(key, c)
			c.start(c, &c.scope.tenant, load, c.settings.priority)
		} else {
			c.SetLoad(now, load)
		}
		c.Bound(c.ctx, now, c.settings.maxWaitOr(t.maxWait))
		f(now)
	})
}

// delay waits outside the queue, for the reason that h gives.
func (c *call) delay(d time.Duration, h meter.Hold) error {
	if d <= 0 {
		return nil
	}
	now := c.transport.clock.Now()
	c.Bound(c.ctx, now, c.settings.maxWaitOr(c.transport.maxWait))
	h.Until = clock.Add(now, d)
	return c.sleep(c.ctx, h)
}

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

	if c.cached != nil {
		req = c.cached.Conditional(req)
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

// ending says how the attempt's claim is to be released. It needs the lock, under
// which SetLimits changes a gate's limit.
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

// judge reads the end of the attempt.
func (c *call) judge() {
	c.refused, c.verdict, c.report = false, providers.Verdict{}, quota.Report{RetryAfter: quota.Unknown, Readings: c.readings[:0]}
	if c.resp != nil {
		if c.settings.stats != nil {
			c.settings.stats.status.Store(int64(c.resp.StatusCode))
		}
		c.parse()
		c.verdict = c.api.Judge(c.resp, &c.report)
		c.verdict.Wait = min(max(c.verdict.Wait, 0), learn.MaxPause)
	}
	c.retry.again = (c.err != nil || c.verdict.Outcome != providers.Final) && c.repeatable()
}

// parse reads the reply's headers into the report.
func (c *call) parse() {
	switch h, now := c.resp.Header, time.Now(); {
	case c.api.Parse != nil:
		c.api.Parse(&c.report, h, now)
	case c.resp.StatusCode < http.StatusBadRequest:
		c.scope.parser.Parse(&c.report, h, now)
	default:
		c.report.Parse(h, now)
	}
}

func (c *call) status() int {
	if c.resp == nil {
		return 0
	}
	return c.resp.StatusCode
}

func (c *call) result() (*http.Response, error) {
	if c.cached != nil && c.resp != nil {
		c.revalidate()
	}
	c.returned = true
	return c.resp, c.err
}

// giveUp ends a call whose next attempt cannot start. After an earlier attempt
// the caller gets what that gave, unless the context has ended or Shutdown refused it.
func (c *call) giveUp(err error) (*http.Response, error) {
	if (c.resp != nil || c.err != nil) && c.ctx.Err() == nil && !errors.Is(err, ErrShutdown) {
		return c.result()
	}
	if isRefusal(err) {
		c.transport.refused.Add(1)
	}
	return nil, err
}

// leaveLocked tells the lane that the call is over.
func (c *call) leaveLocked(now int64) {
	c.lane.calls--
	c.lane.lastUsed, c.lane = now, nil
}

// close gives back whatever the call still holds, also after a panic.
func (c *call) close() {
	if c.cached != nil && c.cached.lent.Add(-1) >= 0 {
		return // whichever of the caller and a shared attempt is last closes the call
	}
	if c.bodyOpen {
		c.next.Body.Close()
	}
	if c.reserved {
		how := sched.Unused
		if c.next == nil { // the base transport or the provider panicked
			how = sched.Done
		}
		c.end(c.ctx, how)
	}
	if c.cached != nil && c.scope != nil {
		c.leaveMerge()
	}
	if c.returned {
		c.resp = nil // the caller closes it
	}
	c.dropReply()
	if c.lane != nil {
		c.locked(c.leaveLocked)
	}
	if c.counted {
		c.transport.calls.leave()
	}
	*c = call{}
	calls.Put(c)
}
