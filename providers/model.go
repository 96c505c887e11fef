package providers

import (
	"net/http"
	"strings"

	"github.com/throttle/throttle/quota"
)

// modelRequests names the limit on calls, at OpenAI and Anthropic alike.
const modelRequests = "requests"

// statusOverloaded is Anthropic's status for a lack of capacity.
const statusOverloaded = 529

// modelRoute draws on one model's instance of each named limit.
func modelRoute(model string, names ...string) Route {
	route := Route{Quota: label(model), QuotaKey: model, Limits: make([]Draw, len(names))}
	switch {
	case strings.HasPrefix(model, "ft:"):
		route.Quota = "fine-tuned" // the name holds the owner's and an id
	case route.Quota == "":
		route.Quota = "model"
	}
	for i, name := range names {
		route.Limits[i] = Draw{Name: name, Key: model}
	}
	return route
}

// resourceRoute is for a call that names no model. It shares a quota with the
// other calls to its resource, such as "files".
func resourceRoute(path string) Route {
	resource := "other"
	for segment, rest := cutSegment(path); segment != ""; segment, rest = cutSegment(rest) {
		if segment != "openai" && isLowerName(segment) {
			resource = strings.Clone(segment)
			break
		}
	}
	return Route{Quota: resource, Limits: []Draw{{Name: modelRequests, Key: resource}}}
}

// modelJudge reads a reply of OpenAI or Anthropic. Their calls are POSTs without
// an idempotency key, so only those that were surely not processed are [Busy].
func modelJudge(resp *http.Response, report *quota.Report) Verdict {
	status, shouldRetry := resp.StatusCode, header(resp.Header, "X-Should-Retry")
	if status < http.StatusBadRequest || shouldRetry == "false" {
		return Verdict{}
	}
	says := func(phrase string) bool { return mentions(string(ReplyBody(resp)), phrase) }
	switch {
	case status == http.StatusTooManyRequests && says("request too large"):
		return permanent(report)
	case status == http.StatusTooManyRequests:
		return DefaultJudge(resp, report)
	case shouldRetry == "true", status == statusOverloaded, status == http.StatusServiceUnavailable && says("overloaded"):
		return Verdict{Outcome: Busy, Wait: serverWait(report)}
	}
	return DefaultJudge(resp, report)
}
