package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// amongRivals has made 10 calls while others made 27, on a quota of 1,000.
func amongRivals() *caller {
	c := newCaller()
	for n := range int64(10) {
		c.sleep(10 * ms)
		c.get(left(999-4*n, 1000, time.Minute))
	}
	return c
}

func TestRivalsLeaveUsOurShare(t *testing.T) {
	c := amongRivals()
	assert.Contains(t, c.Beliefs(c.now)[0].What, "27 % of it ours")
	started := 0
	for end := c.now + int64(20*time.Second); c.waitFor(oneCall) >= 0 && c.now < end; started++ {
		c.Start(c.now, c.now, oneCall)
	}
	assert.InDelta(t, 260, started, 5)
}

func TestRivalsThatHaveLeftAreForgotten(t *testing.T) {
	c := newCaller()
	for n := range int64(10) {
		c.get(left(99-10*n, 100, time.Minute))
	}
	for range 7 {
		c.sleep(time.Minute)
		for n := range int64(100) {
			c.get(left(99-n, 100, time.Minute))
		}
	}
	assert.NotContains(t, c.Beliefs(c.now)[0].What, "ours")
}

func TestALittleGoneAtFirstMayBeACrowdThatStartedWithUs(t *testing.T) {
	for remaining, want := range map[int64]int{999: 999, 992: 124, 800: 800} {
		c := newCaller()
		c.get(left(remaining, 1000, time.Minute))
		assert.Len(t, c.volley(1000), want, remaining)
	}
}

func TestAnOldReadingOfASharedQuotaIsHalfTrusted(t *testing.T) {
	c := newCaller()
	c.get(left(800, 1000, time.Hour))
	c.sleep(time.Minute)
	assert.Len(t, c.volley(1000), 401)
}

func TestAmongRivalsOneCallGoesFirstAfterTheReset(t *testing.T) {
	c := amongRivals()
	c.sleep(time.Minute)
	c.volley(1)
	assert.Equal(t, time.Second, c.until(c.check()))
}

func TestTheLastOfASmallSharedQuotaIsUsedWhileMuchOfItIsLeft(t *testing.T) {
	c := newCaller()
	for _, remaining := range []int64{9, 3} {
		c.get(left(remaining, 10, time.Minute))
	}
	assert.Less(t, c.wait(), 2*time.Second, "our share of it is less than one call")
}

func TestTheJitterIsSmallWhereOthersWaitForTheSameReset(t *testing.T) {
	for want, c := range map[time.Duration]*caller{50 * ms: amongRivals(), 2500 * ms: newCaller()} {
		refusal := refusedWith(left(0, 1000, 50*time.Second))
		refusal.Random = 0.5
		assert.Equal(t, 50*time.Second+want, time.Duration(c.get(refusal).PausedUntil-c.now))
	}
}

func TestARefusalCountsAgainstACallUnlessOthersWonTheRace(t *testing.T) {
	for name, row := range map[string]struct {
		c         *caller
		remaining int64
		refusals  int
	}{
		"a lost race":          {amongRivals(), 0, 0},
		"with quota left":      {amongRivals(), 500, 1},
		"spent before we came": {newCaller(), 0, 1},
	} {
		assert.Equal(t, row.refusals, row.c.get(refusedWith(left(row.remaining, 1000, time.Minute))).History.Refusals, name)
	}
}
