package bench

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// TestSpeed makes the figures of docs/speed.md. A missed target is a figure, not a failure.
func TestSpeed(t *testing.T) {
	t.Run("time", func(t *testing.T) {
		keys, few, many := sized(1_000_000, 1000), sized(1000, 100), sized(100_000, 200)
		shallow, deep := strconv.Itoa(few), strconv.Itoa(many)
		r := report{ratios: newTable("Work", "Beside", "Case", "Ratio", "Target")}

		one := r.play(t, "`Allow` on one key", allowContests(oneKey), true)
		r.compare("`Limiter.Allow` on one key", one, comparison{ours, xRate, 1})
		r.compare("The shim's `Allow`", one, comparison{shim, xRate, 0.6})

		work := "`Allow` over " + grouped(keys) + " keys"
		r.compare(work, r.play(t, work, allowContests(manyKeys(keys)), true),
			comparison{ours, rateMap, 1}, comparison{ours, goLimiter, 1})

		work = "What `RoundTrip` adds"
		trips := r.play(t, work, roundTripContests(), true)
		post := slices.IndexFunc(trips, func(o outcome) bool { return o.name == openAIPost.name })
		r.compare(work, slices.Concat(trips[:post], trips[post+1:]),
			comparison{ours, retryAndRate, 2}, comparison{ours, failsafe, 1})
		// The peers do not read the body to count its tokens, so there is no target.
		r.compare("", trips[post:post+1], comparison{ours, retryAndRate, noTarget})

		// The queue's allocations would include those of refilling it.
		r.compare(titleOf(deep), r.play(t, "The queue", queueContests(few, many), false), comparison{deep, shallow, 2})

		publish(t, "speed.md", "ratios", fmt.Sprintf("%s; %d rounds.\n\n%s", hardware(), sized(*rounds, 2), r.ratios))
		publish(t, "speed.md", "times", strings.Join(r.times, "\n"))
	})
	t.Run("floods", func(t *testing.T) { publish(t, "speed.md", "floods", floodTable(t, sized(250_000, 1000))) })
	t.Run("keys", func(t *testing.T) { publish(t, "speed.md", "keys", keySizeTable(t, sized(1_000_000, 1000))) })
}

type report struct {
	ratios *table
	times  []string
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

func (r *report) compare(work string, outcomes []outcome, comparisons ...comparison) {
	for _, c := range comparisons {
		peer := titleOf(c.peer)
		for _, o := range outcomes {
			ratio, target := c.of(o.scores)
			r.ratios.row(work, peer, o.name, ratio, target)
			work, peer = "", ""
		}
	}
}

// A comparison sets one contender's time against another's.
type comparison struct {
	who, peer string
	target    float64 // the highest ratio that is good enough
}

const noTarget = 0

func (c comparison) of(s scores) (ratio, target string) {
	ratios := s[c.who].over(s[c.peer])
	ratio = fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), quantile(ratios, 0.25), quantile(ratios, 0.75))
	if c.target == noTarget {
		return ratio, "none"
	}
	return ratio, fmt.Sprintf("≤ %v, %s", c.target, verdict(median(ratios) <= c.target))
}

// allocations rounds away the few that a round itself makes.
func allocations(s score) float64 { return math.Abs(math.Round(median(s.allocs)*10) / 10) }

func TestComparison(t *testing.T) {
	s := scores{
		ours:  {nanos: []float64{30, 900, 60}, allocs: []float64{1.001, 1, 1}},
		xRate: {nanos: []float64{60, 60, 120}},
	}
	for most, want := range map[float64]string{0.5: "≤ 0.5, met", 0.4: "≤ 0.4, **missed**", noTarget: "none"} {
		ratio, target := comparison{ours, xRate, most}.of(s)
		assert.Equal(t, "0.50 (0.50–15.00)", ratio)
		assert.Equal(t, want, target)
	}
	assert.InDelta(t, 1, allocations(s[ours]), 0)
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
