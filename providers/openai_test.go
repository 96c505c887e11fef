package providers_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestOpenAIScope(t *testing.T) {
	scope := func(headers ...string) providers.Scope {
		return apiOf(providers.OpenAI()).Scope(request(t, "GET /v1/models", "", headers...))
	}
	assert.Equal(t, scope("Authorization: Bearer a"), scope("Api-Key: a"))
	assert.NotEqual(t, scope("Api-Key: a", "OpenAI-Project: p"), scope("Api-Key: a", "OpenAI-Project: q"))
}

func TestOpenAIRoute(t *testing.T) {
	const chat = "POST /v1/chat/completions"
	text, image := strings.Repeat("abc ", 100), strings.Repeat("QUJD", 1<<19)
	for _, c := range []struct {
		name, request, body, quota string
		cost                       int
	}{
		{"prompt and answer", chat, `{"model":"m","input":"` + text + `","max_tokens":50}`, "m", 150},
		{"several answers", chat, `{"n":3, "max_completion_tokens" : 50, "model" : "org\/m"}`, "org/m", 150},
		{"model after an image", chat, `{"input":[{"url":"data:image/png;base64,` + image + `"}],"model":"m"}`, "m", 1000},
		{"sound", chat, `{"input":[{"data":"` + image + `"}],"model":"m"}`, "m", 1000},
		{"nested and quoted decoys", chat, `{"model":"m","a":{"model":"x"},"b":"\",\"model\":\"y\\"}`, "m", 5},
		{"token numbers", "POST /v1/embeddings", `{"input":[11,22,33],"model":"m"}`, "m", 3},
		{"cut short", chat, `{"model":"m","input":"` + text, "m", 100},
		{"junk numbers", chat, `{"model":"m","max_tokens":-5,"n":1e999}`, "m", 0},
		{"unfit for a log", chat, `{"model":"a\nb"}`, "model", 0},
		{"fine-tuned", chat, `{"model":"ft:m:acme::abc"}`, "fine-tuned", 0},
		{"Azure", "POST /openai/deployments/prod/chat/completions?api-version=1", `{"model":"m"}`, "prod", 0},
		{"no model", "GET /v1/files/file-1", "", "files", 0},
		{"training", "POST /v1/fine_tuning/jobs", `{"model":"m"}`, "fine_tuning", 0},
	} {
		route := routeOf(t, providers.OpenAI(), request(t, c.request, c.body))
		assert.Equal(t, c.quota, route.Quota, c.name)
		assert.Equal(t, c.cost, route.Cost, c.name)
	}
}

func TestOpenAILimitsHoldForEachModel(t *testing.T) {
	route := routeOf(t, providers.OpenAI(), request(t, "POST /v1/responses", `{"model":"ft:m:a"}`))
	assert.Equal(t, "ft:m:a", route.QuotaKey)

	_, report := exchange{status: 200, headers: lines(
		"X-Ratelimit-Remaining-Requests: 1", "X-Ratelimit-Remaining-Tokens: 1", "X-Ratelimit-Remaining-Project-Tokens: 1",
	)}.judge(t, providers.OpenAI())
	var reported []providers.Draw
	for _, r := range report.Readings {
		reported = append(reported, providers.Draw{Name: r.Name, Key: "ft:m:a"})
	}
	assert.ElementsMatch(t, reported, route.Limits)
}

func TestOpenAIJudge(t *testing.T) {
	code := func(c string) string { return `{"error":{"code":"` + c + `"}}` }
	yes, no := lines("X-Should-Retry: true"), lines("X-Should-Retry: false")
	judgeAll(t, providers.OpenAI(), []exchange{
		{name: "rate", status: 429, body: code("rate_limit_exceeded"), want: throttled},
		{name: "Azure", status: 429, headers: lines("Retry-After-Ms: 250", "Retry-After: 1"), want: after(throttled, 250*time.Millisecond)},
		{name: "a day, but not from Azure", status: 429, headers: lines("Retry-After: 86400"), want: after(throttled, 24*time.Hour)},
		{name: "no credit", status: 429, headers: yes, body: code("credit_balance_exhausted"), want: final},
		{name: "spend limit", status: 429, body: code("project_spend_limit_exceeded"), want: final},
		{name: "usage limit", status: 429, body: code("organization_usage_limit_exceeded"), want: final},
		{name: "too large", status: 429, body: `{"error":{"message":"Request too large for m","code":"rate_limit_exceeded"}}`, want: final},
		{name: "overloaded", status: 503, body: code("server_is_overloaded"), want: busy},
		{name: "a gateway's 503", status: 503, want: failed},
		{name: "500", status: 500, want: failed},
		{name: "told to retry", status: 409, headers: yes, want: busy},
		{name: "told not to retry", status: 429, headers: no, want: final},
	})
}

func TestBillingErrorPausesNothing(t *testing.T) {
	_, report := exchange{status: 429, body: "insufficient_quota", headers: lines(
		"Retry-After: 60", "X-Ratelimit-Remaining-Requests: 0", "X-Ratelimit-Reset-Requests: 1h",
	)}.judge(t, providers.OpenAI())
	assert.Empty(t, report.Readings)
	assert.EqualValues(t, quota.Unknown, report.RetryAfter)
}

func TestSuccessIsNeverPeekedAt(t *testing.T) {
	for _, api := range providers.Auto().APIs() {
		body := io.NopCloser(strings.NewReader("{}"))
		resp := &http.Response{StatusCode: http.StatusOK, Body: body, Request: request(t, "POST /v1/messages", "")}
		assert.Equal(t, final, api.Judge(resp, &quota.Report{RetryAfter: quota.Unknown}), api.Name)
		assert.Equal(t, body, resp.Body, api.Name)
	}
}

func BenchmarkOpenAIRouteWithImage(b *testing.B) {
	route := apiOf(providers.OpenAI()).Route
	r := request(b, "POST /v1/responses", `{"input":[{"url":"data:image/png;base64,`+strings.Repeat("QUJD", 1<<18)+`"}],"model":"m"}`)
	b.SetBytes(r.ContentLength)
	for b.Loop() {
		route(r)
	}
}
