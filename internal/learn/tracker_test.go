package learn_test

import (
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/quota"
)

func left(remaining, limit int64, reset time.Duration) learn.Reply {
	return learn.Reply{Outcome: learn.Accepted, Readings: []quota.Reading{{Limit: limit, Remaining: remaining, Reset: reset, Window: quota.Unknown}}}
}

func refusedWith(r learn.Reply) learn.Reply {
	r.Outcome = learn.Throttled
	return r
}

func tokensLeft(remaining int64, untilFull time.Duration) learn.Reply {
	r := left(remaining, 30_000, untilFull)
	r.Readings[0].Unit, r.Readings[0].Refill = quota.UnitCost, quota.RefillSteadily
	return r
}

func costing(n int64) learn.Load { return learn.Load{Calls: 1, Cost: n} }

// burst starts all the calls that may go now.
func (c *caller) burst(load learn.Load) (out []learn.Ticket) {
	for len(out) < 10_000 && !c.Check(c.now, c.now, load, true).Holds() {
		out = append(out, c.Start(c.now, c.now, load))
	}
	return out
}

// waitFor moves to the time at which a call may go, and returns how long that took.
func (c *caller) waitFor(load learn.Load) time.Duration {
	from := c.now
	for h := c.Check(c.now, c.now, load, true); h.Holds(); h = c.Check(c.now, c.now, load, true) {
		c.now = h.Until
	}
	return time.Duration(c.now - from)
}

func (c *caller) remaining() int64 { return c.quota().Remaining }

// spendWindows uses up so many windows of 10 calls in 10 s, each opened by its first call.
func (c *caller) spendWindows(windows int) {
	for range windows {
		for n := range int64(10) {
			c.waitFor(oneCall)
			c.get(left(9-n, 10, 10*time.Second))
		}
	}
}

func TestTheLowestReadingHoldsWhateverTheOrderOfReplies(t *testing.T) {
	c := newCaller()
	c.get(left(100, 101, time.Minute))
	out := c.burst(oneCall)
	require.Len(t, out, 100)
	for i := range out {
		reply := left(int64(i), 101, time.Minute)
		c.Finish(c.now, out[99-i], &reply)
		require.True(t, c.check().Holds(), "after %d replies", i+1)
	}
}

func TestASpentQuotaHoldsUntilItsResetAndThenOneCallTries(t *testing.T) {
	c := newCaller()
	c.get(left(0, 100, time.Minute))
	assert.Equal(t, time.Minute, c.certain())
	assert.Equal(t, c.now+int64(time.Minute), c.StatedUntil())
	assert.False(t, c.check().Guess)
	assert.Equal(t, time.Minute, c.waitFor(oneCall))
	assert.Len(t, c.burst(oneCall), 1)
}

// Windows of a second, with resets rounded down, often state a reset of 0.
func TestAProbesReplyEndsTheWaitForIt(t *testing.T) {
	c := newCaller()
	earlier := c.Start(c.now, c.now, oneCall)
	c.sleep(10 * ms)
	c.get(left(1, 20, 0))
	probe := c.Start(c.now, c.now, oneCall)
	for i, ticket := range []learn.Ticket{earlier, probe} {
		c.sleep(10 * ms)
		c.Finish(c.now, ticket, new(left(int64(1-i), 20, 0)))
	}
	assert.Less(t, c.waitFor(oneCall), 500*ms)
}

// A reset that grows, or readings that rise, would be evidence. Here there is none.
func TestAResetIsNotUndercutWithoutEvidence(t *testing.T) {
	for _, reset := range []time.Duration{time.Second, 2 * time.Second, time.Minute} {
		c := newCaller()
		for range 5 {
			for n := range int64(3) {
				c.get(left(2-n, 3, reset))
			}
			assert.GreaterOrEqual(t, c.waitFor(oneCall), reset)
		}
	}
}

func TestARefusalWithAResetOfZeroShowsRoundingDown(t *testing.T) {
	c := newCaller()
	c.get(left(0, 100, 10*time.Second))
	c.waitFor(oneCall)
	c.get(refusedWith(left(0, 100, 0)))
	c.waitFor(oneCall)
	c.get(left(0, 100, 9*time.Second))
	assert.Equal(t, 10*time.Second, c.waitFor(oneCall))
}

func TestAQuotaWithoutAResetIsTestedAFewTimesAnHour(t *testing.T) {
	for _, window := range []time.Duration{quota.Unknown, 24 * time.Hour} {
		c, spent := newCaller(), left(0, 100_000, quota.Unknown)
		spent.Readings[0].Window = window
		c.get(spent)
		if window > 0 {
			assert.Equal(t, 15*time.Minute, c.certain())
		}
		for range 12 {
			c.waitFor(oneCall)
			c.get(refusedWith(spent))
		}
		assert.InDelta(t, 15, c.certain().Minutes(), 0.1)
	}
}

