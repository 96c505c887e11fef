package scoreboard_test

import (
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/scoreboard"
	"github.com/throttle/throttle/providers"
)

var (
	seeds     = flag.Uint64("seeds", 1, "how many seeds of each job throttle plays")
	firstSeed = flag.Uint64("first-seed", 1, "the first of them")
)

var presets = map[string]func() providers.Provider{
	"generic": providers.Generic, "github": providers.GitHub, "stripe": providers.Stripe,
	"openai": providers.OpenAI, "anthropic": providers.Anthropic, "discord": providers.Discord, "slack": providers.Slack,
}

// No run may lose a call. Jitter makes the other figures vary from run to run, so
// they must meet their bars on average, and in at least nine runs of ten.
func TestThrottleMeetsTheBars(t *testing.T) {
	for _, job := range scoreboard.Jobs() {
		t.Run(job.Name, func(t *testing.T) {
			t.Parallel()
			var misses []string
			var refused, pace []float64
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				result := playWithThrottle(t, job, seed)
				assert.Zero(t, result.Lost, "seed %d: %v", seed, result)
				if result.Missed() != nil {
					misses = append(misses, fmt.Sprintf("seed %d: %v", seed, result))
				}
				refused, pace = append(refused, result.RefusedShare()), append(pace, result.Pace())
			}
			t.Logf("%s: %d of %d runs missed a bar; at worst %.2f %% refused and pace %.1f %% (mean %.1f %%)\n%s", job.Name,
				len(misses), *seeds, 100*slices.Max(refused), 100*slices.Min(pace), 100*mean(pace), strings.Join(misses, "\n"))
			assert.LessOrEqual(t, len(misses), len(pace)/10)
			assert.GreaterOrEqual(t, mean(pace), job.MinPace)
			if job.MaxRefusedCalls == 0 {
				assert.LessOrEqual(t, mean(refused), job.MaxRefused)
			}
		})
	}
}

func playWithThrottle(t *testing.T, job scoreboard.Job, seed uint64) (result scoreboard.Result) {
	synctest.Test(t, func(t *testing.T) {
		result = job.Run(seed, func(base http.RoundTripper) http.RoundTripper {
			transport, err := throttle.New(presets[job.Provider](),
				throttle.WithBase(base), throttle.WithLogger(slog.New(slog.DiscardHandler)))
			require.NoError(t, err)
			return transport
		})
	})
	return result
}

func mean(values []float64) (m float64) {
	for _, v := range values {
		m += v / float64(len(values))
	}
	return m
}
