package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

// caller drives a Learner through its boundary, one call at a time.
type caller struct {
	learn.Learner
	now int64
}

var oneCall = learn.Load{Calls: 1, Cost: 1, Output: 1}

func newCaller() *caller { return callerWith(learn.Config{}) }

func callerWith(config learn.Config) *caller {
	return &caller{learn.New(&config), int64(1000 * time.Hour)}
}

// until returns how long a hold lasts.
func (c *caller) until(h learn.Hold) time.Duration { return time.Duration(max(h.Until-c.now, 0)) }

func (c *caller) sleep(d time.Duration) { c.now += int64(d) }

func (c *caller) check() learn.Hold { return c.Check(c.now, c.now, oneCall, true) }

// certain returns how long a call is sure to wait.
func (c *caller) certain() time.Duration { return c.until(c.Earliest(c.now, oneCall, learn.Load{})) }

func (c *caller) get(reply learn.Reply) learn.Change {
	return c.Finish(c.now, c.Start(c.now, c.now, oneCall), &reply)
}

// retry waits out the pause, and has a call refused once more.
func (c *caller) retry(last learn.Change, reply learn.Reply) learn.Change {
	c.now, reply.History = max(c.now, last.PausedUntil), last.History
	return c.get(reply)
}

func toldToWait(d time.Duration) learn.Reply { return learn.Reply{Outcome: learn.Throttled, Wait: d} }

var letThrough = learn.Reply{Outcome: learn.Accepted}

func TestAStatedWaitIsAFloorWithJitterAbove(t *testing.T) {
	for _, row := range []struct {
		wait   time.Duration
		random float64
		want   time.Duration
	}{
		{10 * time.Second, 0, 10 * time.Second},
		{10 * time.Second, 0.5, 10500 * time.Millisecond},
		{time.Hour, 0.5, time.Hour + 2500*time.Millisecond},
		{1000 * 24 * time.Hour, 0, learn.MaxPause},
	} {
		c := newCaller()
		change := c.get(learn.Reply{Outcome: learn.Throttled, Wait: row.wait, Random: row.random})
		assert.True(t, change.Refused && change.Setback)
		assert.Equal(t, row.want, c.certain())
	}
}

func TestAWaitThatThePauseCoversDrawsNoNewJitter(t *testing.T) {
	c := newCaller()
	c.get(toldToWait(time.Minute))
	change := c.get(learn.Reply{Outcome: learn.Throttled, Wait: time.Minute, Random: 0.9})
	assert.True(t, change.WasPaused)
	assert.Equal(t, time.Minute, c.certain())
}

func TestAWaitThatKeepsProvingTooShortGrows(t *testing.T) {
	c, change := newCaller(), learn.Change{}
	for range 7 {
		change = c.retry(change, toldToWait(time.Second))
	}
	assert.GreaterOrEqual(t, c.certain(), time.Minute)

	c.now = change.PausedUntil
	c.get(letThrough)
	c.retry(change, toldToWait(time.Second))
	assert.Less(t, c.certain(), 10*time.Second, "the wait was right for another call")
}

func TestOneCallAnHourTestsALongHold(t *testing.T) {
	spent := learn.Reply{Outcome: learn.Accepted, Readings: []quota.Reading{{Limit: 10, Reset: 30 * 24 * time.Hour, Window: quota.Unknown}}}
	for name, wrong := range map[string]learn.Reply{"wait": toldToWait(24 * time.Hour), "reset": spent} {
		t.Run(name, func(t *testing.T) {
			c := newCaller()
			c.get(wrong)
			assert.Equal(t, c.now+int64(time.Hour), c.check().Until)
			require.NotEmpty(t, c.Beliefs(c.now))
			assert.Equal(t, c.check().Until, c.Beliefs(c.now)[0].Until)
			assert.Greater(t, c.certain(), 23*time.Hour)

			c.sleep(time.Hour)
			c.Abandon(c.Start(c.now, c.now, oneCall))
			require.False(t, c.check().Holds(), "a test that was not sent is still due")
			assert.False(t, c.Rested(c.now))
			change := c.get(toldToWait(23 * time.Hour))
			assert.True(t, change.Setback)
			assert.Zero(t, change.History.Refusals)

			c.sleep(time.Hour)
			test := c.Start(c.now, c.now, oneCall)
			assert.Equal(t, meter.ReasonProbe, c.check().Reason)
			assert.Zero(t, c.certain(), "others wait for the outcome")
			c.Finish(c.now, test, &learn.Reply{Outcome: learn.Accepted})
			assert.Zero(t, c.certain())
			assert.True(t, c.Rested(c.now))
		})
	}
}