func TestARefusalThatStatesOnlyAResetIsWaitedOut(t *testing.T) {
	c, r := newCaller(), refusedWith(left(quota.Unknown, quota.Unknown, 90*time.Second))
	r.Readings[0].Refill = quota.RefillSteadily
	c.get(r)
	assert.Equal(t, 90*time.Second, c.certain())
}

func TestARiseBeforeTheResetIsBelievedOnceTheCountGoesOn(t *testing.T) {
	c := newCaller()
	for _, step := range [][2]int64{{2, 2}, {4999, 2}, {4999, 2}, {1, 1}, {4999, 1}, {4998, 4998}} {
		c.sleep(time.Second)
		c.get(left(step[0], 5000, time.Hour))
		assert.Equal(t, step[1], c.remaining(), "after a reading of %d", step[0])
	}
}

func TestAReadingWhoseResetIsLongPastIsIgnored(t *testing.T) {
	c := newCaller()
	for _, step := range []struct {
		remaining int
		reset     time.Duration
	}{{2, time.Hour}, {700, -time.Hour}, {699, -time.Hour}} {
		h := http.Header{"X-Ratelimit-Limit": {"5000"}, "X-Ratelimit-Remaining": {strconv.Itoa(step.remaining)}, "Date": {serverEpoch.Format(http.TimeFormat)}}
		unixUp(h, 0, step.reset)
		var report quota.Report
		report.Parse(h, serverEpoch)
		c.get(learn.Reply{Outcome: learn.Accepted, Readings: report.Readings, Report: &report})
		assert.EqualValues(t, 2, c.remaining())
	}
}

func TestAHungCallStopsCounting(t *testing.T) {
	t.Run("in a bucket, as it refills", func(t *testing.T) {
		c := newCaller()
		reply := tokensLeft(29_000, 2*time.Second)
		c.Finish(c.now, c.Start(c.now, c.now, costing(1000)), &reply)
		c.sleep(time.Minute)
		c.Start(c.now, c.now, costing(20_000))
		assert.InDelta(t, 45, c.waitFor(costing(29_000)).Seconds(), 10)
	})
	t.Run("in a window, once a later reading includes it", func(t *testing.T) {
		c := newCaller()
		c.get(left(3, 4, time.Hour))
		c.Start(c.now, c.now, oneCall)
		c.sleep(time.Minute)
		out := c.burst(oneCall)
		require.Len(t, out, 2)
		c.Abandon(out[1])
		reply := left(1, 4, time.Hour-time.Minute)
		c.Finish(c.now, out[0], &reply)
		assert.Len(t, c.burst(oneCall), 1)
	})
}

func TestWhatABucketLosesCorrectsOurEstimates(t *testing.T) {
	c, reply := newCaller(), tokensLeft(29_100, 2*time.Second)
	c.Finish(c.now, c.Start(c.now, c.now, costing(300)), &reply)
	assert.InDelta(t, 30, len(c.burst(costing(300))), 2)
}

func TestAReplyThatOvertakesOthersMakesCallsNoDearer(t *testing.T) {
	const cost, sent = 300, 20
	reading := func(calls int) *learn.Reply {
		return new(tokensLeft(int64(30_000-cost*calls), time.Duration(calls)*600*ms))
	}
	c := newCaller()
	c.Finish(c.now, c.Start(c.now, c.now, costing(cost)), reading(1))
	var out []learn.Ticket
	for range sent {
		out = append(out, c.Start(c.now, c.now, costing(cost)))
	}
	holds := func(calls int) bool { return c.Check(c.now, c.now, costing(int64(cost*calls)), true).Holds() }
	for i, ticket := range slices.Backward(out) {
		c.Finish(c.now, ticket, reading(i+2))
		// A cushion of 15 % leaves 68 calls of 79, less those that are still out.
		assert.False(t, holds(67-i), "with %d out", i)
		assert.True(t, holds(70-i), "with %d out", i)
	}
}

// Its share of the period is under a millisecond.
func TestACallRefusedAtEachResetComesBackEverMoreSlowly(t *testing.T) {
	c := newCaller()
	c.get(left(1, 5000, time.Second))
	for _, least := range []time.Duration{0, 250 * ms, 500 * ms, time.Second} {
		c.waitFor(oneCall)
		c.get(refusedWith(left(0, 5000, 0)))
		assert.GreaterOrEqual(t, c.certain(), least)
		assert.Less(t, c.certain(), 2*least+50*ms)
	}
}

func TestABucketWhoseResetStandsStillIsAWindow(t *testing.T) {
	c := newCaller()
	for n := range int64(10) {
		c.get(bucketLeft(9-n, 10, time.Minute))
	}
	assert.Equal(t, time.Minute, c.certain())
}

