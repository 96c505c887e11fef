package bench

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/didip/tollbooth/v8"
	"github.com/go-chi/httprate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/throttle/throttle/internal/scoreboard"
)

var peers = flag.Bool("peers", false, "let the other clients play every job against a real limiter")

// TestMiddlewares holds throttle to its targets behind Go limiters that others wrote, in virtual time.
func TestMiddlewares(t *testing.T) {
	players := generalClients()
	if !*peers && !*write {
		players = players[:1]
	}
	jobs := middlewareJobs(t)
	rows, lines := make([]row, len(jobs)), make([]string, len(jobs))
	t.Cleanup(func() { // runs once the parallel jobs have ended
		fmt.Print(strings.Join(lines, ""))
		total := totalOf(rows)
		overall := fmt.Sprintf("throttle met the target in %d of %d runs, with %s %% refused and a pace of %s %% on average.",
			total.met, total.runs, percent(total.refused), percent(total.pace))
		fmt.Println(overall)
		publishLimiters(t, "middlewares", fmt.Sprintf("Means over all scales and %s. In all,\n%s", seedsPlayed(), overall), rows)
	})
	for i, job := range jobs {
		t.Run(job.Name, func(t *testing.T) {
			t.Parallel()
			rows[i].job = job
			for _, player := range players {
				runs := playSeeds(t, job, seedCount(), player.setups(unbriefed)[0])
				lines[i] += fmt.Sprintf("%-16s %v\n", player.name, runs)
				rows[i].tallies = append(rows[i].tallies, tallyOf("", runs))
				if isOurs(player) {
					assert.NoError(t, runs.Judge(func(seed uint64) scoreboard.Result {
						return playOnce(t, job, seed, player.setups(unbriefed)[0])
					}))
				}
			}
		})
	}
}

// A limiter that never refused would let any client pass.
func TestMiddlewaresEnforceTheirLimits(t *testing.T) {
	scale := scoreboard.Scales()[0]
	for _, m := range middlewares(t) {
		r := playOnce(t, m.Job(scale), 1, setup{open: func(_ *testing.T, _ briefing, base http.RoundTripper) http.RoundTripper { return base }})
		assert.Equal(t, r.Lost, r.Refused, m.Name)
		assert.InDelta(t, r.Calls, r.Lost, float64(2*scale.N), m.Name)
		assert.InEpsilon(t, scale.Periods, float64(r.Ideal)/float64(scale.Per), 0.06, m.Name)
	}
}

func middlewareJobs(t *testing.T) (jobs []scoreboard.Job) {
	scales := scoreboard.Scales()
	if *fresh > 0 {
		scales = nil
		for i := range *fresh {
			scales = append(scales, scoreboard.DrawScale(*firstSeed+i))
		}
	}
	for _, m := range middlewares(t) {
		for _, scale := range scales {
			jobs = append(jobs, m.Job(scale))
		}
	}
	return jobs
}

// middlewares have one quota for all paths, and their janitors off, which would outlive a synctest bubble.
func middlewares(t *testing.T) []scoreboard.Middleware {
	gcra := func(limit scoreboard.Rate, depth int, next http.Handler) http.Handler {
		store, err := memstore.NewCtx(0)
		require.NoError(t, err)
		limiter, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(limit.N, limit.Per), MaxBurst: depth - 1})
		require.NoError(t, err)
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: limiter}).RateLimit(next)
	}
	return []scoreboard.Middleware{
		{Name: "httprate", Wrap: func(limit scoreboard.Rate, next http.Handler) http.Handler {
			return httprate.NewRateLimiter(limit.N, limit.Per).Handler(next)
		}},
		{Name: "throttled, deep", Wrap: func(limit scoreboard.Rate, next http.Handler) http.Handler { return gcra(limit, limit.N, next) }},
		{Name: "throttled, burst 6", Wrap: func(limit scoreboard.Rate, next http.Handler) http.Handler { return gcra(limit, 6, next) }},
		{Name: "tollbooth, default", Wrap: func(limit scoreboard.Rate, next http.Handler) http.Handler {
			limiter := tollbooth.NewLimiter(float64(perSecond(limit.N, limit.Per)), nil)
			return tollbooth.HTTPMiddleware(limiter.SetIgnoreURL(true))(next)
		}},
		{Name: "tollbooth, deep", Wrap: func(limit scoreboard.Rate, next http.Handler) http.Handler {
			limiter := tollbooth.NewLimiter(float64(perSecond(limit.N, limit.Per)), nil)
			return tollbooth.HTTPMiddleware(limiter.SetIgnoreURL(true).SetBurst(limit.N))(next)
		}},
		{Name: "ulule", Wrap: func(limit scoreboard.Rate, next http.Handler) http.Handler {
			limiter := ulule.New(memory.NewStoreWithOptions(ulule.StoreOptions{}), ulule.Rate{Limit: int64(limit.N), Period: limit.Per})
			return stdlib.NewMiddleware(limiter).Handler(next)
		}},
	}
}
