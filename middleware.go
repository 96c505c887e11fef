package throttle

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// Middleware returns a guard for handlers. Each request costs 1 against the key
// that keyOf gives it (one key for all, if keyOf is nil), with the priority of
// its context, and holds its concurrency slots until the handler returns.
//
// A request without room gets status 429, Retry-After and a line of text that
// names the limit; it does not wait. Every reply has X-RateLimit-Limit,
// -Remaining and -Reset for the rate with least left. Reset is the seconds until
// more than Remaining is available, rounded up; X-RateLimit-Reset-After gives it
// to the millisecond. X-RateLimit-Concurrent-Limit gives the slots, if limited. A
// store that is down and fails closed means status 503.
func (l *Limiter) Middleware(keyOf func(*http.Request) string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, req := r.Context(), new(guardedRequest)
			var key string
			if keyOf != nil {
				key = keyOf(r)
			}
			q := query{key: key, cost: 1, priority: settingsOf(ctx).priority, request: req}
			defer func() {
				if req.claim != nil {
					req.claim.end(ctx, sched.Done)
				}
			}()
			d := l.decide(ctx, l.now(), q, meterDecision{})
			req.setHeaders(w.Header())
			switch {
			case d.OK:
				next.ServeHTTP(w, r)
			case d.Err != nil:
				w.Header().Set("Retry-After", "1")
				http.Error(w, "rate limiter unavailable", http.StatusServiceUnavailable)
			default:
				w.Header().Set("Retry-After", wholeSeconds(d.RetryAfter))
				http.Error(w, fmt.Sprintf("rate limit exceeded: %s", d.Limit), http.StatusTooManyRequests)
			}
		})
	}
}

// guardedRequest is one request through the middleware.
type guardedRequest struct {
	claim            *claim
	limit, remaining int64 // of the tightest rate limit; limit is 0 if there is none
	reset            time.Duration
	slots            int64 // of the tightest concurrency limit, or 0
}

// readLimitsLocked reads the limits under the lock that decided.
func (req *guardedRequest) readLimitsLocked(now int64, c *claim, d *Decision) {
	*req = guardedRequest{claim: c, remaining: math.MaxInt64}
	if d.Err != nil {
		return
	}
	gates, p := c.Lane().Gates(), c.Priority()
	var tightest *limit.Gate
	for g := range limit.Among(gates) {
		left := g.Remaining(now)
		if g.Label == d.Limit {
			left = min(left, int64(d.Remaining)) // a store knows better
		}
		size, left := g.Capacity()-g.KeptFrom(p), max(left-g.KeptFrom(p), 0)
		switch {
		case g.Slots() && (req.slots == 0 || size < req.slots):
			req.slots = size
		case !g.Slots() && left < req.remaining:
			req.limit, req.remaining, tightest = size, left, g
		}
	}
	req.reset = d.RetryAfter
	for g := range limit.Among(gates) {
		if want := req.remaining + 1 + g.KeptFrom(p); !g.Slots() && want <= g.Capacity() {
			ready := g.Meter.ReadyAt(&g.Rule, now, 0, want)
			if ready == now && g == tightest && c.inStore.grant != nil {
				ready += nextUnit(g.Limit, now) // others spent it, and only the store knows when
			}
			req.reset = max(req.reset, time.Duration(ready-now))
		}
	}
}

// nextUnit is the longest that one more unit takes to come back, whoever spent it.
func nextUnit(l *limit.Limit, now int64) int64 {
	period := int64(l.Period)
	switch l.Algorithm {
	case meter.TokenBucket:
		return (period + l.Count - 1) / l.Count
	case meter.FixedWindow:
		return period - now%period
	default:
		return period
	}
}

// setHeaders sets the headers, unless a guard further out has set tighter ones.
func (req *guardedRequest) setHeaders(h http.Header) {
	if req.slots > 0 && float64(req.slots) < numberIn(h, "X-RateLimit-Concurrent-Limit") {
		h.Set("X-RateLimit-Concurrent-Limit", strconv.FormatInt(req.slots, 10))
	}
	left, outerLeft := float64(req.remaining), numberIn(h, "X-RateLimit-Remaining")
	if req.limit == 0 || left > outerLeft || left == outerLeft && req.reset.Seconds() < numberIn(h, "X-RateLimit-Reset-After") {
		return
	}
	h.Set("X-RateLimit-Limit", strconv.FormatInt(req.limit, 10))
	h.Set("X-RateLimit-Remaining", strconv.FormatInt(req.remaining, 10))
	h.Set("X-RateLimit-Reset", wholeSeconds(req.reset))
	// Rounding up from the next nanosecond keeps it from looking like whole seconds.
	ms := req.reset/time.Millisecond + 1
	h.Set("X-RateLimit-Reset-After", fmt.Sprintf("%d.%03d", ms/1000, ms%1000))
}

// numberIn returns a header's number, or infinity if it has none.
func numberIn(h http.Header, name string) float64 {
	if text := h.Get(name); text != "" { // parsing nothing would allocate an error
		if n, err := strconv.ParseFloat(text, 64); err == nil {
			return n
		}
	}
	return math.Inf(1)
}

func wholeSeconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}
