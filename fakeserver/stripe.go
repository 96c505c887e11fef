package fakeserver

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// The names of [Stripe]'s limits, with their defaults. Those for which Stripe publishes no
// figure are off until [WithLimits] gives them one.
const (
	StripeLive        = "live"         // 100 a second, over all endpoints
	StripeSandbox     = "sandbox"      // 25 a second, over all endpoints
	StripeEndpoint    = "endpoint"     // 25 a second for each method and route, whatever its ids
	StripeSearch      = "search"       // 20 a second, over all searches
	StripeFiles       = "files"        // 20 reads and 20 writes a second
	StripePayouts     = "payouts"      // 15 created a second
	StripeMeterEvents = "meter-events" // 1,000 a second, outside the live limit

	StripeConcurrency         = "concurrency"          // off
	StripeEndpointConcurrency = "endpoint-concurrency" // off
	StripeObjectLock          = "object-lock"          // off; writes to one object at a time, refused as lock_timeout
)

// maxReplays is how many idempotency keys a Stripe server remembers.
const maxReplays = 100_000

// Stripe imitates Stripe's API. Each key has its own quota, and one that contains "_live_" is
// in live mode. There are no quota headers and no Retry-After. A POST that repeats one of the
// last 100,000 idempotency keys gets the first reply again.
type Stripe struct {
	// FixedWindows enforces the rates as windows of a second, instead of as token buckets
	// that hold a second's worth. Stripe does not publish its algorithm.
	FixedWindows bool
}

const stripeLockTimeout = `{"error":{"type":"invalid_request_error","code":"lock_timeout",` +
	`"message":"This object cannot be accessed right now because another request is using it."}}`

// StripeLockTimeout is the 429 for a busy object, which does not come from a rate limiter.
func StripeLockTimeout(when Trigger) Fault {
	return Fault{
		When: when, Status: http.StatusTooManyRequests, Body: stripeLockTimeout,
		Header: http.Header{"Stripe-Should-Retry": {"true"}},
	}
}

func (s Stripe) open() (api, []Limit) {
	rate := func(name string, n int) Limit {
		if s.FixedWindows {
			return FixedWindow(n, time.Second).Named(name)
		}
		return TokenBucket(n, time.Second, n).Named(name)
	}
	return &stripeAPI{replays: map[replayKey]replay{}}, []Limit{
		rate(StripeLive, 100), rate(StripeSandbox, 25), rate(StripeEndpoint, 25), rate(StripeSearch, 20),
		rate(StripeFiles, 20), rate(StripePayouts, 15), rate(StripeMeterEvents, 1000),
		{name: StripeConcurrency}, {name: StripeEndpointConcurrency}, {name: StripeObjectLock},
	}
}

type stripeAPI struct {
	mu      sync.Mutex
	replays map[replayKey]replay
	order   []replayKey // oldest first
}

type replayKey struct{ owner, key string }

type replay struct {
	request [sha256.Size]byte
	body    string
	done    time.Time // the first request is in progress until then
}

func (*stripeAPI) owner(c *call) string {
	if user, _, ok := c.BasicAuth(); ok {
		return user
	}
	return c.credential("Authorization")
}

func (s *stripeAPI) live(c *call) bool { return strings.Contains(s.owner(c), "_live_") }

// A stripeRoute is a path taken apart.
type stripeRoute struct {
	template string // with stars for ids
	resource string // the first collection, such as "customers"
	id       string // of the member of that collection, if any
}

// stripeNamespaces lists the segments that come before a collection's name.
var stripeNamespaces = []string{
	"v1", "v2", "apps", "billing", "billing_portal", "checkout", "climate", "core", "entitlements",
	"financial_connections", "identity", "issuing", "radar", "reporting", "sigma", "tax", "terminal",
	"test_helpers", "treasury",
}

// parseStripeRoute goes by position, as collections and ids alternate: ids can be any text.
func parseStripeRoute(path string) stripeRoute {
	parts, first := segments(path), 0
	for first < len(parts)-1 && slices.Contains(stripeNamespaces, parts[first]) {
		first++
	}
	route := stripeRoute{resource: parts[first]}
	for i := first + 1; i < len(parts) && parts[i] != "search"; i += 2 {
		if route.id == "" {
			route.id = parts[i]
		}
		parts[i] = "*"
	}
	route.template = strings.Join(parts, "/")
	return route
}

