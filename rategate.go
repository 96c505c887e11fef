package throttle

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// rateRecheck is how often a wait looks whether the limiter has been raised, which
// it has no way to announce.
const rateRecheck = 500 * time.Millisecond

// rateGate holds a transport's calls to the limiter of WithRateLimiter. Its other
// users reserve in advance, so a call that only waited for a spare token could
// starve. One call at a time therefore reserves too, and waits for its token outside
// the queue. The rest stay in it, where priorities, pauses and limits reach them.
type rateGate struct {
	sched.GateState
	limiter *rate.Limiter
	next    int64 // when the token after our last one is due, if nobody else takes it
}

func rateHold(until int64) meter.Hold {
	return meter.Hold{Until: until, Reason: meter.ReasonLimit, Limit: "rate.Limiter"}
}

// due is when the limiter will have gained n tokens beyond its debt.
func (g *rateGate) due(now, n int64) int64 {
	perSecond, missing := g.limiter.Limit(), float64(n)-g.limiter.Tokens()
	if missing <= 0 || perSecond == rate.Inf || g.limiter.Burst() < 1 {
		return now
	}
	return meter.After(now, missing/max(float64(perSecond), 0)*1e9)
}

// Check lets a call go a little early, or a late timer would slow a small bucket.
func (g *rateGate) Check(now int64, _ *sched.Claim) meter.Hold {
	if until := min(g.next, g.due(now, 1)) - sched.MaxLate; until > now {
		h := rateHold(min(until, now+int64(rateRecheck)))
		h.Guess = h.Until < until
		return h
	}
	return meter.Hold{}
}

func (g *rateGate) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	// The limiter's tokens are as of the present, whereas now may be a pause's end.
	if until := g.due(callOf(c).transport.clock.Now(), ahead.Calls+1); until > now {
		return rateHold(until)
	}
	return meter.Hold{}
}

func (g *rateGate) Take(now int64, c *sched.Claim) int64 {
	callOf(c).token = g.limiter.Reserve()
	g.next = g.due(now, 1)
	return 0
}

func (*rateGate) Release(_ int64, c *sched.Claim, _ int64, how sched.Ending) {
	if how == sched.Unused {
		callOf(c).token.Cancel()
	}
}

func (g *rateGate) limitState() LimitState {
	state := LimitState{Name: rateHold(0).Limit, Source: SourceConfigured, Rule: "unlimited"}
	if perSecond := g.limiter.Limit(); perSecond < rate.Inf {
		state.Limit, state.Remaining = int64(g.limiter.Burst()), int64(max(g.limiter.Tokens(), 0))
		state.Rule = fmt.Sprintf("%.3g calls a second", perSecond)
	}
	return state
}

// waitForToken waits for the token that the rateGate reserved.
func (c *call) waitForToken() error {
	if !c.token.OK() {
		return c.refusal(ErrCostTooHigh, rateHold(0))
	}
	if c.token.Delay() <= rateRecheck {
		return c.delay(c.token.Delay(), rateHold(0))
	}
	if err := c.delayUnlessRaised(); err != nil || c.token.Delay() == 0 {
		return err
	}
	if fresh := c.transport.rateGate.limiter.Reserve(); fresh.Delay() < c.token.Delay() {
		c.token = fresh
	} else {
		fresh.Cancel()
	}
	return c.waitForToken()
}

// delayUnlessRaised waits until the token is due, or the limiter's rate is raised.
func (c *call) delayUnlessRaised() error {
	limiter := c.transport.rateGate.limiter
	was, done := limiter.Limit(), make(chan struct{})
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer close(done)
	watcher.Go(func() {
		for tick := time.Tick(rateRecheck); ; {
			select {
			case <-done:
				return
			case <-tick:
				if limiter.Limit() > was {
					c.locked(c.EndSleep)
				}
			}
		}
	})
	return c.delay(c.token.Delay(), rateHold(0))
}
