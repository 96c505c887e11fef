package learn_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
)

// A verdict is what a timeline must reach with each of its seeds.
type verdict struct {
	pace     float64
	refused  int
	believed string // the start of it
}

type timelines map[string]struct {
	timeline
	verdict
}

func (rows timelines) run(t *testing.T) {
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, row.seed = range []uint64{0, 2, 3} {
				got := row.play()
				t.Logf("seed %d: pace %.3f, %d refused, %s", row.seed, got.pace, got.refused, got.believed)
				assert.GreaterOrEqual(t, got.pace, row.pace)
				assert.LessOrEqual(t, got.refused, row.refused)
				assert.Regexp(t, "^"+row.believed, got.believed)
			}
		})
	}
}

const ms = time.Millisecond

func scale(algorithm func(int, time.Duration) limiter, n int, seconds time.Duration, d dialect, periods int) timeline {
	return timeline{algorithm: algorithm, n: n, period: seconds * time.Second, dialect: d, periods: periods}
}

func (tl timeline) with(change func(*timeline)) timeline {
	change(&tl)
	return tl
}

func stating(limit int) func(*timeline) { return func(tl *timeline) { tl.limit = limit } }

func trips(d time.Duration) func(*timeline) { return func(tl *timeline) { tl.trip = d } }

func working(least, most time.Duration) func(*timeline) {
	return func(tl *timeline) { tl.work, tl.spread, tl.workers = least, most-least, 100 }
}

func penalty(tl *timeline) { tl.penalty = true }

var (
	counterUp, counterDown = slidingCounter(math.Ceil), slidingCounter(math.Floor)
	counterNearest         = slidingCounter(math.Round)
	alwaysOne              = saying("X-Ratelimit-Reset", "1")
	noReset                = saying("Server", "test")
)

func TestEachKindOfLimiterIsToldFromItsReadings(t *testing.T) {
	timelines{
		"fixed window":            {scale(fixedWindow, 30, 45, unixUp, 20), verdict{0.99, 0, "fixed window, 30 in 45s"}},
		"fixed window of 1 s":     {scale(fixedWindow, 10, 1, secondsUp, 60), verdict{0.94, 0, ""}},
		"opened by a call":        {scale(anchoredWindow, 13, 7, unixDown, 30), verdict{0.98, 0, "(window opened by a call|sliding log), 13 in 7s"}},
		"opened by a call, 1 s":   {scale(anchoredWindow, 20, 1, unixUp, 40), verdict{0.90, 0, "(window opened by a call|sliding log), 20 in 1s"}},
		"opened by a call, 10 s":  {scale(anchoredWindow, 20, 10, unixUp, 40), verdict{0.98, 0, "(window opened by a call|sliding log), 20 in 10s"}},
		"sliding log":             {scale(slidingLog, 47, 5, unixUp, 30), verdict{0.96, 0, "sliding log, 47 in 5s"}},
		"sliding log, large":      {scale(slidingLog, 700, 3, secondsUp, 8), verdict{0.90, 0, "sliding log, 700 in 3s"}},
		"counter, rounded up":     {scale(counterUp, 10, 60, unixDown, 20).with(penalty), verdict{0.94, 1, "sliding counter, 10 in 1m0s"}},
		"counter, to the nearest": {scale(counterNearest, 10, 60, unixDown, 20).with(penalty), verdict{0.94, 1, "sliding counter"}},
		"counter, rounded down":   {scale(counterDown, 10, 60, secondsUp, 20).with(penalty), verdict{0.94, 0, "sliding counter"}},
		"counter of an hour":      {scale(counterNearest, 200, 3600, unixDown, 3).with(penalty), verdict{0.98, 0, "sliding counter"}},
		"counter of 1 s":          {scale(counterNearest, 20, 1, unixDown, 30).with(trips(60 * ms)), verdict{0.89, 2, "sliding counter"}},
		"bucket, until full":      {scale(bucket(100, false), 100, 60, secondsUp, 3), verdict{0.99, 0, "bucket of 100"}},
		"bucket, fast":            {scale(bucket(6, false), 20, 1, secondsUp, 30).with(stating(6)), verdict{0.93, 2, "bucket of 6, one back every 5"}},
		"bucket, until next":      {scale(bucket(6, true), 50, 10, unixUp, 10).with(stating(6)), verdict{0.97, 2, "bucket of 6"}},
		"bucket, constant reset":  {scale(bucket(6, false), 10, 60, alwaysOne, 20).with(stating(6)), verdict{0.98, 16, "bucket of 6, one back every 6"}},
		"bucket, no reset":        {scale(bucket(6, false), 60, 60, noReset, 5).with(stating(6)), verdict{0.97, 5, "bucket of 6"}},
		"bucket, one deep":        {scale(bucket(1, false), 30, 130, alwaysOne, 6).with(stating(1)), verdict{0.90, 12, "bucket of 1"}},
		"seconds rounded down":    {scale(anchoredWindow, 13, 7, secondsDown, 30), verdict{0.96, 4, ""}},
		"fixed, rounded down":     {scale(fixedWindow, 30, 10, unixDown, 30), verdict{0.98, 2, ""}},
		"no window can be named":  {scale(counterNearest, 20, 1, secondsUp, 40), verdict{0.75, 20, ""}},
	}.run(t)
}

