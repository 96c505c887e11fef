package learn_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
)

// batchSeeds is how many servers of each kind are drawn. The timelines have no
// other source of chance, so their bars can lie close to what is reached.
const batchSeeds = 24

// A kindOfBatch sets up a batch, and returns the time that it takes at best.
type kindOfBatch func(*batch) time.Duration

func (b *batch) quickGap() time.Duration { return b.span(time.Second/70, time.Second/3) }

func bucketOf(least, most float64) kindOfBatch {
	return func(b *batch) time.Duration {
		gap, burst := b.quickGap(), b.scaled(least, most)
		b.rule = oneEvery(gap, burst)
		return time.Duration(b.calls-int(burst)) * gap
	}
}

func windowOf(least, most time.Duration) kindOfBatch {
	return func(b *batch) time.Duration {
		n, period := b.count(10, 100), b.span(least, most+time.Second).Truncate(time.Second)
		age := time.Duration(b.Float64() * float64(period))
		b.rule, b.calls = perWindow(n, period, age), 30*n+n/2
		return 30*period - age
	}
}

func capWith(least, most time.Duration) kindOfBatch {
	return func(b *batch) time.Duration {
		n := b.count(1, 60)
		b.rule, b.work, b.workers = atMost(n), b.span(least, most), max(b.workers, 2*n)
		b.spread, b.trip = time.Duration(b.IntN(3))*b.work/4, min(b.trip, b.work/10)
		return time.Duration(b.calls) * b.callTime() / time.Duration(n)
	}
}

func (k kindOfBatch) with(change func(*batch)) kindOfBatch {
	return func(b *batch) time.Duration {
		change(b)
		return k(b)
	}
}

func wholeSeconds(b *batch) { b.roundTo = time.Second }
func exactWaits(b *batch)   { b.roundTo = time.Microsecond }
func bare503(b *batch)      { b.refusal.Outcome = learn.Unavailable }
func saysTooMany(b *batch)  { b.refusal.Outcome = learn.TooMany }
func longBatch(b *batch)    { b.calls = 3000 }
func muchJitter(b *batch)   { b.jitter = b.span(2*time.Millisecond, 10*time.Millisecond) }

func slowReplies(b *batch) {
	b.work = b.span(50*time.Millisecond, 2*time.Second)
	b.spread = time.Duration(b.IntN(3)) * b.work / 4
}

func rateDrops(b *batch) time.Duration {
	n, times := b.count(3, 20), b.count(3, 12)
	high, low := oneEvery(time.Second/time.Duration(times*n), float64(times*n)), oneEvery(time.Second/time.Duration(n), float64(n))
	b.rule, b.calls, b.workers = high.until(15*time.Second, low.until(35*time.Second, high)), 50*times*n, b.count(16, 40)
	return 69*time.Second - 20*time.Second/time.Duration(times)
}

func slowLimit(n int, period time.Duration) kindOfBatch {
	return func(b *batch) time.Duration {
		b.calls = 10 * n
		b.rule = []rule{oneEvery(period/time.Duration(n), 1), oneEvery(period/time.Duration(n), float64(n)), perWindow(n, period, period/3)}[b.IntN(3)]
		return 9 * period
	}
}

// blocks refuses all for a time after one call too many. With renewed, each call in
// that time starts it again.
func blocks(renewed bool) kindOfBatch {
	return func(b *batch) time.Duration {
		n, block := b.count(3, 20), b.span(15*time.Second, time.Minute)
		var until time.Duration
		window := perWindow(n, time.Second, 0)
		b.calls, b.rule = 200*n, func(now time.Duration, _ int) (bool, time.Duration) {
			if ok, _ := window(now, 0); !ok && now >= until || renewed && now < until {
				until = now + block
			}
			return now >= until, 0
		}
		return 200 * time.Second
	}
}

func noiseOf(least, most float64) kindOfBatch {
	return func(b *batch) time.Duration {
		b.rule, b.calls, b.work, b.workers = byChance(b.Rand, b.scaled(least, most)), 2000, b.span(50*time.Millisecond, time.Second), b.count(5, 30)
		return 0
	}
}