func (s *stripeAPI) charges(c *call) []charge {
	route := parseStripeRoute(c.URL.Path)
	endpoint := c.Method + " " + route.template
	own := charge{name: StripeEndpoint, part: endpoint, cost: 1}
	switch {
	case strings.HasSuffix(endpoint, "/search"):
		own.name, own.part = StripeSearch, ""
	case route.resource == "files":
		own.name, own.part = StripeFiles, c.Method
	case endpoint == "POST v1/payouts":
		own.name = StripePayouts
	case route.resource == "meter_events":
		own.name = StripeMeterEvents
	}
	charges := []charge{own, {name: StripeConcurrency, cost: 1}, {name: StripeEndpointConcurrency, part: endpoint, cost: 1}}
	switch {
	case !s.live(c):
		charges = append(charges, charge{name: StripeSandbox, cost: 1})
	case own.name != StripeMeterEvents:
		charges = append(charges, charge{name: StripeLive, cost: 1})
	}
	if c.writes() && route.id != "" {
		charges = append(charges, charge{name: StripeObjectLock, part: route.id, cost: 1})
	}
	return charges
}

func (s *stripeAPI) serve(c *call) reply {
	body := stripeObject(c, s.live(c))
	key := replayKey{c.owner, c.Header.Get("Idempotency-Key")}
	if c.Method != http.MethodPost || key.key == "" {
		return jsonReply(http.StatusOK, body).with("Request-Id", c.id("req_"))
	}
	this := replay{sha256.Sum256(append([]byte(c.URL.Path+"?"), c.body...)), body, c.now.Add(c.linger)}
	first, repeated := s.remember(key, this)
	rep := jsonReply(http.StatusOK, first.body)
	switch {
	case !repeated:
	case first.request != this.request:
		rep = jsonReply(http.StatusBadRequest,
			`{"error":{"type":"idempotency_error","message":"This idempotency key was first used with other parameters."}}`)
	case c.now.Before(first.done):
		rep = jsonReply(http.StatusConflict,
			`{"error":{"type":"idempotency_error","code":"idempotency_key_in_use","message":"A request with this idempotency key is in progress."}}`).
			with("Stripe-Should-Retry", "true")
	default:
		rep = rep.with("Idempotent-Replayed", "true")
	}
	return rep.with("Request-Id", c.id("req_")).with("Idempotency-Key", key.key)
}

// remember stores r unless key is known, and returns what is stored under key.
func (s *stripeAPI) remember(key replayKey, r replay) (first replay, repeated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first, ok := s.replays[key]; ok {
		return first, true
	}
	if len(s.order) == maxReplays {
		delete(s.replays, s.order[0])
		s.order = s.order[1:]
	}
	s.replays[key], s.order = r, append(s.order, key)
	return r, false
}

func stripeObject(c *call, live bool) string {
	route := parseStripeRoute(c.URL.Path)
	kind := strings.TrimSuffix(route.resource, "s")
	switch {
	case strings.HasSuffix(route.template, "/search"):
		return `{"object":"search_result","data":[],"has_more":false,"url":` + quote(c.URL.Path) + `}`
	case !c.writes() && strings.HasSuffix(route.template, "s"):
		return `{"object":"list","data":[],"has_more":false,"url":` + quote(c.URL.Path) + `}`
	case route.id == "":
		route.id = c.id(kind[:min(3, len(kind))] + "_")
	}
	return fmt.Sprintf(`{"id":%s,"object":%s,"created":%d,"livemode":%t}`, quote(route.id), quote(kind), c.now.Unix(), live)
}

func (*stripeAPI) refuse(c *call) reply {
	reason := "endpoint-rate"
	switch c.refusal.name {
	case StripeObjectLock:
		return jsonReply(http.StatusTooManyRequests, stripeLockTimeout).with("Stripe-Should-Retry", "true")
	case StripeLive, StripeSandbox:
		reason = "global-rate"
	case StripeConcurrency:
		reason = "global-concurrency"
	case StripeEndpointConcurrency:
		reason = "endpoint-concurrency"
	}
	return jsonReply(http.StatusTooManyRequests,
		`{"error":{"type":"invalid_request_error","code":"rate_limit","message":"Request rate limit exceeded."}}`).
		with("Stripe-Rate-Limited-Reason", reason)
}

func (*stripeAPI) advertise(*call, http.Header) {}
