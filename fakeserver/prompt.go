package fakeserver

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
)

// maxTokens caps what a request may ask for, so that no sum overflows.
const maxTokens = 100_000_000

// A prompt is what the personas of model APIs need from a request's body.
// A token is four bytes of the prompt's JSON, and a model uses half the output it is allowed.
type prompt struct {
	model   string
	stream  bool
	input   int
	allowed int // output tokens; 0 if the request sets no bound
	output  int
}

// parsePrompt reports false unless body is a JSON object with sane figures.
func parsePrompt(body []byte) (prompt, bool) {
	var req struct {
		Model  string
		Stream bool

		MaxTokens           int `json:"max_tokens"`
		MaxCompletionTokens int `json:"max_completion_tokens"`
		MaxOutputTokens     int `json:"max_output_tokens"`

		Messages, System, Tools, Input, Instructions, Prompt json.RawMessage
	}
	err := json.Unmarshal(body, &req)
	allowed := cmp.Or(req.MaxCompletionTokens, req.MaxOutputTokens, req.MaxTokens)
	if err != nil || allowed < 0 || allowed > maxTokens {
		return prompt{}, false
	}
	size := len(req.Messages) + len(req.System) + len(req.Tools) + len(req.Input) + len(req.Instructions) + len(req.Prompt)
	return prompt{
		model: req.Model, stream: req.Stream,
		input: (size + 3) / 4, allowed: allowed, output: max(1, allowed/2),
	}, true
}

// eventStream makes a reply of server-sent events from pairs of name and data.
// An empty name is left out.
func eventStream(events ...[2]string) reply {
	var b strings.Builder
	for _, e := range events {
		if e[0] != "" {
			b.WriteString("event: " + e[0] + "\n")
		}
		b.WriteString("data: " + e[1] + "\n\n")
	}
	return newReply(http.StatusOK, "text/event-stream", b.String())
}
