package fakeserver

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Dialect is a way of reporting quota in headers. Every dialect but [Silent] adds
// Retry-After to a refusal. Those with room for only one limit report the one that refused,
// or else the one with least remaining.
type Dialect string

// The dialects. Unless noted, a reset is the time at which remaining next rises, rounded up to whole seconds.
const (
	XRateLimit      Dialect = "x-ratelimit"       // X-RateLimit-Limit, -Remaining and -Reset, in seconds from now
	XRateLimitEpoch Dialect = "x-ratelimit-epoch" // the same, with the reset in Unix time
	IETF6           Dialect = "ietf-6"            // RateLimit-Limit, -Remaining, -Reset and -Policy
	IETF7           Dialect = "ietf-7"            // RateLimit: limit=9, remaining=4, reset=25
	IETF8           Dialect = "ietf-8"            // RateLimit: "name";r=4;t=25, for every limit (drafts 8 to 11)
	IETF12          Dialect = "ietf-12"           // RateLimit: "name";a=4;w=25, for every limit
	FullAgain       Dialect = "full-again"        // OpenAI's headers: the reset is a Go duration until the quota is full
	GitLab          Dialect = "gitlab"            // RateLimit-*, with the limit scaled to a minute and the reset in Unix time
	Shopify         Dialect = "shopify"           // X-Shopify-Shop-Api-Call-Limit: used/size, and a decimal Retry-After
	RetryAfterOnly  Dialect = "retry-after"       // nothing on successes
	Silent          Dialect = "silent"            // a bare 429
)

var dialects = []Dialect{
	XRateLimit, XRateLimitEpoch, IETF6, IETF7, IETF8, IETF12, FullAgain, GitLab, Shopify, RetryAfterOnly, Silent,
}

// Generic is an API of your own design. It answers any path with a small JSON object, and
// refuses with 429 or as Refusal says. All callers share one quota, unless [WithOwner] tells them apart.
type Generic struct {
	// Dialect defaults to XRateLimit.
	Dialect Dialect
	// Limits need distinct names. Without any, nothing is refused.
	// [Limit.Under] gives routes quotas of their own.
	Limits []Limit
	// Refusal words the refusals, for an API that does not send a plain 429.
	Refusal Refusal
}

// A Refusal is the reply of [Generic] to a request that a limit turns away. In its
// body and headers, {wait} stands for the whole seconds until there is room. The
// dialect's headers are sent too, so use [Silent] to leave out Retry-After.
type Refusal struct {
	// Status defaults to 429. It may be any from 200 to 599.
	Status int
	Header http.Header
	// Body is sent as JSON, unless Header has a Content-Type.
	Body string
}

func (g Generic) open() (api, []Limit) {
	g.Dialect, g.Limits = cmp.Or(g.Dialect, XRateLimit), slices.Clone(g.Limits)
	g.Refusal.Status, g.Refusal.Header = cmp.Or(g.Refusal.Status, http.StatusTooManyRequests), g.Refusal.Header.Clone()
	return g, g.Limits
}

func (g Generic) validate() error {
	if !slices.Contains(dialects, g.Dialect) {
		return fmt.Errorf("unknown dialect %q: use one of %q", g.Dialect, dialects)
	}
	if status := g.Refusal.Status; status < 200 || status > 599 {
		return fmt.Errorf("the refusal's status, %d, must lie between 200 and 599", status)
	}
	for i, l := range g.Limits {
		if err := l.validate(); err != nil {
			return err
		}
		if slices.ContainsFunc(g.Limits[:i], func(other Limit) bool { return other.name == l.name }) {
			return fmt.Errorf("two limits are named %q: tell them apart with Named", l.name)
		}
	}
	return nil
}

func (Generic) owner(*call) string { return "" }

func (g Generic) charges(c *call) []charge {
	var charges []charge
	longest := 0
	for _, l := range g.Limits {
		if len(l.prefix) < longest || !strings.HasPrefix(c.URL.Path, l.prefix) {
			continue
		}
		if len(l.prefix) > longest {
			longest, charges = len(l.prefix), charges[:0]
		}
		charges = append(charges, charge{name: l.name, cost: 1})
	}
	return charges
}

func (Generic) serve(*call) reply { return jsonReply(http.StatusOK, `{"ok":true}`) }

