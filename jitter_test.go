package throttle_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

var jitterStrategies = map[string]func(base, limit time.Duration) backoff.BackOff{
	"full": throttle.FullJitter, "equal": throttle.EqualJitter, "decorrelated": throttle.DecorrelatedJitter,
}

func TestJitterFillsItsRange(t *testing.T) {
	const s = time.Second
	for name, ranges := range map[string][][2]time.Duration{
		"full":         {{1, s}, {1, 2 * s}, {1, 4 * s}, {1, 6 * s}, {1, 6 * s}},
		"equal":        {{s / 2, s}, {s, 2 * s}, {2 * s, 4 * s}, {3 * s, 6 * s}, {3 * s, 6 * s}},
		"decorrelated": {{s, 3 * s}, {s, 6 * s}, {s, 6 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			b, draws := jitterStrategies[name](s, 6*s), make([][]time.Duration, len(ranges))
			for range 2000 {
				b.Reset()
				for i := range draws {
					draws[i] = append(draws[i], b.NextBackOff())
				}
			}
			for i, r := range ranges {
				tenth := (r[1] - r[0]) / 10
				assertSpan(t, slices.Min(draws[i]), r[0], r[0]+tenth)
				assertSpan(t, slices.Max(draws[i]), r[1]-tenth, r[1])
			}
		})
	}
}

func TestDecorrelatedJitterAtMostTriples(t *testing.T) {
	b, last := throttle.DecorrelatedJitter(time.Second, time.Hour), time.Second
	for range 1000 {
		delay := b.NextBackOff()
		assertSpan(t, delay, time.Second, 3*last)
		last = delay
	}
}

func TestFaultLateAttemptsStillVary(t *testing.T) {
	for name, strategy := range jitterStrategies {
		for _, limit := range []time.Duration{30 * time.Second, math.MaxInt64} {
			b, delays := strategy(time.Second, limit), make([]time.Duration, 10_020)
			for i := range delays {
				delays[i] = b.NextBackOff()
			}
			assert.Positive(t, slices.Min(delays), name)
			assert.LessOrEqual(t, slices.Max(delays), limit, name)
			assert.Greater(t, len(slices.Compact(delays[70:90])), 15, name)
			assert.Greater(t, len(slices.Compact(delays[10_000:])), 15, name)
		}
	}
}

func TestJitterTakesAnyBounds(t *testing.T) {
	edges := []time.Duration{math.MinInt64, -1, 0, 1, time.Second, math.MaxInt64}
	for name, strategy := range jitterStrategies {
		for _, base := range edges {
			for _, limit := range edges {
				b := strategy(base, limit)
				for range 100 {
					delay := b.NextBackOff()
					require.Positive(t, delay, "%s(%d, %d)", name, base, limit)
					require.LessOrEqual(t, delay, max(base, limit, time.Microsecond), "%s(%d, %d)", name, base, limit)
				}
			}
		}
	}
}
