package throttle

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// bucket is the shim's gate. It is not a meter.Meter because agreeing with
// x/time/rate takes its fractional rates, its debt and its rounding.
type bucket struct {
	turnstile
	limit     rate.Limit
	burst     int
	tokens    float64 // at last
	last      int64
	lastEvent int64 // the latest time promised
}

func (b *bucket) exceeds(n int64) bool { return n > int64(b.burst) && b.limit < rate.Inf }

func (b *bucket) gain(elapsed int64) float64 {
	if b.limit > 0 {
		return time.Duration(elapsed).Seconds() * float64(b.limit)
	}
	return 0
}

func (b *bucket) level(at int64) float64 {
	tokens := b.tokens
	if at > b.last {
		tokens += b.gain(at - b.last)
	}
	if burst := float64(b.burst); tokens > burst {
		return burst
	}
	return tokens
}

// timeFor is how long the bucket takes to gain the tokens.
func (b *bucket) timeFor(tokens float64) time.Duration {
	if tokens <= 0 {
		return 0
	}
	if d := tokens / float64(b.limit) * float64(time.Second); b.limit > 0 && d < math.MaxInt64 {
		return time.Duration(d)
	}
	return rate.InfDuration
}

func (b *bucket) check(now int64, c *claim) hold { return b.earliest(now, c, load{}) }

func (b *bucket) earliest(now int64, c *claim, ahead load) hold {
	need := float64(ahead.Cost) + float64(min(c.load.Cost, int64(b.burst)))
	if wait := b.timeFor(need - b.level(now)); wait > 0 && b.limit < rate.Inf {
		return hold{until: plus(now, wait), reason: ReasonLimit}
	}
	return hold{}
}

func (b *bucket) take(now int64, c *claim) int64 {
	if b.limit < rate.Inf {
		// As of when it was due: a late timer must not cost the tokens gained since.
		at := min(now, max(c.due, b.last, b.check(c.due, c).until))
		b.tokens, b.last = b.level(at)-float64(c.load.Cost), at
	}
	return 0
}

func (b *bucket) release(now int64, c *claim, _ int64, _ ending) {
	b.tokens, b.last = min(b.level(now)+float64(c.load.Cost), float64(b.burst)), now
}
