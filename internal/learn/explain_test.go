package learn_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

var (
	bare429     = learn.Reply{Outcome: learn.Throttled}
	unavailable = learn.Reply{Outcome: learn.Unavailable}
)

func startingSlowly() *caller { return &newBatch(0).caller }

// volley starts calls until one is held, or most have left.
func (c *caller) volley(most int) (out []learn.Ticket) {
	for len(out) < most && !c.check().Holds() {
		out = append(out, c.Start(c.now, c.now, oneCall))
	}
	return out
}

func (c *caller) answer(out []learn.Ticket, reply learn.Reply) (last learn.Change) {
	for _, t := range out {
		last = c.Finish(c.now, t, &reply)
	}
	return last
}

// wait sleeps until a call may go, and returns how long that took.
func (c *caller) wait() time.Duration { return c.waitFor(oneCall) }

func (c *caller) belief(kind learn.Kind) (learn.Belief, bool) {
	all := c.Beliefs(c.now)
	if i := slices.IndexFunc(all, func(b learn.Belief) bool { return b.Kind == kind }); i >= 0 {
		return all[i], true
	}
	return learn.Belief{}, false
}

func (c *caller) believes(kind learn.Kind) bool {
	_, ok := c.belief(kind)
	return ok
}

func smallBatch(r rule, work time.Duration) *batch {
	b := newBatch(0)
	b.rule, b.work, b.workers, b.calls, b.trip, b.jitter = r, work, 30, 300, time.Millisecond, 0
	return b
}

// taughtBy returns a Learner that has just made a batch of calls to a limiter.
func taughtBy(r rule, work time.Duration) *caller {
	b := smallBatch(r, work)
	b.play()
	return &b.caller
}

func TestTheSlowStartWidensEachRoundTrip(t *testing.T) {
	c := startingSlowly()
	require.True(t, c.believes(learn.KindSlowStart))
	var sizes []int
	for range 8 {
		out := c.volley(1000)
		c.sleep(10 * time.Millisecond)
		c.answer(out, letThrough)
		sizes = append(sizes, len(out))
	}
	assert.Equal(t, []int{1, 3, 9, 26, 52, 104, 208, 1000}, sizes)
	assert.False(t, c.believes(learn.KindSlowStart))
}

func TestTheSlowStartDoesNotWaitForSlowReplies(t *testing.T) {
	c := startingSlowly()
	var waited time.Duration
	for range 1000 {
		waited += c.wait()
		c.volley(1)
	}
	assert.Equal(t, 8*time.Second, waited)
}

func TestTheSlowStartEnds(t *testing.T) {
	t.Run("at the first reading", func(t *testing.T) {
		c := startingSlowly()
		c.get(learn.Reply{Outcome: learn.Accepted, Readings: []quota.Reading{{Limit: 5000, Remaining: 4999, Reset: time.Hour}}})
		assert.Len(t, c.volley(500), 500)
	})
	t.Run("8 s after it first held calls", func(t *testing.T) {
		c := startingSlowly()
		c.get(letThrough)
		c.sleep(time.Hour)
		c.answer(c.volley(500), letThrough)
		assert.True(t, c.believes(learn.KindSlowStart), "a lone call does not use it up")
		c.sleep(8 * time.Second)
		assert.Len(t, c.volley(500), 500)
	})
	t.Run("for a call that cannot wait", func(t *testing.T) {
		c := startingSlowly()
		c.volley(1)
		assert.Equal(t, meter.ReasonProbe, c.check().Reason)
		assert.False(t, c.Check(c.now, c.now, oneCall, false).Holds())
	})
}

func TestA503IsARefusalOnlySoonAfterASuccess(t *testing.T) {
	c := newCaller()
	assert.False(t, c.get(unavailable).Refused, "nothing was ever served")
	c.get(letThrough)
	served, refusals := c.now, 0
	for c.wait(); c.get(unavailable).Refused; c.wait() {
		refusals++
	}
	assert.InDelta(t, 16, time.Duration(c.now-served).Seconds(), 1)
	assert.LessOrEqual(t, refusals, 8)
	assert.True(t, c.believes(learn.KindOutage))
	assert.Len(t, c.volley(100), 100, "an outage holds nothing")
	c.get(letThrough)
	assert.False(t, c.believes(learn.KindOutage))
	assert.False(t, c.believes(learn.KindRate))
}

