// Package clock tells the time as package meter counts it: in nanoseconds since
// the Unix epoch.
package clock

import (
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// Clock runs on the monotonic clock, which is cheaper to read than the time of
// day and never steps. It is safe for concurrent use after Start.
type Clock struct {
	base  time.Time
	epoch int64
	// Slept is the time that the monotonic clock missed while the machine was
	// suspended. Servers' resets draw nearer all the same.
	Slept atomic.Int64
}

// Start sets the clock by the time of day.
func (c *Clock) Start() {
	c.base = time.Now()
	c.epoch = c.base.UnixNano()
}

// Started returns the time of Start.
func (c *Clock) Started() int64 { return c.epoch }

// Now returns the present time.
func (c *Clock) Now() int64 { return c.epoch + int64(time.Since(c.base)) }

// At converts a time, saturating a century or so from the start.
func (c *Clock) At(t time.Time) int64 {
	const reach = 1 << 62
	return c.epoch + int64(min(max(t.Sub(c.base), -reach), reach))
}

// Time is the inverse of At.
func (c *Clock) Time(at int64) time.Time { return c.base.Add(time.Duration(at - c.epoch)) }

// NoteSleep compares the two clocks, and reports whether the machine has slept
// since the last look. Small differences are the wall clock being set.
func (c *Clock) NoteSleep() bool {
	const noise = int64(10 * time.Second)
	wall := time.Now()
	missed := wall.UnixNano() - c.At(wall)
	if missed <= c.Slept.Load()+noise {
		return false
	}
	c.Slept.Store(missed)
	return true
}

// Add adds a duration to a time without overflow.
func Add(at int64, d time.Duration) int64 { return at + min(int64(d), meter.Horizon-at) }
