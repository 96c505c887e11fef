package bench

import (
	"cmp"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/scoreboard"
)

var (
	seeds     = flag.Int("seeds", 0, "how many seeds of each job to play (default 1, and 2 with -write)")
	firstSeed = flag.Uint64("first-seed", 1, "the first seed, of runs and of fresh scales")
	fresh     = flag.Uint64("fresh", 0, "play this many randomly drawn scales of each real limiter, in place of the usual ones")
)

func seedCount() int { return cmp.Or(*seeds, sized(2, 1)) }

func seedsPlayed() string {
	return fmt.Sprintf("seeds %d to %d", *firstSeed, *firstSeed+uint64(seedCount())-1)
}

// TestScoreboard makes the fakes' part of docs/scoreboard.md, and its chart. A missed target is a figure, not a failure.
func TestScoreboard(t *testing.T) {
	t.Run("table", func(t *testing.T) {
		jobs, n := sized(scoreboard.Jobs(), []scoreboard.Job{jobNamed(t, "GitHub, short")}), seedCount()
		rows := make([]row, len(jobs))
		t.Run("play", func(t *testing.T) {
			for i, job := range jobs {
				t.Run(job.Name, func(t *testing.T) {
					t.Parallel()
					rows[i] = playRow(t, job, n)
				})
			}
		})
		for i, r := range rows {
			require.Len(t, r.tallies, len(clients), "no figures for %s", jobs[i].Name)
		}
		publish(t, "scoreboard.md", "fakes summary", summaryTable(clients, rows))
		publish(t, "scoreboard.md", "fakes", fmt.Sprintf("Means over %s.\n\n%s", seedsPlayed(), jobTable(rows)))
	})
	t.Run("chart", func(t *testing.T) {
		svg := drawChart(t)
		requireWellFormed(t, svg)
		save(t, "scoreboard.svg", svg)
	})
}

func jobNamed(t *testing.T, name string) scoreboard.Job {
	jobs := scoreboard.Jobs()
	i := slices.IndexFunc(jobs, func(j scoreboard.Job) bool { return j.Name == name })
	require.NotEqual(t, -1, i, "no job is named %q", name)
	return jobs[i]
}

func briefingOf(job scoreboard.Job, seed uint64) briefing {
	rate, documented := job.Documented(seed)
	return briefing{job.Provider, rate, documented}
}

func playOnce(t *testing.T, job scoreboard.Job, seed uint64, s setup) (result scoreboard.Result) {
	synctest.Test(t, func(t *testing.T) {
		result = job.Run(seed, func(base http.RoundTripper) http.RoundTripper { return s.open(t, briefingOf(job, seed), base) })
		time.Sleep(2 * time.Hour) // go-github-ratelimit keeps a goroutine until the next reset
	})
	return result
}

func playRow(t *testing.T, job scoreboard.Job, seeds int) row {
	r := row{job: job}
	for _, client := range clients {
		var best *tally
		for _, s := range client.setups(briefingOf(job, 1)) {
			sum := tallyOf(s.mark, playSeeds(t, job, seeds, s))
			if best == nil || cmp.Or(best.met-sum.met, cmp.Compare(sum.lost, best.lost), cmp.Compare(sum.waste(), best.waste())) < 0 {
				best = sum
			}
		}
		r.tallies = append(r.tallies, best)
	}
	return r
}

func playSeeds(t *testing.T, job scoreboard.Job, seeds int, s setup) (runs scoreboard.Runs) {
	for i := range uint64(seeds) {
		result := playOnce(t, job, *firstSeed+i, s)
		result.Server = nil // its record is large
		runs = append(runs, result)
	}
	return runs
}
