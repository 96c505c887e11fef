package meter

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var timed = map[string]Algorithm{"bucket": TokenBucket, "fixed": FixedWindow, "log": SlidingLog, "counter": SlidingCounter}

const someday = int64(1_700_000_000 * time.Second)

// model keeps every spending, and works each answer out from the definition.
type model struct {
	Rule
	takes []take
}

type take struct{ at, n int64 }

// used returns what counts against the limit at now, times the period.
func (m *model) used(now int64) (sum int64) {
	period, last := int64(m.Period), int64(0)
	for _, s := range m.takes {
		switch age := now/period - s.at/period; {
		case m.Algorithm == TokenBucket:
			sum, last = max(sum-(s.at-last)*m.Count, 0)+s.n*period, s.at
		case m.Algorithm == SlidingLog && s.at > now-period, m.Algorithm != SlidingLog && age == 0:
			sum += s.n * period
		case m.Algorithm == SlidingCounter && age == 1:
			sum += s.n * (period - now%period)
		}
	}
	if m.Algorithm == TokenBucket {
		return max(sum-(now-last)*m.Count, 0)
	}
	return sum
}

func (m *model) remaining(now int64) int64 {
	return max(m.Capacity()*int64(m.Period)-m.used(now), 0) / int64(m.Period)
}

func (m *model) readyAt(now, n int64) int64 {
	for m.remaining(now) < n {
		now++
	}
	return now
}

// world is a meter and its model, with periods short enough to try every instant.
type world struct {
	*rand.Rand
	model
	meter Meter
	now   int64
}

func (w *world) cost() int64 { return 1 + w.Int64N(w.Capacity()) }

func (w *world) take(n int64) {
	w.meter.Take(&w.Rule, w.now, n)
	w.takes = append(w.takes, take{w.now, n})
}

// inRandomStates calls check at each step of random histories.
func inRandomStates(t *testing.T, check func(*testing.T, *world)) {
	for name, algorithm := range timed {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(60) {
				w := &world{Rand: rand.New(rand.NewPCG(seed, 0))}
				w.Rule = Rule{Algorithm: algorithm, Count: 1 + w.Int64N(9), Period: time.Duration(1 + w.IntN(30)), Burst: 1 + w.Int64N(9)}
				w.now = w.Int64N(2) * someday / 10
				for range 40 {
					w.now += w.Int64N(2) * w.Int64N(int64(w.Period)*(1+w.Int64N(2))+1)
					if n := w.cost(); w.remaining(w.now) >= n {
						w.take(n)
					}
					if w.IntN(20) == 0 && algorithm != TokenBucket { // which may leave it overspent
						from := w.Rule
						w.Count = 1 + w.Int64N(9)
						w.meter.Convert(&from, &w.Rule, w.now)
					}
					check(t, w)
				}
			}
		})
	}
}

func TestMeterIsExact(t *testing.T) {
	inRandomStates(t, func(t *testing.T, w *world) {
		n := w.cost()
		require.Equal(t, w.readyAt(w.now, n), w.meter.ReadyAt(&w.Rule, w.now, 0, n), "%+v at %d", w.model, w.now)
		require.Equal(t, w.remaining(w.now), w.meter.Remaining(&w.Rule, w.now), "%+v at %d", w.model, w.now)
		require.Equal(t, w.used(w.now) == 0, w.meter.Rested(&w.Rule, w.now), "%+v at %d", w.model, w.now)
	})
}

func TestEstimateIsNeverTooLate(t *testing.T) {
	inRandomStates(t, func(t *testing.T, w *world) {
		future, at, ahead := model{w.Rule, append([]take(nil), w.takes...)}, w.now, int64(0)
		for range 4 {
			n := w.cost()
			at = future.readyAt(at, n)
			require.LessOrEqual(t, w.meter.ReadyAt(&w.Rule, w.now, ahead, n), at, "%+v at %d", future, w.now)
			future.takes, ahead = append(future.takes, take{at, n}), ahead+n
		}
	})
}

