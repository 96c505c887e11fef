package providers_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

// presetCases are the cases of one preset of the catalog.
type presetCases struct {
	// routes maps "METHOD /path [body]" to its route, as describe writes it.
	routes map[string]string
	// refusal is the API's usual one. A fake that sends it must cost no call.
	refusal exchange
	replies []exchange
}

func limitedBy(v providers.Verdict, limit string) providers.Verdict {
	v.Limit = limit
	return v
}

var (
	crowdedScope  = providers.Verdict{Outcome: providers.Crowded, WholeScope: true}
	modelRoutes   = map[string]string{`POST /v1/chat/completions {"model":"m","max_tokens":9}`: "m(m) requests(m) tokens(m) project-tokens(m) cost 9"}
	modelRefusal  = exchange{request: "POST /v1/chat/completions", sent: `{"model":"m"}`, status: 429, headers: lines("Retry-After: {wait}")}
	spentHeaders  = lines("X-RateLimit-Remaining: 0", "Retry-After: 2")
	throttledFor2 = after(throttled, 2*time.Second)
)

var catalogCases = map[string]presetCases{
	"gemini": {
		routes: map[string]string{
			`POST /v1beta/models/g-2.5-pro:streamGenerateContent {"text":"12345678"}`: "g-2.5-pro(g-2.5-pro) gemini-requests(g-2.5-pro) gemini-tokens(g-2.5-pro) cost 2",
			`POST /v1beta/openai/chat/completions {"model":"g"}`:                      "g(g) gemini-requests(g) gemini-tokens(g)",
			`POST /v1beta/models/g:countTokens`:                                       "",
		},
		refusal: exchange{request: "POST /v1/models/g:generateContent", status: 429, body: `{"error":{"details":[{"retryDelay":"{wait}s"}]}}`},
		replies: []exchange{
			{name: "overloaded", status: 503, body: `{"error":{"message":"The model is overloaded."}}`, want: busy},
			{name: "another 503", status: 503, body: `{"error":{"message":"The deadline expired."}}`, want: failed},
		},
	},
	"google": {refusal: exchange{status: 403, body: `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`}},
	"shopify": {
		routes:  map[string]string{"POST /admin/api/2026-01/graphql.json": "graphql", "GET /admin/api/2026-01/orders.json": ""},
		refusal: exchange{request: "POST /admin/api/2026-01/graphql.json", status: 200, body: shopifyThrottled},
		replies: []exchange{
			{name: "shortfall", request: "POST /graphql.json", status: 200, body: shopifyThrottled, want: throttledFor2},
			{name: "gzipped", request: "POST /graphql.json", status: 200, headers: lines("Content-Encoding: gzip"), body: gzipOf(shopifyThrottled), want: throttledFor2},
			{name: "without a code", request: "POST /graphql.json", status: 200, body: `{"errors":[{"message":"Throttled"}]}`, want: throttled},
			{name: "too dear", request: "POST /graphql.json", status: 200, body: `{"errors":[{"extensions":{"code":"MAX_COST_EXCEEDED"}}]}`, want: final},
			{name: "the words as data", request: "POST /graphql.json", status: 200, body: `{"data":` + shopifyThrottled + `}`, want: final},
			{name: "beyond the bound", request: "POST /graphql.json", status: 200, body: strings.Repeat(" ", 8<<20) + shopifyThrottled, want: final},
			{name: "REST", status: 429, headers: lines("Retry-After: 2.0"), want: throttledFor2},
		},
	},
	"aws": {
		refusal: exchange{status: 400, body: `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`},
		replies: []exchange{
			{name: "limit", status: 400, body: `{"__type":"LimitExceededException"}`, want: throttled},
			{name: "a day of mail", status: 400, body: `<Error><Code>Throttling</Code><Message>Daily message quota exceeded.</Message></Error>`, want: final},
			{name: "a day of tokens", status: 429, body: `{"message":"Too many tokens per day, please wait."}`, want: final},
			{name: "a minute of tokens", status: 429, body: `{"message":"Too many tokens, please wait."}`, want: throttled},
			{name: "service quota", status: 429, headers: lines("X-Amzn-ErrorType: ServiceQuotaExceededException"), want: final},
			{name: "transaction", status: 400, body: `{"__type":"a#TransactionInProgressException"}`, want: busy},
		},
	},
	"microsoft-graph": {
		routes: map[string]string{
			"GET /v1.0/users/ann@example.com/messages/1": "outlook(ann@example.com) outlook-at-once(ann@example.com) outlook-calls(ann@example.com)",
			"POST /beta/me/sendMail":                     "outlook outlook-at-once outlook-calls",
			"GET /v1.0/me/drive/root":                    "drive",
			"GET /v1.0/users/ann@example.com":            "users",
			"GET /v1.0/users('ann')":                     "other",
		},
		refusal: exchange{status: 429, headers: lines("Retry-After: {wait}"), body: `{"error":{"code":"TooManyRequests"}}`},
	},
	"atlassian": {
		routes: map[string]string{
			"PUT /rest/api/3/issue/ENG-7":        "PUT /rest/api/*/issue/*",
			"GET /ex/jira/c1/rest/api/3/project": "GET /ex/*/*/rest/api/*/project(c1)",
		},
		refusal: exchange{status: 429, headers: lines("Retry-After: {wait}", "RateLimit-Reason: jira-burst-based")},
		replies: []exchange{
			{name: "issue", status: 429, headers: append(lines("RateLimit-Reason: jira-per-issue-on-write"), spentHeaders...), want: limitedBy(after(busy, 2*time.Second), "jira-per-issue-on-write")},
			{
				name: "tenant", status: 429, headers: lines("RateLimit-Reason: jira-quota-tenant-based"),
				want: providers.Verdict{Outcome: providers.Throttled, WholeScope: true, Limit: "jira-quota-tenant-based"},
			},
			{name: "one of many tenants", request: "GET /ex/jira/c1/a", status: 429, headers: lines("RateLimit-Reason: jira-quota-tenant-based"), want: limitedBy(throttled, "jira-quota-tenant-based")},
		},
	},
	"gitlab": {
		refusal: exchange{status: 429, headers: lines("Retry-After: {wait}"), body: "Retry later"},
		replies: []exchange{{name: "named", status: 429, headers: lines("RateLimit-Name: throttle_api"), want: limitedBy(throttled, "throttle_api")}},
	},
	"hubspot": {
		routes:  map[string]string{"POST /crm/v3/objects/contacts/search": "search hubspot-search idempotent", "POST /crm/v3/objects/contacts": ""},
		refusal: exchange{status: 429, body: `{"policyName":"TEN_SECONDLY_ROLLING"}`},
		replies: []exchange{{name: "day", status: 429, body: `{"policyName":"DAILY"}`, want: final}},
	},
	"salesforce": {
		refusal: exchange{status: 403, body: `[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"ConcurrentPerOrgLongTxn Limit exceeded"}]`},
		replies: []exchange{
			{name: "at once", status: 403, body: `[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"ConcurrentRequests"}]`, want: crowdedScope},
			{name: "day", status: 403, body: `[{"errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, want: final},
		},
	},
	"notion": {
		routes:  map[string]string{"POST /v1/databases/d1/query": "idempotent", "POST /v1/pages": ""},
		refusal: exchange{status: 429, headers: lines("Retry-After: {wait}"), body: `{"code":"rate_limited"}`},
		replies: []exchange{
			{name: "blocked", status: 429, body: `{"code":"rate_limited","additional_data":{"rate_limit_reason":"public_api_request_blocked"}}`, want: final},
			{name: "overload", status: 529, headers: lines("Retry-After: 2"), want: throttledFor2},
		},
	},
	"airtable": {
		routes: map[string]string{
			"GET /v0/app1/Tasks":             "base(app1) airtable-user airtable-base(app1)",
			"GET /v0/meta/bases/app1/tables": "base(app1) airtable-user airtable-base(app1)",
		},
		refusal: exchange{status: 429},
		replies: []exchange{
			{name: "lockout", status: 429, want: providers.Verdict{Outcome: providers.Throttled, Backoff: 30 * time.Second}},
			{name: "month", status: 429, body: `{"errors":[{"error":"PUBLIC_API_BILLING_LIMIT_EXCEEDED"}]}`, want: final},
		},
	},
	"linear": {
		refusal: exchange{status: 400, body: `{"errors":[{"extensions":{"code":"RATELIMITED"}}]}`},
		replies: []exchange{{name: "too dear", status: 400, body: `{"errors":[{"message":"Query too complex","extensions":{"code":"RATELIMITED"}}]}`, want: final}},
	},
	"telegram": {
		routes: map[string]string{
			`POST /bot1:a/sendMessage {"chat_id":-7}`: "messages(1:a -7) telegram-messages(1:a) telegram-chat(1:a -7)",
			`GET /bot1:a/copyMessage?chat_id=8`:       "messages(1:a 8) telegram-messages(1:a) telegram-chat(1:a 8)",
			`POST /bot1:a/sendPhoto`:                  "messages(1:a ) telegram-messages(1:a)",
			`POST /bot1:a/sendChatAction chat_id=8`:   "other(1:a 8)",
			`POST /bot1:a/getUpdates`:                 "reads(1:a) idempotent",
			`GET /file/bot1:a/photos/1.jpg`:           "other(1:a )",
		},
		refusal: exchange{request: "POST /bot1:a/editMessageText", status: 429, body: `{"error_code":429,"parameters":{"retry_after":{wait}}}`},
	},
	"okta": {
		refusal: exchange{status: 429, body: `{"errorCode":"E0000047"}`},
		replies: []exchange{{name: "at once", status: 429, headers: lines("X-Rate-Limit-Limit: 0", "X-Rate-Limit-Remaining: 0"), want: crowdedScope}},
	},
	"cloudflare": {
		routes: map[string]string{
			"GET /client/v4/zones": "cloudflare-user", "POST /client/v4/graphql": "graphql cloudflare-graphql",
			"POST /client/v4/accounts/1/ai/run/m": "ai",
		},
		refusal: exchange{status: 429, headers: lines("Retry-After: {wait}")},
		replies: []exchange{
			{name: "block", status: 429, want: providers.Verdict{Outcome: providers.Throttled, WholeScope: true, Backoff: 5 * time.Minute}},
			{name: "model", request: "POST /client/v4/accounts/1/ai/run/m", status: 429, want: throttled},
		},
	},
	"docker-hub": {
		routes:  map[string]string{"GET /v2/library/go/manifests/1": "pulls", "HEAD /v2/library/go/manifests/1": "", "GET /v2/go/blobs/1": ""},
		refusal: exchange{status: 429, body: "Too Many Requests"},
		replies: []exchange{{name: "no headers", status: 429, body: `{"errors":[{"code":"TOOMANYREQUESTS","message":"You have reached your pull rate limit."}]}`, want: final}},
	},
	"azure-ai": {routes: modelRoutes, refusal: modelRefusal},
	"groq":     {routes: modelRoutes, refusal: modelRefusal},
	"mistral":  {routes: modelRoutes, refusal: modelRefusal},
	"openrouter": {
		routes: modelRoutes, refusal: modelRefusal,
		replies: []exchange{
			{name: "no credit", status: 402, headers: lines("Retry-After: 2"), want: final},
			{name: "a day", status: 429, body: `{"error":{"message":"Rate limit exceeded: free-models-per-day"}}`, want: final},
			{name: "a minute", status: 429, body: `{"error":{"message":"Rate limit exceeded: free-models-per-min"}}`, want: throttled},
		},
	},
}

const shopifyThrottled = `{"errors":[{"extensions":{"code":"THROTTLED"}}],"extensions":{"cost":{"requestedQueryCost":300,` +
	`"actualQueryCost":null,"throttleStatus":{"maximumAvailable":2000.0,"currentlyAvailable":100,"restoreRate":100.0}}}}`

// describe writes a route as "quota(key) limit(key)... cost 5 idempotent".
func describe(route providers.Route) string {
	var words []string
	for _, d := range append([]providers.Draw{{Name: route.Quota, Key: route.QuotaKey}}, route.Limits...) {
		words = append(words, strings.TrimSuffix(d.Name+"("+d.Key+")", "()"))
	}
	if route.Cost > 0 {
		words = append(words, fmt.Sprint("cost ", route.Cost))
	}
	if route.Idempotent {
		words = append(words, "idempotent")
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func checkRoutes(t *testing.T, p providers.Provider, routes map[string]string) {
	t.Helper()
	for call, want := range routes {
		parts := append(strings.SplitN(call, " ", 3), "")
		assert.Equal(t, want, describe(routeOf(t, p, request(t, parts[0]+" "+parts[1], parts[2]))), call)
	}
}

// catalog lists the presets that are data alone.
func catalog() (specs []providers.Spec) {
	for _, spec := range providers.Presets() {
		if spec.Extends != spec.Name && spec.Name != "generic" {
			specs = append(specs, spec)
		}
	}
	return specs
}

// hostOf returns a host that picks the preset.
func hostOf(spec providers.Spec) string {
	if host := spec.Hosts[0]; host[0] != '.' {
		return host
	}
	return "acme" + spec.Hosts[0]
}

func TestCatalog(t *testing.T) {
	require.Len(t, catalogCases, len(catalog()))
	for _, spec := range catalog() {
		t.Run(spec.Name, func(t *testing.T) {
			cases, ok := catalogCases[spec.Name]
			require.True(t, ok, "the preset has no cases")
			assert.Contains(t, spec.Source, "https://")
			preset, ok := providers.ByName(spec.Name)
			require.True(t, ok)
			checkRoutes(t, preset, cases.routes)
			judgeAll(t, preset, cases.replies)

			scenario(t, "loses nothing", func(t *testing.T) {
				r, limit := cases.refusal, fakeserver.SlidingLog(15, 10*time.Second)
				if spec.Name == "salesforce" {
					limit = fakeserver.Concurrency(5)
				}
				server, picked := refusing(t, limit, r.status, r.body, r.headers...), make(chan string, 1)
				client := autoClient(t, server, throttle.WithHook(firstProvider(picked)))
				client.repeat(60, 20, strings.Replace(cmp.Or(r.request, "POST /things"), " ", " https://"+hostOf(spec), 1), r.sent)
				assert.Equal(t, spec.Name, <-picked)
				assert.Equal(t, 60, server.Counts().Served)
				assert.Positive(t, server.Counts().Refused)
			})
		})
	}
}

func firstProvider(name chan<- string) func(context.Context, throttle.Event) {
	return func(_ context.Context, e throttle.Event) {
		select {
		case name <- e.Provider:
		default:
		}
	}
}

func TestAHostThatGainsAPresetKeepsItsStoredSpending(t *testing.T) {
	server := miniredis.RunT(t)
	process := func(p providers.Provider) client {
		connection := redis.NewClient(&redis.Options{Addr: server.Addr()})
		t.Cleanup(func() { _ = connection.Close() })
		store := redisstore.New(connection, redisstore.WithTimeout(10*time.Second))
		return clientOf(t, p, fake(t, fakeserver.Generic{}, fakeserver.WithLatency(0)),
			throttle.WithStore(store), throttle.WithLimits(quota.SlidingLog(2, time.Hour)), throttle.WithMaxWait(time.Minute))
	}
	before, now := process(providers.Generic()), process(providers.Auto())
	for _, spec := range catalog() {
		call := func(c client) error {
			return c.do("POST https://"+hostOf(spec)+"/bot1:a/getMe", smallPrompt, "Authorization: Bearer a").err
		}
		require.NoError(t, call(before), spec.Name)
		require.NoError(t, call(now), spec.Name)
		require.ErrorIs(t, call(now), throttle.ErrWaitTooLong, spec.Name)
	}
}
