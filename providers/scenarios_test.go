package providers_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// These tests play vendors' habits against a whole transport.

const (
	openAIChat       = "POST https://api.openai.com/v1/chat/completions"
	anthropicMessage = "POST https://api.anthropic.com/v1/messages"
	groqChat         = "POST https://api.groq.com/openai/v1/chat/completions"
	azureChat        = "POST https://acme.openai.azure.com/openai/deployments/d/chat/completions"
	smallPrompt      = `{"model":"m","max_tokens":100,"messages":[]}`
)

// refusedOnce is an API without limits whose first reply is the given one.
func refusedOnce(t *testing.T, status int, body string, headers ...string) *fakeserver.Server {
	t.Helper()
	return fake(t, fakeserver.Generic{}, fakeserver.WithFaults(
		fakeserver.Fault{When: fakeserver.Nth(1), Status: status, Body: body, Header: headerOf(headers)},
	))
}

func TestThrottlingCodesOnAnyHost(t *testing.T) {
	for _, e := range []exchange{
		{name: "Google", status: 403, body: `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`},
		{name: "AWS", status: 400, body: `{"__type":"ThrottlingException"}`},
		{name: "S3", status: 503, body: `<Error><Code>SlowDown</Code></Error>`},
	} {
		scenario(t, e.name, func(t *testing.T) {
			server := refusing(t, fakeserver.TokenBucket(10, time.Second, 10), e.status, e.body)
			autoClient(t, server).repeat(400, 50, "POST /files", "{}")
			assert.Less(t, server.Counts().Refused, 100)
		})
	}
}

func TestAPresetWithoutFiguresStartsAsGentlyAsGeneric(t *testing.T) {
	for _, url := range lines("api.notion.com/v1/pages", "graph.microsoft.com/v1.0/sites", "generativelanguage.googleapis.com/v1/models/m:predict") {
		scenario(t, url, func(t *testing.T) {
			server := refusing(t, fakeserver.TokenBucket(3, time.Second, 10), 429, "", "Retry-After: {wait}")
			autoClient(t, server).repeat(200, 200, "POST https://"+url, "{}")
			assert.Less(t, server.Counts().Refused, 40)
		})
	}
}

func TestNothingIsSentBeforeAWaitEnds(t *testing.T) {
	const wait = 43 * time.Second
	header := lines("Retry-After: 43")
	for _, e := range []exchange{
		{name: "402", status: 402, headers: header},
		{name: "409", status: 409, headers: header},
		{name: "418", status: 418, headers: header},
		{name: "423", status: 423, headers: header},
		{name: "509", status: 509, headers: header},
		{name: "retryDelay", status: 429, body: `{"error":{"details":[{"retryDelay":"43s"}]}}`},
		{name: "retry_after", status: 429, body: `{"parameters":{"retry_after":43}}`},
		{name: "through a cache", status: 429, headers: append(lines("Age: 1", "X-Cache: MISS"), header...)},
		{name: "Discord v6", request: "https://discord.com/api/channels/1", status: 429, headers: lines("Retry-After: 43323")},
	} {
		scenario(t, e.name, func(t *testing.T) {
			server := refusedOnce(t, e.status, e.body, e.headers...)
			took := autoClient(t, server).repeat(10, 5, "GET "+e.request+"/messages", "")
			record := server.Record()
			assert.GreaterOrEqual(t, record[1].At.Sub(record[0].At), wait)
			assert.Less(t, took, wait+20*time.Second)
		})
	}
}

