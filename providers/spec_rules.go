package providers

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/urlpath"
	"github.com/throttle/throttle/quota"
)

// condition picks the replies that a rule or a reading is about.
type condition struct {
	requests  *urlpath.Matcher[struct{}] // nil for any
	statuses  []int
	minStatus int // if there are no statuses
	tests     []valueTest
}

type valueTest struct {
	values func(*reply) []string
	want   *regexp.Regexp
}

func (b *builder) condition(field string, match []string, statuses []int, when map[string]Template) condition {
	c := condition{statuses: slices.Clone(statuses)}
	if len(match) > 0 {
		c.requests = new(urlpath.Matcher[struct{}])
	}
	for _, p := range b.patterns(field, match) {
		c.requests.Add(p, struct{}{})
	}
	for i, status := range statuses {
		if status < lowestStatus || status > highestStatus {
			b.failf(element(field+".status", i), "%d is not an HTTP status", status)
		}
	}
	// In reverse order headers come before the body, which then need not always be read.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(when))) {
		field := field + ".when." + name
		values, err := replyValues(strings.Trim(name, "{}"))
		b.check(field, err)
		_, err = regexp.Compile(string(when[name])) // alone, so that an error quotes only what was written
		b.check(field, err)
		want, err := regexp.Compile(`(?is)^(?:` + string(when[name]) + `)$`)
		b.check(field, err)
		if when[name] == "" {
			b.failf(field, `is empty: ".*" matches any value`)
		}
		if strings.Trim(name, "{}") == "status" && err == nil && len(statuses) == 0 {
			// It takes the place of the default, under which a test for 200 would never be reached.
			if c.statuses = statusesMatching(want); len(c.statuses) == 0 {
				b.failf(field, `matches no status: want a regular expression such as "5.."`)
			}
		}
		c.tests = append(c.tests, valueTest{values, want})
	}
	return c
}

const lowestStatus, highestStatus = 100, 999

