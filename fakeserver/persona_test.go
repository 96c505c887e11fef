package fakeserver_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

const auth = "Authorization"

func TestDialects(t *testing.T) {
	for dialect, tt := range map[fakeserver.Dialect]struct {
		retryAfter string
		success    []string
	}{
		fakeserver.XRateLimit:      {"20", []string{"X-RateLimit-Limit", "3", "X-RateLimit-Remaining", "2", "X-RateLimit-Reset", "20"}},
		fakeserver.XRateLimitEpoch: {"20", []string{"X-RateLimit-Limit", "3", "X-RateLimit-Remaining", "2", "X-RateLimit-Reset", "946684890"}},
		fakeserver.IETF6:           {"20", []string{"RateLimit-Limit", "3", "RateLimit-Remaining", "2", "RateLimit-Reset", "20", "RateLimit-Policy", "9;w=3600, 3;w=30"}},
		fakeserver.IETF7:           {"20", []string{"RateLimit", "limit=3, remaining=2, reset=20", "RateLimit-Policy", "9;w=3600, 3;w=30"}},
		fakeserver.IETF8:           {"20", []string{"RateLimit", `"hour";r=8;t=3530, "default";r=2;t=20`, "RateLimit-Policy", `"hour";q=9;w=3600, "default";q=3;w=30`}},
		fakeserver.IETF12:          {"20", []string{"RateLimit", `"hour";a=8;w=3530, "default";a=2;w=20`, "RateLimit-Policy", `"hour";q=9;w=3600, "default";q=3;w=30`}},
		fakeserver.FullAgain:       {"20", []string{"X-RateLimit-Limit-Requests", "3", "X-RateLimit-Remaining-Requests", "2", "X-RateLimit-Reset-Requests", "19.5s"}},
		fakeserver.GitLab:          {"20", []string{"RateLimit-Limit", "6", "RateLimit-Remaining", "2", "RateLimit-Reset", "946684890", "RateLimit-Observed", "1", "RateLimit-Name", "default"}},
		fakeserver.Shopify:         {"20.0", []string{"X-Shopify-Shop-Api-Call-Limit", "1/3"}},
		fakeserver.RetryAfterOnly:  {"20", nil},
		fakeserver.Silent:          {"", nil},
	} {
		t.Run(string(dialect), func(t *testing.T) {
			persona := generic(fakeserver.FixedWindow(9, time.Hour).Named("hour"), fakeserver.FixedWindow(3, 30*time.Second))
			persona.Dialect = dialect
			play(t, persona, with(fakeserver.WithClockSkew(time.Minute)), func(t *testing.T, h harness) {
				time.Sleep(10500 * ms)
				a := h.do("GET /").has(t, 200, tt.success...).has(t, 200, "Date", "Sat, 01 Jan 2000 00:01:10 GMT")
				assert.Len(t, a.header, len(tt.success)/2+2, "nothing else but Date and Content-Type")
				assert.Equal(t, 2, h.served(5, "GET /"))
				h.do("GET /").has(t, 429, "Retry-After", tt.retryAfter)
			})
		})
	}
}

func TestGenericRoutes(t *testing.T) {
	search := fakeserver.SlidingLog(2, time.Hour).Named("search").Under("/search")
	play(t, generic(fakeserver.SlidingLog(5, time.Hour), search), nil, func(t *testing.T, h harness) {
		assert.Equal(t, 2, h.served(10, "GET /search/#"))
		assert.Equal(t, 5, h.served(10, "GET /items/#"))
	})
}

func TestGitHubPrimaryLimits(t *testing.T) {
	opts := limits(
		fakeserver.AnchoredWindow(3, time.Hour).Named(fakeserver.GitHubCore),
		fakeserver.AnchoredWindow(1, time.Hour).Named(fakeserver.GitHubGraphQL))
	play(t, fakeserver.GitHub{}, opts, func(t *testing.T, h harness) {
		time.Sleep(1500 * ms)
		etag := h.do("GET /user", auth, "token a").has(t, 200, "X-RateLimit-Limit", "3", "X-RateLimit-Remaining", "2",
			"X-RateLimit-Used", "1", "X-RateLimit-Reset", "946688402", "X-RateLimit-Resource", "core").header.Get("ETag")
		h.do("GET /user", auth, "token a", "If-None-Match", etag).has(t, 304, "X-RateLimit-Remaining", "2")
		assert.Equal(t, 2, h.served(5, "GET /api/v3/users/u#", auth, "Bearer a"))
		h.do("GET /user", auth, "token a").has(t, 403, "X-RateLimit-Remaining", "0").says(t, "API rate limit exceeded")
		h.do("GET /rate_limit", auth, "token a").has(t, 200).says(t, `"core":{"limit":3,"used":3,"remaining":0,"reset":946688402}`)

		assert.Equal(t, 3, h.served(5, "GET /user", auth, "token b"))
		assert.Equal(t, 60, h.served(70, "GET /user"))
		assert.Equal(t, 10, h.served(40, "GET /search/issues"))
		assert.Equal(t, 30, h.served(40, "GET /api/v3/search/issues", auth, "token a"))
		assert.Equal(t, 10, h.served(40, "GET /search/code", auth, "token a"))

		h.do("POST /graphql {}", auth, "token a").has(t, 200, "X-RateLimit-Remaining", "0").says(t, `"data"`)
		h.do("POST /api/graphql {}", auth, "token a").has(t, 200, "X-RateLimit-Resource", "graphql").says(t, "RATE_LIMITED")
	})
}

