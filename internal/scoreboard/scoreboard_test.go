package scoreboard

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func run(t *testing.T, job Job, seed uint64, newClient func(http.RoundTripper) http.RoundTripper) (r Result) {
	t.Helper()
	synctest.Test(t, func(*testing.T) { r = job.Run(seed, newClient) })
	return r
}

func jobOf(p plan) Job { return Job{Name: "test", draw: func(dice) plan { return p }} }

func TestEveryJobTestsItsLimits(t *testing.T) {
	for _, job := range Jobs() {
		t.Run(job.Name, func(t *testing.T) {
			r := run(t, job, 1, Bare)
			t.Log(r)
			assert.Equal(t, r.Lost, r.Refused, "a bare client loses exactly the calls that are refused")
			assert.Len(t, r.Server.Record(), r.Calls)
			if job.Name == "GitHub, short" { // the one job with quota to spare
				require.NoError(t, r.Missed())
				assert.InDelta(t, 1, r.Pace(), 0.02)
				return
			}
			assert.Greater(t, r.Lost, r.Calls/10)
			assert.ErrorContains(t, r.Missed(), "lost")
		})
	}
}

func TestSeedsDrawValidAndVariedPlans(t *testing.T) {
	names := map[string]bool{}
	for _, job := range Jobs() {
		require.False(t, names[job.Name], "two jobs are named %q", job.Name)
		names[job.Name] = true
		drawn := map[string]bool{}
		for seed := range uint64(100) {
			p := job.plan(seed)
			require.NotPanics(t, func() { p.server(seed, 0) }, "%s: %v", job.Name, p)
			require.Equal(t, p.String(), job.plan(seed).String())
			require.LessOrEqual(t, p.calls, 5500, job.Name)
			if job.Name != "GitHub, short" {
				require.GreaterOrEqual(t, p.calls, minCalls, job.Name)
			}
			drawn[p.String()] = true
		}
		assert.Greater(t, len(drawn), 80, job.Name)
	}
}

func TestIdeal(t *testing.T) {
	with := func(p plan, lead time.Duration, opts ...fakeserver.Option) plan {
		p.lead, p.options = lead, opts
		return p
	}
	silent := func(l fakeserver.Limit, calls int) plan { return generic(fakeserver.Silent, l, calls, 20) }
	bucket := fakeserver.TokenBucket(10, time.Second, 10)
	for name, tt := range map[string]struct {
		plan plan
		want time.Duration
	}{
		"bucket":          {silent(bucket, 310), 30 * time.Second},
		"anchored window": {silent(fakeserver.AnchoredWindow(20, time.Minute), 70), 3 * time.Minute},
		"sliding log":     {silent(fakeserver.SlidingLog(20, time.Minute), 70), 3 * time.Minute},
		"spent earlier": {
			with(silent(fakeserver.AnchoredWindow(20, time.Hour), 10), 45*time.Minute, fakeserver.WithSpent(fakeserver.DefaultLimit, 20)),
			15 * time.Minute,
		},
		"rival": {with(silent(bucket, 129), 0, fakeserver.WithRival(fakeserver.DefaultLimit, 6, time.Second)), 30 * time.Second},
		"rate drops": {
			with(silent(bucket, 149), 0, fakeserver.WithChange(10*time.Second, fakeserver.TokenBucket(2, time.Second, 2))),
			30 * time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.InDelta(t, tt.want.Seconds(), run(t, jobOf(tt.plan), 1, Bare).Ideal.Seconds(), 0.3)
		})
	}
}

func TestIdealWithoutLimitsIsTheLatency(t *testing.T) {
	job := jobOf(generic(fakeserver.Silent, fakeserver.SlidingLog(5000, time.Second), 1000, 10))
	assert.InEpsilon(t, 100*2*job.plan(1).latency, run(t, job, 1, Bare).Ideal, 0.03)
}

