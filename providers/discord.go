package providers

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/urlpath"
	"github.com/throttle/throttle/quota"
)

// The names of Discord's limits.
const (
	DiscordGlobal = "discord-global" // 50 calls a second, interactions aside
	DiscordRoute  = "discord-route"  // for each route and channel, guild or webhook; replies give the figures
)

// Discord describes Discord's HTTP API. Replies tell which routes share a
// bucket, and each channel, guild or webhook has its own instance of it.
func Discord() Provider { return discordPreset.api() }

var discordPreset = preset{
	Spec: Spec{
		Name:   "discord",
		Source: "https://discord.com/developers/docs/topics/rate-limits",
		Hosts:  []string{"discord.com", ".discord.com", "discordapp.com"},
		Limits: map[string]string{DiscordGlobal: "50/s per-call until-reply", DiscordRoute: reportedCalls},
		Rules: []RuleSpec{
			{When: when("header.X-RateLimit-Scope", "global"), Reach: "scope", Limit: DiscordGlobal},
			{When: when("header.X-RateLimit-Global", "true"), Reach: "scope", Limit: DiscordGlobal},
			{When: when("body.global", "true"), Reach: "scope", Limit: DiscordGlobal},
			{Status: []int{429}, Limit: DiscordRoute},
		},
	},
	code: func() API { return API{Scope: DefaultScope, Route: discordRoute, Judge: discordJudge} },
}

func discordRoute(r *http.Request) Route {
	const interactionToken = "/aW50ZXJhY3Rpb246" // "interaction:" in base64
	template, major := discordTemplate(r)
	endpoint := methodOf(r) + " " + template
	route := Route{
		Limits: []Draw{{Name: DiscordRoute, Key: endpoint + major}, {Name: DiscordGlobal}},
		Quota:  endpoint, QuotaKey: major, Endpoint: endpoint,
	}
	if strings.HasPrefix(template, "/interactions/") || strings.Contains(major, interactionToken) {
		route.Limits = route.Limits[:1]
	}
	return route
}

// discordPaths names the wildcards that pick a top-level resource, which has its
// own quota. A * marks a code or an emoji, which may look like any word.
var discordPaths = matcherOf(
	"/channels/{id}/**", "/channels/{id}/messages/*/reactions/*/**",
	"/guilds/{id}/**", "/guilds/{id}/templates/*/**", "/guilds/templates/*/**", "/invites/*/**",
	"/**/webhooks/{id}", "/**/webhooks/{id}/{token}/**", "/**/interactions/{id}/{token}/**", "/**",
)

// discordPath returns the API's version, if the path has one, and what follows it.
func discordPath(r *http.Request) (version, path string) {
	path = urlpath.Of(r.URL)
	if _, rest, ok := strings.Cut(path, "/api/"); ok {
		path = rest
	}
	if version, rest := urlpath.Cut(path); urlpath.IsVersion(version) {
		return version, rest
	}
	return "", path
}

// discordTemplate replaces the ids, tokens, codes and emoji in a path with *. It
// also returns those that name the top-level resource.
func discordTemplate(r *http.Request) (template, major string) {
	var match urlpath.Match
	_, path := discordPath(r)
	pattern, _ := discordPaths.Find("", path, &match) // "/**" fits any path
	for i, name := range pattern.Names {
		if name != "" {
			major += "/" + match.Values[i]
		}
	}
	isID := func(segment string) bool { return !urlpath.IsWord(strings.TrimPrefix(segment, "@")) }
	return pattern.Template + string(urlpath.AppendTemplate(make([]byte, 0, 128), match.Rest, isID)), major
}

func discordJudge(resp *http.Response, report *quota.Report) Verdict {
	if len(report.Readings) == 1 {
		report.Readings[0].Name = DiscordRoute
	}
	inHeader := serverWait(report)
	v := DefaultJudge(resp, report)
	if !report.Cached {
		v.Quota = label(header(resp.Header, "X-Ratelimit-Bucket"))
	}
	if v.Outcome != Throttled {
		return v
	}
	var body struct {
		RetryAfter float64 `json:"retry_after"`
	}
	text := ReplyBody(resp)
	fromGateway := json.Unmarshal(text, &body) != nil && len(text) > 0
	const maxSeconds = 1e9
	exact := time.Duration(math.Round(min(max(body.RetryAfter, 0), maxSeconds) * float64(time.Second)))
	switch stated := cmp.Or(exact, inHeader); {
	case !fromGateway && discordCountsMilliseconds(resp.Request, report, stated):
		v.Wait = stated / 1000
	case exact > 0 && inHeader-exact <= time.Second: // Retry-After is this time rounded up, unless it is much the longer
		v.Wait = exact
	default:
		return v
	}
	report.RetryAfter = v.Wait
	return v
}

// discordCountsMilliseconds reports whether a wait, read as seconds, is really in
// milliseconds. It is before version 8, and a URL without a version gets version 6.
// A fraction, or a reset that agrees with the wait, shows seconds all the same.
func discordCountsMilliseconds(r *http.Request, report *quota.Report, wait time.Duration) bool {
	if r == nil || !strings.Contains(r.URL.Path, "/api/") || wait%time.Second != 0 {
		return false
	}
	agrees := func(r quota.Reading) bool { return r.Reset != quota.Unknown && (r.Reset-wait).Abs() <= time.Second }
	version, _ := discordPath(r)
	return (version == "" || version == "v6" || version == "v7") && !slices.ContainsFunc(report.Readings, agrees)
}
