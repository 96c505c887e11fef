package throttle

import (
	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/meter"
)

const outerName = "rate.Limiter"

// outerGate holds calls to the limiter of WithRateLimiter. Its other users
// reserve in advance, so a call that only waited for a spare token could starve.
// One call at a time therefore reserves too, and waits for its token outside the
// queue. The rest stay in it, where priorities, pauses and limits reach them.
type outerGate struct {
	turnstile
	limiter *rate.Limiter
	next    int64 // when the token after our last one is due, if nobody else takes it
}

// due is when the limiter will have gained n tokens beyond its debt.
func (g *outerGate) due(now, n int64) int64 {
	limit, missing := g.limiter.Limit(), float64(n)-g.limiter.Tokens()
	if missing <= 0 || limit == rate.Inf || g.limiter.Burst() < 1 {
		return now
	}
	return meter.After(now, missing/max(float64(limit), 0)*1e9)
}

func (g *outerGate) holdUntil(now, until int64) hold {
	if until <= now {
		return hold{}
	}
	return hold{until: until, reason: ReasonLimit, limit: outerName}
}

// check lets a call go a little early, or a late timer would slow a small bucket.
func (g *outerGate) check(now int64, _ *claim) hold {
	return g.holdUntil(now, min(g.next, g.due(now, 1))-maxLate)
}

func (g *outerGate) earliest(now int64, c *claim, ahead load) hold {
	// The limiter's tokens are as of the present, whereas now may be a pause's end.
	return g.holdUntil(now, g.due(c.domain.engine.clock.now(), ahead.Calls+1))
}

func (g *outerGate) take(now int64, c *claim) int64 {
	c.trip.token = g.limiter.Reserve()
	g.next = g.due(now, 1)
	return 0
}

func (*outerGate) release(_ int64, c *claim, _ int64, how ending) {
	if how == unsent {
		c.trip.token.Cancel()
	}
}

// waitForOuter waits for the token that the grant reserved.
func (c *call) waitForOuter() error {
	h, now := hold{reason: ReasonLimit, limit: outerName}, c.transport.clock.now()
	if !c.trip.token.OK() {
		return c.claim.refusal(ErrCostTooHigh, h)
	}
	h.until = plus(now, c.trip.token.Delay())
	return c.pause(now, h)
}
