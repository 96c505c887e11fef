package throttle

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/spool"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// call is one RoundTrip, through all of its attempts.
type call struct {
	transport *Transport
	ctx       context.Context
	req       *http.Request // the caller's, or a copy that can be replayed
	spool     *spool.Spool  // the request's body, if it came without GetBody
	settings  settings
	api       *api
	id        providers.Scope

	claim claim
	trip  trip

	// The next attempt, and what it holds until it is sent.
	next     *http.Request
	bodyOpen bool
	reserved bool

	// The last attempt.
	resp      *http.Response
	err       error
	neverLeft bool
	returned  bool // the response is the caller's
	report    quota.Report
	readings  [4]quota.Reading
	verdict   providers.Verdict
	refused   bool // by the API's limiter, as the provider or the learner sees it

	retry retryState
}

// calls holds no channel or timer, which must not outlive a synctest bubble.
var calls = sync.Pool{New: func() any { return new(call) }}

func (t *Transport) newCall(req *http.Request) *call {
	c := calls.Get().(*call)
	c.transport, c.ctx, c.req, c.next, c.bodyOpen = t, req.Context(), req, req, req.Body != nil
	return c
}

// route finds out whose quota the request spends, and on what.
func (c *call) route() (err error) {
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
		c.trip.route = c.api.Route(c.req)
	} else {
		c.trip.route.Limits, c.trip.path = c.api.all, pathOf(c.req)
	}

	cost := max(c.trip.route.Cost, 1)
	if c.settings.hasCost {
		cost = c.settings.cost
	}
	c.claim.load, err = loadOf(cost)
	output, _ := loadOf(max(c.trip.route.Output, 1))
	c.claim.load.Output, c.claim.priority, c.claim.trip = output.Cost, c.settings.priority, &c.trip
	return err
}

// reserve waits until the next attempt may be sent.
func (c *call) reserve() error {
	if c.ctx.Err() != nil {
		return contextError(c.ctx)
	}
	t, cl := c.transport, &c.claim
	now := t.clock.now()
	cl.attempt++
	cl.bound(c.ctx, &t.engine, now, c.settings.maxWaitOr(t.maxWait))

	if c.trip.scope == nil {
		s := t.lockScope(now, c.api, c.id)
		c.trip.scope, cl.domain, cl.owner = s, s.domain, &s.owner
	} else {
		cl.domain.Lock()
	}
	ln := c.trip.laneFor(now, cl)
	if ln != nil {
		ln.admit(now, cl)
	}
	ready := cl.state == granted && cl.joined == 0 && t.store == nil
	cl.domain.Unlock()
	if ln == nil {
		return c.trip.err
	}

	c.reserved, c.next = true, cmp.Or(c.next, c.req)
	if !ready {
		if err := cl.acquire(c.ctx); err != nil {
			return err
		}
	}
	if t.outer != nil {
		if err := c.waitForOuter(); err != nil {
			return err
		}
	}
	return c.rewind()
}

// pause waits outside the queue until h ends, within the call's bounds.
func (c *call) pause(now int64, h hold) (err error) {
	if h.until <= now {
		return nil
	}
	t, cl := c.transport, &c.claim
	w := wait{claim: cl, seen: h}
	cl.bound(c.ctx, &t.engine, now, c.settings.maxWaitOr(t.maxWait))
	if h.until > cl.deadline || cl.deadline == never && h.until-now > maxStall {
		err = cl.refusal(ErrWaitTooLong, h)
		w.finish(c.ctx, err)
		return err
	}

	w.begin(c.ctx, now, now)
	w.timer = time.NewTimer(time.Duration(h.until - now))
	select {
	case <-w.timer.C:
	case <-c.ctx.Done():
		err = w.contextError(c.ctx)
	}
	cl.domain.Lock()
	waited := time.Duration(t.clock.now() - now)
	cl.waited += waited
	cl.domain.addWait(waited)
	cl.domain.Unlock()
	w.finish(c.ctx, err)
	return err
}

// judge reads the end of the attempt.
func (c *call) judge() {
	c.refused, c.verdict, c.report = false, providers.Verdict{}, quota.Report{RetryAfter: quota.Unknown, Readings: c.readings[:0]}
	if c.resp != nil {
		c.api.Parse(&c.report, c.resp.Header, time.Now())
		c.verdict = c.api.Judge(c.resp, &c.report)
		c.verdict.Wait = min(max(c.verdict.Wait, 0), learn.MaxPause)
	}
	c.retry.again = (c.err != nil || c.verdict.Outcome != providers.Final) && c.repeatable()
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
func (c *call) leaveLocked() {
	c.trip.lane.calls--
	c.trip.lane = nil
}

// close gives back whatever the call still holds, also after a panic.
func (c *call) close() {
	if c.bodyOpen {
		c.next.Body.Close()
	}
	if c.reserved {
		how := unsent
		if c.next == nil { // the base transport or the provider panicked
			how = done
		}
		c.claim.end(c.ctx, how)
	}
	if c.resp != nil && !c.returned {
		c.resp.Body.Close()
	}
	if d := c.claim.domain; c.trip.lane != nil {
		d.Lock()
		c.trip.lane.lastUsed = d.engine.clock.now()
		c.leaveLocked()
		d.Unlock()
	}
	*c = call{}
	calls.Put(c)
}
