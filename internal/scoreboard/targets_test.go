package scoreboard_test

import (
	"flag"
	"log/slog"
	"net/http"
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

func TestThrottleMeetsTheTargets(t *testing.T) {
	for _, job := range scoreboard.Jobs() {
		t.Run(job.Name, func(t *testing.T) {
			t.Parallel()
			var runs scoreboard.Runs
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				runs = append(runs, playWithThrottle(t, job, seed))
			}
			t.Log(runs)
			assert.NoError(t, runs.Judge(func(seed uint64) scoreboard.Result { return playWithThrottle(t, job, seed) }))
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
