package scoreboard

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

// meanPrompt is the mean size in tokens of a chat's prompt, and meanAllowed of its max_tokens.
const meanPrompt, meanAllowed = 200, 400

// chat returns the body of call i. Sizes vary by a factor of three from call to call.
func chat(model string, i int) string {
	text := strings.Repeat("why ", meanPrompt/2+i*37%meanPrompt)
	return fmt.Sprintf(`{"model":%q,"max_tokens":%d,"messages":[{"role":"user","content":%q}]}`,
		model, meanAllowed/2+i*53%meanAllowed, text)
}

// perMinute returns a bucket for about calls a minute, at a mean cost each. It is up to twice
// as tight or as loose, so that the seed decides which of several limits binds.
func perMinute(d dice, name string, calls, cost int) fakeserver.Limit {
	n := (calls*cost*d.scaled(50, 200)/100/1000 + 1) * 1000
	return fakeserver.TokenBucket(n, time.Minute, n).Named(name)
}

// chats spreads the calls over one or two models, each of which has the limits to itself.
func chats(d dice, persona fakeserver.Persona, url string, models []string, header []string, rpm int, tokens ...fakeserver.Limit) plan {
	models = models[:d.between(1, 2)]
	requests := fakeserver.TokenBucket(rpm, time.Minute, rpm).Named("requests")
	return plan{
		persona: persona, options: []fakeserver.Option{fakeserver.WithLimits(requests), fakeserver.WithLimits(tokens...)},
		upstream:   fmt.Sprintf("%s with %d requests a minute, and for tokens %v", strings.Join(models, " and "), rpm, tokens),
		documented: Rate{rpm * len(models), time.Minute}, calls: d.between(minCalls, 2500), workers: d.between(8, 64),
		request: func(ctx context.Context, i int) *http.Request {
			req := newRequest(ctx, http.MethodPost, url, chat(models[i%len(models)], i), header...)
			req.Header.Set("Content-Type", "application/json")
			return req
		},
	}
}

func openAI(d dice) plan {
	rpm := d.scaled(60, 300)
	return chats(d, fakeserver.OpenAI{}, "https://openai.invalid/v1/chat/completions",
		[]string{"gpt-4o", "gpt-4o-mini"}, []string{"Authorization", "Bearer sk-scoreboard"},
		rpm, perMinute(d, fakeserver.OpenAITokens, rpm, meanPrompt+meanAllowed))
}

func anthropic(d dice) plan {
	rpm := d.scaled(60, 300)
	return chats(d, fakeserver.Anthropic{}, "https://anthropic.invalid/v1/messages",
		[]string{"claude-sonnet-4-5", "claude-haiku-4-5"}, []string{"X-Api-Key", "sk-ant-scoreboard"}, rpm,
		perMinute(d, fakeserver.AnthropicInputTokens, rpm, meanPrompt),
		perMinute(d, fakeserver.AnthropicOutputTokens, rpm, meanAllowed/2))
}

// azure has 6 requests a minute for every 1,000 tokens, checked in slices of 10 seconds.
func azure(d dice) plan {
	thousands := d.between(20, 50)
	return plan{
		persona: fakeserver.OpenAI{Azure: true},
		options: []fakeserver.Option{fakeserver.WithLimits(
			fakeserver.FixedWindow(1000*thousands, time.Minute).Named(fakeserver.OpenAITokens),
			fakeserver.FixedWindow(6*thousands, time.Minute).Named(fakeserver.OpenAIRequests),
			fakeserver.FixedWindow(thousands, 10*time.Second).Named(fakeserver.OpenAISlice),
		)},
		upstream:   fmt.Sprintf("%d tokens and %d requests a minute, in slices of 10s", 1000*thousands, 6*thousands),
		documented: Rate{6 * thousands, time.Minute}, calls: d.between(minCalls, 2500), workers: d.between(8, 40),
		request: func(ctx context.Context, i int) *http.Request {
			const url = "https://azure.invalid/openai/deployments/chat/chat/completions?api-version=2024-10-21"
			return newRequest(ctx, http.MethodPost, url, chat("gpt-4o", i), "Api-Key", "scoreboard", "Content-Type", "application/json")
		},
	}
}
