package providers

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/throttle/throttle/internal/urlpath"
)

const (
	githubGraphQLPath   = "/graphql"
	githubRateLimitPath = "/rate_limit"
	githubRepoPath      = "/repos/*/*"
)

// githubPaths lists, below each prefix, the paths that are told apart; * is any
// one segment. A request belongs to the longest that it starts with, so the set
// is closed and no name can add to it. Endpoints that are not listed share their
// parent's points, which errs on the safe side. Nothing is listed below a ref or
// a file's path, which may hold slashes.
var githubPaths = map[string]string{
	"": `advisories/* app/installations/*/access_tokens app-manifests/*/conversions applications apps emojis
		enterprises/*/audit-log/streams events gists/*/comments gitignore graphql installation issues licenses
		login markdown meta networks notifications/threads organizations projects rate_limit repositories scim teams`,
	"/search":  `code commits issues labels repositories topics users`,
	"/user":    `emails followers following installations issues keys memberships orgs repos starred teams`,
	"/users/*": `events followers following gists keys orgs packages repos starred`,
	"/orgs/*": `actions audit-log code-scanning copilot dependabot events hooks installation invitations issues
		members/* memberships packages repos secret-scanning teams/*/members teams/*/memberships teams/*/repos`,
	githubRepoPath: `assignees branches/* check-runs/* check-suites/* code-scanning/alerts code-scanning/sarifs/*
		collaborators/* comments commits/* compare contents contributors dependabot dependency-graph/sbom/fetch-report
		dependency-graph/snapshots deployments/*/statuses dispatches environments events forks hooks/* installation keys
		labels/* languages license merges milestones/* pages readme releases/*/assets releases/assets
		releases/generate-notes releases/latest releases/tags rulesets secret-scanning stargazers stats statuses
		subscribers tags tarball teams topics traffic zipball`,
	githubRepoPath + "/actions": `artifacts/* caches jobs runners runs/*/artifacts runs/*/jobs runs/*/logs secrets
		variables workflows/*/dispatches workflows/*/runs`,
	githubRepoPath + "/git":    `blobs commits matching-refs ref refs tags trees`,
	githubRepoPath + "/issues": `comments/* events */assignees */comments */events */labels */reactions */timeline`,
	githubRepoPath + "/pulls":  `comments/* */comments */commits */files */merge */requested_reviewers */reviews`,
}

var githubMethods = [...]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// githubEndpoint is one of [githubPaths], or a path on the way to one. Its routes
// are made in advance, so that routing allocates nothing.
type githubEndpoint struct {
	template    string
	routes      [len(githubMethods)]Route
	hasChildren bool
}

var githubEndpoints = sync.OnceValue(func() *urlpath.Matcher[*githubEndpoint] {
	endpoints := map[string]*githubEndpoint{"/": newGitHubEndpoint("/")}
	for prefix, paths := range githubPaths {
		for below := range strings.FieldsSeq(paths) {
			for template, isParent := prefix+"/"+below, false; template != "/"; template, isParent = path.Dir(template), true {
				if endpoints[template] == nil {
					endpoints[template] = newGitHubEndpoint(template)
				}
				endpoints[template].hasChildren = endpoints[template].hasChildren || isParent
			}
		}
	}
	// Links to further pages name a repository or an organization by its number.
	byNumber := strings.NewReplacer(githubRepoPath, "/repositories/*", "/orgs/*", "/organizations/*")
	m := new(urlpath.Matcher[*githubEndpoint])
	for template, e := range endpoints {
		// Segments before the first known one are the prefix of an enterprise server or a proxy.
		m.Add(urlpath.MustParse("/**"+template+"/**"), e)
		m.Add(urlpath.MustParse("/**"+byNumber.Replace(template)+"/**"), e)
	}
	return m
})

func newGitHubEndpoint(template string) *githubEndpoint {
	e := &githubEndpoint{template: template}
	for i, method := range githubMethods {
		e.routes[i] = githubRESTRoute(method, template)
	}
	return e
}

// route returns the route of a call to the endpoint, or to the path below it.
func (e *githubEndpoint) route(method, below string) Route {
	route := e.routes[slices.Index(githubMethods[:], method)]
	// An unlisted child, such as /repos/*/*/codespaces, may be charged to another
	// resource. The reply that says so must not move the parent there too.
	if child, _ := urlpath.Cut(below); e.hasChildren && route.Quota == GitHubCore && urlpath.IsWord(child) {
		route.Endpoint += "/" + child
	}
	return route
}

func findGitHubEndpoint(r *http.Request) (e *githubEndpoint, below string) {
	var match urlpath.Match
	e, _ = githubEndpoints().Find("", urlpath.Of(r.URL), &match) // "/" fits any path
	return e, match.Rest
}

func isGitHubPath(r *http.Request, template string) bool {
	if r == nil || !strings.HasSuffix(strings.TrimSuffix(r.URL.Path, "/"), template) {
		return false
	}
	e, _ := findGitHubEndpoint(r)
	return e.template == template
}

func githubRESTRoute(method, template string) Route {
	endpoint := method + " " + template
	route := Route{
		Limits: []Draw{{Name: GitHubConcurrency}, {Name: GitHubPoints, Key: endpoint}},
		Cost:   githubWritePoints,
	}
	if method == http.MethodGet {
		route.Cost = githubReadPoints
	}
	if template == githubRateLimitPath {
		route.Quota = "rate_limit" // free, and most wanted when core is spent
		return route
	}
	route.Quota, route.Endpoint = githubResource(method, template), endpoint
	route.Limits = append(route.Limits, Draw{Name: route.Quota})
	if route.Quota == GitHubCore && githubCreatesContent(method, template) {
		route.Limits = append(route.Limits, Draw{Name: GitHubContentPerMinute}, Draw{Name: GitHubContentPerHour})
	}
	return route
}

// githubResource guesses the resource. A reply corrects a wrong guess.
func githubResource(method, template string) string {
	post := method == http.MethodPost
	switch {
	case template == "/search/code":
		return GitHubCodeSearch
	case strings.HasPrefix(template, "/search"):
		return GitHubSearch
	case template == "/scim":
		return GitHubSCIM
	case strings.HasSuffix(template, "/audit-log"):
		return GitHubAuditLog
	case strings.HasSuffix(template, "/sbom"):
		return GitHubDependencySBOM
	case post && strings.HasSuffix(template, "/snapshots"):
		return GitHubDependencySnapshots
	case post && strings.HasSuffix(template, "/sarifs"):
		return GitHubCodeScanningUpload
	case post && strings.HasSuffix(template, "/conversions"):
		return GitHubIntegrationManifest
	}
	return GitHubCore
}

// githubCreatesContent guesses, for GitHub does not say: a commit of a file
// does, and so does any POST but those for tokens, rendering and automation.
func githubCreatesContent(method, template string) bool {
	if method == http.MethodPut {
		return template == githubRepoPath+"/contents"
	}
	return method == http.MethodPost && !mentions(template,
		"/app", "/login", "/markdown", "/generate-notes", "/actions", "/dispatches", "/check-", "/statuses")
}
