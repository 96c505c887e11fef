package providers

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/throttle/throttle/quota"
)

// Generic works with any API and assumes no limit: the transport learns them
// from quota headers and refusals. It uses [DefaultScope] and [DefaultJudge].
func Generic() Provider { return genericPreset.api() }

var genericPreset = preset{Spec: Spec{Name: "generic"}}

// when is short for a condition on one value.
func when(value string, alternatives ...string) map[string]Template {
	return map[string]Template{value: Template(strings.Join(alternatives, "|"))}
}

// hopelessPhrases mark a refusal that no wait cures, or none that a caller would sit
// out. They are codes and fixed wordings: ordinary refusals often mention billing too.
var hopelessPhrases = []string{
	// The billing codes of OpenAI and Anthropic, which the many APIs that imitate them use too.
	"insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "spend_limit_reached",
	"organization_usage_limit_exceeded", "billing_hard_limit_reached", "billing_not_active",

	"public_api_billing_limit_exceeded", "usagecapexceeded", // a month of Airtable or X
	"totalrequests limit exceeded",                                           // a day of Salesforce
	"request too large for",                                                  // one prompt is above the whole quota
	"extra usage is required", "requires extra usage", "require extra usage", // the plan does not cover Anthropic's long context
}

// commonRules hold on any host.
var commonRules = sync.OnceValue(func() []rule {
	b := builder{name: "generic"}
	rules := b.rules([]RuleSpec{
		// Google's daily quotas. Their refusals may name a wait of seconds all the same.
		{Outcome: "final", When: when("code", "dailyLimitExceeded(Unreg)?")},
		{Outcome: "final", When: when("body.error.details.#.violations.#.quotaId", ".*(PerDay|Daily).*")},
		{Outcome: "final", When: when("body.error.details.#.metadata.quota_limit", ".*(PerDay|Daily).*")},
		{Outcome: "final", When: when("body.error.details.#.violations.#.quotaValue", "0")},
		{Outcome: "final", When: when("body.error.message", `.*Quota exceeded.*\blimit: 0(\.?(\s.*)?|,.*)`)},
		{Outcome: "final", When: when("body.error.message", `Quota exceeded for .* limit '[^']* per day\b.*`)},

		// After another 5xx the code may be that of a service further on, and the call half done.
		{Outcome: "throttled", When: map[string]Template{"status": "4..|503|509", "code": `` +
			`(user_?)?rate[_-]?limit[_-]?exceeded|rate[_-]?limit(ed|_error|_reached)?|too[_-]?many[_-]?requests(Exception)?|` +
			`(Request|EC2)?Throttl(ed|ing)(Exception)?|ProvisionedThroughputExceededException|request_?limit_?exceeded|` +
			`BandwidthLimitExceeded|SlowDown|M_LIMIT_EXCEEDED`,
		}},
	}, false)
	if b.err != nil {
		panic(b.err) // a mistake in the lines above, which any test finds
	}
	return rules
})

// waitFields are where APIs put a wait: Discord, Telegram, Dropbox, Google,
// Kubernetes and others. Each is in seconds, unless it has a unit.
var waitFields = strings.Fields(`retry_after retryAfter retry-after retry_after_seconds retryAfterSeconds
	error.retry_after error.retryAfter error.retry_after_seconds error.retryAfterSeconds
	parameters.retry_after error.details.#.retryDelay details.retryAfterSeconds errors.#.extensions.retryAfter`)

var millisecondWaitFields = strings.Fields(`retry_after_ms retryAfterMs error.retry_after_ms error.retryAfterMs`)

// waitInFields returns the wait that a field of an error's body names, or [quota.Unknown].
func waitInFields(r *reply) time.Duration {
	body := r.document()
	if wait := first(body.fields(waitFields...)); wait != "" {
		return r.timeUntil(wait)
	}
	if wait := first(body.fields(millisecondWaitFields...)); wait != "" {
		return r.timeUntil(wait + "ms")
	}
	return quota.Unknown
}

var (
	// waitPhrase finds "try again in 1m3.5s", "wait 1 minute and 20 seconds" and
	// Gmail's "Retry after 2026-01-02T15:04:05.000Z".
	waitPhrase = regexp.MustCompile(`(?i)\b(?:(?:retry|try again|available) (?:in|after)|wait(?: for)?) ` +
		`(?:(\d{4}-\d\d-\d\dT[\d:.]+Z)|((?:[\d.]+ ?(?:ms|[hms]|(?:hour|hr|minute|min|(?:milli)?second|sec)s?)(?:,? (?:and )?)?)+))\b`)
	// waitPart cuts one part of such a phrase down to that of a Go duration.
	waitPart = regexp.MustCompile(`([\d.]+) ?(?:(m)illi)?(ms|[hms])[a-z, ]*`)
)

// waitInProse returns the wait that a refusal names in words, or [quota.Unknown].
// It is not for other errors, whose words may mean anything.
func waitInProse(r *reply) time.Duration {
	const maxProse = 2 << 10 // a message comes early, and searching a whole page takes milliseconds
	text := r.document().text
	found := waitPhrase.FindStringSubmatch(text[:min(len(text), maxProse)])
	if found == nil {
		return quota.Unknown
	}
	instant, length := found[1], strings.ToLower(found[2])
	return r.timeUntil(instant + waitPart.ReplaceAllString(length, "$1$2$3"))
}
