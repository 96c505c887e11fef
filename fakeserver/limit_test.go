package fakeserver_test

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

const ms = time.Millisecond

// A step makes ten calls at a time after the start.
type step struct {
	at       time.Duration
	admitted int
}

func TestTimelines(t *testing.T) {
	const s = time.Second
	bucket, window := fakeserver.TokenBucket(5, s, 5), fakeserver.FixedWindow(5, s)
	spent := func(n int) fakeserver.Option { return fakeserver.WithSpent(fakeserver.DefaultLimit, n) }
	rival := func(n int) fakeserver.Option { return fakeserver.WithRival(fakeserver.DefaultLimit, n, s) }
	for name, tt := range map[string]struct {
		limit fakeserver.Limit
		opts  []fakeserver.Option
		steps []step
	}{
		"token bucket":    {bucket, nil, []step{{900 * ms, 5}, {1100*ms - 1, 0}, {1100 * ms, 1}, {time.Hour, 5}}},
		"fixed window":    {window, nil, []step{{900 * ms, 5}, {s - 1, 0}, {s, 5}}},
		"anchored window": {fakeserver.AnchoredWindow(5, s), nil, []step{{900 * ms, 5}, {1900*ms - 1, 0}, {2500 * ms, 5}, {3500*ms - 1, 0}, {3500 * ms, 5}}},
		"sliding log":     {fakeserver.SlidingLog(5, s), with(spent(2)), []step{{900 * ms, 3}, {s - 1, 0}, {s, 2}, {1900 * ms, 3}}},
		"sliding counter": {fakeserver.SlidingCounter(5, s), nil, []step{{900 * ms, 5}, {1200*ms - 1, 0}, {1200 * ms, 1}, {1600 * ms, 2}, {5 * s, 5}}},

		"skew moves the edges":      {window, with(fakeserver.WithClockSkew(-300 * ms)), []step{{0, 5}, {300*ms - 1, 0}, {300 * ms, 5}}},
		"overspent at the start":    {bucket, with(spent(100)), []step{{0, 0}, {200 * ms, 1}}},
		"rival in a window":         {window, with(rival(2)), []step{{600 * ms, 3}, {s, 4}, {3900 * ms, 3}}},
		"rival goes first":          {bucket, with(rival(5), spent(5)), []step{{200 * ms, 0}, {10 * s, 0}}},
		"window shrinks":            {window, with(fakeserver.WithChange(s, fakeserver.FixedWindow(2, s))), []step{{0, 5}, {s, 2}}},
		"window grows, spent stays": {window, with(fakeserver.WithChange(500*ms, fakeserver.FixedWindow(8, s))), []step{{0, 5}, {500 * ms, 3}}},
		"bucket slows and recovers": {
			bucket, with(fakeserver.WithChange(3*s, bucket), fakeserver.WithChange(400*ms, fakeserver.TokenBucket(60, time.Minute, 5))),
			[]step{{0, 5}, {1400 * ms, 3}, {3 * s, 1}, {4 * s, 5}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, generic(tt.limit), tt.opts, func(t *testing.T, h harness) {
				start := time.Now()
				for _, step := range tt.steps {
					time.Sleep(time.Until(start.Add(step.at)))
					assert.Equal(t, step.admitted, h.served(10, "GET /"), "at %v", step.at)
				}
			})
		})
	}
}

// Whatever came before, remaining is how many more calls fit, and a refusal's wait is
// enough and at most a millisecond more than enough.
func TestHeadersTellTheTruth(t *testing.T) {
	const per = 7 * time.Second
	for _, limit := range []fakeserver.Limit{
		fakeserver.TokenBucket(9, per, 4), fakeserver.FixedWindow(9, per), fakeserver.AnchoredWindow(9, per),
		fakeserver.SlidingLog(9, per), fakeserver.SlidingCounter(9, per),
	} {
		t.Run(limit.String(), func(t *testing.T) {
			// Azure is the persona that gives waits to the millisecond.
			const call = `POST /v1/chat/completions {"model":"m"}`
			play(t, fakeserver.OpenAI{Azure: true}, limits(limit.Named(fakeserver.OpenAIRequests)), func(t *testing.T, h harness) {
				r := rand.New(rand.NewPCG(1, 2))
				number := func(a answer, name string) int {
					n, err := strconv.Atoi(a.header.Get(name))
					require.NoError(t, err, name)
					return n
				}
				for range 50 {
					time.Sleep(time.Duration(r.Int64N(int64(per))))
					h.served(r.IntN(4), call)
					time.Sleep(time.Duration(r.Int64N(int64(per))))
					remaining := number(h.do(call), "X-Ratelimit-Remaining-Requests")
					require.Equal(t, remaining, h.served(remaining, call))
					wait := number(h.do(call).has(t, http.StatusTooManyRequests), "Retry-After-Ms")
					time.Sleep(time.Duration(wait-1) * ms)
					require.Zero(t, h.served(1, call))
					time.Sleep(ms)
					require.Equal(t, 1, h.served(1, call))
				}
			})
		})
	}
}

func TestConcurrency(t *testing.T) {
	slow := fakeserver.WithFaults(fakeserver.Fault{Delay: time.Second})
	play(t, generic(fakeserver.Concurrency(3)), with(slow), func(t *testing.T, h harness) {
		for range 2 {
			assert.Len(t, h.together(10, "GET /")[http.StatusOK], 3)
		}
	})
}

func TestRefusalSpendsNothing(t *testing.T) {
	persona := generic(fakeserver.SlidingLog(2, time.Second).Named("second"), fakeserver.SlidingLog(5, time.Hour).Named("hour"))
	play(t, persona, nil, func(t *testing.T, h harness) {
		for _, want := range []int{2, 2, 1, 0} {
			assert.Equal(t, want, h.served(10, "GET /"))
			time.Sleep(time.Second)
		}
	})
}

func TestManyCallersDoNotWashOutSpending(t *testing.T) {
	byPath := fakeserver.WithOwner(func(r *http.Request) string { return r.URL.Path })
	play(t, generic(fakeserver.SlidingLog(1, time.Minute)), with(byPath), func(t *testing.T, h harness) {
		for i := range 10_100 { // enough for a sweep
			if i == 9_000 {
				time.Sleep(time.Minute)
			}
			h.do("GET /" + strconv.Itoa(i))
		}
		assert.Zero(t, h.Counts().Refused)
		h.do("GET /9000").has(t, http.StatusTooManyRequests)
		h.do("GET /1").has(t, http.StatusOK)
	})
}

func TestHolding(t *testing.T) {
	persona := generic(fakeserver.TokenBucket(10, time.Second, 1), fakeserver.AnchoredWindow(15, time.Minute).Named("minute"))
	play(t, persona, with(fakeserver.WithHolding()), func(t *testing.T, h harness) {
		start := time.Now()
		assert.Len(t, h.together(20, "GET /")[http.StatusOK], 20)
		assert.Equal(t, time.Minute+400*ms, time.Since(start))
	})
}