func TestAStoreIsToldWhatTheSurvivingModelKnows(t *testing.T) {
	last := func(tl timeline) learn.Quota {
		tl.config.Coordinated = true
		return tl.play().caller.quota()
	}
	assert.InEpsilon(t, 20, last(scale(bucket(6, false), 20, 1, secondsUp, 20).with(stating(6))).Rate, 0.1)
	assert.InEpsilon(t, 1, last(scale(bucket(60, false), 60, 60, secondsUp, 3)).Rate, 0.1)
	counter := last(scale(counterUp, 60, 60, unixDown, 3))
	assert.True(t, counter.Modelled)
	assert.Zero(t, counter.Rate)
}

func TestAHugeLimitTakesLittleMemory(t *testing.T) {
	const limit = 1e15
	c, remaining := newCaller(), int64(limit/4)
	calls := func() {
		for range 1000 {
			remaining--
			c.get(left(remaining, limit, time.Hour))
		}
	}
	calls()
	assert.LessOrEqual(t, testing.AllocsPerRun(1, calls), 1000.0, "the replies themselves")
}

func TestCompareSaysWhetherAReadingContinuesTheCount(t *testing.T) {
	c := newCaller()
	readings := func(remaining, limit int64, reset time.Duration) []quota.Reading {
		return left(remaining, limit, reset).Readings
	}
	assert.Equal(t, learn.Unknown, c.Compare(c.now, c.Snapshot(c.now), 0, readings(1, 100, time.Hour)))
	c.get(left(60, 100, time.Hour))
	for remaining, want := range map[int64]learn.Likeness{59: learn.Same, 55: learn.Unsure, 20: learn.Lower, 99: learn.Higher} {
		assert.Equal(t, want, c.Compare(c.now, c.Snapshot(c.now), 0, readings(remaining, 100, time.Hour)), remaining)
	}
	assert.Equal(t, learn.Unlike, c.Compare(c.now, c.Snapshot(c.now), 0, readings(59, 200, time.Hour)))
	assert.True(t, c.Fits(c.now, readings(20, 100, time.Hour)))
	assert.False(t, c.Fits(c.now, readings(59, 100, time.Minute)))
}

func TestAResetThatGrowsWithUseShowsABucket(t *testing.T) {
	c := newCaller()
	for _, reply := range growingResets() {
		c.get(reply)
	}
	assert.Equal(t, "its reset grows with what is used", c.Beliefs(c.now)[0].Why)
	assert.Less(t, c.certain(), 6100*time.Millisecond, "the rate may be as high as the readings allow")
	assert.InDelta(t, 6.5, c.waitFor(oneCall).Seconds(), 0.5)

	c.get(left(0, 10, 5*time.Second))
	assert.NotEqual(t, "its reset grows with what is used", c.Beliefs(c.now)[0].Why, "no rate fits both readings")
}

func TestModelsEndOnceThereHasLongBeenPlenty(t *testing.T) {
	c := newCaller()
	c.spendWindows(3)
	require.Contains(t, c.Beliefs(c.now)[0].What, "10 in 10s")
	c.sleep(2 * time.Hour)
	c.get(left(9, 10, 10*time.Second))
	assert.Equal(t, "10 until the reset", c.Beliefs(c.now)[0].What)
}

// A sliding counter has no room at its reset, and its refusal may cost a whole period.
func TestOnlyTheFirstResetIsWaitedOutByACallsShare(t *testing.T) {
	for period, grace := range map[time.Duration]time.Duration{time.Minute: 4 * time.Second, 5 * time.Minute: 30 * time.Second} {
		c := newCaller()
		spend := func() time.Duration {
			for n := range int64(60) {
				c.get(left(59-n, 60, period))
			}
			return c.waitFor(oneCall) - period
		}
		assert.Equal(t, grace, spend())
		assert.Less(t, spend(), grace)
	}
}

func TestALongWindowWithoutAResetIsTestedBeforeItsEnd(t *testing.T) {
	c := newCaller()
	for n := range int64(10) {
		r := left(9-n, 10, quota.Unknown)
		r.Readings[0].Window = time.Hour
		c.get(r)
	}
	assert.Equal(t, 6*time.Minute, c.waitFor(oneCall))
	assert.Equal(t, "its headers state no reset", c.Beliefs(c.now)[0].Why)
}

func TestAnExactResetNeedsNoModel(t *testing.T) {
	c := newCaller()
	for range 4 {
		for n := range int64(10) {
			c.waitFor(oneCall)
			c.get(left(9-n, 10, 10*time.Second-time.Duration(n)*ms))
			c.sleep(ms)
		}
	}
	assert.Equal(t, "10 until the reset", c.Beliefs(c.now)[0].What)
}