func (g Generic) refuse(c *call) reply {
	rep := g.plainRefusal(c)
	fill := strings.NewReplacer("{wait}", seconds(c.refusal.wait)).Replace
	if rep.status = g.Refusal.Status; g.Refusal.Body != "" {
		rep.body = fill(g.Refusal.Body)
		rep.header.Set("Content-Type", "application/json")
	}
	for name, values := range g.Refusal.Header {
		rep.header.Del(name)
		for _, value := range values {
			rep.header.Add(name, fill(value))
		}
	}
	return rep
}

func (g Generic) plainRefusal(c *call) reply {
	rep := jsonReply(http.StatusTooManyRequests, `{"error":"Too Many Requests"}`)
	wait := seconds(c.refusal.wait)
	switch g.Dialect {
	case Silent:
		return rep
	case Shopify:
		wait += ".0"
	case GitLab:
		rep = newReply(http.StatusTooManyRequests, "text/plain", "Retry later\n").
			with("Ratelimit-Resettime", c.rounded(c.refusal.wait).Format(http.TimeFormat))
	}
	return rep.with("Retry-After", wait)
}

func (g Generic) advertise(c *call, h http.Header) {
	r := tightest(c)
	size, remaining := strconv.Itoa(r.limit.capacity), strconv.Itoa(r.remaining)
	trio := func(prefix, suffix, size, reset string) {
		h.Set(prefix+"Limit"+suffix, size)
		h.Set(prefix+"Remaining"+suffix, remaining)
		h.Set(prefix+"Reset"+suffix, reset)
	}
	switch g.Dialect {
	case XRateLimit:
		trio("X-Ratelimit-", "", size, seconds(r.next))
	case XRateLimitEpoch:
		trio("X-Ratelimit-", "", size, c.epoch(r.next))
	case FullAgain:
		trio("X-Ratelimit-", "-Requests", size, millis(r.full).String())
	case GitLab:
		perMinute := (int64(r.limit.n)*int64(time.Minute) + int64(r.limit.per) - 1) / int64(r.limit.per)
		trio("Ratelimit-", "", strconv.FormatInt(perMinute, 10), c.epoch(r.next))
		h.Set("Ratelimit-Observed", strconv.Itoa(r.limit.capacity-r.remaining))
		h.Set("Ratelimit-Name", r.name)
	case Shopify:
		h.Set("X-Shopify-Shop-Api-Call-Limit", strconv.Itoa(r.limit.capacity-r.remaining)+"/"+size)
	case IETF6:
		trio("Ratelimit-", "", size, seconds(r.next))
		h.Set("Ratelimit-Policy", list(c, unnamedPolicy))
	case IETF7:
		h.Set("Ratelimit", "limit="+size+", remaining="+remaining+", reset="+seconds(r.next))
		h.Set("Ratelimit-Policy", list(c, unnamedPolicy))
	case IETF8, IETF12:
		format := "%q;r=%d;t=%s"
		if g.Dialect == IETF12 {
			format = "%q;a=%d;w=%s"
		}
		h.Set("Ratelimit", list(c, func(r *reading) string {
			return fmt.Sprintf(format, r.name, r.remaining, seconds(r.next))
		}))
		h.Set("Ratelimit-Policy", list(c, namedPolicy))
	}
}

// tightest returns the reading that matters most to the caller.
func tightest(c *call) *reading {
	if c.refusal != nil {
		return c.refusal
	}
	r := slices.MinFunc(c.readings, func(a, b reading) int {
		return cmp.Or(cmp.Compare(a.remaining, b.remaining), cmp.Compare(b.next, a.next))
	})
	return &r
}

func list(c *call, item func(*reading) string) string {
	items := make([]string, len(c.readings))
	for i := range c.readings {
		items[i] = item(&c.readings[i])
	}
	return strings.Join(items, ", ")
}

func unnamedPolicy(r *reading) string {
	return fmt.Sprintf("%d;w=%s", r.limit.n, seconds(r.limit.per))
}

func namedPolicy(r *reading) string {
	if r.limit.algorithm == concurrency {
		return fmt.Sprintf(`%q;q=%d;qu="concurrent-requests"`, r.name, r.limit.n)
	}
	return fmt.Sprintf("%q;q=%d;w=%s", r.name, r.limit.n, seconds(r.limit.per))
}
