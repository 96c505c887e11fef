package throttle

import (
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/throttle/throttle/internal/learn"
)

// FullJitter returns delays drawn evenly from above zero up to a bound that
// starts at base and doubles up to limit. It spreads clients the most.
//
// Like the other strategies here it never stops, and is not safe for concurrent
// use. A base below a microsecond counts as that, and a limit below base as base.
func FullJitter(base, limit time.Duration) backoff.BackOff {
	return newJitter(base, limit, func(j *jitter) time.Duration { return between(1, j.bounds.NextBackOff()) })
}

// EqualJitter is like [FullJitter], but each delay is at least half its bound.
func EqualJitter(base, limit time.Duration) backoff.BackOff {
	return newJitter(base, limit, func(j *jitter) time.Duration {
		bound := j.bounds.NextBackOff()
		return between(bound/2, bound)
	})
}

// DecorrelatedJitter returns delays drawn evenly from base up to three times the
// delay before, or up to limit if that is less. See [FullJitter] for the rest.
func DecorrelatedJitter(base, limit time.Duration) backoff.BackOff {
	return newJitter(base, limit, func(j *jitter) time.Duration {
		least, most := j.bounds.InitialInterval, j.bounds.MaxInterval
		// Capping the bound rather than the draw keeps late delays varied.
		j.last = between(least, min(3*max(j.last, least), most))
		return j.last
	})
}

type jitter struct {
	bounds *backoff.ExponentialBackOff
	last   time.Duration
	draw   func(*jitter) time.Duration
}

func newJitter(base, limit time.Duration, draw func(*jitter) time.Duration) *jitter {
	const longest = 1 << 61 // leaves room to triple
	base = min(max(base, time.Microsecond), longest)
	return &jitter{draw: draw, bounds: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(base),
		backoff.WithMaxInterval(min(max(limit, base), longest)),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0),
		backoff.WithMaxElapsedTime(0), // it would count time in the queue
	)}
}

func (j *jitter) NextBackOff() time.Duration { return j.draw(j) }

func (j *jitter) Reset() {
	j.bounds.Reset()
	j.last = 0
}

// jitterAbove returns a server's wait, or a little more.
func jitterAbove(floor time.Duration) time.Duration { return learn.Jitter(floor, rand.Float64()) }

func between(least, most time.Duration) time.Duration { return least + rand.N(most-least+1) }
