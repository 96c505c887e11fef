package bench

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/gofri/go-github-ratelimit/v2/github_ratelimit"
	"github.com/gofri/go-github-ratelimit/v2/github_ratelimit/github_primary_ratelimit"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/scoreboard"
	"github.com/throttle/throttle/providers"
)

// A briefing is what a client is told about a job.
type briefing struct {
	provider string
	scoreboard.Rate
	documented bool // the API documents the Rate
}

// A setup is one way to configure a client. docs/scoreboard.md describes each.
type setup struct {
	mark string // tells it from the client's other setups
	open func(t *testing.T, b briefing, base http.RoundTripper) http.RoundTripper
}

// A client is a column of the scoreboard. One without a setup sits the job out.
type client struct {
	name   string
	setups func(briefing) []setup
}

// unbriefed is what every client is told about a limiter that others wrote: nothing.
var unbriefed = briefing{provider: "generic"}

// generalClients are those that can play without being told a rate or an API, ours first.
func generalClients() []client {
	return slices.DeleteFunc(slices.Clone(clients), func(c client) bool { return len(c.setups(unbriefed)) == 0 })
}

// clients are all the scoreboard's columns, ours first.
var clients = []client{
	{ours, func(briefing) []setup { return []setup{{open: openThrottle}} }},
	{"go-retryablehttp", func(briefing) []setup {
		return []setup{{open: func(_ *testing.T, _ briefing, base http.RoundTripper) http.RoundTripper { return retrying(base) }}}
	}},
	{retryAndRate, func(b briefing) []setup {
		if !b.documented {
			return nil
		}
		return []setup{smoothRate, burstyRate}
	}},
	{failsafe, func(b briefing) []setup {
		if !b.documented {
			return []setup{{open: func(_ *testing.T, _ briefing, base http.RoundTripper) http.RoundTripper {
				return failsafeOver(base, nil)
			}}}
		}
		return []setup{
			{"s", func(_ *testing.T, b briefing, base http.RoundTripper) http.RoundTripper {
				return failsafeOver(base, ratelimiter.NewSmoothBuilder[*http.Response](uint(b.N), b.Per))
			}},
			{"b", func(_ *testing.T, b briefing, base http.RoundTripper) http.RoundTripper {
				return failsafeOver(base, ratelimiter.NewBurstyBuilder[*http.Response](uint(b.N), b.Per))
			}},
		}
	}},
	{gofri, func(b briefing) []setup {
		if b.provider != "github" {
			return nil
		}
		return []setup{{open: openGofri}}
	}},
}

// The two ways to put x/time/rate under go-retryablehttp.
var (
	smoothRate = setup{"s", func(_ *testing.T, b briefing, base http.RoundTripper) http.RoundTripper {
		return retrying(pacedBy(rate.NewLimiter(perSecond(b.N, b.Per), 1), base))
	}}
	burstyRate = setup{"b", func(_ *testing.T, b briefing, base http.RoundTripper) http.RoundTripper {
		return retrying(pacedBy(rate.NewLimiter(perSecond(b.N, b.Per), b.N), base))
	}}
)

var presets = map[string]func() providers.Provider{
	"generic": providers.Generic, "github": providers.GitHub, "stripe": providers.Stripe,
	"openai": providers.OpenAI, "anthropic": providers.Anthropic, "discord": providers.Discord, "slack": providers.Slack,
}

func openThrottle(t *testing.T, b briefing, base http.RoundTripper) http.RoundTripper {
	require.Contains(t, presets, b.provider)
	transport, err := throttle.New(presets[b.provider](), throttle.WithBase(base), throttle.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	return transport
}

// openGofri adds what go-github-ratelimit leaves to its caller: at a primary
// limit it returns an error that says when to come back.
func openGofri(_ *testing.T, _ briefing, base http.RoundTripper) http.RoundTripper {
	limited := github_ratelimit.New(base)
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		for {
			resp, err := limited.RoundTrip(req)
			reached, ok := errors.AsType[*github_primary_ratelimit.RateLimitReachedError](err)
			if !ok {
				return resp, err
			}
			select {
			case <-time.After(max(time.Until(*reached.ResetTime), 0) + time.Second):
			case <-req.Context().Done():
				return nil, req.Context().Err()
			}
		}
	})
}