func TestA503IsARefusalWhile(t *testing.T) {
	t.Run("a slow call is being served", func(t *testing.T) {
		for out, refused := range map[time.Duration]bool{time.Minute: true, time.Hour: false} {
			c := newCaller()
			c.volley(1)
			c.sleep(out)
			assert.Equal(t, refused, c.get(unavailable).Refused, out)
		}
	})
	t.Run("a burst's first success may be on its way", func(t *testing.T) {
		c := newCaller()
		c.get(letThrough)
		c.sleep(time.Hour)
		assert.True(t, c.answer(c.volley(5)[1:2], unavailable).Refused)
	})
	t.Run("calls are paced far apart", func(t *testing.T) {
		c := taughtBy(oneEvery(30*time.Second, 1), 0)
		c.wait()
		assert.True(t, c.get(unavailable).Refused)
	})
}

func TestARateSaysWhatItIsAndEndsWhenUnused(t *testing.T) {
	c := taughtBy(oneEvery(100*time.Millisecond, 1), 0)
	belief, ok := c.belief(learn.KindRate)
	require.True(t, ok)
	assert.InDelta(t, 10, belief.Value, 1)
	assert.LessOrEqual(t, belief.Until, c.now+int64(time.Minute))
	for range 40 {
		c.sleep(2 * time.Second)
		c.get(letThrough)
	}
	assert.False(t, c.believes(learn.KindRate), "it has held no call for a minute")
	assert.Len(t, c.volley(100), 100)
}

func TestAfterAnIdleMinuteAServerThatRefusedGetsASlowStart(t *testing.T) {
	for kind, c := range map[learn.Kind]*caller{
		learn.KindRate: taughtBy(oneEvery(100*time.Millisecond, 1), 0), learn.KindCap: taughtBy(atMost(8), time.Second),
	} {
		require.True(t, c.believes(kind))
		c.sleep(2 * time.Minute)
		first := c.volley(100)
		assert.Len(t, first, 1)
		assert.False(t, c.believes(kind))
		c.answer(first, letThrough)
		assert.Len(t, c.volley(100), 3)
	}
}

func TestACapEndsOnceTheServerTakesFarMore(t *testing.T) {
	c := taughtBy(atMost(8), time.Second)
	for range 20 {
		c.wait()
		c.volley(1)
	}
	assert.False(t, c.believes(learn.KindCap))
}

func TestACapIsFoundExactlyAndHungCallsDoNotBlockIt(t *testing.T) {
	for _, n := range []int{1, 2, 7, 20} {
		c := taughtBy(atMost(n), time.Second)
		belief, _ := c.belief(learn.KindCap)
		assert.InDelta(t, n, belief.Value, 0)
		assert.False(t, c.believes(learn.KindRate))
		require.Len(t, c.volley(100), n)
		assert.Equal(t, meter.ReasonSlots, c.check().Reason)
		assert.Less(t, c.wait(), time.Minute)
	}
}

func TestARateIsNotTakenForACap(t *testing.T) {
	c := taughtBy(oneEvery(100*time.Millisecond, 1), 700*time.Millisecond)
	assert.True(t, c.believes(learn.KindRate))
	assert.False(t, c.believes(learn.KindCap))
}

func TestNoiseIsBelievedForAMinuteOrUntilAllIsRefused(t *testing.T) {
	noisy := func() *caller {
		c, random := newCaller(), byChance(newBatch(1).Rand, 0.2)
		for i := 0; !c.believes(learn.KindNoise); i++ {
			require.Less(t, i, 500)
			c.sleep(10 * time.Millisecond)
			c.wait()
			if ok, _ := random(0, 0); ok {
				c.get(letThrough)
			} else {
				c.get(bare429)
			}
		}
		return c
	}
	c := noisy()
	assert.False(t, c.believes(learn.KindRate))
	c.sleep(time.Minute)
	assert.False(t, c.believes(learn.KindNoise))

	c = noisy()
	for range 14 {
		c.wait()
		c.get(bare429)
	}
	assert.False(t, c.believes(learn.KindNoise))
	assert.GreaterOrEqual(t, c.wait(), 250*time.Millisecond)
}

func TestAStrayRefusalHoldsNoOtherCall(t *testing.T) {
	c := newCaller()
	c.get(letThrough)
	c.answer(c.volley(10)[:1], bare429)
	assert.Len(t, c.volley(100), 100)

	c = newCaller()
	c.get(letThrough)
	c.get(bare429)
	assert.Equal(t, 10*time.Millisecond, c.wait(), "a call that is alone does not come back at once")
}

func TestPausesGrowAndFindAnHourlyWindowInTime(t *testing.T) {
	c := newCaller()
	c.get(letThrough)
	began, tries := c.now, 0
	for change := c.get(bare429); time.Duration(c.now-began) < time.Hour; tries++ {
		require.NotEqual(t, learn.GiveUp, change.Advice)
		elapsed, pause := time.Duration(c.now-began), time.Duration(max(change.PausedUntil, change.BackAt)-c.now)
		require.Positive(t, pause)
		assert.LessOrEqual(t, pause, min(max(elapsed/4, 30*time.Second), 4*time.Minute))
		c.sleep(pause)
		change = c.retry(change, bare429)
	}
	assert.InDelta(t, 32, tries, 3)
	assert.LessOrEqual(t, time.Duration(c.now-began), 61*time.Minute)
}

