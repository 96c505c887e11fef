package bench

import (
	"context"
	"net/http"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/gofri/go-github-ratelimit/v2/github_ratelimit"
	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"
)

// More contenders' names.
const (
	baseOnly     = "base"
	retryAndRate = "retryablehttp+rate"
	gofri        = "go-github-ratelimit"
)

// plenty is a rate that no benchmark reaches.
const plenty = 1_000_000_000

func BenchmarkRoundTrip(b *testing.B) { benchmark(b, roundTripContests()) }

func roundTripContests() (contests []contest) {
	background := func(testing.TB) context.Context { return context.Background() }
	for _, w := range workloads {
		contests = append(contests, contest{w.name, roundTrippers(w, background)})
	}
	return append(contests, contest{githubGet.name + ",cancellable", roundTrippers(githubGet, testing.TB.Context)})
}

func roundTrippers(w workload, contextOf func(testing.TB) context.Context) []contender {
	enter := func(name string, wrap func(testing.TB, http.RoundTripper) http.RoundTripper) contender {
		return contender{name, func(tb testing.TB) loop {
			base := newCanned(w.reply)
			run := repeat(tb, 1, w.calls(contextOf(tb), wrap(tb, base), base))
			return func(n int) time.Duration {
				base.setDate()
				return run(n)
			}
		}}
	}
	return []contender{
		enter(baseOnly, func(_ testing.TB, base http.RoundTripper) http.RoundTripper { return base }),
		enter(ours, w.openChecked),
		enter(retryAndRate, func(_ testing.TB, base http.RoundTripper) http.RoundTripper {
			return retrying(pacedBy(rate.NewLimiter(plenty, plenty), base))
		}),
		enter(failsafe, func(_ testing.TB, base http.RoundTripper) http.RoundTripper {
			return failsafeOver(base, ratelimiter.NewBurstyBuilder[*http.Response](plenty, time.Second))
		}),
		enter(gofri, func(_ testing.TB, base http.RoundTripper) http.RoundTripper { return github_ratelimit.New(base) }),
	}
}

// TestRoundTripAllocations pins what a call allocates when it need not wait.
func TestRoundTripAllocations(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			base := newCanned(w.reply)
			call, i := w.calls(t.Context(), w.openChecked(t, base), base), 0
			next := func() {
				if i++; !call(i) {
					t.Fatalf("call %d failed", i)
				}
			}
			for range 2 * distinctRequests { // the first call to a route sets it up
				next()
			}
			assert.LessOrEqual(t, testing.AllocsPerRun(500, next), w.allocations)
		})
	}
}