func TestGitHubSecondaryLimits(t *testing.T) {
	play(t, fakeserver.GitHub{}, nil, func(t *testing.T, h harness) {
		assert.Equal(t, 900, h.served(910, "GET /repos/o#/r#/issues/#", auth, "a"))
		h.do("GET /repos/o/r/issues/1", auth, "a").has(t, 403, "Retry-After", "", "X-RateLimit-Remaining", "4100").says(t, "secondary rate limit")
		assert.Equal(t, 180, h.served(200, "PATCH /repos/o/r/issues/#", auth, "a"))

		created := 0
		for range 8 {
			created += h.served(50, "POST /repos/o/r/issues", auth, "b")
			created += h.served(50, `POST /graphql {"query":"mutation{x}"}`, auth, "b")
			if created < 500 {
				assert.Zero(t, created%80)
			}
			time.Sleep(time.Minute)
		}
		assert.Equal(t, 500, created)
		h.do(`POST /graphql {"query":"{x}"}`, auth, "b").has(t, 200)
	})
	slow := fakeserver.WithFaults(fakeserver.Fault{Delay: time.Second})
	play(t, fakeserver.GitHub{Use429: true, RetryAfter: true}, with(slow), func(t *testing.T, h harness) {
		refused := h.together(103, "GET /user", auth, "a")[429]
		require.Len(t, refused, 3)
		refused[0].has(t, 429, "Retry-After", "1")
	})
}

func TestStripeLimits(t *testing.T) {
	const live, reason = "Bearer sk_live_a", "Stripe-Rate-Limited-Reason"
	for windows, afterHalfASecond := range map[bool]int{false: 12, true: 0} {
		play(t, fakeserver.Stripe{FixedWindows: windows}, nil, func(t *testing.T, h harness) {
			assert.Equal(t, 25, h.served(30, "GET /v1/checkout/sessions/cs_#", auth, live))
			h.do("GET /v1/checkout/sessions/custom", auth, live).has(t, 429, reason, "endpoint-rate", "Retry-After", "").says(t, `"rate_limit"`)
			assert.Equal(t, 20, h.served(30, "GET /v1/charges/search", auth, live))
			assert.Equal(t, 20, h.served(30, "POST /v1/files", auth, live))
			assert.Equal(t, 15, h.served(30, "POST /v1/payouts", auth, live))
			assert.Equal(t, 20, h.served(30, "GET /v1/customers", auth, live))
			h.do("GET /v1/prices", auth, live).has(t, 429, reason, "global-rate")
			assert.Equal(t, 200, h.served(200, "POST /v1/billing/meter_events", auth, live))
			assert.Equal(t, 25, h.served(50, "GET /v1/things#", auth, "Bearer sk_test_a"))
			time.Sleep(500 * ms)
			assert.Equal(t, afterHalfASecond, h.served(30, "GET /v1/checkout/sessions/cs_#", auth, live))
		})
	}
}

func TestStripeConcurrency(t *testing.T) {
	for name, want := range map[string]string{
		fakeserver.StripeConcurrency: "global-concurrency", fakeserver.StripeEndpointConcurrency: "endpoint-concurrency", fakeserver.StripeObjectLock: "",
	} {
		opts := append(limits(fakeserver.Concurrency(1).Named(name)), fakeserver.WithFaults(fakeserver.Fault{Delay: time.Second}))
		play(t, fakeserver.Stripe{}, opts, func(t *testing.T, h harness) {
			refused := h.together(3, "POST /v1/customers/cus_1")[429]
			require.Len(t, refused, 2)
			refused[0].has(t, 429, "Stripe-Rate-Limited-Reason", want)
			assert.Equal(t, want == "", strings.Contains(refused[0].body, "lock_timeout"))
		})
	}
}

