package throttle

import (
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const never = meter.Never

// clock counts nanoseconds since the Unix epoch on the monotonic clock, which is
// cheaper to read than the time of day and never steps.
type clock struct {
	base  time.Time
	epoch int64
	// slept is the time that the monotonic clock missed while the machine was
	// suspended. Servers' resets draw nearer all the same.
	slept atomic.Int64
}

func (c *clock) start() {
	c.base = time.Now()
	c.epoch = c.base.UnixNano()
}

func (c *clock) now() int64 { return c.epoch + int64(time.Since(c.base)) }

// at converts a time, saturating a century or so from the start.
func (c *clock) at(t time.Time) int64 {
	const reach = 1 << 62
	return c.epoch + int64(min(max(t.Sub(c.base), -reach), reach))
}

func (c *clock) time(at int64) time.Time { return c.base.Add(time.Duration(at - c.epoch)) }

// noteSleep compares the two clocks, and reports whether the machine has slept
// since the last look. Small differences are the wall clock being set.
func (c *clock) noteSleep() bool {
	const noise = int64(10 * time.Second)
	wall := time.Now()
	missed := wall.UnixNano() - c.at(wall)
	if missed <= c.slept.Load()+noise {
		return false
	}
	c.slept.Store(missed)
	return true
}

// plus adds a duration to a time without overflow.
func plus(at int64, d time.Duration) int64 { return at + min(int64(d), meter.Horizon-at) }
