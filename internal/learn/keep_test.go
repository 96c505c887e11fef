package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

func aFifth(string) float64 { return 0.2 }

func (c *caller) checkHigh() learn.Hold { return c.CheckHigh(c.now, c.now, oneCall, true) }

// volleyHigh starts all the calls of high priority that may go now.
func (c *caller) volleyHigh() (started int) {
	for ; started < 1000 && !c.checkHigh().Holds(); started++ {
		c.Start(c.now, c.now, oneCall)
	}
	return started
}

// keepingAfter returns a Learner that begins to keep a fifth once it has met a limiter.
func keepingAfter(r rule, work time.Duration) *caller {
	config := learn.Config{SlowStart: true}
	b := smallBatch(r, work)
	b.Learner = learn.New(&config)
	b.play()
	config.Keep = aFifth
	return &b.caller
}

func TestAShareOfAWindowIsKept(t *testing.T) {
	c := callerWith(learn.Config{Keep: aFifth})
	c.get(left(30, 100, time.Minute))
	assert.Len(t, c.volley(100), 10)
	assert.Equal(t, 20, c.volleyHigh())
	assert.Equal(t, time.Minute, c.until(c.checkHigh()))
}

func TestHighPriorityIsCertainToWaitOnlyOnceTheKeptShareIsGone(t *testing.T) {
	for remaining, want := range map[int64]time.Duration{10: 0, 0: time.Minute} {
		c := callerWith(learn.Config{Keep: aFifth})
		c.get(left(remaining, 100, time.Minute))
		assert.Equal(t, time.Minute, c.certain())
		assert.Equal(t, want, c.until(c.EarliestHigh(c.now, oneCall, learn.Load{})))
	}
}

func TestHighPriorityGainsNothingWhereNothingIsKept(t *testing.T) {
	c := callerWith(learn.Config{Spread: true})
	c.get(left(60, 100, time.Minute))
	assert.Equal(t, time.Minute, c.until(c.EarliestHigh(c.now, oneCall, learn.Load{Calls: 60})))
	assert.Equal(t, 1, c.volleyHigh())
}

func TestHighPriorityIsNotRefusedWhenALongHoldIsDueForItsTest(t *testing.T) {
	c := newCaller()
	c.get(toldToWait(24 * time.Hour))
	c.sleep(time.Hour)
	assert.False(t, c.EarliestHigh(c.now, oneCall, learn.Load{}).Holds())
}

func TestHighPriorityWaitsOnlyForItsOwnPartOfABucket(t *testing.T) {
	c := callerWith(learn.Config{Keep: aFifth})
	c.get(bucketLeft(0, 100, 100*time.Second))
	assert.InDelta(t, 1, c.until(c.checkHigh()).Seconds(), 0.01)
	assert.InDelta(t, 21, c.until(c.check()).Seconds(), 0.01)
}

func TestHighPriorityKeepsToTheModels(t *testing.T) {
	var config learn.Config
	c := newCaller()
	c.Learner = learn.New(&config)
	c.spendWindows(3)
	config.Keep = aFifth
	assert.InDelta(t, 10, c.until(c.checkHigh()).Seconds(), 0.1)
}

func TestAShareOfSlotsIsKept(t *testing.T) {
	reported := callerWith(learn.Config{Keep: aFifth})
	assert.Zero(t, reported.ReportedSlots())
	reported.get(learn.Reply{Outcome: learn.Accepted, Readings: []quota.Reading{{Unit: quota.UnitSlots, Limit: 10, Remaining: 9, Reset: quota.Unknown}}})
	assert.EqualValues(t, 10, reported.ReportedSlots())

	for name, c := range map[string]*caller{"reported": reported, "inferred": keepingAfter(atMost(10), time.Second)} {
		assert.Len(t, c.volley(100), 8, name)
		assert.Equal(t, 2, c.volleyHigh(), name)
	}
}

func TestAShareOfAnInferredRateIsKept(t *testing.T) {
	c := keepingAfter(oneEvery(100*ms, 1), 0)
	rate, _ := c.belief(learn.KindRate)
	var ordinary, high float64
	for range 3000 {
		if c.sleep(ms); !c.check().Holds() {
			c.get(letThrough)
			ordinary++
		} else if !c.checkHigh().Holds() {
			c.get(letThrough)
			high++
		}
	}
	assert.InDelta(t, 0.8*3*rate.Value, ordinary, 2)
	assert.InDelta(t, 0.2*4*rate.Value, high, 2, "with a second's worth saved up")
}

func TestHighPriorityKeepsToAStatedGap(t *testing.T) {
	c := callerWith(learn.Config{Keep: aFifth})
	c.get(learn.Reply{Outcome: learn.Accepted, Gap: time.Second})
	assert.Equal(t, meter.ReasonPace, c.checkHigh().Reason)
}
