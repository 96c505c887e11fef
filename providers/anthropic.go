package providers

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/urlpath"
	"github.com/throttle/throttle/quota"
)

// The names of Anthropic's limits, which hold for each model. Replies give the
// figures. The first two mean the same as OpenAI's.
const (
	AnthropicRequests     = "requests"
	AnthropicTokens       = "tokens"
	AnthropicInputTokens  = "input-tokens"
	AnthropicOutputTokens = "output-tokens"
)

// anthropicTypicalOutput caps the estimate of an answer's tokens. Anthropic
// charges what is produced, and max_tokens is often set far above that.
const anthropicTypicalOutput = 1024

// Anthropic describes Anthropic's API. Each model has its own quota. A call's
// cost is its input tokens, estimated from the first 32 MiB of its body, less
// those that it can read from the prompt cache.
//
// Anthropic counts by organization. Use throttle.WithScope if several keys share one.
func Anthropic() Provider { return anthropicPreset.api() }

var anthropicPreset = preset{
	Spec: Spec{
		Name:   "anthropic",
		Source: "https://platform.claude.com/docs/en/api/rate-limits",
		Hosts:  []string{"api.anthropic.com"},
		Limits: map[string]string{
			AnthropicRequests: reportedCalls, AnthropicTokens: reportedCost,
			AnthropicInputTokens: reportedCost, AnthropicOutputTokens: reportedCost,
		},
		Rules: modelRules,
	},
	code: func() API {
		cache := new(promptCache)
		route := func(r *http.Request) Route { return anthropicRoute(r, cache) }
		return API{Scope: DefaultScope, Route: route, Judge: anthropicJudge}
	},
}

// anthropicPaths finds batches and count_tokens, which spend no model's quota.
var anthropicPaths = matcherOf("/**/messages/{resource}/**")

func anthropicRoute(r *http.Request, cache *promptCache) Route {
	var match urlpath.Match
	path := urlpath.Of(r.URL)
	if _, ok := anthropicPaths.Find("", path, &match); ok {
		return resourceRoute(match.Values[0])
	}
	body := promptBody(r)
	p := readPrompt(body)
	if p.model == "" {
		return resourceRoute(path)
	}
	route := modelRoute(p.model, AnthropicRequests, AnthropicTokens, AnthropicInputTokens, AnthropicOutputTokens)
	route.Cost, route.Output = p.input, min(p.maxOutput, anthropicTypicalOutput)
	if p.cached {
		route.Cost = max(p.input-cache.read(DefaultScope(r), p.model, body), 1)
	}
	return route
}

func anthropicJudge(resp *http.Response, report *quota.Report) Verdict {
	// "tokens" shows the tightest token limit. Where it repeats another, it must
	// not be charged again, and perhaps in the wrong unit.
	if i := slices.IndexFunc(report.Readings, func(r quota.Reading) bool { return r.Name == AnthropicTokens }); i >= 0 {
		tightest := report.Readings[i]
		if slices.ContainsFunc(report.Readings, func(r quota.Reading) bool {
			return (r.Name == AnthropicInputTokens || r.Name == AnthropicOutputTokens) && r.Limit == tightest.Limit
		}) {
			report.Readings = slices.Delete(report.Readings, i, i+1)
		}
	}
	for i := range report.Readings {
		r := &report.Readings[i]
		if r.Refill == quota.RefillSteadily && r.Window == quota.Unknown {
			r.Window = time.Minute
		}
		if strings.HasSuffix(r.Name, "tokens") {
			r.Remaining = anthropicTokensLeft(*r)
		}
	}
	return DefaultJudge(resp, report)
}

// anthropicTokensLeft returns the least that can be left of a count that was
// rounded to the nearest thousand. The time until the bucket is full, good to a
// second, often narrows it down.
func anthropicTokensLeft(r quota.Reading) int64 {
	const step = 1000
	if r.Remaining%step != 0 { // not rounded, or unknown
		return r.Remaining
	}
	least := max(r.Remaining-step/2, 0)
	if r.Limit <= 0 || r.Reset == quota.Unknown || r.Reset >= time.Minute {
		return least
	}
	byReset := int64(float64(r.Limit) * (time.Minute - r.Reset - time.Second).Minutes())
	if byReset-r.Remaining >= step/2 {
		return least // they disagree
	}
	return max(least, byReset)
}
