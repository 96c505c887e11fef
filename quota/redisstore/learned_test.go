package redisstore_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/share"
)

// call makes one call, which ends as told.
func (p process) call(c *share.Claim, s share.Settlement) {
	p.e.Helper()
	p.settle(c, p.granted(c), s)
}

func TestPauseHoldsTheFleet(t *testing.T) {
	everywhere(t, func(e *env) {
		a, c := e.process(), learning()
		c.Route = math.MaxUint64 - 5
		search := with(c, func(c *share.Claim) { c.Quota = "search" })
		first, second := a.granted(c), a.granted(c)
		a.settle(c, first, share.Settlement{Pause: time.Hour})
		a.settle(c, second, share.Settlement{Pause: time.Minute})

		refusal := e.process().refused(learning(), share.ByPause)
		e.about(time.Hour, refusal.RetryAfter)
		assert.True(e, refusal.Certain)
		assert.Equal(e, c.Route, refusal.Route)

		a.granted(with(c, func(c *share.Claim) { c.Scope = "other" }))
		a.call(search, share.Settlement{Pause: time.Minute, WholeScope: true})
		e.about(time.Minute, e.process().refused(with(c, func(c *share.Claim) { c.Quota = "third" }), share.ByPause).RetryAfter)
	})
}

func TestRestartKnowsTheQuotaIsSpent(t *testing.T) {
	everywhere(t, func(e *env) {
		spent := reads(0, time.Hour)
		spent.Quota = "search" // not what the call took it to be
		e.process().call(learning(), spent)

		restarted := e.process()
		refusal := restarted.refused(with(learning(), func(c *share.Claim) { c.Quota = "search" }), share.ByQuota)
		e.about(time.Hour, refusal.RetryAfter)
		assert.True(e, refusal.Certain)
		restarted.granted(learning())
	})
}

func TestTakesCountALearnedQuotaDown(t *testing.T) {
	everywhere(t, func(e *env) {
		a, b, c := e.process(), e.process(), learning()
		early := b.granted(c) // in flight before anything is known
		a.call(c, reads(5, time.Hour))
		calls := a.drain(c)
		require.Len(e, calls, 4)
		assert.False(e, b.refused(c, share.ByQuota).Certain)

		b.settle(c, early, share.Settlement{}) // no reading, but it may have counted
		b.refused(c, share.ByQuota)
		a.settle(c, calls[0], share.Settlement{Unsent: true})
		assert.Len(e, b.drain(c), 1)
	})
}

func TestAHungCallStopsCountingAgainstALearnedQuota(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.process(), learning()
		p.granted(c)
		time.Sleep(3 * time.Minute)
		p.call(c, reads(5, time.Hour))
		assert.Len(e, p.drain(c), 5)
	})
}

func TestStaleReadingMintsNothing(t *testing.T) {
	everywhere(t, func(e *env) {
		a, b, c := e.process(), e.process(), learning()
		a.call(c, reads(3, time.Hour))
		slow, slower := a.granted(c), a.granted(c)
		b.call(c, reads(0, time.Hour))
		a.settle(c, slow, reads(2, time.Hour))
		a.settle(c, slower, reads(0, 0)) // from the window before
		e.about(time.Hour, e.process().refused(c, share.ByQuota).RetryAfter)
	})
}

func TestFreshReadingRaisesTheQuota(t *testing.T) {
	everywhere(t, func(e *env) {
		p, c := e.process(), learning()
		p.call(c, reads(1, time.Hour))
		p.call(c, reads(7, time.Hour))
		assert.Len(e, p.drain(c), 7)
	})
}

func TestOneCallProbes(t *testing.T) {
	for name, ending := range map[string]share.Settlement{
		"reset": reads(0, 20*time.Millisecond),
		"pause": {Pause: 20 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(e *env) {
				a, b, c := e.process(), e.process(), learning()
				a.call(c, ending)
				time.Sleep(30 * time.Millisecond)
				start := time.Now()
				probe := a.granted(c)
				if second := b.take(waiting(c)); time.Since(start) < time.Second {
					assert.False(e, second.OK)
					assert.Equal(e, share.ByTurn, second.Cause)
					assert.False(e, second.Certain)
					assert.LessOrEqual(e, second.RetryAfter, 100*time.Millisecond)
					a.settle(c, probe, reads(9, time.Hour))
					assert.Len(e, b.drain(waiting(c)), 9)
				}
			})
		})
	}
}

