package fakeserver

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The names of [GitHub]'s limits, with their defaults. Primary limits are anchored windows,
// and secondary limits over time are sliding logs.
const (
	GitHubCore            = "core"             // 5,000 an hour
	GitHubSearch          = "search"           // 30 a minute
	GitHubCodeSearch      = "code_search"      // 10 a minute
	GitHubGraphQL         = "graphql"          // 5,000 an hour; every query costs 1
	GitHubAnonymous       = "anonymous"        // 60 an hour, without a credential
	GitHubAnonymousSearch = "anonymous-search" // 10 a minute, without a credential

	GitHubPoints        = "points"         // 900 a minute on one endpoint; a read costs 1, a write 5
	GitHubGraphQLPoints = "graphql-points" // 2,000 a minute; a query costs 1, a mutation 5
	GitHubConcurrency   = "concurrency"    // 100
	GitHubContentMinute = "content-minute" // 80 POSTs and mutations a minute
	GitHubContentHour   = "content-hour"   // 500 an hour
)

// githubResources maps each primary limit to the resource that replies name.
var githubResources = map[string]string{
	GitHubCore: "core", GitHubSearch: "search", GitHubCodeSearch: "code_search", GitHubGraphQL: "graphql",
	GitHubAnonymous: "core", GitHubAnonymousSearch: "search",
}

// GitHub imitates the REST and GraphQL APIs, also under Enterprise Server's paths. Each
// credential has its own quota. GET /rate_limit and authenticated requests that earn a 304
// spend no primary quota. GraphQL reports a spent quota inside a 200.
//
// A 200 to a GET has an ETag, which changes with the body and with the token. So has that of
// a handler which sets none, such as [GitHubData]. To know what a conditional GET costs, the
// server asks the handler before it asks the limits.
type GitHub struct {
	// Use429 refuses with 429 instead of 403. GitHub uses both.
	Use429 bool
	// RetryAfter adds that header to secondary refusals. GitHub often leaves it out.
	RetryAfter bool
	// LinkOn304 has a 304 carry the Link header. Whether GitHub's always does is not known.
	LinkOn304 bool
}

// GitHubForbidden is a 403 for lack of permission, which has the usual quota headers.
func GitHubForbidden(when Trigger) Fault {
	return Fault{
		When: when, AfterServing: true, Status: http.StatusForbidden,
		Body: `{"message":"Resource not accessible by integration","documentation_url":"https://docs.github.com/rest","status":"403"}`,
	}
}

func (g GitHub) open() (api, []Limit) {
	return g, []Limit{
		AnchoredWindow(5000, time.Hour).Named(GitHubCore),
		AnchoredWindow(30, time.Minute).Named(GitHubSearch),
		AnchoredWindow(10, time.Minute).Named(GitHubCodeSearch),
		AnchoredWindow(5000, time.Hour).Named(GitHubGraphQL),
		AnchoredWindow(60, time.Hour).Named(GitHubAnonymous),
		AnchoredWindow(10, time.Minute).Named(GitHubAnonymousSearch),
		SlidingLog(900, time.Minute).Named(GitHubPoints),
		SlidingLog(2000, time.Minute).Named(GitHubGraphQLPoints),
		Concurrency(100).Named(GitHubConcurrency),
		SlidingLog(80, time.Minute).Named(GitHubContentMinute),
		SlidingLog(500, time.Hour).Named(GitHubContentHour),
	}
}

func (GitHub) owner(c *call) string { return c.credential("Authorization") }

// charges puts the primary limit first, where advertise looks for it.
func (g GitHub) charges(c *call) []charge {
	path, anonymous := githubPath(c), g.owner(c) == ""
	primary := charge{name: githubPrimary(path, anonymous), cost: 1}
	if path == "/rate_limit" || !anonymous && c.early.status == http.StatusNotModified {
		primary.cost = 0
	}
	points := charge{name: GitHubPoints, part: c.Method + " " + githubTemplate(path), cost: 1}
	writes, creates := c.writes(), c.Method == http.MethodPost
	if path == "/graphql" {
		points.name, points.part = GitHubGraphQLPoints, ""
		writes = isMutation(c.body)
		creates = writes
	}
	if writes {
		points.cost = 5
	}
	charges := []charge{primary, points, {name: GitHubConcurrency, cost: 1}}
	if creates {
		charges = append(charges, charge{name: GitHubContentMinute, cost: 1}, charge{name: GitHubContentHour, cost: 1})
	}
	if path == "/rate_limit" {
		for _, other := range []string{"/search/issues", "/search/code", "/graphql"} {
			charges = append(charges, charge{name: githubPrimary(other, anonymous)})
		}
	}
	return charges
}

func githubPrimary(path string, anonymous bool) string {
	search := strings.HasPrefix(path, "/search/")
	switch {
	case anonymous && search:
		return GitHubAnonymousSearch
	case anonymous:
		return GitHubAnonymous
	case path == "/search/code":
		return GitHubCodeSearch
	case search:
		return GitHubSearch
	case path == "/graphql":
		return GitHubGraphQL
	default:
		return GitHubCore
	}
}

