package clock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClockNoticesASuspendButNotADrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Clock
		c.Start()
		c.epoch -= int64(5 * time.Second) // the wall clock is now ahead by that much
		assert.False(t, c.NoteSleep())
		c.epoch -= int64(time.Hour)
		assert.True(t, c.NoteSleep())
		assert.Equal(t, time.Hour+5*time.Second, time.Duration(c.Slept.Load()))
		assert.False(t, c.NoteSleep(), "the same sleep counts once")
	})
}