func TestStripeIdempotency(t *testing.T) {
	const key, create = "Idempotency-Key", "POST /v1/customers name=a"
	faults := fakeserver.WithFaults(
		fakeserver.StripeLockTimeout(fakeserver.Nth(1)),
		fakeserver.Fault{When: fakeserver.Nth(2), Status: 504, AfterServing: true},
		fakeserver.Fault{Delay: time.Second})
	play(t, fakeserver.Stripe{}, with(faults), func(t *testing.T, h harness) {
		h.do(create, key, "k").has(t, 429).says(t, "lock_timeout")
		h.do(create, key, "k").has(t, 504)
		h.do(create, key, "k").has(t, 200, "Idempotent-Replayed", "true").says(t, `"cus_2"`)
		h.do(create+"b", key, "k").has(t, 400).says(t, "idempotency_error")
		h.do(create, key, "k", auth, "Bearer other").has(t, 200, "Idempotent-Replayed", "").says(t, `"cus_5"`)
		assert.Len(t, h.together(3, create, key, "fresh")[http.StatusConflict], 2)
	})
}

// chat has a prompt of 10 tokens.
func chat(path, model string, maxTokens int, stream bool) string {
	return fmt.Sprintf(`POST %s {"model":%q,"max_tokens":%d,"stream":%t,"messages":[{"role":"user","content":"0123456789"}]}`,
		path, model, maxTokens, stream)
}

func TestOpenAI(t *testing.T) {
	const path = "/v1/chat/completions"
	opts := limits(fakeserver.TokenBucket(6000, time.Minute, 6000).Named(fakeserver.OpenAITokens))
	play(t, fakeserver.OpenAI{}, opts, func(t *testing.T, h harness) {
		h.do(chat(path, "a", 3990, false)).has(t, 200,
			"X-RateLimit-Remaining-Requests", "499", "X-RateLimit-Reset-Requests", "120ms",
			"X-RateLimit-Limit-Tokens", "6000", "X-RateLimit-Remaining-Tokens", "2000", "X-RateLimit-Reset-Tokens", "40s")
		h.do(chat(path, "a", 3990, false)).has(t, 429, "Retry-After", "20", "X-RateLimit-Remaining-Requests", "498").says(t, `"type":"tokens"`)
		h.do(chat(path, "a", 3990, false), auth, "Bearer other").has(t, 200)
		h.do(chat(path, "b", 5991, false)).has(t, 429, "Retry-After", "").says(t, "Request too large")
		assert.Equal(t, 500, h.served(510, chat(path, "c", 1, false)))
		h.do(chat("/v1/responses", "d", 1, false)).has(t, 200).says(t, "output_text")
		h.do(`POST /v1/embeddings {"model":"d","input":"hi"}`).has(t, 200).says(t, `"total_tokens":1`)
		h.do("POST "+path+" junk").has(t, 400)
	})
}

func TestAzure(t *testing.T) {
	play(t, fakeserver.OpenAI{Azure: true}, nil, func(t *testing.T, h harness) {
		time.Sleep(2500 * ms)
		assert.Equal(t, 100, h.served(110, chat("/openai/deployments/a/chat/completions", "m#", 1, false)))
		h.do(chat("/openai/deployments/a/chat/completions", "m", 1, false)).has(t, 429,
			"Retry-After-Ms", "7500", "Retry-After", "8", "X-RateLimit-Remaining-Requests", "489", "X-RateLimit-Reset-Requests", "58")
		h.do(chat("/openai/deployments/b/chat/completions", "m", 1, false)).has(t, 200)
	})
}

func TestAnthropic(t *testing.T) {
	const path, prefix = "/v1/messages", "Anthropic-RateLimit-"
	opts := limits(fakeserver.TokenBucket(30, time.Minute, 30).Named(fakeserver.AnthropicInputTokens))
	play(t, fakeserver.Anthropic{}, opts, func(t *testing.T, h harness) {
		h.do(chat(path, "a", 100_800, false)).has(t, 200,
			prefix+"Requests-Remaining", "999", prefix+"Requests-Reset", "2000-01-01T00:00:01Z", prefix+"Tokens-Limit", "30",
			prefix+"Output-Tokens-Remaining", "40000", prefix+"Output-Tokens-Reset", "2000-01-01T00:00:34Z")
		h.do(chat(path, "a", 100_800, false)).has(t, 429, "Retry-After", "8").says(t, "rate_limit_error")
		assert.Equal(t, 3, h.served(5, chat(path, "b", 1, false)))
		h.do(chat(path, "b", 1, false), "X-Api-Key", "other").has(t, 200)
		h.do(chat(path+"/count_tokens", "b", 1, false)).has(t, 200).says(t, `"input_tokens":10`)
		h.do(chat(path, "c", 1_000_000, false)).has(t, 413, "Retry-After", "")
		h.do("POST "+path+" {}").has(t, 400)
	})
}

