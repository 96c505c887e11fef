package providers

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/quota"
)

// The names of GitHub's primary limits, one for each resource. Replies give the figures.
const (
	GitHubCore                = "core"
	GitHubSearch              = "search"
	GitHubCodeSearch          = "code_search"
	GitHubGraphQL             = "graphql"
	GitHubAuditLog            = "audit_log"
	GitHubCodeScanningUpload  = "code_scanning_upload"
	GitHubDependencySBOM      = "dependency_sbom"
	GitHubDependencySnapshots = "dependency_snapshots"
	GitHubIntegrationManifest = "integration_manifest"
	GitHubSCIM                = "scim"
)

// The names of GitHub's secondary limits, which no reply reports.
const (
	GitHubConcurrency      = "github-concurrency"        // 100 calls at once
	GitHubPoints           = "github-points"             // 900 a minute for each REST endpoint
	GitHubGraphQLPoints    = "github-graphql-points"     // 2,000 a minute
	GitHubContentPerMinute = "github-content-per-minute" // 80 calls that create content
	GitHubContentPerHour   = "github-content-per-hour"   // 500 of them
)

const (
	githubReadPoints  = 1
	githubWritePoints = 5
	githubResetMargin = time.Second // calls made right at a reset are still refused
	githubBackoff     = time.Minute // documented, for a refusal that names no time
)

// GitHub describes GitHub's REST and GraphQL APIs, also on an enterprise host.
// A call's cost is its points: 1 for a read or a query, 5 for a write or a mutation.
//
// GitHub counts by user or installation, which a token does not show. Use
// throttle.WithScope if one owner has several tokens, or tokens that rotate.
func GitHub() Provider { return githubPreset.api() }

var githubPreset = preset{
	Spec: Spec{
		Name:   "github",
		Source: "https://docs.github.com/en/rest/using-the-rest-api/rate-limits-for-the-rest-api",
		Hosts:  []string{"api.github.com", "uploads.github.com", ".ghe.com"},
		Limits: map[string]string{
			GitHubConcurrency:      "100 concurrent",
			GitHubPoints:           "900/m until-reply",
			GitHubGraphQLPoints:    "2000/m until-reply",
			GitHubContentPerMinute: "80/m per-call until-reply",
			GitHubContentPerHour:   "500/h per-call until-reply",

			GitHubCore: reportedCalls, GitHubSearch: reportedCalls, GitHubCodeSearch: reportedCalls,
			GitHubGraphQL: reportedCalls, GitHubAuditLog: reportedCalls, GitHubCodeScanningUpload: reportedCalls,
			GitHubDependencySBOM: reportedCalls, GitHubDependencySnapshots: reportedCalls,
			GitHubIntegrationManifest: reportedCalls, GitHubSCIM: reportedCalls,
		},
		FreeNotModified: true,
		PageSizes:       []int{30, 50, 100}, // 50 is for notifications
	},
	code: func() API { return API{Scope: githubScope, Route: githubRoute, Judge: githubJudge} },
}

func githubScope(r *http.Request) Scope {
	s := Scope{Host: hostOf(r.URL), Credential: authorizationOwner(header(r.Header, "Authorization"))}
	if s.Credential == "" {
		s.Credential = urlOwner(r.URL)
	}
	if domain, ok := strings.CutPrefix(s.Host, "uploads."); ok {
		s.Host = "api." + domain
	}
	return s
}

func githubRoute(r *http.Request) Route {
	endpoint, below := findGitHubEndpoint(r)
	if endpoint.template == githubGraphQLPath {
		return githubGraphQLRoute(r)
	}
	route := endpoint.route(methodOf(r), below)
	route.NoCache = endpoint.template == githubRateLimitPath
	return route
}

func githubJudge(resp *http.Response, report *quota.Report) Verdict {
	for i := range report.Readings {
		if r := &report.Readings[i]; r.Reset != quota.Unknown {
			r.Reset = max(r.Reset, r.Reset+githubResetMargin) // max, in case the sum overflows
		}
	}
	var resource string
	switch {
	case isGitHubPath(resp.Request, githubRateLimitPath):
		// Its headers describe core, which it does not spend.
		report.Readings = report.Readings[:0]
	case !report.Cached:
		resource = strings.ToLower(label(header(resp.Header, "X-Ratelimit-Resource")))
	}

	var v Verdict
	switch githubRefusalOf(resp, report) {
	case githubPrimary:
		// The refusal outranks the count, which can come from another region.
		for i := range report.Readings {
			report.Readings[i].Remaining = 0
		}
		v = Verdict{Outcome: Throttled, Wait: serverWait(report), Backoff: githubBackoff, Limit: resource}
	case githubSecondary:
		v = Verdict{Outcome: Throttled, Wait: serverWait(report), Backoff: githubBackoff, Limit: "secondary", WholeScope: true}
		if v.Wait == 0 && spent(report) {
			v.Wait = githubBackoff // the other resources need not wait for this one's reset
		}
	case githubNoRefusal:
		if resp.StatusCode >= http.StatusInternalServerError {
			v = DefaultJudge(resp, report)
		}
	}
	v.Quota = resource
	return v
}

// githubRefusal is the kind of limit, if any, that refused a call.
type githubRefusal uint8

const (
	githubNoRefusal githubRefusal = iota
	githubPrimary
	githubSecondary
)

func githubRefusalOf(resp *http.Response, report *quota.Report) githubRefusal {
	switch resp.StatusCode {
	case http.StatusOK:
		if isGitHubPath(resp.Request, githubGraphQLPath) {
			return githubGraphQLRefusal(resp)
		}
	case http.StatusUnprocessableEntity:
		if mentions(string(ReplyBody(resp)), githubTooQuickly) {
			return githubSecondary
		}
	case http.StatusForbidden, http.StatusTooManyRequests:
		body := ReplyBody(resp)
		if refusal := githubRefusalIn(string(body)); refusal != githubNoRefusal {
			return refusal
		}
		certain := resp.StatusCode == http.StatusTooManyRequests || report.RetryAfter != quota.Unknown
		switch {
		case spent(report) && (certain || !githubExplains(body)):
			return githubPrimary
		case certain:
			return githubSecondary
		}
	}
	return githubNoRefusal
}

const githubTooQuickly = "was submitted too quickly"

// githubRefusalIn goes by an error's message or documentation link, in any of
// the wordings that they have had.
func githubRefusalIn(text string) githubRefusal {
	switch {
	case mentions(text, "secondary rate limit", "secondary-rate-limits", "abuse detection", "abuse-rate-limits", githubTooQuickly):
		return githubSecondary
	case mentions(text, "rate limit exceeded", "rate limit already exceeded"):
		return githubPrimary
	}
	return githubNoRefusal
}

// githubExplains reports whether a 403's body gives a reason other than a rate limit.
func githubExplains(body []byte) bool {
	var e struct{ Message string }
	return json.Unmarshal(body, &e) == nil && e.Message != "" && !mentions(e.Message, "rate limit")
}
