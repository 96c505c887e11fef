package providers_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestGitHubScope(t *testing.T) {
	scope := func(host, authorization string) providers.Scope {
		return apiOf(providers.GitHub()).Scope(request(t, "GET https://"+host, "", "Authorization: "+authorization))
	}
	assert.Equal(t, scope("api.github.com", "Bearer a"), scope("uploads.github.com", "token a"))
	assert.Equal(t, scope("api.x.ghe.com", "Bearer a"), scope("uploads.x.ghe.com", "Bearer a"))
	assert.NotEqual(t, scope("api.github.com", "Bearer a"), scope("api.github.com", "Bearer b"))
	assert.Equal(t, scope("ghes.test", "Bearer "+jwt(`{"iss":1,"iat":1}`)), scope("ghes.test", "Bearer "+jwt(`{"iss":1,"iat":2}`)))
}

func TestGitHubRoute(t *testing.T) {
	for _, c := range []struct {
		request, endpoint, resource string
		points                      int
		creates                     bool
	}{
		{"GET /repos/o/r/issues/7?page=2", "GET /repos/*/*/issues/*", "core", 1, false},
		{"HEAD /repositories/42/issues/8/", "GET /repos/*/*/issues/*", "core", 1, false},
		{"GET /repos/search/graphql", "GET /repos/*/*", "core", 1, false},
		{"GET /repos/o/rate_limit", "GET /repos/*/*", "core", 1, false},
		{"GET /repos/o/r/contents/docs/audit-log", "GET /repos/*/*/contents", "core", 1, false},
		{"GET /repos/o/r/commits/feature/status", "GET /repos/*/*/commits/*", "core", 1, false},
		{"GET /repos/o/r/git/ref/heads/a/b", "GET /repos/*/*/git/ref", "core", 1, false},
		{"GET /repos/o/r/labels/a%2Fb", "GET /repos/*/*/labels/*", "core", 1, false},
		{"GET /users/repos/repos", "GET /users/*/repos", "core", 1, false},
		{"GET /something/new", "GET /", "core", 1, false},
		{"GET /search/issues?q=a", "GET /search/issues", "search", 1, false},
		{"GET /api/v3/search/code", "GET /search/code", "code_search", 1, false},
		{"GET /orgs/o/audit-log", "GET /orgs/*/audit-log", "audit_log", 1, false},
		{"GET /scim/v2/organizations/o/Users", "GET /scim", "scim", 1, false},
		{"GET /repos/o/r/dependency-graph/sbom/generate-report", "GET /repos/*/*/dependency-graph/sbom", "dependency_sbom", 1, false},
		{"POST /repos/o/r/dependency-graph/snapshots", "POST /repos/*/*/dependency-graph/snapshots", "dependency_snapshots", 5, false},
		{"POST /repos/o/r/code-scanning/sarifs", "POST /repos/*/*/code-scanning/sarifs", "code_scanning_upload", 5, false},
		{"POST /app-manifests/code/conversions", "POST /app-manifests/*/conversions", "integration_manifest", 5, false},
		{"POST /repos/o/r/issues/7/comments", "POST /repos/*/*/issues/*/comments", "core", 5, true},
		{"POST /api/uploads/repos/o/r/releases/1/assets", "POST /repos/*/*/releases/*/assets", "core", 5, true},
		{"PUT /repos/o/r/contents/a.md", "PUT /repos/*/*/contents", "core", 5, true},
		{"PATCH /repos/o/r/issues/7", "PATCH /repos/*/*/issues/*", "core", 5, false},
		{"POST /app/installations/1/access_tokens", "POST /app/installations/*/access_tokens", "core", 5, false},
	} {
		want := providers.Route{Quota: c.resource, Endpoint: c.endpoint, Cost: c.points, Limits: []providers.Draw{
			{Name: providers.GitHubConcurrency}, {Name: providers.GitHubPoints, Key: c.endpoint}, {Name: c.resource},
		}}
		if c.creates {
			want.Limits = append(want.Limits,
				providers.Draw{Name: providers.GitHubContentPerMinute}, providers.Draw{Name: providers.GitHubContentPerHour})
		}
		assert.Equal(t, want, routeOf(t, providers.GitHub(), request(t, c.request, "")), c.request)
	}
}

