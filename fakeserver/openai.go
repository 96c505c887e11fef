package fakeserver

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The names of [OpenAI]'s limits. Real figures depend on the account, so the defaults are stand-ins.
const (
	OpenAIRequests = "requests" // 500 a minute; Azure 600
	OpenAITokens   = "tokens"   // 200,000 a minute; Azure 100,000
	OpenAISlice    = "slice"    // requests, in no header: off; Azure 100 in 10 seconds
)

// OpenAI imitates chat completions, responses and embeddings. Each key has token buckets for
// each model named in a body. A request costs a token for every four bytes of its prompt, plus
// the output that it allows. One refused for tokens still counts as a request. A stream is
// sent in one piece.
type OpenAI struct {
	// Azure imitates Azure OpenAI instead: a quota for each deployment in the path, fixed windows,
	// requests also checked in short slices, resets in bare seconds, and Retry-After-Ms.
	Azure bool
}

// OpenAIOutOfCredit is the 429 for a spent budget, which no wait cures.
func OpenAIOutOfCredit(when Trigger) Fault {
	return Fault{
		When: when, Status: http.StatusTooManyRequests,
		Body: openAIError("insufficient_quota", "insufficient_quota", "You exceeded your current quota. Check your plan and billing details."),
	}
}

// OpenAIOverloaded is the 503 that says nothing about the caller's quota.
func OpenAIOverloaded(when Trigger) Fault {
	return Fault{
		When: when, Status: http.StatusServiceUnavailable,
		Body: openAIError("server_error", "server_is_overloaded", "The server is overloaded."),
	}
}

func openAIError(kind, code, message string) string {
	return fmt.Sprintf(`{"error":{"message":%s,"type":%q,"param":null,"code":%q}}`, quote(message), kind, code)
}

func (o OpenAI) open() (api, []Limit) {
	if o.Azure {
		return o, []Limit{
			FixedWindow(600, time.Minute).Named(OpenAIRequests),
			FixedWindow(100_000, time.Minute).Named(OpenAITokens),
			FixedWindow(100, 10*time.Second).Named(OpenAISlice),
		}
	}
	return o, []Limit{
		TokenBucket(500, time.Minute, 500).Named(OpenAIRequests),
		TokenBucket(200_000, time.Minute, 200_000).Named(OpenAITokens),
		{name: OpenAISlice},
	}
}

func (OpenAI) owner(c *call) string { return c.credential("Authorization", "Api-Key") }

// prompt reads the body, and names the model after Azure's deployment if the path has one.
func (OpenAI) prompt(c *call) (prompt, bool) {
	p, ok := parsePrompt(c.body)
	if rest, found := strings.CutPrefix(c.URL.Path, "/openai/deployments/"); found {
		p.model, _, _ = strings.Cut(rest, "/")
	}
	return p, ok && p.model != ""
}

func (o OpenAI) charges(c *call) []charge {
	p, ok := o.prompt(c)
	if !ok {
		return nil
	}
	return []charge{
		{name: OpenAIRequests, part: p.model, cost: 1, sunk: true},
		{name: OpenAISlice, part: p.model, cost: 1, sunk: true},
		{name: OpenAITokens, part: p.model, cost: p.input + p.allowed},
	}
}

func (o OpenAI) serve(c *call) reply {
	p, ok := o.prompt(c)
	switch path := c.URL.Path; {
	case c.Method != http.MethodPost:
		return jsonReply(http.StatusOK, `{"object":"list","data":[]}`)
	case !ok:
		return jsonReply(http.StatusBadRequest,
			openAIError("invalid_request_error", "invalid_request", "The body must be a JSON object that names a model."))
	case strings.HasSuffix(path, "/embeddings"):
		return jsonReply(http.StatusOK, fmt.Sprintf(
			`{"object":"list","model":%s,"data":[{"object":"embedding","index":0,"embedding":[0.6,0.8]}],`+
				`"usage":{"prompt_tokens":%d,"total_tokens":%[2]d}}`, quote(p.model), p.input))
	case strings.HasSuffix(path, "/responses"):
		return openAIResponse(c, p)
	default:
		return openAIChat(c, p)
	}
}

func openAIChat(c *call, p prompt) reply {
	object := func(kind, choice string) string {
		return fmt.Sprintf(`{"id":%q,"object":%q,"created":%d,"model":%s,"choices":[{"index":0,%s}]`,
			c.id("chatcmpl-"), kind, c.now.Unix(), quote(p.model), choice)
	}
	usage := fmt.Sprintf(`,"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`, p.input, p.output, p.input+p.output)
	if !p.stream {
		return jsonReply(http.StatusOK,
			object("chat.completion", `"message":{"role":"assistant","content":"Hello."},"finish_reason":"stop"`)+usage)
	}
	return eventStream(
		[2]string{"", object("chat.completion.chunk", `"delta":{"role":"assistant","content":"Hello."},"finish_reason":null`) + "}"},
		[2]string{"", object("chat.completion.chunk", `"delta":{},"finish_reason":"stop"`) + usage},
		[2]string{"", "[DONE]"},
	)
}

func openAIResponse(c *call, p prompt) reply {
	response := fmt.Sprintf(`{"id":%q,"object":"response","created_at":%d,"status":"completed","model":%s,`+
		`"output":[{"id":%q,"type":"message","role":"assistant","status":"completed",`+
		`"content":[{"type":"output_text","text":"Hello.","annotations":[]}]}],`+
		`"usage":{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d}}`,
		c.id("resp_"), c.now.Unix(), quote(p.model), c.id("msg_"), p.input, p.output, p.input+p.output)
	if !p.stream {
		return jsonReply(http.StatusOK, response)
	}
	return eventStream(
		[2]string{"response.output_text.delta", `{"type":"response.output_text.delta","sequence_number":0,"delta":"Hello."}`},
		[2]string{"response.completed", `{"type":"response.completed","sequence_number":1,"response":` + response + `}`},
	)
}

func (o OpenAI) refuse(c *call) reply {
	r, unit := c.refusal, OpenAIRequests
	if r.name == OpenAITokens {
		unit = OpenAITokens
	}
	failure := func(format string, args ...any) reply {
		return jsonReply(http.StatusTooManyRequests, openAIError(unit, "rate_limit_exceeded", fmt.Sprintf(format, args...)))
	}
	if r.tooLarge() {
		return failure("Request too large for %s on %s: Limit %d, Requested %d.", r.part, unit, r.limit.capacity, r.cost)
	}
	rep := failure("Rate limit reached for %s on %s: Limit %d, Used %d, Requested %d. Please try again in %v.",
		r.part, unit, r.limit.capacity, r.limit.capacity-r.remaining, r.cost, millis(r.wait))
	if o.Azure {
		rep = rep.with("Retry-After-Ms", strconv.FormatInt(millis(r.wait).Milliseconds(), 10))
	}
	return rep.with("Retry-After", seconds(r.wait))
}

func (o OpenAI) advertise(c *call, h http.Header) {
	for _, name := range []string{OpenAIRequests, OpenAITokens} {
		r := c.reading(name)
		reset := millis(r.full).String()
		if o.Azure {
			reset = seconds(r.next)
			h.Set("X-Ratelimit-Renewalperiod-"+name, seconds(r.limit.per))
		}
		h.Set("X-Ratelimit-Limit-"+name, strconv.Itoa(r.limit.capacity))
		h.Set("X-Ratelimit-Remaining-"+name, strconv.Itoa(r.remaining))
		h.Set("X-Ratelimit-Reset-"+name, reset)
	}
}
