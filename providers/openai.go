package providers

import (
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/urlpath"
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
func OpenAI() Provider { return openAIPreset.api() }

var openAIPreset = preset{
	Spec: Spec{
		Name:   "openai",
		Source: "https://developers.openai.com/api/docs/guides/rate-limits",
		Hosts:  []string{"api.openai.com", ".api.openai.com", ".openai.azure.com"},
		Limits: map[string]string{OpenAIRequests: reportedCalls, OpenAITokens: reportedCost, OpenAIProjectTokens: reportedCost},
		Rules:  modelRules,
	},
	code: func() API { return API{Scope: openAIScope, Route: openAIRoute, Judge: openAIJudge} },
}

const (
	azureDeployment = "/**/openai/deployments/{deployment}/**"
	// azureTooLarge is the wait that Azure names for a prompt above the whole quota.
	azureTooLarge = 24 * time.Hour
)

var (
	openAIPaths = matcherOf(azureDeployment, "/**/fine_tuning/**", "/**")
	azurePaths  = matcherOf(azureDeployment, "/**/openai/v1/**")
)

// isAzure goes by more than the host, which may be a gateway's.
func isAzure(r *http.Request) bool {
	_, byPath := azurePaths.Find("", urlpath.Of(r.URL), new(urlpath.Match))
	host := r.URL.Hostname()
	isGroq := hasSuffixFold(host, ".groq.com") // which also serves /openai/v1
	return byPath && !isGroq || hasSuffixFold(host, ".azure.com") || header(r.Header, "Api-Key") != ""
}

// openAIJudge spaces calls to Azure, which checks its limit for a minute in slices
// of one or ten seconds that no header shows.
func openAIJudge(resp *http.Response, report *quota.Report) Verdict {
	v := DefaultJudge(resp, report)
	for i, r := range report.Readings {
		if r.Name == "images" {
			report.Readings[i].Unit = quota.UnitOwn // a call's cost is its tokens
		}
	}
	if resp.Request == nil || !isAzure(resp.Request) {
		return v
	}
	if v.Outcome == Throttled && v.Wait == azureTooLarge {
		return hopeless(report)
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
	var match urlpath.Match
	path := urlpath.Of(r.URL)
	if pattern, _ := openAIPaths.Find("", path, &match); pattern.Template == "/fine_tuning" {
		return resourceRoute(path) // it names a model, but does not run it
	}
	p := promptOf(r)
	if deployment := match.Values[0]; deployment != "" {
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
