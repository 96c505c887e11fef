package throttle_test

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func coreOf(n int) fakeserver.Option {
	return fakeserver.WithLimits(fakeserver.AnchoredWindow(n, time.Hour).Named(fakeserver.GitHubCore))
}

var usualLatency = fakeserver.WithLatency(100 * time.Millisecond)

func TestFree304sOutlastTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGitHub(t, fakeserver.GitHub{}, coreOf(100), usualLatency)
		g.edit(60, 1, 1)
		transport := g.open(withMemoryCache())
		var took time.Duration
		for range 30 {
			took += readIssues(t, transport, "a", 60, 10)
		}
		assert.Len(t, g.spent(), 60)
		assert.Zero(t, g.Counts().Refused)
		assertSpan(t, took, time.Minute, 2*time.Minute+10*time.Second) // 900 points a minute still hold
		assert.EqualValues(t, 40, transport.Stats().Quotas[0].Remaining)

		// What is left is then used in full, and no more than that.
		g.edit(60, 1, 2)
		start := time.Now()
		readIssues(t, transport, "a", 60, 10)
		assert.Len(t, slices.DeleteFunc(g.spent(), func(at time.Time) bool { return at.Sub(start) > 2*time.Minute }), 40)
		assert.Zero(t, g.Counts().Refused)
	})
}

func TestAFree304IsRefundedOnlyToTheLimitOfItsQuota(t *testing.T) {
	for name, c := range map[string]struct {
		limit quota.Limit
		token string
		want  time.Duration
	}{
		"named after the quota": {quota.SlidingLog(10, time.Minute).Named(providers.GitHubCore), "a", 0},
		"any other":             {quota.SlidingLog(10, time.Minute), "a", 2 * time.Minute},
		"without a credential":  {quota.SlidingLog(10, time.Minute).Named(providers.GitHubCore), "", 2 * time.Minute},
	} {
		runInBubble(t, name, func(t *testing.T) {
			g := newFakeGitHub(t, fakeserver.GitHub{})
			g.edit(1, 1, 1)
			transport := g.open(withMemoryCache(), throttle.WithLimits(c.limit))
			var took time.Duration
			for range 30 {
				took += readIssues(t, transport, c.token, 1, 1)
			}
			assertSpan(t, took, c.want, c.want+time.Second)
		})
	}
}

func TestA304IsFreeIfTheBaseTransportAddsTheCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGitHub(t, fakeserver.GitHub{})
		g.edit(1, 1, 1)
		transport := newTransport(t, providers.GitHub(), roundTripFunc(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.Header.Set("Authorization", "a")
			return g.RoundTrip(r)
		}), withMemoryCache(), throttle.WithSpread())
		var took time.Duration
		for range 100 {
			took += readIssues(t, transport, "", 1, 1)
		}
		assert.Less(t, took, 2*time.Second)
	})
}

func TestSpreadDoesNotSpaceWhatIsFree(t *testing.T) {
	for _, c := range []struct{ quota, issues, workers, step int }{
		{5000, 4000, 20, 50}, {5000, 800, 100, 50}, {5000, 300, 1, 50}, {15000, 850, 7, 20}, {200, 150, 10, 150},
	} {
		second := func(options ...throttle.Option) (took time.Duration) {
			synctest.Test(t, func(t *testing.T) {
				g, cache := newFakeGitHub(t, fakeserver.GitHub{}, coreOf(c.quota), usualLatency), withMemoryCache()
				g.edit(c.issues, 1, 1)
				readIssues(t, g.open(cache), "a", c.issues, c.workers)
				time.Sleep(2 * time.Hour)
				g.edit(c.issues, c.step, 2)
				took = readIssues(t, g.open(append(options, cache)...), "a", c.issues, c.workers)
				assert.Zero(t, g.Counts().Refused)
			})
			return took
		}
		plain, spread := second(), second(throttle.WithSpread())
		t.Logf("%+v: %v, and %v with WithSpread", c, plain, spread)
		assert.Less(t, spread, plain*11/10+2*time.Second, "%+v", c)
	}
}

