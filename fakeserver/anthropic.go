package fakeserver

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The names of [Anthropic]'s limits. Real figures depend on the account, so the defaults are stand-ins.
const (
	AnthropicRequests     = "requests"      // 1,000 a minute
	AnthropicInputTokens  = "input-tokens"  // 450,000 a minute
	AnthropicOutputTokens = "output-tokens" // 90,000 a minute
)

// Anthropic imitates the Messages API. Each key has token buckets for each model named in a
// body. A request costs an input token for every four bytes of its prompt, and half its
// max_tokens as output. Headers round remaining tokens to the nearest thousand. A stream is
// sent in one piece.
type Anthropic struct{}

// AnthropicSpendLimit is the 429 for a reached spend cap, which no short wait cures.
func AnthropicSpendLimit(when Trigger) Fault {
	return Fault{
		When: when, Status: http.StatusTooManyRequests,
		Body: `{"type":"error","error":{"type":"rate_limit_error","message":"You have reached your monthly spend limit.",` +
			`"details":{"error_code":"enforced_spend_limit_reached"}}}`,
	}
}

// AnthropicOverloaded is the 529 that says nothing about the caller's quota.
func AnthropicOverloaded(when Trigger) Fault {
	return Fault{When: when, Status: 529, Body: anthropicError("overloaded_error", "Overloaded")}
}

func anthropicError(kind, message string) string {
	return fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":%s}}`, kind, quote(message))
}

func (a Anthropic) open() (api, []Limit) {
	return a, []Limit{
		TokenBucket(1000, time.Minute, 1000).Named(AnthropicRequests),
		TokenBucket(450_000, time.Minute, 450_000).Named(AnthropicInputTokens),
		TokenBucket(90_000, time.Minute, 90_000).Named(AnthropicOutputTokens),
	}
}

func (Anthropic) owner(c *call) string { return c.credential("X-Api-Key", "Authorization") }

func (Anthropic) charges(c *call) []charge {
	p, ok := parsePrompt(c.body)
	if !ok || p.model == "" || !strings.HasSuffix(c.URL.Path, "/messages") {
		return nil
	}
	return []charge{
		{name: AnthropicRequests, part: p.model, cost: 1},
		{name: AnthropicInputTokens, part: p.model, cost: p.input},
		{name: AnthropicOutputTokens, part: p.model, cost: p.output},
	}
}

func (Anthropic) serve(c *call) reply {
	p, ok := parsePrompt(c.body)
	switch {
	case c.Method != http.MethodPost:
		return jsonReply(http.StatusOK, `{"data":[],"has_more":false}`)
	case !ok || p.model == "":
		return jsonReply(http.StatusBadRequest, anthropicError("invalid_request_error", "The body must be a JSON object that names a model."))
	case strings.HasSuffix(c.URL.Path, "/count_tokens"):
		return jsonReply(http.StatusOK, fmt.Sprintf(`{"input_tokens":%d}`, p.input))
	}
	message := func(content, stop string, output int) string {
		return fmt.Sprintf(`{"id":%q,"type":"message","role":"assistant","model":%s,"content":[%s],"stop_reason":%s,`+
			`"stop_sequence":null,"usage":{"input_tokens":%d,"output_tokens":%d}}`, c.id("msg_"), quote(p.model), content, stop, p.input, output)
	}
	if !p.stream {
		return jsonReply(http.StatusOK, message(`{"type":"text","text":"Hello."}`, `"end_turn"`, p.output))
	}
	event := func(kind, fields string) [2]string { return [2]string{kind, `{"type":"` + kind + `"` + fields + `}`} }
	return eventStream(
		event("message_start", `,"message":`+message("", "null", 0)),
		event("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		event("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":"Hello."}`),
		event("content_block_stop", `,"index":0`),
		event("message_delta", fmt.Sprintf(`,"delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":%d}`, p.output)),
		event("message_stop", ""),
	)
}

func (Anthropic) refuse(c *call) reply {
	r := c.refusal
	if r.tooLarge() {
		return jsonReply(http.StatusRequestEntityTooLarge, anthropicError("request_too_large", "Request too large for the rate limit."))
	}
	message := fmt.Sprintf("This request would exceed the rate limit of %d %s per %v.", r.limit.n, r.name, r.limit.per)
	return jsonReply(http.StatusTooManyRequests, anthropicError("rate_limit_error", message)).with("Retry-After", seconds(r.wait))
}

func (Anthropic) advertise(c *call, h http.Header) {
	set := func(unit string, r *reading, step int) {
		prefix := "Anthropic-Ratelimit-" + unit
		h.Set(prefix+"-Limit", strconv.Itoa(r.limit.capacity))
		h.Set(prefix+"-Remaining", strconv.Itoa(min(r.limit.capacity, (r.remaining+step/2)/step*step)))
		h.Set(prefix+"-Reset", c.rounded(r.full).Format(time.RFC3339))
	}
	input, output := c.reading(AnthropicInputTokens), c.reading(AnthropicOutputTokens)
	tighter := input
	if output.remaining < input.remaining {
		tighter = output
	}
	set("Requests", c.reading(AnthropicRequests), 1)
	set("Input-Tokens", input, 1000)
	set("Output-Tokens", output, 1000)
	set("Tokens", tighter, 1000)
}
