package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/quota"
)

// bucketLeft is a reading of calls whose headers' names describe a bucket.
func bucketLeft(remaining, limit int64, untilFull time.Duration) learn.Reply {
	r := left(remaining, limit, untilFull)
	r.Readings[0].Refill = quota.RefillSteadily
	return r
}

func over(window time.Duration, r learn.Reply) learn.Reply {
	r.Readings[0].Window = window
	return r
}

// growingResets are those of a bucket of 10 that earns a call in 6 s, under a window's names.
func growingResets() (all []learn.Reply) {
	for used := range int64(10) {
		all = append(all, left(9-used, 10, time.Duration(used+1)*6*time.Second))
	}
	return all
}

func (c *caller) quota() (last learn.Quota) {
	c.Quotas(c.now, func(q learn.Quota) { last = q })
	return last
}

func TestTheRateOfABucket(t *testing.T) {
	type replies = []learn.Reply
	blind, half := bucketLeft(0, 40, quota.Unknown), bucketLeft(20, 40, 5*time.Second)
	for name, row := range map[string]struct {
		replies replies
		rate    float64
	}{
		"fills it by the reset":                   {replies{half}, 4},
		"stands while it is full":                 {replies{half, bucketLeft(40, 40, 0)}, 4},
		"is that of a stated window":              {replies{over(40*time.Second, bucketLeft(20, 40, 5*time.Second))}, 1},
		"is unknown without a limit":              {replies{bucketLeft(20, quota.Unknown, 5*time.Second)}, 0},
		"is guessed without a reset":              {replies{blind}, 2},
		"is guessed lower after a refusal":        {replies{blind, refusedWith(blind)}, 1.6},
		"outlasts a reading with no reset":        {append(growingResets(), left(0, 10, quota.Unknown)), 9.0 / 61},
		"is none once no rate fits every reading": {append(growingResets(), left(0, 10, 5*time.Second)), 0},
	} {
		c := newCaller()
		for _, reply := range row.replies {
			c.get(reply)
		}
		assert.InDelta(t, row.rate, c.quota().Rate, 0.001, name)
	}
}

// Its first resets are of a second, and all of it is spent before that has passed.
func TestADeepBucketIsKnownWithinItsFirstBurst(t *testing.T) {
	c := newCaller()
	for used := int64(1); used <= 300; used++ {
		c.get(left(300-used, 300, time.Duration((used+9)/10)*time.Second))
	}
	assert.Less(t, c.wait(), 110*ms)
}

func TestABucketThatStatesNoResetIsFullWhenItsRateSaysSo(t *testing.T) {
	c := newCaller()
	c.get(bucketLeft(20, 40, quota.Unknown))
	assert.InDelta(t, 10, time.Duration(c.quota().ResetAt-c.now).Seconds(), 0.01)
}

// Such a bucket's reset is exact, so even one of a few seconds shows that it stands still.
func TestAShortResetThatStandsStillIsAWindowsToo(t *testing.T) {
	c := newCaller()
	for n := range int64(10) {
		c.get(bucketLeft(9-n, 10, 4*time.Second))
	}
	assert.Equal(t, 4*time.Second, c.certain())
}

func TestARefusedCallWaitsForOneUnitOfABucketAndNotForAll(t *testing.T) {
	c := newCaller()
	change := c.get(refusedWith(bucketLeft(0, 10, time.Minute)))
	assert.InDelta(t, 6, time.Duration(change.PausedUntil-c.now).Seconds(), 0.01)
}

func TestSpreadSpacesCallsAtABucketsRate(t *testing.T) {
	c := callerWith(learn.Config{Spread: true})
	c.get(bucketLeft(99, 100, 2*time.Second))
	c.volley(1)
	assert.InDelta(t, 2, c.wait().Seconds(), 0.01)
}

func TestCallsInFlightThatFillABucketHoldOthersUntilTheyEndOrAreOverdue(t *testing.T) {
	c := newCaller()
	c.get(bucketLeft(9, 10, 100*ms))
	c.sleep(time.Second)
	assert.Len(t, c.volley(100), 10)
	assert.Equal(t, 4*time.Second, c.until(c.check()))
}

func TestOthersCostsMakeNoWaitCertain(t *testing.T) {
	c := callerWith(learn.Config{Coordinated: true})
	c.get(tokensLeft(10, time.Minute))
	assert.False(t, c.Earliest(c.now, oneCall, learn.Load{Calls: 1000, Cost: 1000}).Holds(), "they are estimates")
}

func TestAFirstReadingThatIsShortOfOurCostMakesCallsDearer(t *testing.T) {
	for coordinated, want := range map[bool]int{false: 26, true: 29_000} {
		c := callerWith(learn.Config{Coordinated: coordinated})
		c.get(tokensLeft(29_000, 2*time.Second))
		assert.False(t, c.Check(c.now, c.now, costing(int64(want)-1), true).Holds())
		assert.True(t, c.Check(c.now, c.now, costing(int64(want)+1), true).Holds(), "a store allows for others itself")
	}
}
