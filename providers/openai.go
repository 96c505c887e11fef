package providers

import (
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/quota"
)

// The names of OpenAI's limits, which hold for each model or deployment.
// Replies give the figures.
const (
	OpenAIRequests      = "requests"
	OpenAITokens        = "tokens"
	OpenAIProjectTokens = "project-tokens"
)

// OpenAI describes OpenAI's API, and Azure's edition of it. Each model, or each
// deployment, has its own quota. A call's cost is its tokens, estimated from the
// first 32 MiB of its body: the prompt, and the most that it may produce.
//
// OpenAI counts by organization and project. Use throttle.WithScope if several
// keys share them.
func OpenAI() Provider {
	return API{
		Name:  "openai",
		Hosts: []string{"api.openai.com", ".api.openai.com", ".openai.azure.com"},
		Limits: []quota.Limit{
			quota.Unlimited().PerCall().Named(OpenAIRequests),
			quota.Unlimited().Named(OpenAITokens),
			quota.Unlimited().Named(OpenAIProjectTokens),
		},
		Scope: openAIScope,
		Route: openAIRoute,
		Judge: openAIJudge,
	}
}

// openAIJudge also spaces calls to Azure, which checks its limit for a minute in
// slices of one or ten seconds that no header shows.
func openAIJudge(resp *http.Response, report *quota.Report) Verdict {
	v := modelJudge(resp, report)
	if r := resp.Request; r == nil || !strings.Contains(pathOf(r), "/openai/deployments/") && header(r.Header, "Api-Key") == "" {
		return v
	}
	for _, r := range report.Readings {
		if r.Name == OpenAIRequests && r.Limit > 0 && (r.Window > 0 || r.Refill == quota.RefillAtReset) {
			window := time.Minute
			if r.Window > 0 {
				window = r.Window
			}
			const margin = 1.04 // trips take unequal times
			v.Gap = time.Duration(margin * float64(window/time.Duration(r.Limit)))
		}
	}
	return v
}

func openAIScope(r *http.Request) Scope {
	s := DefaultScope(r)
	organization, project := header(r.Header, "Openai-Organization"), header(r.Header, "Openai-Project")
	if organization != "" || project != "" {
		s.Account += " " + organization + " " + project
	}
	return s
}

func openAIRoute(r *http.Request) Route {
	path := pathOf(r)
	if strings.Contains(path, "/fine_tuning/") { // names a model, but does not run it
		return resourceRoute(path)
	}
	p := promptOf(r)
	if _, rest, ok := strings.Cut(path, "/openai/deployments/"); ok {
		deployment, _ := cutSegment(rest)
		p.model = strings.Clone(deployment)
	}
	var route Route
	if p.model == "" {
		route = resourceRoute(path)
	} else {
		route = modelRoute(p.model, OpenAIRequests, OpenAITokens, OpenAIProjectTokens)
	}
	route.Cost = p.input + p.maxOutput*max(p.choices, 1)
	return route
}
