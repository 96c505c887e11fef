package providers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
)

func TestDiscordRoute(t *testing.T) {
	for _, c := range []struct {
		request, endpoint, major string
		global                   bool
	}{
		{"POST /api/v10/channels/1/messages", "POST /channels/*/messages", "/1", true},
		{"DELETE /api/channels/2/messages/3", "DELETE /channels/*/messages/*", "/2", true},
		{"PUT /api/v9/channels/1/messages/3/reactions/smile/@me", "PUT /channels/*/messages/*/reactions/*/@me", "/1", true},
		{"GET /api/v10/channels/1/webhooks", "GET /channels/*/webhooks", "/1", true},
		{"GET /v10/guilds/4/members/5", "GET /guilds/*/members/*", "/4", true},
		{"GET /api/v10/guilds/templates/code", "GET /guilds/templates/*", "", true},
		{"GET /api/v10/invites/code", "GET /invites/*", "", true},
		{"GET /api/v10/users/@me/guilds", "GET /users/@me/guilds", "", true},
		{"POST /api/webhooks/6/secret?wait=true", "POST /webhooks/*/*", "/6/secret", true},
		{"PATCH /api/v10/webhooks/6/aW50ZXJhY3Rpb246MQ/messages/@original", "PATCH /webhooks/*/*/messages/@original", "/6/aW50ZXJhY3Rpb246MQ", false},
		{"POST /api/v10/interactions/7/secret/callback", "POST /interactions/*/*/callback", "/7/secret", false},
	} {
		want := providers.Route{Quota: c.endpoint, QuotaKey: c.major, Endpoint: c.endpoint, Limits: []providers.Draw{
			{Name: providers.DiscordRoute, Key: c.endpoint + c.major},
		}}
		if c.global {
			want.Limits = append(want.Limits, providers.Draw{Name: providers.DiscordGlobal})
		}
		assert.Equal(t, want, routeOf(t, providers.Discord(), request(t, c.request, "")), c.request)
	}
}

func TestDiscordJudge(t *testing.T) {
	route := providers.Verdict{Outcome: providers.Throttled, Limit: providers.DiscordRoute}
	global := providers.Verdict{Outcome: providers.Throttled, Limit: providers.DiscordGlobal, WholeScope: true}
	judgeAll(t, providers.Discord(), []exchange{
		{name: "bucket", status: 200, headers: lines("X-RateLimit-Bucket: abc1"), want: providers.Verdict{Quota: "abc1"}},
		{name: "fraction", status: 429, headers: lines("Retry-After: 2"), body: `{"retry_after":1.001}`, want: after(route, 1001*time.Millisecond)},
		{name: "much longer header", status: 429, headers: lines("Retry-After: 60"), body: `{"retry_after":0.5}`, want: after(route, time.Minute)},
		{name: "negative", status: 429, body: `{"retry_after":-1}`, want: route},
		{name: "huge", status: 429, body: `{"retry_after":1e300}`, want: after(route, 1e9*time.Second)},
		{name: "global by body", status: 429, body: `{"retry_after":1,"global":true}`, want: after(global, time.Second)},
		{name: "global by header", status: 429, headers: lines("X-RateLimit-Global: true"), want: global},
		{name: "global by scope", status: 429, headers: lines("X-RateLimit-Scope: global"), want: global},
		{name: "v6", request: "GET /api/v6/gateway", status: 429, headers: lines("Retry-After: 2"), body: `{"retry_after":1500}`, want: after(route, 1500*time.Millisecond)},
		{name: "no version", request: "GET /api/gateway", status: 429, headers: lines("Retry-After: 43323"), want: after(route, 43323*time.Millisecond)},
		{name: "no version, a fraction", request: "GET /api/gateway", status: 429, body: `{"retry_after":2.5}`, want: after(route, 2500*time.Millisecond)},
		{name: "no version, a gateway", request: "GET /api/gateway", status: 429, headers: lines("Retry-After: 60"), body: "<html>", want: after(route, time.Minute)},
		{
			name: "no version, a reset in seconds", request: "GET /api/gateway", status: 429,
			headers: lines("Retry-After: 5", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset-After: 4.2"), want: after(route, 5*time.Second),
		},
		{name: "permission", status: 403, headers: lines("X-RateLimit-Remaining: 0"), body: `{"message":"Missing Access"}`, want: final},
	})
}

func TestDiscordNamesItsReading(t *testing.T) {
	_, report := exchange{status: 200, headers: lines(
		"X-RateLimit-Bucket: abc1", "X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 4", "X-RateLimit-Reset-After: 1.5",
	)}.judge(t, providers.Discord())
	require.Len(t, report.Readings, 1)
	assert.Equal(t, providers.DiscordRoute, report.Readings[0].Name)
}
