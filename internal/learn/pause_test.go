package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
)

func TestOneCallGoesFirst(t *testing.T) {
	for name, cause := range map[string]func(*caller){
		"after a stated wait":           func(c *caller) { c.get(toldToWait(time.Minute)) },
		"after another process's pause": func(c *caller) { c.Pause(c.now, time.Minute, 0) },
		"once all is forgotten":         func(c *caller) { c.Forget(c.now) },
	} {
		c := callerWith(learn.Config{FirstAlone: true})
		c.get(letThrough)
		cause(c)
		c.wait()
		assert.Len(t, c.volley(100), 1, name)
		assert.Equal(t, meter.ReasonProbe, c.check().Reason, name)
	}
}

func TestCallsThatWaitedForAResetLeaveOneAfterTheOther(t *testing.T) {
	c := newCaller()
	arrived := c.now
	c.get(left(0, 100, time.Minute))
	c.wait()
	c.get(left(99, 100, time.Minute))
	assert.Equal(t, 10*time.Microsecond, c.until(c.Check(c.now, arrived, oneCall, true)))
	assert.False(t, c.check().Holds(), "a later call has no order to keep")
}

func TestAShortStatedWaitIsBelievedFourTimes(t *testing.T) {
	c := newCaller()
	var change learn.Change
	for _, want := range []time.Duration{10 * ms, 10 * ms, 10 * ms, 10 * ms, 3750 * ms} {
		change = c.retry(change, toldToWait(10*ms))
		assert.Equal(t, want, c.certain())
	}
}

func TestACapThatTheServerNamesIsBelievedAtOnce(t *testing.T) {
	c := newCaller()
	c.answer(c.volley(6)[5:], learn.Reply{Outcome: learn.TooMany})
	belief, _ := c.belief(learn.KindCap)
	assert.InDelta(t, 5, belief.Value, 0)
	assert.Equal(t, "the server said that too many were out", belief.Why)
}