func TestDeadProberHoldsTheFleetForASecond(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		a, b, c := e.process(), e.process(), learning()
		a.call(c, reads(0, 0))
		a.granted(c)
		a.Crash()
		start := time.Now()
		b.await(e.Context(), c)
		assert.InDelta(e, 1.05, time.Since(start).Seconds(), 0.05)
		b.await(e.Context(), c)
		assert.InDelta(e, 1.6, time.Since(start).Seconds(), 0.1, "slow replies widen the gate")
	})
}

func TestQuotaThatIsNoLongerReportedIsDropped(t *testing.T) {
	everywhere(t, func(e *env) {
		p, c := e.process(), learning()
		p.call(c, reads(0, 0))
		for range 3 {
			p.call(c, share.Settlement{})
		}
		p.granted(c)
		last := p.granted(c)
		trips := e.trips.Load()
		p.settle(c, last, share.Settlement{})
		assert.Equal(e, trips, e.trips.Load(), "there is nothing to tell")
	})
}

func TestSteadyQuota(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.process(), learning()
		empty := share.Settlement{Readings: []share.Reading{
			{Name: "tokens", Unit: share.Cost, Limit: 600, Reset: time.Minute, Rate: 10},
			{Name: "tokens", Unit: share.Output, Limit: -1, Remaining: 40, Reset: time.Minute, Rate: 1},
		}}
		p.call(c, empty)
		e.about(5*time.Second, p.refused(costing(c, 50), share.ByQuota).RetryAfter)
		e.about(20*time.Second, p.refused(with(c, func(c *share.Claim) { c.Output = 60 }), share.ByQuota).RetryAfter)

		huge := costing(c, 9000)
		e.about(time.Minute, p.refused(huge, share.ByQuota).RetryAfter)
		time.Sleep(time.Minute + time.Millisecond)
		p.call(huge, empty)
		time.Sleep(time.Second + time.Millisecond)
		assert.Len(e, p.drain(costing(c, 2)), 5)
	})
}

func TestCostAboveAWindowGoesAtItsReset(t *testing.T) {
	everywhere(t, func(e *env) {
		p, c := e.process(), costing(learning(), 500)
		p.call(c, share.Settlement{Readings: []share.Reading{{Unit: share.Cost, Limit: 100, Remaining: 99, Reset: 50 * time.Millisecond}}})
		e.eventually("a grant", func() bool { return p.take(c).OK })
	})
}

func TestAbsurdReadingsHarmNothing(t *testing.T) {
	everywhere(t, func(e *env) {
		p, c := e.process(), with(learning(), func(c *share.Claim) { c.Cost, c.Output = math.MaxInt64, -1 })
		var s share.Settlement
		for i := range 40 {
			s.Readings = append(s.Readings, share.Reading{
				Name: "a;b " + strconv.Itoa(i), Unit: share.Unit(i % 4), Limit: math.MaxInt64, Remaining: math.MaxInt64,
				Reset: math.MaxInt64, Rate: []float64{math.NaN(), math.Inf(1), 1e-300, -1, 0.1}[i%5],
			})
		}
		p.call(c, s)
		p.call(c, share.Settlement{Pause: math.MaxInt64})
		e.about(24*time.Hour, p.refused(learning(), share.ByPause).RetryAfter)
	})
}

func TestOneCallAnHourTestsALongHold(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hold  share.Settlement
		cause share.Cause
	}{
		"pause":         {share.Settlement{Pause: 20 * time.Hour}, share.ByPause},
		"scope's pause": {share.Settlement{Pause: 20 * time.Hour, WholeScope: true}, share.ByPause},
		"spent quota":   {reads(0, 20*time.Hour), share.ByQuota},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(e *env) {
				a, b, claim := e.process(), e.process(), learning()
				a.call(claim, c.hold)
				for _, test := range []share.Settlement{c.hold, {Accepted: true}} {
					time.Sleep(58 * time.Minute)
					assert.True(e, b.refused(claim, c.cause).Certain)
					time.Sleep(3 * time.Minute)
					grant := b.granted(claim)
					a.refused(claim, c.cause)
					b.settle(claim, grant, test)
				}
				time.Sleep(2 * time.Minute)
				a.call(claim, share.Settlement{Accepted: true})
				b.granted(claim)
			})
		})
	}
}

func TestAHoldOfUnderTwoHoursIsTestedAfterOne(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.process(), learning()
		p.call(c, share.Settlement{Pause: 100 * time.Minute})
		time.Sleep(40 * time.Minute)
		e.about(20*time.Minute, p.refused(c, share.ByPause).RetryAfter)
		time.Sleep(21 * time.Minute)
		p.call(c, share.Settlement{Pause: 64 * time.Minute})
		time.Sleep(62 * time.Minute)
		p.refused(c, share.ByPause) // a shorter hold is sat out
	})
}
