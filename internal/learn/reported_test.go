package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/quota"
)

// These tests are about which readings are kept, and what replies without one do to them.

func named(name string, r learn.Reply) learn.Reply {
	r.Readings[0].Name = name
	return r
}

func TestAReplyWithoutAReadingIsChargedIfItMayHaveCounted(t *testing.T) {
	for outcome, want := range map[learn.Outcome]int64{learn.Accepted: 89, learn.Silent: 89, learn.Cached: 90, learn.Throttled: 90} {
		c := newCaller()
		c.get(left(90, 100, time.Minute))
		c.get(learn.Reply{Outcome: outcome})
		assert.Equal(t, want, c.remaining(), outcome)
	}
}

func TestAQuotaThatIsNotReportedAfterItsResetIsDropped(t *testing.T) {
	c := newCaller()
	c.get(left(0, 100, time.Minute))
	c.sleep(time.Minute)
	assert.EqualValues(t, 100, c.remaining(), "until a reply comes it is taken to be full")
	c.get(letThrough)
	assert.False(t, c.believes(learn.KindQuota))
}

func TestAChangeListsTheQuotasOfItsOwnReply(t *testing.T) {
	c := newCaller()
	c.get(named("hour", left(90, 100, time.Hour)))
	reply := named("minute", left(9, 10, time.Minute))
	reply.WantQuotas = true
	got := c.get(reply).Quotas
	require.Len(t, got, 1)
	assert.Equal(t, "minute", got[0].Name)
}

func TestRetryAfterReplacesTheResetOfASpentQuota(t *testing.T) {
	c, refusal := newCaller(), refusedWith(named("core", left(0, 100, time.Hour)))
	refusal.Wait = time.Minute
	c.get(refusal)
	assert.Equal(t, time.Minute, c.certain())
	pause, _ := c.belief(learn.KindPause)
	assert.Equal(t, "core", pause.Name)
	assert.Equal(t, "the server named the time", pause.Why)
}

func TestSpreadSpacesWhatIsLeftUntilTheReset(t *testing.T) {
	c := callerWith(learn.Config{Spread: true})
	c.get(left(99, 100, 198*time.Second))
	for range 3 {
		c.volley(1)
		assert.InDelta(t, 2, c.wait().Seconds(), 0.01)
	}
}

func TestNoWaitIsCertain(t *testing.T) {
	for name, row := range map[string]struct {
		reset, after time.Duration
	}{
		"for a reset that is only guessed": {quota.Unknown, 0},
		"once the reset has passed":        {time.Minute, time.Minute},
	} {
		c := newCaller()
		c.get(left(0, 100, row.reset))
		c.sleep(row.after)
		assert.False(t, c.Earliest(c.now, oneCall, learn.Load{}).Holds(), name)
	}
}

func TestWithoutAResetCallsInFlightAreWaitedFor(t *testing.T) {
	c := newCaller()
	c.get(left(3, 4, quota.Unknown))
	c.sleep(2 * time.Second)
	assert.Len(t, c.volley(100), 3)
}

func TestASpentQuotaWithoutAResetLeavesThePauseToTheExplanations(t *testing.T) {
	c := newCaller()
	change := c.get(refusedWith(left(0, 100, quota.Unknown)))
	assert.Equal(t, 250*ms, time.Duration(change.PausedUntil-c.now))
}

func TestResetsThatAreRoundedDownAreTakenASecondLater(t *testing.T) {
	c := callerWith(learn.Config{Trusted: true})
	c.get(left(0, 100, 10*time.Second))
	c.sleep(9 * time.Second)
	c.get(refusedWith(left(0, 100, 0)))
	assert.Equal(t, time.Second, time.Duration(c.quota().ResetAt-c.now))
}

func TestAProbeThatNeverLeftIsReplacedAtOnce(t *testing.T) {
	c := callerWith(learn.Config{Trusted: true})
	c.get(left(0, 100, time.Minute))
	c.wait()
	c.Abandon(c.volley(1)[0])
	assert.Len(t, c.volley(100), 1)
}

func TestACallThatNeverLeftDoesNotCountInAModel(t *testing.T) {
	c := newCaller()
	c.spendWindows(3)
	c.wait()
	c.get(left(9, 10, 10*time.Second))
	for range 30 {
		c.Abandon(c.Start(c.now, c.now, oneCall))
	}
	for n := range int64(9) {
		assert.Zero(t, c.wait())
		c.get(left(8-n, 10, 10*time.Second))
	}
	assert.Contains(t, c.Beliefs(c.now)[0].What, "10 in 10s")
}

func TestABeliefNamesTheOtherModelsThatFit(t *testing.T) {
	why := func(tl timeline) string {
		c := tl.play().caller
		belief, _ := c.belief(learn.KindQuota)
		return belief.Why
	}
	assert.Regexp(t, "^the most cautious model that fits the readings, beside [a-z ]+, 10 in 10s", why(scale(anchoredWindow, 10, 10, secondsUp, 2)))
	assert.Equal(t, "no other model fits the readings", why(scale(fixedWindow, 30, 45, unixUp, 20)))
}

func TestCompareIsUnsureWhereQuotaMayHaveComeBack(t *testing.T) {
	c := newCaller()
	c.get(left(60, 100, time.Minute))
	compare := func(readings ...quota.Reading) learn.Likeness {
		return c.Compare(c.now, c.Snapshot(c.now), 0, readings)
	}
	next := left(59, 100, time.Minute).Readings[0]
	assert.Equal(t, learn.Same, compare(next, quota.Reading{Name: "slots", Unit: quota.UnitSlots, Limit: 4}), "slots are no quota")
	c.sleep(time.Minute)
	assert.Equal(t, learn.Unsure, compare(next), "after the reset")
}
