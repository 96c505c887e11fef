package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/scoreboard"
)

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

func tallyOf(mark string, runs scoreboard.Runs) *tally {
	s := &tally{mark: mark}
	for _, r := range runs {
		one := &tally{lost: float64(r.Lost) / float64(r.Calls), refused: r.RefusedShare(), pace: r.Pace(), runs: 1}
		if r.Missed() == nil {
			one.met = 1
		}
		s.add(one)
	}
	return s
}

// add takes other's runs into the means.
func (s *tally) add(other *tally) {
	s.runs, s.met = s.runs+other.runs, s.met+other.met
	weight := float64(other.runs) / float64(s.runs)
	s.lost += weight * (other.lost - s.lost)
	s.refused += weight * (other.refused - s.refused)
	s.pace += weight * (other.pace - s.pace)
}

// totalOf is throttle's tally over the rows that it played.
func totalOf(rows []row) (total tally) {
	for _, r := range rows {
		if len(r.tallies) > 0 && r.tallies[0] != nil {
			total.add(r.tallies[0])
		}
	}
	return total
}

func TestTallyOf(t *testing.T) {
	got := tallyOf("s", scoreboard.Runs{{Calls: 4, Ideal: 1, Elapsed: 1}, {Calls: 4, Lost: 1, Refused: 2, Ideal: 1, Elapsed: 2}})
	assert.Equal(t, &tally{mark: "s", lost: 0.125, refused: 0.25, pace: 0.75, runs: 2, met: 1}, got)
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

func headsWith(clients []client, first ...string) []string {
	for _, client := range clients {
		first = append(first, titleOf(client.name))
	}
	return first
}

func jobTable(rows []row) string {
	out := newTable(headsWith(clients, "Job", "Target")...)
	for _, r := range rows {
		refused := percent(r.job.MaxRefused)
		if r.job.MaxRefusedCalls > 0 {
			refused = fmt.Sprintf("%d call", r.job.MaxRefusedCalls)
		}
		out.row(r.cells(r.job.Name, figures("0", refused, percent(r.job.MinPace)))...)
	}
	return out.String()
}

// limiterTable has a line for each limiter, with the means over its scales.
func limiterTable(rows []row) string {
	var merged []row
	for _, r := range rows {
		i := slices.IndexFunc(merged, func(m row) bool { return m.job.Row == r.job.Row })
		if i < 0 {
			i, merged = len(merged), append(merged, row{job: r.job})
			for range r.tallies {
				merged[i].tallies = append(merged[i].tallies, new(tally))
			}
		}
		for column, s := range r.tallies {
			merged[i].tallies[column].add(s)
		}
	}
	out := newTable(headsWith(generalClients(), "Limiter")...)
	for _, r := range merged {
		out.row(r.cells(r.job.Row)...)
	}
	return out.String()
}

// publishLimiters writes a section on real limiters, if every client has played every job.
func publishLimiters(t *testing.T, section, caption string, rows []row) {
	incomplete := func(r row) bool { return len(r.tallies) < len(generalClients()) || slices.Contains(r.tallies, nil) }
	if len(rows) == 0 || slices.ContainsFunc(rows, incomplete) {
		assert.False(t, *write, "-write needs every job of %q", section)
		return
	}
	require.False(t, *write && *fresh > 0, "the page describes the usual scales")
	publish(t, "scoreboard.md", section, summaryTable(generalClients(), rows)+"\n"+caption+"\n\n"+limiterTable(rows))
}

func (r row) cells(first ...string) []string {
	for _, s := range r.tallies {
		first = append(first, s.cell(r.tallies[0]))
	}
	return first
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

func summaryTable(clients []client, rows []row) string {
	out := newTable(headsWith(clients, "Jobs")...)
	for _, line := range []struct {
		name   string
		counts func(s, us *tally) bool
	}{
		{"Played", func(_, _ *tally) bool { return true }},
		{"With no call lost", func(s, _ *tally) bool { return s.lost == 0 }},
		{"With the target met in every run", func(s, _ *tally) bool { return s.met == s.runs }},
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
