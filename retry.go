package throttle

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/providers"
)

const (
	defaultAttempts, defaultFailures = learn.Attempts, 4
	defaultBase, defaultCap          = 500 * time.Millisecond, 30 * time.Second
)

// retryBudget is the retries after failures that a scope can afford. Each call
// earns a fraction of one, so an outage adds that fraction to the traffic.
type retryBudget float64

const initialBudget, maxBudget, earnedPerCall retryBudget = 50, 100, 0.12

// retryState is what a call's attempts have met so far.
type retryState struct {
	// unpaid is the retries after 503s that passed for refusals. If the call then
	// fails, they were the start of an outage, and the budget pays for them.
	unpaid retryBudget

	backOff backoff.BackOff
	delay   time.Duration // drawn for the last attempt
	again   bool          // another attempt is to follow

	failures, refusals int
	history            learn.History
	aside              time.Duration // to wait outside the queue after a refusal: see learn.StepAside
}

// countAttempt applies the bounds on attempts, and the scope's budget, to an
// attempt that has just ended.
func (c *call) countAttempt(now int64, change *learn.Change, budget *retryBudget) {
	r, most := &c.retry, c.transport.maxAttempts
	if c.attempt == 1 {
		*budget = min(*budget+earnedPerCall, maxBudget)
	}
	if !r.again {
		return
	}
	if c.refused || change.Tested {
		r.history, r.refusals = change.History, r.refusals+1
		if c.overloaded() {
			r.unpaid++
		}
		r.again = most == 0 && change.Advice != learn.GiveUp || c.attempt < most
		r.aside = time.Duration(max(change.BackAt-now, 0))
		return
	}
	if c.overloaded() {
		r.failures++
		*budget, r.unpaid = max(*budget-r.unpaid, -maxBudget), 0
	}
	// Refusals that the call has outlasted do not use up its default attempts.
	r.again = r.failures < cmp.Or(most, defaultFailures) && c.attempt < cmp.Or(most, defaultAttempts+r.refusals)
	// A pause that began while the attempt was out keeps its retry from adding load.
	if excused := c.verdict.Wait > 0 && change.WasPaused; r.again && c.overloaded() && !excused {
		if r.again = *budget >= 1; r.again {
			*budget--
		}
	}
}

// overloaded reports whether the attempt failed in a way that retries can worsen.
func (c *call) overloaded() bool {
	return c.err != nil || c.verdict.Outcome == providers.Failed ||
		c.verdict.Outcome == providers.Busy && c.status() >= http.StatusInternalServerError
}

// idempotent reports whether a request that arrived may be repeated.
func (c *call) idempotent() bool {
	switch c.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return c.route.Idempotent || hasIdempotencyKey(c.req.Header)
}

// hasIdempotencyKey ignores case, as generated clients fill the map directly.
func hasIdempotencyKey(h http.Header) bool {
	for name, values := range h {
		if len(values) > 0 && values[0] != "" && (strings.EqualFold(name, "Idempotency-Key") || strings.EqualFold(name, "X-Idempotency-Key")) {
			return true
		}
	}
	return false
}

// repeatable reports whether an attempt that did not succeed may be made again,
// and draws the delay.
func (c *call) repeatable() bool {
	t := c.transport
	if c.retry.backOff == nil {
		if t.backOff != nil {
			c.retry.backOff = t.backOff()
		}
		if isNil(c.retry.backOff) {
			c.retry.backOff = EqualJitter(defaultBase, defaultCap)
		}
		c.retry.backOff.Reset()
	}
	if t.backOff != nil || c.verdict.Outcome != providers.Throttled {
		c.retry.delay = c.retry.backOff.NextBackOff()
	}
	switch {
	case c.retry.delay == backoff.Stop, c.ctx.Err() != nil, !c.replayable():
		return false
	case c.err != nil:
		return (c.idempotent() || c.neverLeft) && transient(c.ctx, c.err)
	default:
		return c.verdict.Outcome != providers.Failed || c.idempotent()
	}
}

// transient reports whether an error of the base transport may pass.
func transient(ctx context.Context, err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if untrusted || notTLS || isRefusal(err) || errors.Is(err, errNoResponse) {
		return false
	}
	// The policy knows errors only as http.Client wraps them.
	retry, _ := retryablehttp.DefaultRetryPolicy(ctx, nil, &url.Error{Err: err})
	return retry
}

// planRetry says whether to try again, and how long to sleep before queueing. A
// pause needs no sleep: it is sat out in the queue, at the call's old place.
func (c *call) planRetry() (delay time.Duration, again bool) {
	if !c.retry.again || c.transport.calls.closed() {
		return 0, false
	}
	if !c.keepReply() {
		return 0, c.ctx.Err() != nil // then the queue reports that, in place of half a reply
	}
	switch v := &c.verdict; {
	case c.refused && v.Outcome != providers.Crowded:
		return c.retry.aside, true
	case v.Outcome == providers.Failed && v.Wait > 0 && (c.transport.backOff == nil || c.retry.delay <= v.Wait):
		return 0, true
	default:
		return max(c.retry.delay, jitterAbove(v.Wait)), true
	}
}
