package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// A workload is a kind of call to one API, and the reply that it gets.
type workload struct {
	name     string
	provider func() providers.Provider
	raised   []quota.Limit // in place of the preset's limits that the calls would reach
	request  func(ctx context.Context, i int) *http.Request
	body     string // of each request
	reply    string // its headers

	allocations float64 // the most that throttle may make for a call
}

var workloads = []workload{genericGet, githubGet, stripeGet, openAIPost}

var (
	genericGet = workload{
		name: "Generic GET", provider: providers.Generic, reply: genericHeaders,
		request: func(ctx context.Context, i int) *http.Request {
			return newRequest(ctx, http.MethodGet, fmt.Sprintf("https://acme.invalid/v2/projects/%d/tasks/%d", i%7, 1000+i),
				"Accept: application/json\nAuthorization: Bearer "+token(0)+"\nUser-Agent: bench")
		},
	}
	githubGet = workload{
		name: "GitHub GET", provider: providers.GitHub, reply: githubHeaders,
		raised: []quota.Limit{quota.SlidingLog(plenty, time.Minute).UntilReply().Named(providers.GitHubPoints)},
		request: func(ctx context.Context, i int) *http.Request {
			return newGet(ctx, fmt.Sprintf("/repos/octo/repo-%d/issues/%d", i%7, 1000+i), token(0))
		},
	}
	stripeGet = workload{
		name: "Stripe GET", provider: providers.Stripe, reply: stripeHeaders,
		raised: []quota.Limit{
			quota.TokenBucket(plenty, time.Second, plenty).Named(providers.StripeLive),
			quota.TokenBucket(plenty, time.Second, plenty).Named(providers.StripeEndpoint),
		},
		request: func(ctx context.Context, i int) *http.Request {
			resource := []string{"customers/cus_", "invoices/in_", "payment_intents/pi_"}[i%3]
			return newRequest(ctx, http.MethodGet, fmt.Sprintf("https://stripe.invalid/v1/%sNffrFeUf%06d", resource, i),
				"Authorization: Bearer sk_live_bench\nStripe-Version: 2025-09-30.clover\nUser-Agent: bench\nX-Stripe-Client-User-Agent: {}")
		},
	}
	openAIPost = workload{
		name: "OpenAI POST", provider: providers.OpenAI, reply: openAIHeaders, allocations: 15,
		body: `{"messages":[{"role":"user","content":"` + strings.Repeat("Say it in a word. ", 50) + `"}],"model":"gpt-5","max_tokens":200}`,
		request: func(ctx context.Context, _ int) *http.Request {
			return newRequest(ctx, http.MethodPost, "https://openai.invalid/v1/chat/completions",
				"Accept: application/json\nAuthorization: Bearer sk-bench\nContent-Type: application/json\nUser-Agent: bench")
		},
	}
)

func (w workload) open(tb testing.TB, base http.RoundTripper) *throttle.Transport {
	t, err := throttle.New(w.provider(), throttle.WithBase(base), throttle.WithLimits(w.raised...))
	require.NoError(tb, err)
	return t
}

// openChecked fails the test at its end unless the calls took the path that is to be measured.
func (w workload) openChecked(tb testing.TB, base http.RoundTripper) http.RoundTripper {
	t := w.open(tb, base)
	tb.Cleanup(func() {
		stats := t.Stats()
		assert.Zero(tb, stats.Waited, "nothing may wait")
		if strings.Contains(w.reply, "X-Ratelimit") {
			assert.NotEmpty(tb, stats.Quotas, "the headers must be read")
		}
	})
	return t
}

const distinctRequests = 64

// calls returns a function that makes call i through client, and reports success.
func (w workload) calls(ctx context.Context, client http.RoundTripper, base *canned) func(i int) bool {
	requests := make([]*http.Request, distinctRequests)
	for i := range requests {
		requests[i] = w.request(ctx, i)
		if w.body != "" {
			requests[i].ContentLength = int64(len(w.body))
			requests[i].GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(w.body)), nil }
		}
	}
	text := strings.NewReader(w.body)
	body := io.NopCloser(text)
	return func(i int) bool {
		req := requests[i%len(requests)]
		if w.body != "" {
			text.Reset(w.body)
			req.Body = body
		}
		base.spend(i)
		return fetch(client, req)
	}
}

// token has the length of a personal access token.
func token(i int) string { return fmt.Sprintf("ghp_%036d", i) }

// newGet returns a request to GitHub.
func newGet(ctx context.Context, path, token string) *http.Request {
	req := newRequest(ctx, http.MethodGet, "https://github.invalid"+path,
		"Accept: application/vnd.github+json\nUser-Agent: bench\nX-Github-Api-Version: 2022-11-28")
	req.Header.Set("Authorization", "Bearer "+token)
	return req
}

func newRequest(ctx context.Context, method, url, headers string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		panic(err)
	}
	req.Header = headerOf(headers)
	return req
}

func fetch(client http.RoundTripper, req *http.Request) bool {
	resp, err := client.RoundTrip(req)
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
}