func TestRefundsAtOnceUndoEverything(t *testing.T) {
	inRandomStates(t, func(t *testing.T, w *world) {
		var marks []int64
		for range w.remaining(w.now) {
			w.meter.Take(&w.Rule, w.now, 1)
			marks = append(marks, w.meter.Mark(&w.Rule))
		}
		for _, i := range w.Perm(len(marks)) {
			w.meter.Refund(&w.Rule, w.now, marks[i], 1)
		}
		require.Equal(t, w.readyAt(w.now, w.Capacity()), w.meter.ReadyAt(&w.Rule, w.now, 0, w.Capacity()))
	})
}

func TestLateRefundMintsNothing(t *testing.T) {
	inRandomStates(t, func(t *testing.T, w *world) {
		n := w.cost()
		w.now = max(w.now, w.meter.ReadyAt(&w.Rule, w.now, 0, n))
		w.meter.Take(&w.Rule, w.now, n)
		mark := w.meter.Mark(&w.Rule)
		for range w.IntN(3) {
			if w.now += w.Int64N(int64(w.Period)); w.meter.Remaining(&w.Rule, w.now) > 0 {
				w.take(1)
			}
		}
		w.meter.Refund(&w.Rule, w.now, mark, n)
		got, want := w.meter.ReadyAt(&w.Rule, w.now, 0, w.Capacity()), w.readyAt(w.now, w.Capacity())
		if w.Algorithm != TokenBucket {
			require.Equal(t, want, got, "%+v at %d", w.model, w.now)
			return
		}
		require.GreaterOrEqual(t, got, want-1, "%+v at %d", w.model, w.now) // a mark is rounded to 1 ns
		w.meter, w.takes = Meter{}, nil
	})
}

func TestEarlierTimeCountsAsTheLastSpending(t *testing.T) {
	inRandomStates(t, func(t *testing.T, w *world) {
		n := w.cost()
		w.now = w.readyAt(w.now, n)
		w.take(n)
		back := max(w.now-w.Int64N(100), 0)
		require.Equal(t, w.remaining(w.now), w.meter.Remaining(&w.Rule, back))
		require.False(t, w.meter.Rested(&w.Rule, back))
		if ready := w.meter.ReadyAt(&w.Rule, back, 0, 1); w.remaining(w.now) == 0 {
			require.Equal(t, w.readyAt(w.now, 1), ready)
		} else {
			require.Equal(t, back, ready)
			w.meter.Take(&w.Rule, back, 1)
			w.takes = append(w.takes, take{w.now, 1})
		}
	})
}

func TestConvertKeepsWhatWasSpent(t *testing.T) {
	inRandomStates(t, func(t *testing.T, w *world) {
		to := Rule{Algorithm: TokenBucket + Algorithm(w.IntN(4)), Count: 1 + w.Int64N(20), Period: w.Period * time.Duration(1+w.IntN(2)), Burst: 1 + w.Int64N(20)}
		m, period := w.meter, int64(w.Period) // Convert leaves a shared history alone
		spent := (w.used(w.now) + period - 1) / period
		m.Convert(&w.Rule, &to, w.now)
		require.Equal(t, max(to.Capacity()-spent, 0), m.Remaining(&to, w.now), "%+v to %+v", w.model, to)
		require.True(t, m.Rested(&to, w.now+20*int64(to.Period)))
	})
}

func TestSlotsComeBackOnlyByRefund(t *testing.T) {
	two, three, m := Rule{Algorithm: Concurrency, Count: 2}, Rule{Algorithm: Concurrency, Count: 3}, Meter{}
	m.Take(&three, 0, 3)
	m.Convert(&three, &two, 1)
	for _, want := range []int64{Never, Never, someday} {
		assert.Equal(t, want, m.ReadyAt(&two, someday, 0, 1))
		assert.False(t, m.Rested(&two, someday))
		m.Refund(&two, someday, 0, 1)
	}
	m.Refund(&two, someday, 0, 1)
	assert.EqualValues(t, 2, m.Remaining(&two, someday))
}

