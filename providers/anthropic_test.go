package providers_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestAnthropicRoute(t *testing.T) {
	prompt := `"system":"` + strings.Repeat("abc ", 100) + `","model":"m"}`
	for _, c := range []struct {
		request, body, quota string
		cost, output         int
	}{
		{"POST /v1/messages", `{"max_tokens":50,` + prompt, "m", 100, 50},
		{"POST /v1/messages?beta=true", `{"max_tokens":64000,` + prompt, "m", 100, 1024},
		{"POST /v1/messages/count_tokens", `{` + prompt, "count_tokens", 0, 0},
		{"GET /v1/messages/batches/msgbatch_1", "", "batches", 0, 0},
		{"GET /v1/files", "", "files", 0, 0},
	} {
		route := routeOf(t, providers.Anthropic(), request(t, c.request, c.body))
		assert.Equal(t, c.quota, route.Quota, c.request)
		assert.Equal(t, c.cost, route.Cost, c.request)
		assert.Equal(t, c.output, route.Output, c.request)
	}
}

func TestAnthropicCountsNoReadsOfTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mark = `,"cache_control":{"type":"ephemeral"}`
		block := func(word string, tokens int, mark string) string {
			return `{"type":"text","text":"` + strings.Repeat(word, tokens) + `"` + mark + `}`
		}
		anthropic := providers.Anthropic()
		cost := func(key, system string, turns ...string) int {
			body := `{"messages":[{"content":[` + strings.Join(turns, `]},{"content":[`) + `]}],"model":"m","system":[` + system + `]}`
			return routeOf(t, anthropic, request(t, "POST /v1/messages", body, "X-Api-Key: "+key)).Cost
		}
		book, question := block("abc ", 5000, mark), block("why ", 100, "")
		const slack = 20
		assert.InDelta(t, 5100, cost("a", book, question), slack, "the write")
		assert.InDelta(t, 100, cost("a", book, question), slack, "a read")
		assert.InDelta(t, 5100, cost("b", book, question), slack, "another owner")
		assert.InDelta(t, 5100, cost("a", block("xyz ", 5000, mark), question), slack, "another prefix")
		assert.InDelta(t, 5100, cost("a", block("abc ", 5000, ""), question), slack, "no mark")
		assert.InDelta(t, 300, cost("a", block("abc ", 5000, ""), question, block("who ", 200, mark)), slack, "the mark moves on")
		for range 2 {
			assert.InDelta(t, 600, cost("a", block("abc ", 500, mark), question), slack, "too short to cache")
		}
		time.Sleep(5 * time.Minute)
		assert.InDelta(t, 5100, cost("a", book, question), slack, "expired")
	})
}

func TestAnthropicJudge(t *testing.T) {
	judgeAll(t, providers.Anthropic(), []exchange{
		{name: "rate", status: 429, headers: lines("Retry-After: 3"), body: `{"error":{"type":"rate_limit_error"}}`, want: after(throttled, 3*time.Second)},
		{name: "spend cap", status: 429, body: `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, want: final},
		{name: "overloaded", status: 529, want: busy},
		{name: "timeout", status: 504, want: failed},
	})
}

func anthropicQuota(name, limit, remaining string, reset time.Duration) []string {
	prefix := "Anthropic-Ratelimit-" + name
	return lines(prefix+"-Limit: "+limit, prefix+"-Remaining: "+remaining, prefix+"-Reset: "+now.Add(reset).Format(time.RFC3339))
}

func TestAnthropicCorrectsTheReport(t *testing.T) {
	for _, c := range []struct {
		name, remaining string
		reset           time.Duration
		want            int64
	}{
		{providers.AnthropicRequests, "1000", 50 * time.Second, 1000},
		{providers.AnthropicInputTokens, "1234", 50 * time.Second, 1234},
		{providers.AnthropicInputTokens, "0", 56 * time.Second, 300},
		{providers.AnthropicInputTokens, "0", time.Minute, 0},
		{providers.AnthropicOutputTokens, "3000", 35 * time.Second, 2500},
		{providers.AnthropicTokens, "1000", time.Second, 500},
	} {
		_, report := exchange{status: 200, headers: anthropicQuota(c.name, "6000", c.remaining, c.reset)}.judge(t, providers.Anthropic())
		require.Len(t, report.Readings, 1)
		got := report.Readings[0]
		assert.Equal(t, c.name, got.Name)
		assert.Equal(t, c.want, got.Remaining, c)
		assert.Equal(t, time.Minute, got.Window)
		assert.Equal(t, quota.RefillSteadily, got.Refill)
	}
}

func TestAnthropicDropsARepeatedLimit(t *testing.T) {
	output := anthropicQuota("output-tokens", "8000", "1000", time.Minute)
	for limit, want := range map[string]int{"8000": 1, "5000": 2} {
		headers := append(anthropicQuota("tokens", limit, "1000", time.Minute), output...)
		_, report := exchange{status: 200, headers: headers}.judge(t, providers.Anthropic())
		require.Len(t, report.Readings, want)
		assert.Equal(t, quota.UnitOutput, report.Readings[0].Unit)
	}
}
