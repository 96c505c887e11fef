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
//   - An error whose body shows that no wait cures it, such as a billing error or
//     a spent daily quota, is [Final] and pauses nothing.
//   - A 429 is [Throttled]. So is a 4xx or a 503 with a well-known throttling code,
//     such as Google's userRateLimitExceeded or AWS's ThrottlingException.
//   - So is a 4xx that names a wait, in a header or in its body, but for a 413.
//   - So is a 400, 403 or 420 that reports a spent quota and speaks of a limit.
//     Another error that happens to use the last unit is not.
//   - A 5xx other than 501 is [Failed], with the wait that the server asks for.
//   - Everything else is [Final].
//
// It never looks at the body of a success.
func DefaultJudge(resp *http.Response, report *quota.Report) Verdict {
	if resp.StatusCode >= 100 && resp.StatusCode < 400 || isPlainMistake(resp, report) {
		return Verdict{}
	}
	r := &reply{Response: resp}
	if mentions(r.document().text, hopelessPhrases...) {
		return hopeless(report)
	}
	if report.RetryAfter == quota.Unknown && !report.Cached {
		// Some APIs put a wait of 0 in every error.
		if wait := waitInFields(r); wait > 0 || resp.StatusCode == http.StatusTooManyRequests {
			report.RetryAfter = wait
		}
	}
	v := Verdict{Outcome: outcomeOfStatus(resp, report)}
	if v.Outcome != Final {
		v.Wait = serverWait(report)
	}
	if rule := firstFit(commonRules(), r); rule != nil {
		rule.apply(&v, r, report)
	}
	if v.Outcome == Throttled && report.RetryAfter == quota.Unknown && !report.Cached {
		report.RetryAfter = waitInProse(r)
		v.Wait = serverWait(report)
	}
	return v
}

// isPlainMistake reports whether the status blames the request, so that the body
// need not be read. A wait in the headers casts doubt on that, unless quota is
// left: some servers send Retry-After with every reply.
func isPlainMistake(resp *http.Response, report *quota.Report) bool {
	switch resp.StatusCode {
	case http.StatusRequestEntityTooLarge:
		return true // whatever wait it names, it will be as large then
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone:
		return report.RetryAfter <= 0 || len(report.Readings) > 0 && !spent(report)
	}
	return false
}

func outcomeOfStatus(resp *http.Response, report *quota.Report) Outcome {
	switch status := resp.StatusCode; {
	case status == http.StatusTooManyRequests:
		return Throttled
	case status == http.StatusBadRequest, status == http.StatusForbidden, status == statusEnhanceYourCalm:
		if report.RetryAfter != quota.Unknown || spent(report) && blamesLimit(resp) {
			return Throttled
		}
		return Final
	case status >= 400 && status < 500 && report.RetryAfter > 0:
		return Throttled
	}
	// Not the request's context: the policy answers "no" once that is done.
	if retry, _ := retryablehttp.DefaultRetryPolicy(context.Background(), resp, nil); retry || report.RetryAfter > 0 {
		return Failed
	}
	return Final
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

// hopeless is the verdict on a refusal that no wait cures. It must pause nothing.
func hopeless(report *quota.Report) Verdict {
	report.RetryAfter = quota.Unknown
	dropSpent(report)
	return Verdict{}
}

func dropSpent(report *quota.Report) {
	report.Readings = slices.DeleteFunc(report.Readings, func(r quota.Reading) bool { return r.Remaining == 0 })
}

func serverWait(report *quota.Report) time.Duration { return max(report.RetryAfter, 0) }

func spent(report *quota.Report) bool {
	return slices.ContainsFunc(report.Readings, func(r quota.Reading) bool { return r.Remaining == 0 })
}