func TestAHoldWithinTheLongestStallIsNotTested(t *testing.T) {
	c := newCaller()
	c.get(toldToWait(64 * time.Minute))
	c.sleep(63 * time.Minute)
	assert.Equal(t, c.now+int64(time.Minute), c.check().Until)
}

func TestAdviceToARefusedCall(t *testing.T) {
	bare := toldToWait(0)
	named := learn.Reply{Outcome: learn.Throttled, Readings: []quota.Reading{{Limit: 10, Reset: time.Minute, Window: quota.Unknown}}}
	refuseUntilStubborn := func(c *caller, reply learn.Reply) (change learn.Change) {
		for range learn.Attempts {
			assert.Equal(t, learn.Retry, change.Advice)
			change = c.retry(change, reply)
		}
		return change
	}

	t.Run("never served", func(t *testing.T) {
		assert.Equal(t, learn.GiveUp, refuseUntilStubborn(newCaller(), bare).Advice)
	})
	t.Run("a reset gives hope", func(t *testing.T) {
		assert.NotEqual(t, learn.GiveUp, refuseUntilStubborn(newCaller(), named).Advice)
	})
	t.Run("others get through", func(t *testing.T) {
		c := newCaller()
		c.get(letThrough)
		change := refuseUntilStubborn(c, bare)
		assert.Equal(t, learn.StepAside, change.Advice)
		assert.Greater(t, change.BackAt, c.now)
		assert.Zero(t, c.certain())
		c.get(letThrough)
		assert.Equal(t, learn.GiveUp, c.retry(change, bare).Advice)
	})
	t.Run("others are refused too", func(t *testing.T) {
		c := newCaller()
		c.get(letThrough)
		began := c.now
		change := refuseUntilStubborn(c, bare)
		c.get(bare)
		for change = c.retry(change, bare); change.Advice == learn.Retry; {
			change = c.retry(change, bare)
		}
		assert.Equal(t, learn.GiveUp, change.Advice)
		assert.InDelta(t, 72, time.Duration(c.now-began).Minutes(), 7)
	})
}

func TestSplitHandsOverThePause(t *testing.T) {
	c := newCaller()
	c.get(toldToWait(time.Minute))
	side := &caller{c.Split(c.now, false), c.now}
	assert.Zero(t, c.certain())
	assert.Equal(t, time.Minute, side.certain())
	assert.Equal(t, c.now+int64(time.Minute), side.StatedUntil())
}

// A store or another route's quota may send back the first call after a pause.
func TestACallThatWasNeverSentShowsNoRate(t *testing.T) {
	waitAfter := func(unsent int) time.Duration {
		c := newCaller()
		for range 5 {
			c.get(letThrough)
		}
		for range 20 {
			c.get(toldToWait(13 * time.Second))
			c.waitFor(oneCall)
			for range unsent {
				c.Abandon(c.Start(c.now, c.now, oneCall))
				c.sleep(time.Second)
			}
		}
		c.get(letThrough)
		return c.waitFor(oneCall)
	}
	assert.Equal(t, waitAfter(0), waitAfter(1))
}

func TestACallThatTestsALongWaitShowsNoRate(t *testing.T) {
	c := newCaller()
	c.get(letThrough)
	c.get(toldToWait(1000 * time.Hour))
	c.get(toldToWait(1000 * time.Hour))
	assert.Equal(t, time.Hour, c.waitFor(oneCall))
	for range 10 {
		c.get(letThrough)
		assert.Less(t, c.waitFor(oneCall), time.Millisecond)
	}
}

func TestALongStatedWaitDoesNotLengthenALaterBarePause(t *testing.T) {
	c := newCaller()
	for _, refusal := range []learn.Reply{toldToWait(20 * time.Minute), toldToWait(0)} {
		for range 10 {
			c.waitFor(oneCall)
			c.get(letThrough)
		}
		for range 2 { // one may be chance
			c.waitFor(oneCall)
			c.get(refusal)
		}
	}
	assert.Less(t, c.waitFor(oneCall), 5*time.Second)
}