func TestRefusalsAloneLeadToTheLimit(t *testing.T) {
	for _, row := range []struct {
		name          string
		kind          kindOfBatch
		refused, pace float64 // in percent, on average
	}{
		{"no burst", bucketOf(1, 1), 2.4, 89},
		{"no burst, 503", bucketOf(1, 1).with(bare503).with(longBatch), 1.8, 92.5},
		{"no burst, jitter", bucketOf(1, 1).with(muchJitter), 2.5, 82.5},
		{"no burst, jitter, long", bucketOf(1, 1).with(muchJitter).with(longBatch), 1.9, 84.5},
		{"no burst, slow replies", bucketOf(1, 1).with(slowReplies), 3, 86.5},
		{"no burst, whole seconds", bucketOf(1, 1).with(wholeSeconds), 1, 81.5},
		{"a little burst, exact waits", bucketOf(1.2, 2).with(exactWaits), 3, 95.5},
		{"a bucket", bucketOf(3, 60), 3.9, 98},
		{"a bucket, slow replies", bucketOf(3, 60).with(slowReplies), 3.1, 96},
		{"a bucket, whole seconds", bucketOf(3, 60).with(wholeSeconds), 2.8, 88.5},
		{"a rate that drops and returns", rateDrops, 3.3, 92},
		{"a short window", windowOf(time.Second, 2*time.Second), 4.8, 90},
		{"a short window, whole seconds", windowOf(time.Second, 2*time.Second).with(wholeSeconds), 3.5, 86},
		{"a long window", windowOf(3*time.Second, time.Minute), 6.1, 88.5},
		{"a long window, whole seconds", windowOf(3*time.Second, time.Minute).with(wholeSeconds), 4, 94},
		{"10 a minute", slowLimit(10, time.Minute), 33, 88.5},
		{"5 an hour", slowLimit(5, time.Hour), 157, 90},
		{"a block that is renewed", blocks(true), 3.8, 29},
		{"a block", blocks(false), 3.4, 38},
		{"a cap, quick calls", capWith(20*time.Millisecond, time.Second), 3.1, 92.5},
		{"a cap, slow calls, 503", capWith(time.Second, 2*time.Minute).with(bare503), 3.9, 96},
		{"a cap, whole seconds", capWith(250*time.Millisecond, time.Second).with(wholeSeconds), 1.4, 87},
		{"a cap that the server names", capWith(250*time.Millisecond, time.Second).with(saysTooMany), 3, 92.5},
		{"rare noise", noiseOf(0.002, 0.02).with(bare503), 1, 95.5},
		{"some noise", noiseOf(0.02, 0.1), 6.2, 74},
		{"much noise", noiseOf(0.2, 0.5), 59, 34},
	} {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			var refused, pace float64
			for seed := range uint64(batchSeeds) {
				b := newBatch(seed)
				best := row.kind(b)
				calls := b.calls
				best = max(best, time.Duration(calls)*b.callTime()/time.Duration(b.workers))
				pace += 100 * float64(best) / float64(b.play()) / batchSeeds
				refused += 100 * float64(b.refused) / float64(calls) / batchSeeds
				assert.Zero(t, b.lost, "seed %d", seed)
			}
			t.Logf("%s: refused %.2f %%, pace %.1f %%", row.name, refused, pace)
			assert.LessOrEqual(t, refused, row.refused)
			assert.GreaterOrEqual(t, pace, row.pace)
		})
	}
}

func TestCallsFlowSoonAfterAServerRecovers(t *testing.T) {
	const within, watched = 3 * time.Minute, 10 * time.Second
	for name, bad := range map[string]func(*batch) (rule, time.Duration){
		"noise": func(b *batch) (rule, time.Duration) {
			return rule(unlimited).until(10*time.Second, byChance(b.Rand, b.scaled(0.2, 0.5))), b.span(40*time.Second, 10*time.Minute)
		},
		"all refused": func(b *batch) (rule, time.Duration) {
			return oneEvery(b.quickGap(), 1).until(20*time.Second, atMost(0)), b.span(21*time.Second, 8*time.Minute)
		},
		"a slow rate": func(b *batch) (rule, time.Duration) {
			return oneEvery(b.span(time.Second, 35*time.Second), 1), b.span(20*time.Minute, 30*time.Minute)
		},
		"a window": func(b *batch) (rule, time.Duration) {
			return perWindow(b.count(2, 100), time.Minute, 0), b.span(10*time.Minute, 20*time.Minute)
		},
		"a cap": func(b *batch) (rule, time.Duration) { return atMost(b.count(1, 2)), b.span(time.Minute, 5*time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(batchSeeds) {
				b := newBatch(seed)
				b.workers, b.work, b.calls = b.count(5, 20), b.span(300*time.Millisecond, time.Second), math.MaxInt
				r, healthy := bad(b)
				b.rule, b.stop = r.until(healthy, unlimited), healthy+within+watched
				b.play()
				early, _ := slices.BinarySearch(b.served, healthy+within)
				assert.Zero(t, b.lost, "seed %d", seed)
				assert.Greater(t, len(b.served)-early, b.workers*int(watched)/int(b.callTime())/2, "seed %d", seed)
			}
		})
	}
}

// Noise on top of a limit grinds the rate down, and what it seemed to show of the
// limiter must not outlast it. Up to one run in a hundred still takes longer.
func TestALimitIsFoundAgainAfterNoise(t *testing.T) {
	const seeds, within, watched = 300, 3 * time.Minute, time.Minute
	for name, row := range map[string]struct {
		limit    func(b *batch, gap time.Duration) rule
		mostSlow int
	}{
		"no limit": {func(b *batch, gap time.Duration) rule {
			b.trip = min(gap*time.Duration(b.workers)/2, time.Second)
			return unlimited
		}, 0},
		"no burst": {func(_ *batch, gap time.Duration) rule { return oneEvery(gap, 1) }, 3},
		"a bucket": {func(b *batch, gap time.Duration) rule { return oneEvery(gap, b.scaled(3, 60)) }, 0},
		"a window": {func(b *batch, gap time.Duration) rule {
			n := b.count(3, 10)
			return perWindow(n, time.Duration(n)*gap, 0)
		}, 2},
		"a cap": {func(b *batch, gap time.Duration) rule {
			b.work = gap
			return atMost(1)
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var slow []uint64
			for seed := range uint64(seeds) {
				b := newBatch(seed)
				b.workers = b.count(1, 30)
				gap, from := b.span(time.Second/5, 2*time.Second), b.span(time.Second, time.Minute)
				healthy, limit, noise := from+b.span(10*time.Second, 10*time.Minute), row.limit(b, gap), byChance(b.Rand, b.scaled(0.2, 0.5))
				b.rule = func(now time.Duration, busy int) (bool, time.Duration) {
					if ok, _ := noise(now, busy); !ok && now >= from && now < healthy {
						return false, 0
					}
					return limit(now, busy)
				}
				b.calls, b.stop = math.MaxInt, healthy+within+watched
				b.play()
				first, _ := slices.BinarySearch(b.served, healthy+within)
				last, _ := slices.BinarySearch(b.served, b.stop)
				if last-first < int(watched/gap)/2 {
					slow = append(slow, seed)
				}
			}
			assert.LessOrEqual(t, len(slow), row.mostSlow, "seeds %v", slow)
		})
	}
}
