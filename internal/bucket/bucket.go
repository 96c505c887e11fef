// Package bucket is a token bucket that decides exactly as the one in
// golang.org/x/time/rate does. That takes its fractional rates, its debt and its
// rounding, which package meter does without.
//
// Unlike that one it is a gate: waiters pay when their turn comes, not on arrival.
// Methods that must leave room for them are told what they are owed.
package bucket

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// Bucket needs [Bucket.Start], and the caller's lock.
type Bucket struct {
	sched.GateState
	limit     rate.Limit
	burst     int
	tokens    float64 // at last
	last      Instant
	lastEvent Instant // the latest time promised
	clock     *clock.Clock
}

// Instant is the arguments of time.Unix. Times near the present have sec 0 and
// the clock's count in ns, which is quick; callers' others can be of any year.
type Instant struct{ sec, ns int64 }

// ByClock converts a reading of the clock.
func ByClock(now int64) Instant { return Instant{ns: now} }

// At converts any time.
func (b *Bucket) At(t time.Time) Instant {
	const near = 1 << 61
	at := b.clock.At(t)
	if d := at - b.clock.Started(); -near < d && d < near {
		return ByClock(at)
	}
	return Instant{t.Unix(), int64(t.Nanosecond())}
}

func (a Instant) sub(b Instant) time.Duration {
	if a.sec == b.sec {
		return time.Duration(a.ns - b.ns)
	}
	return time.Unix(a.sec, a.ns).Sub(time.Unix(b.sec, b.ns))
}

// Start fills the bucket.
func (b *Bucket) Start(c *clock.Clock, limit rate.Limit, burst int) {
	b.clock, b.limit, b.burst, b.tokens = c, limit, burst, float64(burst)
	b.last = b.At(time.Time{})
	b.lastEvent = b.last
}

// Limit returns the tokens gained each second.
func (b *Bucket) Limit() rate.Limit { return b.limit }

// Burst returns the size of the bucket.
func (b *Bucket) Burst() int { return b.burst }

// Set changes the rate and the size from the given time on.
func (b *Bucket) Set(at Instant, limit rate.Limit, burst int) {
	b.tokens, b.last = b.Level(at, 0), at
	b.limit, b.burst = limit, burst
}

// Unlimited reports whether everything passes.
func (b *Bucket) Unlimited() bool { return b.limit >= rate.Inf }

// Exceeds reports whether n tokens are more than the bucket ever holds.
func (b *Bucket) Exceeds(n int) bool { return n > b.burst && !b.Unlimited() }

// Level is the tokens there at the given time, were those owed taken already.
func (b *Bucket) Level(at Instant, owed float64) float64 {
	tokens := b.tokens - owed
	if elapsed := at.sub(b.last); elapsed > 0 {
		tokens += gain(b.limit, elapsed)
	}
	if burst := float64(b.burst); tokens > burst {
		return burst
	}
	return tokens
}

// Delay is how long after the given time n tokens are there beyond those owed.
func (b *Bucket) Delay(at Instant, n int, owed float64) time.Duration {
	return b.timeFor(float64(n) - b.Level(at, owed))
}

// Spend takes n tokens, whether or not they are there.
func (b *Bucket) Spend(at Instant, n int, owed float64) {
	b.tokens, b.last = b.Level(at, owed)-float64(n)+owed, at
}

// Promise notes the time of the latest event that was allowed.
func (b *Bucket) Promise(at Instant) { b.lastEvent = at }

// Allow spends n tokens if they are there beyond those owed.
func (b *Bucket) Allow(at Instant, n int, owed float64) bool {
	if b.Unlimited() {
		return true
	}
	spare := b.Level(at, owed) - float64(n)
	if n > b.burst || b.timeFor(-spare) > 0 {
		return false
	}
	b.tokens, b.last, b.lastEvent = spare+owed, at, at
	return true
}

// AllowOne is Allow for the usual call, without a division: one token, nothing
// owed, and a bucket that is either full or clearly short. It decides no other.
func (b *Bucket) AllowOne(now int64) (ok, decided bool) {
	ordinary := b.limit > 0 && b.limit < rate.Inf && b.burst >= 1
	if !ordinary || b.last.sec != 0 || now < b.last.ns {
		return false, false
	}
	const slack = 2 // nanoseconds, far more than rounding can make up
	elapsed, perNano := float64(now-b.last.ns), float64(b.limit)*1e-9
	switch full := float64(b.burst); {
	case b.tokens+(elapsed*0.999-slack)*perNano >= full:
		b.tokens, b.last, b.lastEvent = full-1, ByClock(now), ByClock(now)
		return true, true
	case b.tokens+(elapsed*1.001+slack)*perNano < 1:
		return false, true
	}
	return false, false
}

// Cancel gives back, at time t, the n tokens that were spent under the given limit
// for an event at actAt, less those that later events count on.
func (b *Bucket) Cancel(t time.Time, n int, limit rate.Limit, actAt time.Time) {
	event := b.At(actAt)
	refund := float64(n) - gain(limit, b.lastEvent.sub(event))
	if refund <= 0 {
		return
	}
	b.refund(b.At(t), refund)
	if previous := actAt.Add(timeToGain(limit, -float64(n))); event == b.lastEvent && !previous.Before(t) {
		b.lastEvent = b.At(previous)
	}
}

func (b *Bucket) refund(at Instant, tokens float64) {
	b.tokens, b.last = min(b.Level(at, 0)+tokens, float64(b.burst)), at
}

// timeFor is how long the bucket takes to make up for missing tokens, if any.
func (b *Bucket) timeFor(missing float64) time.Duration {
	if missing > 0 {
		return timeToGain(b.limit, missing)
	}
	return 0
}

func gain(limit rate.Limit, elapsed time.Duration) float64 {
	if limit > 0 {
		return elapsed.Seconds() * float64(limit)
	}
	return 0
}

func timeToGain(limit rate.Limit, tokens float64) time.Duration {
	if d := tokens / float64(limit) * float64(time.Second); limit > 0 && d < math.MaxInt64 {
		return time.Duration(d)
	}
	return rate.InfDuration
}

// Check implements sched.Gate.
func (b *Bucket) Check(now int64, c *sched.Claim) meter.Hold { return b.Earliest(now, c, meter.Load{}) }

// Earliest implements sched.Gate.
func (b *Bucket) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	need := float64(ahead.Cost) + float64(min(c.Load().Cost, int64(b.burst)))
	if wait := b.timeFor(need - b.Level(ByClock(now), 0)); wait > 0 && !b.Unlimited() {
		return meter.Hold{Until: clock.Add(now, wait), Reason: meter.ReasonLimit}
	}
	return meter.Hold{}
}

// Take implements sched.Gate.
func (b *Bucket) Take(now int64, c *sched.Claim) int64 {
	if b.Unlimited() {
		return 0
	}
	// As of when it was due: a late timer must not cost the tokens gained since.
	at := ByClock(min(now, max(c.Due(), b.Check(c.Due(), c).Until)))
	b.tokens = b.Level(at, 0) - float64(c.Load().Cost)
	if at.sub(b.last) > 0 {
		b.last = at
	} else if b.last.sub(ByClock(now)) > 0 {
		b.last = ByClock(now)
	}
	return 0
}

// Release implements sched.Gate. Only a claim that is not used is ever released.
func (b *Bucket) Release(now int64, c *sched.Claim, _ int64, _ sched.Ending) {
	b.refund(ByClock(now), float64(c.Load().Cost))
}