func TestStreams(t *testing.T) {
	for path, p := range map[string]fakeserver.Persona{
		"/v1/chat/completions": fakeserver.OpenAI{}, "/v1/responses": fakeserver.OpenAI{}, "/v1/messages": fakeserver.Anthropic{},
	} {
		play(t, p, nil, func(t *testing.T, h harness) {
			a := h.do(chat(path, "m", 10, true)).has(t, 200, "Content-Type", "text/event-stream")
			a.says(t, "Hello.")
			for event := range strings.SplitSeq(strings.TrimSuffix(a.body, "\n\n"), "\n\n") {
				_, data, _ := strings.Cut(event, "data: ")
				assert.True(t, data == "[DONE]" || json.Valid([]byte(data)), event)
			}
		})
	}
}

func TestReadyMadeFaults(t *testing.T) {
	for want, tt := range map[string]struct {
		fault  func(fakeserver.Trigger) fakeserver.Fault
		status int
	}{
		"not accessible":               {fakeserver.GitHubForbidden, 403},
		"insufficient_quota":           {fakeserver.OpenAIOutOfCredit, 429},
		"server_is_overloaded":         {fakeserver.OpenAIOverloaded, 503},
		"enforced_spend_limit_reached": {fakeserver.AnthropicSpendLimit, 429},
		"overloaded_error":             {fakeserver.AnthropicOverloaded, 529},
	} {
		play(t, generic(), with(fakeserver.WithFaults(tt.fault(fakeserver.Every(2)))), func(t *testing.T, h harness) {
			h.do("GET /").has(t, 200)
			h.do("GET /").has(t, tt.status, "Retry-After", "").says(t, want)
		})
	}
}

func TestDiscord(t *testing.T) {
	const bucket, scope = "X-RateLimit-Bucket", "X-RateLimit-Scope"
	play(t, fakeserver.Discord{}, nil, func(t *testing.T, h harness) {
		hash := h.do("POST /api/v10/channels/1/messages").has(t, 200, "X-RateLimit-Remaining", "4").header.Get(bucket)
		time.Sleep(1250 * ms)
		assert.Equal(t, 4, h.served(9, "PATCH /api/v10/channels/1/messages/#"))
		h.do("DELETE /api/v10/channels/1/messages/7").has(t, 429, bucket, hash, scope, "user", "Retry-After", "4",
			"X-RateLimit-Reset-After", "3.750", "X-RateLimit-Reset", "946684805.000").says(t, `"retry_after":3.750`)
		h.do("POST /api/v10/channels/2/messages").has(t, 200, bucket, hash)
		assert.NotEqual(t, hash, h.do("GET /api/v10/channels/1/messages").has(t, 200).header.Get(bucket))
		assert.Equal(t, 10, h.served(10, "POST /api/webhooks/1/secret#"))

		assert.Equal(t, 50, h.served(50, "GET /api/v10/guilds/#", auth, "Bot b"))
		h.do("GET /api/v10/users/@me", auth, "Bot b").has(t, 429, scope, "global", "X-RateLimit-Global", "true", bucket, "")
		h.do("POST /api/v10/interactions/1/secret/callback", auth, "Bot b").has(t, 200)
	})
}

func TestSlack(t *testing.T) {
	play(t, fakeserver.Slack{}, nil, func(t *testing.T, h harness) {
		for method, want := range map[string]int{"rtm.connect": 1, "users.list": 20, "conversations.list": 20, "new.method": 50, "users.info": 100} {
			assert.Equal(t, want, h.served(110, "POST /api/"+method+" token=a"), method)
		}
		h.do("GET /api/users.list", auth, "Bearer a").has(t, 429, "Retry-After", "60").says(t, "ratelimited")
		h.do("POST /api/users.list token=b").has(t, 200)

		assert.Equal(t, 3, h.served(5, "POST /api/chat.postMessage token=a&channel=C1"))
		post := func(channel string) answer {
			return h.do(`POST /api/chat.postMessage {"channel":"`+channel+`"}`, auth, "Bearer a", "Content-Type", "application/json")
		}
		post("C1").has(t, 429, "Retry-After", "1")
		post("C2").has(t, 200).says(t, `"channel":"C2"`)
	})
}
