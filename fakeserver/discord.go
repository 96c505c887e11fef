package fakeserver

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The names of [Discord]'s limits, which are anchored windows. Discord does not publish
// its routes' figures, so that default is a stand-in.
const (
	DiscordGlobal = "global" // 50 a second; interactions are exempt
	DiscordRoute  = "route"  // 5 in 5 seconds, for each bucket and each channel, guild or webhook
)

// Discord imitates Discord's HTTP API. Each token has its own quota. Routes that agree in their
// first three segments, ids aside, share one bucket for reads and one for writes: so posting,
// editing and deleting a channel's messages report the same X-RateLimit-Bucket.
type Discord struct{}

func (d Discord) open() (api, []Limit) {
	return d, []Limit{
		AnchoredWindow(50, time.Second).Named(DiscordGlobal),
		AnchoredWindow(5, 5*time.Second).Named(DiscordRoute),
	}
}

func (Discord) owner(c *call) string { return c.credential("Authorization") }

// discordRoute returns the bucket that c falls in, and its major parameter.
func discordRoute(c *call) (bucket, major string) {
	parts := segments(c.URL.Path)
	if len(parts) > 1 && parts[0] == "api" {
		parts = parts[1:]
	}
	if len(parts) > 1 && isNumber(strings.TrimPrefix(parts[0], "v")) {
		parts = parts[1:]
	}
	if len(parts) > 2 && (parts[0] == "webhooks" || parts[0] == "interactions") {
		parts[1] += "/" + parts[2] // the token
		parts = slices.Delete(parts, 2, 3)
	}
	if len(parts) > 1 && slices.Contains([]string{"channels", "guilds", "webhooks", "interactions"}, parts[0]) {
		major, parts[1] = parts[1], "*"
	}
	parts = parts[:min(3, len(parts))]
	for i, part := range parts {
		if isNumber(part) {
			parts[i] = "*"
		}
	}
	if c.writes() {
		parts = append(parts, "write")
	}
	return strings.Join(parts, "/"), major
}

func (Discord) charges(c *call) []charge {
	bucket, major := discordRoute(c)
	route := charge{name: DiscordRoute, part: bucket + " " + major, cost: 1}
	if strings.HasPrefix(bucket, "interactions/") {
		return []charge{route}
	}
	return []charge{route, {name: DiscordGlobal, cost: 1}}
}

func (Discord) serve(c *call) reply {
	object := fmt.Sprintf(`{"id":%q}`, c.id("1000000000000"))
	switch {
	case c.Method == http.MethodDelete || c.Method == http.MethodPut:
		return jsonReply(http.StatusNoContent, "")
	case !c.writes() && strings.HasSuffix(c.URL.Path, "s"):
		return jsonReply(http.StatusOK, "["+object+"]")
	default:
		return jsonReply(http.StatusOK, object)
	}
}

func (Discord) refuse(c *call) reply {
	global := c.refusal.name == DiscordGlobal
	rep := jsonReply(http.StatusTooManyRequests, fmt.Sprintf(
		`{"message":"You are being rate limited.","retry_after":%.3f,"global":%t}`, millis(c.refusal.wait).Seconds(), global,
	)).with("Retry-After", seconds(c.refusal.wait))
	if global {
		return rep.with("X-Ratelimit-Scope", "global").with("X-Ratelimit-Global", "true")
	}
	return rep.with("X-Ratelimit-Scope", "user")
}

func (Discord) advertise(c *call, h http.Header) {
	if c.refusal != nil && c.refusal.name == DiscordGlobal {
		return
	}
	r := c.reading(DiscordRoute)
	bucket, _ := discordRoute(c)
	hash := sha256.Sum256([]byte(bucket))
	reset := c.now.Add(r.next + time.Millisecond - 1).UnixMilli()
	h.Set("X-Ratelimit-Bucket", fmt.Sprintf("%x", hash[:16]))
	h.Set("X-Ratelimit-Limit", strconv.Itoa(r.limit.capacity))
	h.Set("X-Ratelimit-Remaining", strconv.Itoa(r.remaining))
	h.Set("X-Ratelimit-Reset", fmt.Sprintf("%d.%03d", reset/1000, reset%1000))
	h.Set("X-Ratelimit-Reset-After", fmt.Sprintf("%.3f", millis(r.next).Seconds()))
}