func TestACallStopsCountingOnceItMustHaveArrived(t *testing.T) {
	steady := saying("X-Ratelimit-Duration", "1")
	timelines{
		"window":        {scale(fixedWindow, 10, 1, secondsUp, 80).with(working(3000*ms, 3000*ms)), verdict{0.87, 8, ""}},
		"Unix time":     {scale(anchoredWindow, 10, 1, unixUp, 100).with(working(500*ms, 5000*ms)), verdict{0.83, 8, ""}},
		"uneven trips":  {scale(slidingLog, 10, 1, secondsUp, 80).with(trips(200 * ms)), verdict{0.70, 12, ""}},
		"stated bucket": {scale(bucket(10, false), 10, 1, both(steady, saying("X-Ratelimit-Limit", "10.00")), 60).with(working(2000*ms, 2000*ms)), verdict{0.90, 8, "bucket"}},
	}.run(t)
}

func TestHungCallsKeepNoWrongModelAlive(t *testing.T) {
	hanging := func(tl *timeline) { tl.hung = 5 }
	timelines{
		"fixed window":        {scale(fixedWindow, 3, 7, secondsUp, 100).with(hanging), verdict{0.9, 4, ""}},
		"opened by a call":    {scale(anchoredWindow, 2, 1, secondsUp, 100).with(hanging), verdict{0.8, 10, ""}},
		"counter":             {scale(counterNearest, 3, 7, secondsUp, 100).with(hanging), verdict{0.8, 10, ""}},
		"counter, rounded up": {scale(counterUp, 5, 3, unixUp, 100).with(hanging), verdict{0.8, 10, ""}},
	}.run(t)
}

// Its headers state the policy, such as 30 in two minutes, and never show a unit left.
func TestABucketOfOneThatStatesALargerLimit(t *testing.T) {
	policy := saying("X-Ratelimit-Window", "120")
	timelines{
		"with a reset":    {scale(bucket(1, true), 30, 120, secondsUp, 6), verdict{0.98, 0, ".* 1 in 4s"}},
		"with its period": {scale(bucket(1, true), 30, 120, both(policy, secondsUp), 6), verdict{0.98, 0, ".* 1 in 4s"}},
	}.run(t)
}

func TestARateInTwoDecimalsMayBeTooHighOrTooLow(t *testing.T) {
	rows := timelines{}
	for _, seconds := range []time.Duration{6, 41, 60} {
		for _, depth := range []int{1, 8} {
			rate := both(saying("X-Ratelimit-Duration", "1"), saying("X-Ratelimit-Limit", fmt.Sprintf("%.2f", 1/float64(seconds))))
			row := rows[""]
			row.timeline, row.verdict = scale(bucket(depth, false), 1, seconds, rate, 150).with(trips(130*ms)), verdict{0.93, 4, "bucket"}
			rows[fmt.Sprintf("1 in %d s, %d deep", seconds, depth)] = row
		}
	}
	rows.run(t)
}

func TestAStatedWindowServesWithoutAReset(t *testing.T) {
	timelines{"log": {scale(slidingLog, 20, 60, saying("X-Ratelimit-Window", "60"), 10), verdict{0.98, 0, ""}}}.run(t)
}