func TestNumericEdges(t *testing.T) {
	for name, algorithm := range timed {
		for _, count := range []int64{1, 3, 1e9 + 7, MaxCount} {
			for _, period := range []time.Duration{1, 7, time.Second, 30*24*time.Hour + 1, MaxPeriod} {
				for _, burst := range []int64{1, 1e6 + 3, MaxCount} {
					r, m := Rule{Algorithm: algorithm, Count: count, Period: period, Burst: burst}, Meter{}
					require.NoError(t, r.Validate())
					require.Equal(t, someday, m.ReadyAt(&r, someday, 0, r.Capacity()), "%s %+v", name, r)
					m.Take(&r, someday, r.Capacity())
					require.Zero(t, m.Remaining(&r, someday), "%s %+v", name, r)

					next := m.ReadyAt(&r, someday, 0, 1)
					require.Greater(t, next, someday, "%s %+v", name, r)
					require.LessOrEqual(t, next, someday+2*int64(period)+1000, "%s %+v", name, r)
					require.Equal(t, next, m.ReadyAt(&r, next, 0, 1), "%s %+v: ready when promised", name, r)

					last := m.ReadyAt(&r, someday, math.MaxInt64, r.Capacity())
					require.True(t, next <= last && last <= Horizon, "%s %+v", name, r)
				}
			}
		}
	}
}

func TestBucketAdmitsItsWholeBurstOneByOne(t *testing.T) {
	for _, period := range []time.Duration{time.Second, 30 * 24 * time.Hour, MaxPeriod, MaxPeriod - 1} {
		r, m := Rule{Algorithm: TokenBucket, Count: 7, Period: period, Burst: 100_000}, Meter{}
		for left := r.Burst; left > 0; left-- {
			if m.ReadyAt(&r, someday, 0, 1) != someday || m.Remaining(&r, someday) != left {
				require.Failf(t, "too few", "period %v: %d left, not %d", period, m.Remaining(&r, someday), left)
			}
			m.Take(&r, someday, 1)
		}
		assert.Greater(t, m.ReadyAt(&r, someday, 0, 1), someday)
	}
}

func TestLogOfMillionsStaysSmallAndErrsSafe(t *testing.T) {
	r, m := Rule{Algorithm: SlidingLog, Count: 1_000_000, Period: time.Hour}, Meter{}
	rng, now := rand.New(rand.NewPCG(1, 0)), someday
	const cost = 10
	var times []int64
	for i := range int(3 * r.Count / cost) {
		asked := now + rng.Int64N(int64(40*time.Millisecond))
		now = m.ReadyAt(&r, asked, 0, cost)
		m.Take(&r, now, cost)
		times = append(times, now)
		if first := i - int(r.Count/cost); first >= 0 {
			due := max(asked, times[first]+int64(r.Period))
			if late := time.Duration(now - due); late < 0 || late > r.Period/1000 {
				require.Failf(t, "out of bounds", "call %d is %v late", i, late)
			}
		}
	}
	assert.LessOrEqual(t, cap(m.past.entries), 3000)
}

func TestValidateChecksModifiersOfUnlimited(t *testing.T) {
	for want, r := range map[string]Rule{
		"share NaN": {Kept: math.NaN()}, "share -0.5": {Kept: -0.5}, "threshold +Inf": {Soft: math.Inf(1)},
		"UntilClose": {UntilClose: true}, "UntilReply": {UntilReply: true},
	} {
		r.Algorithm = Unlimited
		require.ErrorContains(t, r.Validate(), want)
	}
	assert.NoError(t, (&Rule{Algorithm: Unlimited, Kept: 0.5, Soft: 1, PerCall: true}).Validate())
}
