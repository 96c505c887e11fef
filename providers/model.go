package providers

import (
	"strings"

	"github.com/throttle/throttle/internal/urlpath"
)

// modelRequests names the limit on calls, at OpenAI and Anthropic alike.
const modelRequests = "requests"

// modelRules read a reply of OpenAI or Anthropic. Their calls are POSTs without an
// idempotency key, so only those that were surely not processed are busy.
var modelRules = []RuleSpec{
	{When: when("header.X-Should-Retry", "false"), Outcome: "final"},
	{Status: []int{429}, When: when("body", ".*request too large.*"), Outcome: "final"},
	{Status: []int{429}, Reach: "model"},
	{When: when("header.X-Should-Retry", "true"), Outcome: "busy"},
	{Status: []int{529}, Outcome: "busy"},
	{Status: []int{503}, When: when("body", ".*overloaded.*"), Outcome: "busy"},
}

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
	for segment, rest := urlpath.Cut(path); segment != ""; segment, rest = urlpath.Cut(rest) {
		if segment != "openai" && urlpath.IsWord(segment) {
			resource = strings.Clone(segment)
			break
		}
	}
	return Route{Quota: resource, Limits: []Draw{{Name: modelRequests, Key: resource}}}
}