func TestATrustedResetIsTakenAtItsWord(t *testing.T) {
	trusted := func(tl *timeline) { tl.config = learn.Config{Trusted: true} }
	timelines{
		"while it holds": {scale(anchoredWindow, 20, 60, unixUp, 5).with(trusted), verdict{0.97, 0, "20 until the reset"}},
		"until it fails": {scale(counterUp, 10, 60, unixUp, 20).with(trusted), verdict{0.93, 4, "sliding counter"}},
	}.run(t)
}

// A look that lands in the next window would cost such a batch a whole period.
func TestWholeWindowsOfCallsTakeNoLongerOnAFixedWindow(t *testing.T) {
	for _, d := range []dialect{secondsUp, unixUp} {
		for seed := range uint64(10) {
			tl := scale(fixedWindow, 20, 10, d, 5)
			tl.seed, tl.exactly = seed, true
			assert.Greater(t, tl.play().pace, 0.95, "seed %d", seed)
		}
	}
}

func TestALimiterThatChangesIsLearnedAgain(t *testing.T) {
	changing := func(first, second func(int, time.Duration) limiter, shorter time.Duration) func(int, time.Duration) limiter {
		return func(n int, period time.Duration) limiter {
			before, after, calls := first(n, period), second(n, period/shorter), 0
			return func(now time.Duration) (bool, int, time.Duration) {
				if calls >= 10*n {
					return after(now)
				}
				ok, remaining, reset := before(now)
				if ok {
					calls++
				}
				return ok, remaining, reset
			}
		}
	}
	timelines{
		"window to counter": {scale(changing(anchoredWindow, counterUp, 1), 20, 10, unixUp, 50), verdict{0.88, 6, "sliding counter"}},
		"counter to window": {scale(changing(counterUp, anchoredWindow, 1), 20, 10, unixUp, 50), verdict{0.90, 2, "(window opened|sliding log)"}},
		"a shorter period":  {scale(changing(anchoredWindow, anchoredWindow, 3), 20, 6, unixUp, 90), verdict{0.88, 2, ".* 20 in 2s"}},
	}.run(t)
}

// Its reset jumps past the window's end with the last unit, so replies that overtake
// each other seem to be of different windows.
func TestACounterThatStatesItsNextUnitIsNeverStuck(t *testing.T) {
	untilNext := func(n int, period time.Duration) limiter {
		counter := counterUp(n, period)
		return func(now time.Duration) (bool, int, time.Duration) {
			ok, remaining, end := counter(now)
			if remaining == 0 {
				end += period / time.Duration(n) * 7
			}
			return ok, remaining, end
		}
	}
	for seed := range uint64(20) {
		tl := scale(untilNext, 29, 6, unixUp, 4)
		tl.seed = seed
		assert.Greater(t, tl.play().pace, 0.3, "seed %d", seed)
	}
}

// Another client's burst gets a call refused, and windows are tried again. Calls that
// keep to one of them would never show that the bucket refills sooner.
func TestOneRefusalDoesNotTurnABucketIntoAWindow(t *testing.T) {
	for seed := range uint64(8) {
		raided := func(n int, period time.Duration) limiter {
			limit, calls := bucket(3, false)(n, period), 0
			return func(now time.Duration) (bool, int, time.Duration) {
				if calls++; calls == int(seed)*n+1 {
					for range n {
						limit(now)
					}
				}
				return limit(now)
			}
		}
		tl := scale(raided, 20, 1, unixUp, 100).with(stating(3))
		tl.seed = seed
		assert.Greater(t, tl.play().pace, 0.65, "seed %d", seed)
	}
}

// As a log's calls are about to expire, it can explain a counter's reading too.
func TestATrialThatFindsLittleRoomIsRepeated(t *testing.T) {
	for seed := range uint64(100) {
		tl := scale(counterNearest, 20, 1, unixDown, 5).with(penalty).with(trips(10 * ms))
		tl.seed = seed
		assert.LessOrEqual(t, tl.play().refused, 3, "seed %d", seed)
	}
}

// A batch that begins late in a window is refused at its end. The wait skips the next
// window, so the two that were seen are two periods apart.
func TestASkippedWindowDoesNotHideASlidingCounter(t *testing.T) {
	var twice []uint64
	for seed := range uint64(100) {
		tl := scale(counterNearest, 50, 10, unixDown, 4).with(penalty).with(trips(5 * ms))
		if tl.seed = seed; tl.play().refused > 1 {
			twice = append(twice, seed)
		}
	}
	assert.LessOrEqual(t, len(twice), 1, "seeds %v", twice)
}
