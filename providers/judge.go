package providers

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/throttle/throttle/quota"
)

// statusEnhanceYourCalm is what some APIs sent before there was a 429.
const statusEnhanceYourCalm = 420

// DefaultJudge reads a reply as most APIs mean it.
//
//   - A 429 is [Throttled], unless its body names a billing error, which no wait cures.
//   - So is a 400, 403 or 420 that has a Retry-After, or that reports a spent quota
//     and speaks of a limit. Another error that happens to use the last unit is not.
//   - A 5xx other than 501 is [Failed], with the wait that the server asks for.
//   - Everything else is [Final].
//
// It never looks at the body of a success.
func DefaultJudge(resp *http.Response, report *quota.Report) Verdict {
	switch status := resp.StatusCode; {
	case status >= 100 && status < 400:
		return Verdict{}
	case status == http.StatusTooManyRequests:
		if mentions(string(ReplyBody(resp)), billingCodes...) {
			return permanent(report)
		}
		return throttled(report)
	case status == http.StatusBadRequest, status == http.StatusForbidden, status == statusEnhanceYourCalm:
		if report.RetryAfter != quota.Unknown || spent(report) && blamesLimit(resp) {
			return throttled(report)
		}
		return Verdict{}
	}
	// Not the request's context: the policy answers "no" once that is done.
	if retry, _ := retryablehttp.DefaultRetryPolicy(context.Background(), resp, nil); retry {
		return Verdict{Outcome: Failed, Wait: serverWait(report)}
	}
	return Verdict{}
}

// billingCodes are the error codes of OpenAI and Anthropic, which the many APIs
// that imitate them use too. Prose would not do: ordinary refusals often
// advertise a billing page.
var billingCodes = []string{
	"insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "spend_limit_reached",
	"organization_usage_limit_exceeded", "billing_hard_limit_reached", "billing_not_active",
}

// blamesLimit reports whether an error's body speaks of a limit. Where it says
// nothing at all, the spent quota is the best explanation, except of a 400.
func blamesLimit(resp *http.Response) bool {
	body := ReplyBody(resp)
	if resp.StatusCode == statusEnhanceYourCalm || len(body) == 0 && resp.StatusCode == http.StatusForbidden {
		return true
	}
	if mentions(string(body), "rate limit", "rate-limit", "rate_limit", "ratelimit", "too many requests", "throttl") {
		return true
	}
	// In a 400 these words are more likely about a parameter.
	return resp.StatusCode == http.StatusForbidden &&
		mentions(string(body), "quota", "limit exceeded", "limit_exceeded", "limit reached", "slow down")
}

// permanent is the verdict on a 429 that no wait cures. Its headers must pause nothing.
func permanent(report *quota.Report) Verdict {
	report.RetryAfter, report.Readings = quota.Unknown, report.Readings[:0]
	return Verdict{}
}

func throttled(report *quota.Report) Verdict {
	return Verdict{Outcome: Throttled, Wait: serverWait(report)}
}

func serverWait(report *quota.Report) time.Duration { return max(report.RetryAfter, 0) }

func spent(report *quota.Report) bool {
	return slices.ContainsFunc(report.Readings, func(r quota.Reading) bool { return r.Remaining == 0 })
}