func TestASpentDayHoldsNobody(t *testing.T) {
	const (
		soql     = "GET https://acme.my.salesforce.com/services/data/v62.0/query"
		manifest = " https://registry-1.docker.io/v2/library/go/manifests/1"
	)
	// Either the refusal or an error of the transport tells the caller.
	endsAtOnce := func(t *testing.T, got result, status int) {
		t.Helper()
		assert.Less(t, got.took, 2*time.Second)
		if got.status != status {
			assert.ErrorIs(t, got.err, throttle.ErrWaitTooLong)
		}
	}
	for _, left := range []int{0, 3} {
		scenario(t, fmt.Sprint("Salesforce with ", left), func(t *testing.T) {
			used := 15000 - left
			client := autoClient(t, &upstream{serve: func(*http.Request, string) (int, string, []string) {
				used++
				usage := lines(fmt.Sprintf("Sforce-Limit-Info: api-usage=%d/15000", used))
				if used <= 15000 {
					return 200, "{}", usage
				}
				return 403, `[{"message":"TotalRequests Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, usage
			}})
			for range left {
				client.promptly(200, soql, "")
			}
			for range 5 {
				endsAtOnce(t, client.do(soql, ""), 403)
			}
		})
		scenario(t, fmt.Sprint("Docker Hub with ", left), func(t *testing.T) {
			pulls := left
			client := autoClient(t, &upstream{serve: func(r *http.Request, _ string) (int, string, []string) {
				status := 200
				if r.Method == http.MethodGet {
					if pulls--; pulls < 0 {
						status = 429
					}
				}
				return status, "", lines("RateLimit-Limit: 100;w=21600", fmt.Sprintf("RateLimit-Remaining: %d;w=21600", max(pulls, 0)))
			}})
			for range left {
				client.promptly(200, "GET"+manifest, "")
			}
			for range 5 {
				client.promptly(429, "GET"+manifest, "")
				client.promptly(200, "HEAD"+manifest, "")
			}
		})
	}
}

func TestOneHopelessPromptHoldsNoOther(t *testing.T) {
	for _, e := range []exchange{
		{
			name: "Anthropic", request: anthropicMessage,
			body: `{"error":{"type":"rate_limit_error","message":"Extra usage is required for long context requests."}}`,
		},
		{
			name: "Azure", request: azureChat, headers: lines("Retry-After: 86400", "X-RateLimit-Remaining-Tokens: 0"),
			body: `{"error":{"code":"429","message":"Please retry after 86400 seconds."}}`,
		},
	} {
		scenario(t, e.name, func(t *testing.T) {
			client := autoClient(t, refusedOnce(t, 429, e.body, e.headers...))
			client.promptly(429, e.request, smallPrompt)
			client.promptly(200, e.request, smallPrompt)
		})
	}
}

func TestASpentQuotaHoldsOnlyItsOwnCalls(t *testing.T) {
	spent := func(headers ...string) []string {
		return append(headers, "X-RateLimit-Limit: 50", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 2400")
	}
	type call struct {
		line, body string
		headers    []string
	}
	for _, c := range []struct {
		name        string
		status      int
		headers     []string
		held, other call
	}{
		{
			"Groq's models", 429, lines("Retry-After: 900", "X-RateLimit-Remaining-Requests: 0", "X-RateLimit-Reset-Requests: 23h59m"),
			call{groqChat, `{"model":"a"}`, nil}, call{groqChat, `{"model":"b"}`, nil},
		},
		{
			"GitHub's codespaces", 403, spent("X-RateLimit-Resource: codespaces"),
			call{line: "GET https://api.github.com/repos/o/r/codespaces/machines"}, call{line: "GET https://api.github.com/repos/o/r"},
		},
		{
			"GitHub's unlisted siblings", 403, spent("X-RateLimit-Resource: source_import"),
			call{line: "GET https://api.github.com/repos/o/r/import"}, call{line: "GET https://api.github.com/repos/o/r/codeowners/errors"},
		},
		{
			"Fastly's keys", 429, spent(),
			call{"GET https://api.fastly.com/service", "", lines("Fastly-Key: a")}, call{"GET https://api.fastly.com/service", "", lines("Fastly-Key: b")},
		},
		{
			"Xero's tenants", 429, spent(),
			call{"GET https://api.xero.com/invoices", "", lines("Authorization: Bearer t", "Xero-Tenant-Id: a")},
			call{"GET https://api.xero.com/invoices", "", lines("Authorization: Bearer t", "Xero-Tenant-Id: b")},
		},
		{
			"Telegram's bots", 429, lines("Retry-After: 900"),
			call{"POST https://api.telegram.org/bot1:a/sendMessage", "chat_id=1", nil}, call{"POST https://api.telegram.org/bot2:b/sendMessage", "chat_id=1", nil},
		},
	} {
		scenario(t, c.name, func(t *testing.T) {
			server := refusedOnce(t, c.status, "", c.headers...)
			client := autoClient(t, server)
			client.inBackground(c.held.line, c.held.body, c.held.headers...)
			client.inBackground(c.held.line, c.held.body, c.held.headers...)
			require.Equal(t, 1, server.Counts().Arrived)
			client.promptly(200, c.other.line, c.other.body, c.other.headers...)
		})
	}
}

func TestAzureResetsWhenFull(t *testing.T) {
	for name, unit := range map[string]time.Duration{"milliseconds": time.Millisecond, "seconds": time.Second} {
		scenario(t, name, func(t *testing.T) {
			b := bucket{size: 120, perSecond: 2}
			client := autoClient(t, &upstream{serve: func(*http.Request, string) (int, string, []string) {
				if !b.take(1) {
					return 429, "", lines("Retry-After: 1")
				}
				return 200, "", lines("X-RateLimit-Limit-Requests: 120", "X-RateLimit-RenewalPeriod-Requests: 60",
					fmt.Sprint("X-RateLimit-Remaining-Requests: ", int(b.level())), fmt.Sprint("X-RateLimit-Reset-Requests: ", int((b.untilFull()+unit-1)/unit)))
			}})
			assert.Less(t, client.repeat(200, 20, azureChat, smallPrompt), 2*time.Minute)
		})
	}
}

func TestAzureIsSpacedInEveryForm(t *testing.T) {
	for _, url := range lines("acme.openai.azure.com/openai/v1", "acme.services.ai.azure.com/models", "acme.cognitiveservices.azure.com/openai/v1") {
		scenario(t, url, func(t *testing.T) {
			slice, used, refused := bucket{size: 2, perSecond: 2}, 0, 0
			client := autoClient(t, &upstream{serve: func(*http.Request, string) (int, string, []string) {
				if !slice.take(1) {
					refused++
					return 429, "", lines("Retry-After: 1")
				}
				used++
				return 200, "", lines("X-RateLimit-Limit-Requests: 120", fmt.Sprint("X-RateLimit-Remaining-Requests: ", 120-used))
			}})
			took := client.repeat(60, 20, "POST https://"+url+"/chat/completions", smallPrompt, "Authorization: Bearer a")
			assert.Zero(t, refused)
			assert.Less(t, took, 33*time.Second)
		})
	}
}

func TestEachQuotaIsChargedInItsOwnUnit(t *testing.T) {
	for _, c := range []struct {
		unit, line string
		size, each float64
	}{
		{"input-images", openAIChat, 60, 1},
		{"audio-seconds", "POST https://api.mistral.ai/v1/audio/transcriptions", 3600, 30},
		{"pages", "POST https://api.mistral.ai/v1/ocr", 600, 12},
	} {
		scenario(t, c.unit, func(t *testing.T) {
			b, refused := bucket{size: c.size, perSecond: c.size / 60}, 0
			client := autoClient(t, &upstream{serve: func(*http.Request, string) (int, string, []string) {
				status := 200
				if !b.take(c.each) {
					status, refused = 429, refused+1
				}
				return status, "", lines(fmt.Sprintf("X-RateLimit-Limit-%s: %g", c.unit, c.size),
					fmt.Sprintf("X-RateLimit-Remaining-%s: %d", c.unit, int(b.level())), fmt.Sprintf("X-RateLimit-Reset-%s: %v", c.unit, b.untilFull()))
			}})
			took := client.repeat(400, 20, c.line, `{"model":"m","max_tokens":2000}`)
			assert.Greater(t, pace(b.best(400*c.each), took), 0.9)
			assert.LessOrEqual(t, refused, 12)
		})
	}
}

func TestAnthropicsCacheIsFreeUnderWithLimits(t *testing.T) {
	scenario(t, "a book and 100 questions", func(t *testing.T) {
		limit := throttle.WithLimits(quota.TokenBucket(30_000, time.Minute, 30_000).Named(providers.AnthropicInputTokens))
		client := autoClient(t, fake(t, fakeserver.Generic{}), limit)
		book := `[{"type":"text","text":"` + strings.Repeat("abc ", 10_000) + `","cache_control":{"type":"ephemeral"}}]`
		took := client.batch(100, 100, func(i int) result {
			return client.do(anthropicMessage, fmt.Sprintf(`{"model":"m","system":%s,"messages":[{"content":"%04000d"}]}`, book, i))
		})
		assert.InDelta(t, 160, took.Seconds(), 10, "110,000 tokens, of which 30,000 are there at the start")
	})
}

func TestAirtablesLockoutIsNeverProvoked(t *testing.T) {
	scenario(t, "two bases", func(t *testing.T) {
		server := fake(t, fakeserver.Generic{Dialect: fakeserver.Silent, Limits: []fakeserver.Limit{fakeserver.SlidingLog(5, time.Second)}},
			fakeserver.WithOwner(func(r *http.Request) string { return strings.Split(r.URL.Path, "/")[2] }))
		client := autoClient(t, server)
		took := client.batch(600, 50, func(i int) result {
			return client.do(fmt.Sprintf("GET https://api.airtable.com/v0/app%d/t%d", i%2, i%3), "")
		})
		assert.Zero(t, server.Counts().Refused)
		assert.Less(t, took, 70*time.Second)
	})
}

func TestALimitOfCallsCountsCalls(t *testing.T) {
	for _, c := range []struct{ limit, line string }{
		{"60 requests per minute", openAIChat},
		{"60 rpm", openAIChat},
		{"60/m", groqChat}, // as it did when Generic served that host
	} {
		scenario(t, c.limit, func(t *testing.T) {
			limit, err := quota.ParseLimit(c.limit)
			require.NoError(t, err)
			took := autoClient(t, fake(t, fakeserver.Generic{}), throttle.WithLimits(limit)).repeat(61, 10, c.line, smallPrompt)
			assert.InDelta(t, 60, took.Seconds(), 1)
		})
	}
}

func TestAMisspeltLimitIsPointedOut(t *testing.T) {
	for name, want := range map[string]string{
		"stripe_endpoint": "stripe-endpoint", "StripeEndpoint": "stripe-endpoint", "GitHubCodeSearch": "code_search",
		"stripe-endpoint": "", "mine": "", "": "",
	} {
		var log bytes.Buffer
		autoClient(t, fake(t, fakeserver.Generic{}),
			throttle.WithLimits(quota.SlidingLog(5, time.Second).Named(name)), throttle.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		if want == "" {
			assert.Empty(t, log.String(), name)
		} else {
			assert.Regexp(t, "level=WARN .*="+want+"\n$", log.String())
		}
	}
}

func TestTelegramsTokenReachesNoLog(t *testing.T) {
	scenario(t, "waits and refusals", func(t *testing.T) {
		var log bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		client := autoClient(t, refusedOnce(t, 429, `{"parameters":{"retry_after":5}}`), throttle.WithLogger(logger))
		client.repeat(5, 5, "POST https://api.telegram.org/bot123:secret/sendMessage", `{"chat_id":987654}`)
		assert.Contains(t, log.String(), "telegram-chat")
		assert.NotRegexp(t, "secret|chat_id|987654 ", log.String())
	})
}
