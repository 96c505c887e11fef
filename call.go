package throttle

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/learn"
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
	transport *Transport
	ctx       context.Context
	req       *http.Request // the caller's, or a copy that can be replayed
	spool     *spool.Spool  // the request's body, if it came without GetBody
	settings  settings

	// Whose quota it spends, and on what. Others read these under the claim's lock.
	api   *api
	id    providers.Scope
	route providers.Route
	path  routes.Path // for an API without routes of its own
	load  meter.Load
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

	retry retryState
}

// callOf returns the call that one of a transport's own gates is asked about.
func callOf(c *sched.Claim) *call { return c.Owner.(*call) }

// calls holds no channel or timer, which must not outlive a synctest bubble.
var calls = sync.Pool{New: func() any { return new(call) }}

func (t *Transport) newCall(req *http.Request) *call {
	c := calls.Get().(*call)
	c.transport, c.ctx, c.req, c.next, c.bodyOpen = t, req.Context(), req, req, req.Body != nil
	return c
}

// classify finds out whose quota the request spends, and on what.
func (c *call) classify() (err error) {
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
	if c.api.Route != nil {
		c.route = c.api.Route(c.req)
	} else {
		c.route.Limits, c.path = c.api.all, routes.PathOf(c.req.Method, c.req.URL.Path)
	}

	cost := max(c.route.Cost, 1)
	if c.api.ignoresCost {
		cost = 1
	}
	if c.settings.hasCost {
		cost = c.settings.cost
	}
	c.load, err = loadOf(cost)
	output, _ := loadOf(max(c.route.Output, 1))
	c.load.Output = output.Cost
	return err
}

// reserve waits until the next attempt may be sent.
func (c *call) reserve() error {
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
		if err := c.waitForToken(); err != nil {
			return err
		}
	}
	return c.rewind()
}

// admit brings the next attempt to its lane, and reports whether that granted it at once.
func (c *call) admit() (granted bool, err error) {
	t := c.transport
	now, key := t.clock.Now(), scopeKey(c.api, c.id)
	t.sweepScopes(now)
	c.attempt++
	t.shards[key.Shard()].Do(func() {
		if c.scope == nil {
			c.scope = t.scopeFor(key, c.api, c.id)
			c.start(c, &c.scope.tenant, c.load, c.settings.priority)
		}
		c.Bound(c.ctx, now, c.settings.maxWaitOr(t.maxWait))
		if err = c.chooseLane(now); err == nil {
			granted = c.admitLocked(now, &c.lane.Lane)
		}
	})
	return granted, err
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

// judge reads the end of the attempt.
func (c *call) judge() {
	c.refused, c.verdict, c.report = false, providers.Verdict{}, quota.Report{RetryAfter: quota.Unknown, Readings: c.readings[:0]}
	if c.resp != nil {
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
	c.returned = true
	return c.resp, c.err
}

// giveUp ends a call whose next attempt cannot start. After an earlier attempt
// the caller gets what that gave, unless the context has ended.
func (c *call) giveUp(err error) (*http.Response, error) {
	if (c.resp != nil || c.err != nil) && c.ctx.Err() == nil {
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
	if c.returned {
		c.resp = nil // the caller closes it
	}
	c.dropReply()
	if c.lane != nil {
		c.locked(c.leaveLocked)
	}
	*c = call{}
	calls.Put(c)
}
