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
	last      instant
	lastEvent instant // the latest time promised
}

// instant is the arguments of time.Unix. Times near the present have sec 0 and
// the clock's count in ns, which is quick; callers' others can be of any year.
type instant struct{ sec, ns int64 }

func (c *clock) instant(t time.Time) instant {
	const near = 1 << 61
	if d := t.Sub(c.base); -near < d && d < near {
		return instant{ns: c.epoch + int64(d)}
	}
	return instant{t.Unix(), int64(t.Nanosecond())}
}

func (a instant) sub(b instant) time.Duration {
	if a.sec == b.sec {
		return time.Duration(a.ns - b.ns)
	}
	return time.Unix(a.sec, a.ns).Sub(time.Unix(b.sec, b.ns))
}

func (b *bucket) exceeds(n int64) bool { return n > int64(b.burst) && b.limit < rate.Inf }

func (b *bucket) gain(elapsed time.Duration) float64 {
	if b.limit > 0 {
		return elapsed.Seconds() * float64(b.limit)
	}
	return 0
}

// level is the tokens there at the given time, were those owed taken already.
func (b *bucket) level(at instant, owed float64) float64 {
	tokens := b.tokens - owed
	if elapsed := at.sub(b.last); elapsed > 0 {
		tokens += b.gain(elapsed)
	}
	if burst := float64(b.burst); tokens > burst {
		return burst
	}
	return tokens
}

// takeOne decides the usual call without a division: nobody waits, and the
// bucket is either full or clearly short of a token.
func (b *bucket) takeOne(now instant) (ok, decided bool) {
	if b.line != nil || b.last.sec != 0 || now.ns < b.last.ns || !(b.limit > 0 && b.limit < rate.Inf) || b.burst < 1 {
		return false, false
	}
	const slack = 2 // nanoseconds, far more than rounding can make up
	elapsed, perNano := float64(now.ns-b.last.ns), float64(b.limit)*1e-9
	switch full := float64(b.burst); {
	case b.tokens+(elapsed*0.999-slack)*perNano >= full:
		b.tokens, b.last, b.lastEvent = full-1, now, now
		return true, true
	case b.tokens+(elapsed*1.001+slack)*perNano < 1:
		return false, true
	}
	return false, false
}

// timeFor is how long the bucket takes to make up for missing tokens, if any.
func (b *bucket) timeFor(missing float64) time.Duration {
	if missing <= 0 {
		return 0
	}
	return b.timeToGain(missing)
}

func (b *bucket) timeToGain(tokens float64) time.Duration {
	if d := tokens / float64(b.limit) * float64(time.Second); b.limit > 0 && d < math.MaxInt64 {
		return time.Duration(d)
	}
	return rate.InfDuration
}

func (b *bucket) check(now int64, c *claim) hold { return b.earliest(now, c, load{}) }

func (b *bucket) earliest(now int64, c *claim, ahead load) hold {
	need := float64(ahead.Cost) + float64(min(c.load.Cost, int64(b.burst)))
	if wait := b.timeFor(need - b.level(instant{ns: now}, 0)); wait > 0 && b.limit < rate.Inf {
		return hold{until: plus(now, wait), reason: ReasonLimit}
	}
	return hold{}
}

func (b *bucket) take(now int64, c *claim) int64 {
	if b.limit < rate.Inf {
		// As of when it was due: a late timer must not cost the tokens gained since.
		at := instant{ns: min(now, max(c.due, b.check(c.due, c).until))}
		b.tokens = b.level(at, 0) - float64(c.load.Cost)
		if at.sub(b.last) > 0 {
			b.last = at
		} else if b.last.sub(instant{ns: now}) > 0 {
			b.last = instant{ns: now}
		}
	}
	return 0
}

func (b *bucket) release(now int64, c *claim, _ int64, _ ending) {
	b.refund(instant{ns: now}, float64(c.load.Cost))
}

func (b *bucket) refund(at instant, tokens float64) {
	b.tokens, b.last = min(b.level(at, 0)+tokens, float64(b.burst)), at
}
