package bench

import (
	"flag"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var rounds = flag.Int("rounds", 25, "with -write, the turns that each contender gets")

// A loop does an operation n times, and returns the time that this took.
type loop func(n int) time.Duration

// A contender is one way to do a contest's work.
type contender struct {
	name string
	open func(testing.TB) loop
}

// A contest is one piece of work, and those who do it.
type contest struct {
	name       string
	contenders []contender
}

// benchmark offers the contests to go test -bench, for profiling.
func benchmark(b *testing.B, contests []contest) {
	for _, c := range contests {
		b.Run(c.name, func(b *testing.B) {
			for _, who := range c.contenders {
				b.Run(who.name, func(b *testing.B) {
					// b.Loop would hide the count from the loop, so the set-up is repeated.
					run := who.open(b)
					b.ReportAllocs()
					b.ResetTimer()
					b.ReportMetric(float64(run(b.N))/float64(b.N), "ns/op")
				})
			}
		})
	}
}

// repeat makes a loop of op, shared among goroutines. Each call of op gets a new
// number, and must report that it went as the contest intends.
func repeat(tb testing.TB, goroutines int, op func(i int) bool) loop {
	next := 0
	return func(n int) time.Duration {
		var wrong atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for g := range goroutines {
			from, to := next+n*g/goroutines, next+n*(g+1)/goroutines
			wg.Go(func() {
				for i := from; i < to; i++ {
					if !op(i) {
						wrong.Add(1)
					}
				}
			})
		}
		wg.Wait()
		took := time.Since(start)
		next += n
		require.Zero(tb, wrong.Load(), "calls with the wrong outcome, of %d", n)
		return took
	}
}

// A score has one contender's cost of an operation, in each round.
type score struct{ nanos, allocs []float64 }

// scores are by contender.
type scores map[string]score

// play gives the contenders many short turns, so that all meet the same machine.
func (c contest) play(t *testing.T) scores {
	loops, counts := make([]loop, len(c.contenders)), make([]int, len(c.contenders))
	for i, who := range c.contenders {
		loops[i] = who.open(t)
	}
	runtime.GC()
	for i, run := range loops {
		counts[i] = calibrate(run, sized(15*time.Millisecond, 0))
	}
	all := scores{}
	for round := range sized(*rounds, 2) {
		for turn := range loops {
			i := (round + turn) % len(loops)
			before := mallocs()
			took := loops[i](counts[i])
			allocs := mallocs() - before

			s, n := all[c.contenders[i].name], float64(counts[i])
			all[c.contenders[i].name] = score{append(s.nanos, float64(took)/n), append(s.allocs, float64(allocs)/n)}
		}
	}
	return all
}

// calibrate warms a loop up, and returns a count that takes about as long as a turn.
// It goes by the best of three, because one stall would make the turns far too short.
func calibrate(run loop, turn time.Duration) int {
	elapsed := func(n int) time.Duration {
		start := time.Now()
		run(n)
		return time.Since(start)
	}
	for n := 200; ; n *= 2 {
		if min(elapsed(n), elapsed(n), elapsed(n)) >= turn {
			return n
		}
	}
}

func mallocs() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.Mallocs
}

// less takes the usual cost of other from each round.
func (s score) less(other score) score {
	minus := func(xs []float64, y float64) (rest []float64) {
		for _, x := range xs {
			rest = append(rest, x-y)
		}
		return rest
	}
	return score{minus(s.nanos, median(other.nanos)), minus(s.allocs, median(other.allocs))}
}

// over returns the ratio of two contenders' times in each round.
func (s score) over(other score) (ratios []float64) {
	for i := range s.nanos {
		ratios = append(ratios, s.nanos[i]/other.nanos[i])
	}
	return ratios
}

func median(xs []float64) float64 { return quantile(xs, 0.5) }

func quantile(xs []float64, q float64) float64 {
	return slices.Sorted(slices.Values(xs))[int(q*float64(len(xs)))]
}
