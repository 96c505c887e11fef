package bench

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/scoreboard"
)

var seeds = flag.Int("seeds", 0, "how many seeds of each job to play (default 1, and 5 with -write)")

// TestScoreboard makes docs/scoreboard.md and its chart. A missed bar is a figure, not a failure.
func TestScoreboard(t *testing.T) {
	t.Run("table", func(t *testing.T) {
		jobs, n := sized(scoreboard.Jobs(), []scoreboard.Job{jobNamed(t, "GitHub, short")}), cmp.Or(*seeds, sized(5, 1))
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
		publish(t, "scoreboard.md", "summary", summaryTable(rows))
		publish(t, "scoreboard.md", "jobs", fmt.Sprintf("Means over seeds 1 to %d.\n\n%s", n, jobTable(rows)))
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

// A row has a tally for each client, or nil where it sat out.
type row struct {
	job     scoreboard.Job
	tallies []*tally
}

// A tally is one setup's score on one job. Its three figures are means over the runs.
type tally struct {
	mark                string
	lost, refused, pace float64
	runs, met           int
}

func playRow(t *testing.T, job scoreboard.Job, seeds int) row {
	r := row{job: job}
	for _, client := range clients {
		var best *tally
		for _, s := range client.setups(briefingOf(job, 1)) {
			sum := &tally{mark: s.mark, runs: seeds}
			for seed := range uint64(seeds) {
				sum.add(playOnce(t, job, seed+1, s))
			}
			if best == nil || cmp.Or(best.met-sum.met, cmp.Compare(sum.lost, best.lost), cmp.Compare(sum.waste(), best.waste())) < 0 {
				best = sum
			}
		}
		r.tallies = append(r.tallies, best)
	}
	return r
}

func (s *tally) add(r scoreboard.Result) {
	s.lost += float64(r.Lost) / float64(r.Calls) / float64(s.runs)
	s.refused += r.RefusedShare() / float64(s.runs)
	s.pace += r.Pace() / float64(s.runs)
	if r.Missed() == nil {
		s.met++
	}
}

func (s *tally) waste() float64 { return s.refused + 1 - s.pace }

// beats says on which figures s is ahead, and whether it is also behind on none.
// It compares them as they are printed, and gives no credit for losing more calls.
func (s *tally) beats(other *tally) (refused, pace, outright bool) {
	if s.lost > other.lost {
		return false, false, false
	}
	r, p := cmp.Compare(tenths(other.refused), tenths(s.refused)), cmp.Compare(tenths(s.pace), tenths(other.pace))
	return r > 0, p > 0, s.lost < other.lost || r >= 0 && p >= 0 && r+p > 0
}

func TestBeats(t *testing.T) {
	us := &tally{refused: 0.01, pace: 0.95}
	for name, c := range map[string]struct {
		peer tally
		want [3]bool
	}{
		"level as printed":       {tally{refused: 0.0101, pace: 0.9502}, [3]bool{}},
		"faster":                 {tally{refused: 0.01, pace: 0.96}, [3]bool{false, true, true}},
		"faster, refused more":   {tally{refused: 0.5, pace: 1}, [3]bool{false, true, false}},
		"slower, refused less":   {tally{pace: 0.5}, [3]bool{true, false, false}},
		"faster by losing calls": {tally{lost: 0.0001, pace: 3}, [3]bool{}},
	} {
		refused, pace, outright := c.peer.beats(us)
		assert.Equal(t, c.want, [3]bool{refused, pace, outright}, name)
	}
}

// tenths rounds a share to tenths of a percent, but never to nothing.
func tenths(share float64) float64 {
	if share > 0 && share < 0.0005 {
		return 0.5
	}
	return math.Round(1000 * share)
}

func percent(share float64) string {
	if tenths(share) == 0.5 {
		return "<0.1"
	}
	return strconv.FormatFloat(tenths(share)/10, 'f', -1, 64)
}

func headsWith(first ...string) []string {
	for _, client := range clients {
		first = append(first, titleOf(client.name))
	}
	return first
}

func jobTable(rows []row) string {
	out := newTable(headsWith("Job", "Bars")...)
	for _, r := range rows {
		refused := percent(r.job.MaxRefused)
		if r.job.MaxRefusedCalls > 0 {
			refused = fmt.Sprintf("%d call", r.job.MaxRefusedCalls)
		}
		cells := []string{r.job.Name, figures("0", refused, percent(r.job.MinPace))}
		for _, s := range r.tallies {
			cells = append(cells, s.cell(r.tallies[0]))
		}
		out.row(cells...)
	}
	return out.String()
}

// figures keeps a cell's three figures on one line.
func figures(each ...string) string { return strings.Join(each, "\u00a0/\u00a0") }

func (s *tally) cell(us *tally) string {
	if s == nil {
		return ""
	}
	refused, pace := percent(s.refused), percent(s.pace)
	fewer, faster, outright := s.beats(us)
	if fewer {
		refused = "**" + refused + "**"
	}
	if faster {
		pace = "**" + pace + "**"
	}
	if s.lost >= 0.01 {
		pace = "–"
	}
	text := figures(percent(s.lost), refused, pace)
	if s.mark != "" {
		text += "<sup>" + s.mark + "</sup>"
	}
	switch {
	case s.met == s.runs:
		text += " ✓"
	case s == us:
		text += fmt.Sprintf(" **missed** on %d of %d", s.runs-s.met, s.runs)
	}
	if outright {
		text += " ★"
	}
	return text
}

func summaryTable(rows []row) string {
	out := newTable(headsWith("Jobs")...)
	for _, line := range []struct {
		name   string
		counts func(s, us *tally) bool
	}{
		{"Played", func(_, _ *tally) bool { return true }},
		{"With no call lost", func(s, _ *tally) bool { return s.lost == 0 }},
		{"With all bars met on every seed", func(s, _ *tally) bool { return s.met == s.runs }},
		{"Won against throttle", func(s, us *tally) bool { _, _, outright := s.beats(us); return outright }},
	} {
		cells := []string{line.name}
		for i := range clients {
			n := 0
			for _, r := range rows {
				if s := r.tallies[i]; s != nil && line.counts(s, r.tallies[0]) {
					n++
				}
			}
			cells = append(cells, strconv.Itoa(n))
		}
		out.row(cells...)
	}
	return out.String()
}