func statusesMatching(want *regexp.Regexp) (statuses []int) {
	for status := lowestStatus; status <= highestStatus; status++ {
		if want.MatchString(strconv.Itoa(status)) {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

// concerns checks the status and the request. It is cheap, and allocates nothing.
func (c *condition) concerns(resp *http.Response) bool {
	if len(c.statuses) == 0 && resp.StatusCode < c.minStatus || len(c.statuses) > 0 && !slices.Contains(c.statuses, resp.StatusCode) {
		return false
	}
	if r := resp.Request; c.requests != nil && r != nil {
		_, ok := c.requests.Find(cmp.Or(r.Method, http.MethodGet), urlpath.Of(r.URL), new(urlpath.Match))
		return ok
	}
	return c.requests == nil
}

func (c *condition) fits(r *reply) bool {
	if !c.concerns(r.Response) {
		return false
	}
	for _, t := range c.tests {
		if !slices.ContainsFunc(t.values(r), func(v string) bool { return v != "" && t.want.MatchString(v) }) {
			return false
		}
	}
	return true
}

// rule is a [RuleSpec] that has been checked.
type rule struct {
	condition
	outcome    Outcome
	hasOutcome bool
	wait       func(*reply) time.Duration
	backoff    time.Duration
	reach      string
	limit      template[reply]
}

var outcomes = map[string]Outcome{"final": Final, "throttled": Throttled, "crowded": Crowded, "busy": Busy, "failed": Failed}

func (b *builder) rules(specs []RuleSpec, hasRoutes bool) []rule {
	rules := make([]rule, len(specs))
	for i, spec := range specs {
		field, r := element("rules", i), &rules[i]
		r.condition = b.condition(field, spec.Match, spec.Status, spec.When)
		r.minStatus = http.StatusBadRequest
		r.wait, r.limit = b.timeTemplate(field+".wait", spec.Wait), b.replyTemplate(field+".limit", spec.Limit)
		r.reach = strings.ToLower(spec.Reach)
		b.checkLabel(field+".limit", spec.Limit)

		adjusts := spec.Wait != "" || spec.Backoff != "" || spec.Reach != "" || spec.Limit != ""
		switch r.outcome, r.hasOutcome = outcomes[strings.ToLower(spec.Outcome)]; {
		case !r.hasOutcome && (spec.Outcome != "" || !adjusts):
			b.failf(field+".outcome", "want throttled, crowded, busy, failed or final, not %q", spec.Outcome)
		case r.hasOutcome && r.outcome == Final && adjusts:
			b.failf(field+".outcome", "a final reply has no wait, backoff, reach or limit")
		}
		if spec.Backoff != "" {
			if r.backoff = parseWait(spec.Backoff, nil); r.backoff <= 0 {
				b.failf(field+".backoff", `want a duration such as "30s", not %q`, spec.Backoff)
			}
		}
		switch {
		case !slices.Contains([]string{"", "call", "route", "model", "scope"}, r.reach):
			b.failf(field+".reach", "want call, route, model or scope, not %q", spec.Reach)
		case r.reach == "model" && !hasRoutes:
			b.failf(field+".reach", `nothing tells models apart: add a route with a key such as "{body.model}", or extend openai`)
		}
	}
	return rules
}

// firstFit returns nil if no rule fits.
func firstFit(rules []rule, r *reply) *rule {
	for i := range rules {
		if rules[i].fits(r) {
			return &rules[i]
		}
	}
	return nil
}

// apply changes the verdict that the reply would have without the rule.
func (r *rule) apply(v *Verdict, reply *reply, report *quota.Report) {
	switch {
	case r.hasOutcome && r.outcome == Final:
		hopeless(report)
		*v = Verdict{Gap: v.Gap, Quota: v.Quota}
	case r.hasOutcome && r.outcome != v.Outcome:
		*v = Verdict{Outcome: r.outcome, Wait: serverWait(report), Gap: v.Gap, Quota: v.Quota}
	}
	if v.Outcome == Final {
		return
	}
	if wait := r.wait(reply); wait != quota.Unknown {
		v.Wait, report.RetryAfter = wait, wait
	}
	if limit, _ := r.limit.fill(reply); label(limit) != "" {
		v.Limit = strings.Clone(limit)
	}
	v.Backoff = cmp.Or(r.backoff, v.Backoff)
	if r.reach != "" {
		v.WholeScope = r.reach == "scope"
	}
	if r.reach == "call" && (v.Outcome == Throttled || v.Outcome == Crowded) {
		v.Outcome, v.Wait = Busy, cmp.Or(v.Wait, v.Backoff)
	}
	if v.Outcome == Busy || v.Outcome == Crowded {
		// These pause no other call, though Okta, for one, reports a spent quota with them.
		dropSpent(report)
	}
}

// judge is the Judge function of a spec.
type judge struct {
	base     func(*http.Response, *quota.Report) Verdict // of the extended preset
	rules    []rule
	readings []reading
}

func (b *builder) judge(rules []RuleSpec, readings []ReadingSpec, api *API) func(*http.Response, *quota.Report) Verdict {
	if len(rules)+len(readings) == 0 {
		return api.Judge
	}
	j := &judge{base: api.Judge, rules: b.rules(rules, api.Route != nil), readings: b.readings(readings)}
	return j.judge
}

// concerns spares an ordinary success the allocation of a reply.
func (j *judge) concerns(resp *http.Response) bool {
	for i := range j.rules {
		if j.rules[i].concerns(resp) {
			return true
		}
	}
	return slices.ContainsFunc(j.readings, func(r reading) bool { return r.concerns(resp) })
}

func (j *judge) judge(resp *http.Response, report *quota.Report) Verdict {
	if !j.concerns(resp) {
		return j.base(resp, report)
	}
	r := &reply{Response: resp}
	var refill time.Duration // until the quota holds what the call needs
	for i := range j.readings {
		if !report.Cached && j.readings[i].fits(r) {
			refill = max(refill, j.readings[i].addTo(report, r))
		}
	}
	named := report.RetryAfter
	v := j.base(resp, report)
	if rule := firstFit(j.rules, r); rule != nil {
		if report.RetryAfter == quota.Unknown && rule.hasOutcome {
			report.RetryAfter = named // the base may have dropped it, as hopeless
		}
		rule.apply(&v, r, report)
	}
	if v.Outcome == Throttled && v.Wait == 0 {
		v.Wait = refill
	}
	return v
}