func TestIdealMeetsTheWindowsAtTheClientsPhase(t *testing.T) {
	p := generic(fakeserver.Silent, fakeserver.FixedWindow(10, 37*time.Second), 35, 5)
	p.skew = -5 * time.Minute
	insistent := func(base http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			for {
				if resp, err := base.RoundTrip(req); err != nil || resp.StatusCode == http.StatusOK {
					return resp, err
				}
			}
		})
	}
	for seed := range uint64(3) {
		r := run(t, jobOf(p), seed, insistent)
		assert.Zero(t, r.Lost)
		assert.InDelta(t, r.Ideal.Seconds(), r.Elapsed.Seconds(), 0.3)
		assert.ErrorContains(t, r.Missed(), "refused")
	}
}

func TestStuckClientLosesItsCalls(t *testing.T) {
	p := generic(fakeserver.Silent, fakeserver.Concurrency(10), 80, 2)
	p.clients = 8
	clients := 0
	r := run(t, jobOf(p), 1, func(base http.RoundTripper) http.RoundTripper {
		if clients++; clients > 1 {
			return base
		}
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		})
	})
	assert.Equal(t, 8, clients)
	assert.Equal(t, 10+r.Refused, r.Lost, "no other client takes over its share")
}

func TestMissed(t *testing.T) {
	share, count := Job{MaxRefused: 0.002, MinPace: 0.9}, Job{MaxRefusedCalls: 1}
	for _, tt := range []struct {
		result Result
		want   string
	}{
		{Result{Job: share, Refused: 2, Ideal: 90}, ""},
		{Result{Job: share, Refused: 3, Ideal: 90}, "refused 3 times, above 2"},
		{Result{Job: share, Lost: 4, Ideal: 89}, "lost 4 calls; pace 89.0 %, below 90 %"},
		{Result{Job: Job{MaxLost: 4}, Lost: 4}, ""},
		{Result{Job: Job{MaxLost: 4}, Lost: 5}, "lost 5 calls"},
		{Result{Job: count, Refused: 1}, ""},
		{Result{Job: count, Refused: 2}, "refused 2 times, above 1"},
	} {
		tt.result.Calls, tt.result.Elapsed = 1000, 100
		if tt.want == "" {
			require.NoError(t, tt.result.Missed())
		} else {
			require.ErrorContains(t, tt.result.Missed(), tt.want)
		}
	}
}

func TestRunsMissed(t *testing.T) {
	job := Job{MaxRefused: 0.02, MinPace: 0.9}
	good := Result{Job: job, Calls: 100, Ideal: 95, Elapsed: 100}
	with := func(n int, change func(*Result)) Runs {
		runs := slices.Repeat(Runs{good}, 10)
		for i := range n {
			change(&runs[i])
		}
		return runs
	}
	require.NoError(t, with(2, func(r *Result) { r.Ideal = 80 }).Missed(), "one run in five may be slow")
	require.ErrorContains(t, with(3, func(r *Result) { r.Ideal = 89 }).Missed(), "pace")
	require.ErrorContains(t, with(1, func(r *Result) { r.Ideal = 10 }).Missed(), "pace", "it drags the mean down")
	require.ErrorContains(t, with(1, func(r *Result) { r.Refused = 30 }).Missed(), "refused", "it drags the mean up")
	require.ErrorContains(t, with(1, func(r *Result) { r.Lost = 1 }).Missed(), "lost")

	slow, always := with(3, func(r *Result) { r.Ideal = 89 }), func(r Result) func(uint64) Result {
		return func(uint64) Result { return r }
	}
	require.NoError(t, slow.Judge(always(good)), "it was bad luck")
	require.ErrorContains(t, slow.Judge(always(slow[0])), "pace")
	require.ErrorContains(t, with(1, func(r *Result) { r.Lost = 1 }).Judge(always(good)), "lost")
}

func TestDocumented(t *testing.T) {
	rates := map[string]Rate{}
	for _, job := range Jobs() {
		if rate, ok := job.Documented(1); ok {
			rates[job.Name] = rate
		}
	}
	assert.Equal(t, Rate{5000, time.Hour}, rates["GitHub, short"])
	assert.Equal(t, Rate{25, time.Second}, rates["Stripe, one endpoint"])
	assert.NotContains(t, rates, "Silent, window")
}
