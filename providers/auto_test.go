package providers_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestByHostKeepsTheOrder(t *testing.T) {
	var got []string
	for _, api := range providers.ByHost(providers.API{Name: "mine"}, nil, providers.Auto()).APIs() {
		got = append(got, api.Name)
	}
	assert.Equal(t, strings.Split("mine  github stripe openai anthropic discord slack gemini google shopify aws microsoft-graph "+
		"atlassian gitlab hubspot salesforce notion airtable linear telegram okta cloudflare docker-hub azure-ai groq mistral "+
		"openrouter generic", " "), got)
}

func TestPresetLimitsAreValidAndDistinct(t *testing.T) {
	seen := make(map[string]quota.Limit)
	for _, api := range providers.Auto().APIs() {
		for _, limit := range api.Limits {
			require.NoError(t, limit.Validate())
			require.NotEmpty(t, limit.Name())
			if earlier, ok := seen[limit.Name()]; ok {
				assert.Equal(t, earlier, limit)
			}
			seen[limit.Name()] = limit
		}
	}
}

// FuzzPresets checks that no input panics, and that what reaches a log is short and plain.
func FuzzPresets(f *testing.F) {
	f.Add("/graphql", `{"query":"mutation { a(b: \"\\"}`, "Bearer "+jwt("null"), 200)
	f.Add("/v1/messages", `{"model":"`+strings.Repeat("m", 500)+`\`, "OAuth =,=", 429)
	f.Add("/api/v10/webhooks/\n/\x00/\xff", `{"retry_after":1e999}`, "AWS :", 429)
	f.Add("/openai/deployments/", `]]}{"n":-`, " ", 403)
	f.Add(strings.Repeat("/abcdefghij", 500), "\x1f\x8b", "Basic !", 0)
	f.Fuzz(func(t *testing.T, path, body, value string, status int) {
		for _, api := range providers.Auto().APIs() {
			r := request(t, "POST /", body, "Authorization: "+value)
			r.URL.Path = path
			api.Scope(r)
			var route providers.Route
			if api.Route != nil {
				route = routeOf(t, api, r)
			}
			resp := &http.Response{StatusCode: status, Request: r, Body: io.NopCloser(strings.NewReader(body)), Header: headerOf(lines(
				"X-RateLimit-Resource: "+value, "X-RateLimit-Bucket: "+value, "Stripe-Rate-Limited-Reason: "+value,
			))}
			verdict := api.Judge(resp, &quota.Report{RetryAfter: quota.Unknown})
			assert.Regexp(t, `^[\w ./*@:-]{0,500}$`, route.Quota+verdict.Quota+verdict.Limit, api.Name)
			assert.GreaterOrEqual(t, min(route.Cost, route.Output, int(verdict.Wait)), 0, api.Name)
		}
	})
}