func TestGitHubRateLimitIsNotHeldByCore(t *testing.T) {
	route := routeOf(t, providers.GitHub(), request(t, "GET /api/v3/rate_limit", ""))
	assert.Equal(t, "rate_limit", route.Quota)
	assert.Equal(t, lines(providers.GitHubConcurrency, providers.GitHubPoints), names(route))

	verdict, report := exchange{request: "GET /rate_limit", status: 200, headers: githubQuota("core", "0")}.judge(t, providers.GitHub())
	assert.Equal(t, final, verdict)
	assert.Empty(t, report.Readings)
}

func TestGitHubGraphQLRoute(t *testing.T) {
	for _, c := range []struct {
		document, operation string
		mutates, creates    bool
	}{
		{document: `{ viewer { login } }`},
		{document: `query mutation { mutation: viewer { login } }`},
		{document: "# mutation {\nquery($mutation: Int) { a(q: \"\\\"} mutation {\", r: \"\"\"\"} mutation { \"\"\") }"},
		{document: `query A { a } mutation B { addStar }`, operation: "A"},
		{document: `query A { a } mutation B { closeIssue }`, operation: "B", mutates: true},
		{document: `fragment F on X { a } mutation($address: I = {a: 1}) { closeIssue(add: 1) { createdAt } }`, mutates: true},
		{document: "\n mutation New($i: I!) { c: addComment(input: $i) { id } }", mutates: true, creates: true},
		{document: ``, mutates: true},
	} {
		body, err := json.Marshal(map[string]string{"query": c.document, "operationName": c.operation})
		require.NoError(t, err)
		route := routeOf(t, providers.GitHub(), request(t, "POST /api/graphql", string(body)))

		limits, points := lines(providers.GitHubConcurrency, providers.GitHubGraphQLPoints, providers.GitHubGraphQL), 1
		if c.mutates {
			points = 5
		}
		if c.creates {
			limits = append(limits, providers.GitHubContentPerMinute, providers.GitHubContentPerHour)
		}
		assert.Equal(t, limits, names(route), c.document)
		assert.Equal(t, points, route.Cost, c.document)
		assert.Equal(t, !c.mutates, route.Idempotent, c.document)
	}
}

func githubQuota(resource, remaining string, more ...string) []string {
	return append(more, "X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: "+remaining,
		"X-RateLimit-Reset: 1800000600", "X-RateLimit-Resource: "+resource)
}

func githubVerdicts(resource string) (passed, primary, secondary providers.Verdict) {
	primary = providers.Verdict{Outcome: providers.Throttled, Backoff: time.Minute, Limit: resource, Quota: resource}
	secondary = primary
	secondary.Limit, secondary.WholeScope = "secondary", true
	return providers.Verdict{Quota: resource}, primary, secondary
}

func TestGitHubJudge(t *testing.T) {
	passed, primary, secondary := githubVerdicts("core")
	left, spent := githubQuota("core", "9"), githubQuota("core", "0")
	const (
		tooFast = `{"message":"You have exceeded a Secondary Rate Limit."}`
		denied  = `{"message":"Resource not accessible by integration"}`
	)
	judgeAll(t, providers.GitHub(), []exchange{
		{name: "last success", status: 200, headers: spent, body: tooFast, want: passed},
		{name: "new resource", status: 200, headers: githubQuota("New_Thing", "1"), want: providers.Verdict{Quota: "new_thing"}},
		{name: "junk resource", status: 200, headers: githubQuota("a b\"", "1"), want: final},
		{name: "cached", status: 200, headers: githubQuota("core", "1", "X-From-Cache: 1"), want: final},
		{name: "primary", status: 403, headers: spent, body: `{"message":"API rate limit exceeded for user ID 1."}`, want: primary},
		{name: "primary without a body", status: 403, headers: spent, want: primary},
		{name: "primary as 429", status: 429, headers: spent, want: primary},
		{name: "secondary by message", status: 403, headers: left, body: tooFast, want: secondary},
		{name: "secondary by link", status: 403, headers: left, body: `{"documentation_url":"/rest#abuse-rate-limits"}`, want: secondary},
		{name: "secondary by wait", status: 403, headers: githubQuota("core", "9", "Retry-After: 5"), want: after(secondary, 5*time.Second)},
		{name: "secondary on the last unit", status: 403, headers: spent, body: tooFast, want: after(secondary, time.Minute)},
		{name: "bare 429", status: 429, headers: left, want: secondary},
		{name: "content too fast", status: 422, headers: left, body: `{"errors":[{"message":"was submitted too quickly"}]}`, want: secondary},
		{name: "invalid", status: 422, headers: left, body: `{"message":"Validation Failed"}`, want: passed},
		{name: "permission", status: 403, headers: left, body: denied, want: passed},
		{name: "permission on the last unit", status: 403, headers: spent, body: denied, want: passed},
		{name: "bad gateway", status: 502, want: failed},
	})
}

