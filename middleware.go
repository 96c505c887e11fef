package throttle

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/throttle/throttle/internal/meter"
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
			ctx, v := r.Context(), new(visit)
			var key string
			if keyOf != nil {
				key = keyOf(r)
			}
			q := query{key: key, cost: 1, priority: settingsOf(ctx).priority, visit: v}
			defer func() {
				if v.claim != nil {
					v.claim.end(ctx, done)
				}
			}()
			d := l.decide(ctx, l.now(), q, glance{})
			v.describe(w.Header())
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

// visit is one request through the middleware.
type visit struct {
	claim            *claim
	limit, remaining int64 // of the tightest rate limit; limit is 0 if there is none
	reset            time.Duration
	slots            int64 // of the tightest concurrency limit, or 0
}

// note reads the limits under the lock that decided.
func (v *visit) note(now int64, c *claim, d Decision) {
	*v = visit{claim: c, remaining: math.MaxInt64}
	if d.Err != nil {
		return
	}
	limits := c.lane.plan.limits
	var tightest *limitGate
	for _, g := range limits {
		left := g.meter.Remaining(&g.Rule, now)
		if g.label == d.Limit {
			left = min(left, int64(d.Remaining)) // a store knows better
		}
		size, left := g.Capacity()-g.headroom(c.priority), max(left-g.headroom(c.priority), 0)
		switch {
		case g.Algorithm == meter.Concurrency && (v.slots == 0 || size < v.slots):
			v.slots = size
		case g.Algorithm != meter.Concurrency && left < v.remaining:
			v.limit, v.remaining, tightest = size, left, g
		}
	}
	v.reset = d.RetryAfter
	for _, g := range limits {
		if want := v.remaining + 1 + g.headroom(c.priority); g.Algorithm != meter.Concurrency && want <= g.Capacity() {
			ready := g.meter.ReadyAt(&g.Rule, now, 0, want)
			if ready == now && g == tightest && c.shared != nil {
				ready += g.nextUnit(now) // others spent it, and only the store knows when
			}
			v.reset = max(v.reset, time.Duration(ready-now))
		}
	}
}

// nextUnit is the longest that one more unit takes to come back, whoever spent it.
func (l *limit) nextUnit(now int64) int64 {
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

// describe sets the headers, unless a guard further out has set tighter ones.
func (v *visit) describe(h http.Header) {
	if v.slots > 0 && float64(v.slots) < numberIn(h, "X-RateLimit-Concurrent-Limit") {
		h.Set("X-RateLimit-Concurrent-Limit", strconv.FormatInt(v.slots, 10))
	}
	left, outerLeft := float64(v.remaining), numberIn(h, "X-RateLimit-Remaining")
	if v.limit == 0 || left > outerLeft || left == outerLeft && v.reset.Seconds() < numberIn(h, "X-RateLimit-Reset-After") {
		return
	}
	h.Set("X-RateLimit-Limit", strconv.FormatInt(v.limit, 10))
	h.Set("X-RateLimit-Remaining", strconv.FormatInt(v.remaining, 10))
	h.Set("X-RateLimit-Reset", wholeSeconds(v.reset))
	// Rounding up from the next nanosecond keeps it from looking like whole seconds.
	ms := v.reset/time.Millisecond + 1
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
