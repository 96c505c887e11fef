package bench

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// TestSpeed makes the figures of docs/speed.md. A missed bar is a figure, not a failure.
func TestSpeed(t *testing.T) {
	t.Run("time", func(t *testing.T) {
		keys, few, many := sized(1_000_000, 1000), sized(1000, 100), sized(100_000, 200)
		shallow, deep := strconv.Itoa(few), strconv.Itoa(many)
		r := report{bars: newTable("Path", "Case", "Bar", "Measured", "")}

		one := r.play(t, "`Allow` on one key", allowContests(oneKey), true)
		r.judge("`Limiter.Allow` on one key", one, allocsAtMost(ours, 0), timeAtMost(ours, 1, xRate))
		r.judge("The shim's `Allow`", one, allocsAtMost(shim, 0), timeAtMost(shim, 0.6, xRate))

		path := "`Allow` over " + grouped(keys) + " keys"
		r.judge(path, r.play(t, path, allowContests(manyKeys(keys)), true),
			allocsAtMost(ours, 0), timeAtMost(ours, 1, rateMap), timeAtMost(ours, 1, goLimiter))

		path = "What `RoundTrip` adds"
		r.judge(path, r.play(t, path, roundTripContests(), true),
			allocsAtMost(ours, 4), timeAtMost(ours, 1, failsafe), timeAtMost(ours, 2, retryAndRate))

		// The queue's allocations would include those of refilling it.
		r.judge(titleOf(deep), r.play(t, "The queue", queueContests(few, many), false), timeAtMost(deep, 2, shallow))

		publish(t, "speed.md", "bars", fmt.Sprintf("%s; %d rounds.\n\n%s", hardware(), sized(*rounds, 2), r.bars))
		publish(t, "speed.md", "times", strings.Join(r.times, "\n"))
	})
	t.Run("floods", func(t *testing.T) { publish(t, "speed.md", "floods", floodTable(t, sized(1_000_000, 1000))) })
	t.Run("keys", func(t *testing.T) { publish(t, "speed.md", "keys", keySizeTable(t, sized(10_000_000, 1000))) })
}

type report struct {
	bars  *table
	times []string
}

type outcome struct {
	name string
	scores
}

// play plays contests with the same contenders, and adds a table of their costs.
// Where the base transport is a contender, the others' costs are what they add to it.
func (r *report) play(t *testing.T, title string, contests []contest, withAllocs bool) (outcomes []outcome) {
	heads := []string{title}
	for _, who := range contests[0].contenders {
		heads = append(heads, titleOf(who.name))
	}
	out := newTable(heads...)
	for _, c := range contests {
		var all scores
		if !t.Run(c.name, func(t *testing.T) { all = c.play(t) }) || all == nil {
			t.Fatalf("no figures for %s, %s", title, c.name)
		}
		name := strings.ReplaceAll(c.name, ",", ", ")
		cells := []string{name}
		for _, who := range c.contenders {
			if base, ok := all[baseOnly]; ok && who.name != baseOnly {
				all[who.name] = all[who.name].less(base)
			}
			cell := fmt.Sprintf("%.0f ns", median(all[who.name].nanos))
			if n := allocations(all[who.name]); withAllocs && n > 0 {
				cell += fmt.Sprintf(" (%v)", n)
			}
			cells = append(cells, cell)
		}
		out.row(cells...)
		outcomes = append(outcomes, outcome{name, all})
	}
	r.times = append(r.times, out.String())
	return outcomes
}

func (r *report) judge(path string, outcomes []outcome, bars ...bar) {
	for _, judge := range bars {
		for _, o := range outcomes {
			text, measured, met := judge(o.scores)
			r.bars.row(path, o.name, text, measured, verdict(met))
			path = ""
		}
	}
}

// A bar says what it asks, and how a contest went by it.
type bar func(scores) (text, measured string, met bool)

func allocsAtMost(who string, most float64) bar {
	return func(s scores) (string, string, bool) {
		n := allocations(s[who])
		return fmt.Sprintf("allocations ≤ %v", most), fmt.Sprint(n), n <= most
	}
}

func timeAtMost(who string, most float64, peer string) bar {
	return func(s scores) (string, string, bool) {
		ratios := s[who].over(s[peer])
		return fmt.Sprintf("time ≤ %v × %s", most, titleOf(peer)),
			fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), quantile(ratios, 0.25), quantile(ratios, 0.75)),
			median(ratios) <= most
	}
}

// allocations rounds away the few that a round itself makes.
func allocations(s score) float64 { return math.Abs(math.Round(median(s.allocs)*10) / 10) }

func TestBars(t *testing.T) {
	s := scores{
		ours:  {nanos: []float64{30, 900, 60}, allocs: []float64{1.001, 1, 1}},
		xRate: {nanos: []float64{60, 60, 120}},
	}
	for _, c := range []struct {
		bar      bar
		measured string
		met      bool
	}{
		{timeAtMost(ours, 0.5, xRate), "0.50 (0.50–15.00)", true},
		{timeAtMost(ours, 0.4, xRate), "0.50 (0.50–15.00)", false},
		{allocsAtMost(ours, 1), "1", true},
		{allocsAtMost(ours, 0), "1", false},
	} {
		text, measured, met := c.bar(s)
		assert.Equal(t, c.measured, measured, text)
		assert.Equal(t, c.met, met, text)
	}
}

// titleOf returns what the pages call a contender.
func titleOf(name string) string {
	if depth, err := strconv.Atoi(name); err == nil {
		return grouped(depth) + " waiters"
	}
	return cmp.Or(map[string]string{
		shim: "throttle's shim", xRate: "x/time/rate", rateMap: "map of `*rate.Limiter`", clockRead: "`time.Since`",
		baseOnly: "(the base itself)", retryAndRate: "go-retryablehttp + x/time/rate",
	}[name], name)
}

func hardware() string {
	cpu := "Unnamed processor"
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if m := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); m != nil {
		cpu = string(m[1])
	}
	return fmt.Sprintf("%s, %d cores, %s/%s, %s", cpu, runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version())
}