func TestGitHubJudgeGraphQL(t *testing.T) {
	passed, primary, secondary := githubVerdicts("graphql")
	const (
		query    = `{"query":"{a b}"}`
		mutation = `{"query":"mutation{a b}"}`
		limited  = `"errors":[{"type":"RATE_LIMITED"}]`
	)
	exchanges := []exchange{
		{name: "refused", sent: mutation, body: `{` + limited + `}`, want: primary},
		{name: "newer type", sent: query, body: `{"data":null,"errors":[{"type":"RATE_LIMIT"}]}`, want: primary},
		{name: "secondary", sent: query, body: `{"errors":[{"message":"You have exceeded a secondary rate limit"}]}`, want: secondary},
		{name: "secondary as a message", sent: query, body: `{"message":"a secondary rate limit"}`, want: secondary},
		{name: "nothing done", sent: mutation, body: `{"data":{"a":null},"errors":[{"path":["a"],"message":"was submitted too quickly"}]}`, want: secondary},
		{name: "part of a query", sent: query, body: `{"data":{"a":1,"b":null},` + limited + `}`, want: primary},
		{name: "part of a mutation", sent: mutation, body: `{"data":{"a":1,"b":null},` + limited + `}`, want: passed},
		{name: "done but not read", sent: mutation, body: `{"data":{"a":null},"errors":[{"type":"RATE_LIMITED","path":["a","id"]}]}`, want: passed},
		{name: "the words as data", sent: query, body: `{"data":{` + limited + `,"message":"secondary rate limit"}}`, want: passed},
		{name: "the words quoted", sent: query, body: `{"errors":[{"type":"NOT_FOUND","message":"no 'secondary rate limit'"}]}`, want: passed},
		{name: "long success", sent: query, body: `{"data":{` + limited + `,"a":"` + strings.Repeat("x", 2*maxPeek) + `"}}`, want: passed},
	}
	for i := range exchanges {
		e := &exchanges[i]
		e.request, e.status, e.headers = "POST /graphql", 200, githubQuota("graphql", "4")
	}
	exchanges = append(exchanges, exchange{
		name: "last success", request: "POST /graphql", sent: query, status: 200,
		headers: githubQuota("graphql", "0"), body: `{"data":{"a":1}}`, want: passed,
	})
	judgeAll(t, providers.GitHub(), exchanges)
}

func TestGitHubCorrectsTheReport(t *testing.T) {
	_, report := exchange{status: 403, headers: githubQuota("core", "4"), body: "API rate limit exceeded"}.judge(t, providers.GitHub())
	require.Len(t, report.Readings, 1)
	assert.Equal(t, providers.GitHubCore, report.Readings[0].Name)
	assert.Equal(t, 601*time.Second, report.Readings[0].Reset)
	assert.Zero(t, report.Readings[0].Remaining)
}

// githubGET returns what a transport asks of the preset for one plain read.
func githubGET(t testing.TB) func() {
	api := apiOf(providers.GitHub())
	r := request(t, "GET https://api.github.com/repos/golang/go/issues/1234", "", "Authorization: Bearer ghp_"+strings.Repeat("a", 36))
	resp := &http.Response{StatusCode: http.StatusOK, Header: headerOf(githubQuota("core", "9")), Body: http.NoBody, Request: r}
	var report quota.Report
	report.Parse(resp.Header, now)
	return func() {
		api.Scope(r)
		api.Route(r)
		api.Judge(resp, &report)
	}
}

func TestGitHubGETAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, githubGET(t)))
}

func BenchmarkGitHubGET(b *testing.B) {
	get := githubGET(b)
	b.ReportAllocs()
	for b.Loop() {
		get()
	}
}
