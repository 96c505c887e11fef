package providers

import (
	"encoding/json"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/quota"
)

// The names of Discord's limits.
const (
	DiscordGlobal = "discord-global" // 50 calls a second, interactions aside
	DiscordRoute  = "discord-route"  // for each route and channel, guild or webhook; replies give the figures
)

// Discord describes Discord's HTTP API. Replies tell which routes share a
// bucket, and each channel, guild or webhook has its own instance of it.
func Discord() Provider {
	return API{
		Name:  "discord",
		Hosts: []string{"discord.com", ".discord.com", "discordapp.com"},
		Limits: []quota.Limit{
			quota.SlidingLog(50, time.Second).UntilReply().PerCall().Named(DiscordGlobal),
			quota.Unlimited().PerCall().Named(DiscordRoute),
		},
		Scope: DefaultScope,
		Route: discordRoute,
		Judge: discordJudge,
	}
}

func discordRoute(r *http.Request) Route {
	const interactionToken = "/aW50ZXJhY3Rpb246" // "interaction:" in base64
	template, major := discordTemplate(pathOf(r))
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

// discordTemplate replaces the ids, tokens, codes and emoji in a path with *. It
// also returns those that name the top-level resource, which has its own quota.
func discordTemplate(path string) (template, major string) {
	const maxSegments = 8
	if _, rest, ok := strings.Cut(path, "/api/"); ok {
		path = rest
	}
	if version, rest := cutSegment(path); strings.TrimRight(version, "0123456789") == "v" {
		path = rest
	}
	var (
		buf      = make([]byte, 0, 128)
		previous string
		majors   int // how many segments after the first name the resource
	)
	for i := range maxSegments {
		var segment string
		if segment, path = cutSegment(path); segment == "" {
			break
		}
		shown := segment
		switch {
		case i == 0 && (segment == "channels" || segment == "guilds") && !strings.HasPrefix(path, "/templates/"):
			majors = 1
		case segment == "webhooks" && major == "", segment == "interactions" && major == "":
			majors = 2 // an id and a token
		case majors > 0:
			majors--
			major, shown = major+"/"+segment, "*"
		case previous == "reactions", previous == "invites", previous == "templates",
			!isLowerName(strings.TrimPrefix(segment, "@")):
			shown = "*"
		}
		buf, previous = append(append(buf, '/'), shown...), shown
	}
	return string(buf), major
}

func discordJudge(resp *http.Response, report *quota.Report) Verdict {
	if len(report.Readings) == 1 {
		report.Readings[0].Name = DiscordRoute
	}
	v := DefaultJudge(resp, report)
	if !report.Cached {
		v.Quota = label(header(resp.Header, "X-Ratelimit-Bucket"))
	}
	if v.Outcome != Throttled {
		return v
	}
	var body struct {
		RetryAfter float64 `json:"retry_after"`
		Global     bool
	}
	_ = json.Unmarshal(ReplyBody(resp), &body) // the headers say the same, less exactly
	const maxSeconds = 1e9
	if body.RetryAfter > 0 {
		// Retry-After is this time rounded up, unless it is much the longer.
		exact := time.Duration(math.Round(min(body.RetryAfter, maxSeconds) * float64(time.Second)))
		if v.Wait-exact <= time.Second {
			v.Wait, report.RetryAfter = exact, exact
		}
	}
	v.Limit = DiscordRoute
	if body.Global || header(resp.Header, "X-Ratelimit-Scope") == "global" ||
		strings.EqualFold(header(resp.Header, "X-Ratelimit-Global"), "true") {
		v.Limit, v.WholeScope = DiscordGlobal, true
	}
	return v
}