// githubPath returns the path without Enterprise Server's prefix.
func githubPath(c *call) string {
	for _, prefix := range []string{"/api/v3/", "/api/uploads/", "/api/"} {
		if strings.HasPrefix(c.URL.Path, prefix) {
			return c.URL.Path[len(prefix)-1:]
		}
	}
	return c.URL.Path
}

// githubTemplate replaces the parameters of a path with stars.
func githubTemplate(path string) string {
	parts := segments(path)
	for i := 1; i < len(parts); i++ {
		switch before := parts[i-1]; {
		case before == "contents" || before == "ref" || before == "refs":
			return strings.Join(parts[:i], "/") + "/*"
		case isNumber(parts[i]), i <= 2 && parts[0] == "repos", slices.Contains(githubNamed, before):
			parts[i] = "*"
		}
	}
	return strings.Join(parts, "/")
}

// githubNamed lists the collections whose members go by a name, not by a number.
var githubNamed = []string{
	"users", "orgs", "enterprises", "gists", "teams", "members", "collaborators",
	"branches", "commits", "tags", "labels", "blobs", "trees", "statuses",
}

func isMutation(body []byte) bool {
	var req struct{ Query string }
	return json.Unmarshal(body, &req) == nil && strings.HasPrefix(strings.TrimSpace(req.Query), "mutation")
}

func (GitHub) serve(c *call) reply {
	path := githubPath(c)
	id := c.id("")
	if !c.writes() { // the same each time, so that its tag is
		id = strconv.Itoa(int(crc32.ChecksumIEEE([]byte(path))>>2) + 1)
	}
	status, body := http.StatusOK, `{"id":`+id+`,"node_id":"fake","name":"fake"}`
	switch {
	case path == "/graphql":
		return jsonReply(status, `{"data":{"viewer":{"login":"octocat"}}}`)
	case path == "/rate_limit":
		return jsonReply(status, githubRateLimits(c))
	case c.Method == http.MethodPost:
		return jsonReply(http.StatusCreated, body)
	case c.Method == http.MethodDelete:
		return jsonReply(http.StatusNoContent, "")
	case strings.HasPrefix(path, "/search/"):
		body = `{"total_count":0,"incomplete_results":false,"items":[]}`
	case !c.writes() && strings.HasSuffix(githubTemplate(path), "s"):
		body = "[" + body + "]"
	}
	return jsonReply(status, body)
}

func githubRateLimits(c *call) string {
	type rate struct {
		Limit     int   `json:"limit"`
		Used      int   `json:"used"`
		Remaining int   `json:"remaining"`
		Reset     int64 `json:"reset"`
	}
	resources := map[string]rate{}
	for _, r := range c.readings {
		if resource, ok := githubResources[r.name]; ok {
			resources[resource] = rate{r.limit.capacity, r.limit.capacity - r.remaining, r.remaining, c.rounded(r.next).Unix()}
		}
	}
	b, _ := json.Marshal(map[string]any{"resources": resources, "rate": resources["core"]}) // numbers always encode
	return string(b)
}

func (g GitHub) refuse(c *call) reply {
	status := http.StatusForbidden
	if g.Use429 {
		status = http.StatusTooManyRequests
	}
	failure := func(message, anchor string) reply {
		const docs = "https://docs.github.com/rest/using-the-rest-api/rate-limits-for-the-rest-api"
		return jsonReply(status, fmt.Sprintf(`{"message":%q,"documentation_url":%q,"status":"%d"}`, message, docs+anchor, status))
	}
	const exceeded = "API rate limit exceeded for user ID 1."
	switch primary := c.readings[0]; {
	case primary.wait > 0 && primary.name == GitHubGraphQL:
		return jsonReply(http.StatusOK, `{"errors":[{"type":"RATE_LIMITED","message":"`+exceeded+`"}]}`)
	case primary.wait > 0:
		return failure(exceeded, "#rate-limiting")
	}
	rep := failure("You have exceeded a secondary rate limit. Please wait a few minutes before you try again.",
		"#about-secondary-rate-limits")
	if g.RetryAfter {
		return rep.with("Retry-After", seconds(c.refusal.wait))
	}
	return rep
}

func (GitHub) advertise(c *call, h http.Header) {
	r := &c.readings[0]
	h.Set("X-Ratelimit-Limit", strconv.Itoa(r.limit.capacity))
	h.Set("X-Ratelimit-Remaining", strconv.Itoa(r.remaining))
	h.Set("X-Ratelimit-Used", strconv.Itoa(r.limit.capacity-r.remaining))
	h.Set("X-Ratelimit-Reset", c.epoch(r.next))
	h.Set("X-Ratelimit-Resource", githubResources[r.name])
}
