package launch

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle"
)

func TestEachLongWaitIsToldOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		r := newReport(&out)
		observe := func(kind throttle.EventKind, wait time.Duration) {
			r.observe("api", throttle.Event{Kind: kind, Wait: wait, Reason: throttle.ReasonQuota})
		}
		observe(throttle.EventStalled, time.Second)
		observe(throttle.EventQueued, time.Hour)
		observe(throttle.EventRefused, time.Hour)
		for range 100 {
			observe(throttle.EventStalled, time.Minute)
		}
		time.Sleep(time.Minute)
		observe(throttle.EventWaited, time.Minute)
		time.Sleep(time.Minute)
		observe(throttle.EventWaited, 30*time.Second)
		assert.Equal(t, "throttle: api: waiting 1m0s (quota)\nthrottle: api: waited 30s (quota)\n", out.String())
	})
}