func TestSpreadSpacesWhatIsCharged(t *testing.T) {
	const issues, gap = 300, time.Hour / 1000
	warmUp := func(t *testing.T) (*fakeGitHub, *throttle.Transport) {
		g, cache := newFakeGitHub(t, fakeserver.GitHub{}, coreOf(1000), usualLatency), withMemoryCache()
		g.edit(issues, 1, 1)
		readIssues(t, g.open(cache), "a", issues, 10)
		time.Sleep(2 * time.Hour)
		transport := g.open(cache, throttle.WithSpread())
		readIssues(t, transport, "a", issues, 10)
		g.spent()
		return g, transport
	}
	runInBubble(t, "conditional calls, once all has changed", func(t *testing.T) {
		g, transport := warmUp(t)
		g.edit(issues, 1, 2)
		assertSpan(t, readIssues(t, transport, "a", issues, 10), issues*gap*95/100, issues*gap*105/100)
		times := g.spent()
		slices.SortFunc(times, time.Time.Compare)
		assert.Greater(t, times[40].Sub(times[0]), 30*gap, "the lead is soon gone")
	})
	runInBubble(t, "other calls, from the first", func(t *testing.T) {
		g, transport := warmUp(t)
		for i := range 5 {
			fetch(t, transport, issuePath(i), "Authorization", "a", "Cache-Control", "no-store")
		}
		times := g.spent()
		assertSpan(t, times[4].Sub(times[0]), 4*gap*95/100, 4*gap*105/100)
	})
}

func TestSpreadWhenAllChangesAfterManyFreeCalls(t *testing.T) {
	const size = 200
	play := func(t *testing.T, issues, workers int) (took time.Duration, atOnce int) {
		g := newFakeGitHub(t, fakeserver.GitHub{}, coreOf(size), usualLatency)
		cache := withMemoryCache()
		g.edit(issues, 1, 1)
		readIssues(t, g.open(cache), "a", issues, workers)
		transport := g.open(cache, throttle.WithSpread())
		for range 4 {
			readIssues(t, transport, "a", issues, workers)
		}
		time.Sleep(time.Minute)
		g.spent()
		g.edit(issues, 1, 2)
		start := time.Now()
		took = readIssues(t, transport, "a", issues, workers)
		return took, len(slices.DeleteFunc(g.spent(), func(at time.Time) bool { return at.Sub(start) > time.Second }))
	}
	runInBubble(t, "a quarter of the quota at most goes at once", func(t *testing.T) {
		_, atOnce := play(t, 80, 80)
		assert.InDelta(t, size/4, atOnce, 1)
	})
	runInBubble(t, "and nothing is owed in the next window", func(t *testing.T) {
		took, _ := play(t, 180, 20)
		assert.Less(t, took, time.Hour+160*time.Hour/size)
	})
}

func TestSpreadDoesNotSpaceACallersOwnFree304s(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGitHub(t, fakeserver.GitHub{})
		g.edit(1, 1, 1)
		transport, start := g.open(throttle.WithSpread()), time.Now()
		first, _ := fetch(t, transport, issuePath(0), "Authorization", "a")
		for range 100 {
			resp, _ := fetch(t, transport, issuePath(0), "Authorization", "a", "If-None-Match", first.Header.Get("ETag"))
			require.Equal(t, http.StatusNotModified, resp.StatusCode)
		}
		assert.Less(t, time.Since(start), time.Second)
	})
}

// How the server counts must be found from the calls that it charges.
func TestFree304sDoNotMisleadTheLearner(t *testing.T) {
	const size, period, rounds, changing = 50, time.Minute, 95, 4
	provider, err := providers.Spec{Name: "api", FreeNotModified: true}.Provider()
	require.NoError(t, err)
	for name, limit := range map[string]fakeserver.Limit{
		"window":  fakeserver.AnchoredWindow(size, period),
		"log":     fakeserver.SlidingLog(size, period),
		"counter": fakeserver.SlidingCounter(size, period),
		"bucket":  fakeserver.TokenBucket(size, period, size),
	} {
		poll := func(issues int) (took time.Duration, rule string) {
			synctest.Test(t, func(t *testing.T) {
				g := newFakeGitHub(t, fakeserver.GitHub{}, usualLatency, fakeserver.WithLimits(
					limit.Named(fakeserver.GitHubCore), fakeserver.SlidingLog(1e6, time.Minute).Named(fakeserver.GitHubPoints)))
				transport := newTransport(t, provider, g, withMemoryCache())
				g.edit(issues, 1, 0)
				for version := 1; version <= rounds; version++ {
					took += readIssues(t, transport, "a", issues, 8)
					g.edit(issues, issues/changing, version)
				}
				assert.LessOrEqual(t, g.Counts().Refused, rounds*changing/50, name)
				rule = transport.Snapshot().Lanes[0].Limits[0].Rule
			})
			return took, rule
		}
		alone, _ := poll(changing)
		amongFree, rule := poll(3 * changing)
		switch name { // readings may leave the other two undecided
		case "log":
			assert.Regexp(t, "log.*, 50 in 1m0s", rule)
		case "window":
			// Resets in whole seconds fit 61 s too, until a window opens sooner. A 304 opens
			// none, so whether one does depends on the workers' order. That may cost a second
			// of each window, and no more.
			assert.Regexp(t, "window.*, 50 in 1m[01]s", rule)
			assert.Less(t, amongFree, alone*103/100)
		}
		assert.Less(t, amongFree, alone*125/100, name)
	}
}