func TestPausesThatAProviderOrUserChose(t *testing.T) {
	for name, row := range map[string]struct {
		reply learn.Reply
		want  []time.Duration
	}{
		"exact":        {learn.Reply{Outcome: learn.Throttled, Exact: 7 * time.Second}, []time.Duration{7, 7, 7}},
		"backoff":      {learn.Reply{Outcome: learn.Throttled, Backoff: time.Second}, []time.Duration{1, 2, 4, 8, 16, 16}},
		"never served": {bare429, []time.Duration{0, 0, 1, 2, 4, 15, 60}},
	} {
		c := newCaller()
		var change learn.Change
		for i, want := range row.want {
			change = c.retry(change, row.reply)
			assert.Equal(t, want*time.Second, c.wait().Truncate(time.Second), "%s, refusal %d", name, i+1)
		}
	}
}

func TestRetractRestoresTheRate(t *testing.T) {
	c := taughtBy(oneEvery(100*time.Millisecond, 1), 0)
	before, _ := c.belief(learn.KindRate)
	for range 5 {
		c.wait()
		c.get(bare429)
	}
	c.wait()
	out := c.volley(1)
	c.Retract(c.now)
	c.answer(out, letThrough)
	after, _ := c.belief(learn.KindRate)
	assert.InEpsilon(t, before.Value, after.Value, 0.1)
	assert.Less(t, c.wait(), 200*time.Millisecond)
}

func TestALateTimerDoesNotBringCallsTogether(t *testing.T) {
	c := taughtBy(oneEvery(100*time.Millisecond, 1), 0)
	c.wait()
	belief, _ := c.belief(learn.KindRate)
	c.sleep(5 * time.Millisecond)
	c.Start(c.now, c.now-int64(5*time.Millisecond), oneCall)
	assert.InDelta(t, 1/belief.Value, c.wait().Seconds(), 0.003)
}

func TestGapsAndSlotsThatAServerStates(t *testing.T) {
	c := newCaller()
	c.get(learn.Reply{Outcome: learn.Accepted, Gap: time.Second})
	for range 3 {
		assert.Equal(t, time.Second, c.wait())
		c.get(letThrough)
	}

	c = newCaller()
	c.get(learn.Reply{Outcome: learn.Accepted, Readings: []quota.Reading{{Unit: quota.UnitSlots, Limit: 4, Remaining: 3, Reset: quota.Unknown}}})
	assert.Len(t, c.volley(100), 4)
}

func TestASuccessAllocatesNothing(t *testing.T) {
	for _, c := range []*caller{startingSlowly(), taughtBy(oneEvery(100*time.Millisecond, 1), 0)} {
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			c.wait()
			c.get(letThrough)
		}))
	}
}

func TestWhatIsNotTakenForACap(t *testing.T) {
	refuse := func(beside int, reply learn.Reply) *caller {
		c := newCaller()
		slow := c.volley(20)
		c.sleep(time.Second)
		c.answer(slow, letThrough)
		out := c.volley(beside + 6)
		c.sleep(time.Millisecond)
		c.answer(out[beside:], reply)
		return c
	}
	assert.False(t, refuse(3, bare429).believes(learn.KindCap), "more calls have been accepted together")
	assert.False(t, refuse(20, learn.Reply{Outcome: learn.Throttled, Backoff: time.Minute}).believes(learn.KindCap), "the provider knows better")

	c := refuse(20, bare429)
	require.True(t, c.believes(learn.KindCap))
	c.Retract(c.now)
	assert.False(t, c.believes(learn.KindCap), "one route was to blame")
}

func TestRefusalsBeforeAnySuccessTeachNoRate(t *testing.T) {
	c := newCaller()
	c.retry(c.get(toldToWait(time.Minute)), letThrough)
	assert.False(t, c.believes(learn.KindRate))
}

func TestHungCallsAreNotTakenForAFullCap(t *testing.T) {
	b := newBatch(0)
	hung := b.volley(1)
	for len(hung) < 5 {
		b.wait()
		hung = append(hung, b.volley(1)...)
	}
	b.rule, b.roundTo, b.calls, b.workers = perWindow(2, 6*time.Second, 0), time.Second, 100, 3
	b.trip, b.jitter = 100*time.Millisecond, 0
	assert.Less(t, b.play(), 500*time.Second)
	assert.False(t, b.believes(learn.KindCap))
}
