package throttle

import (
	"slices"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// gatesFor lists what the claims of a lane must pass: the gates of what replies
// have taught, the lane's own limits, and then all that the engine adds to every lane.
func (e *engine) gatesFor(learned []sched.Gate, own []*limit.Gate) []sched.Gate {
	limits := slices.DeleteFunc(slices.Concat(own, e.globalLimits), func(g *limit.Gate) bool {
		return g.Algorithm == meter.Unlimited
	})
	gates := append(make([]sched.Gate, 0, len(learned)+len(limits)), learned...)
	for _, g := range limits {
		gates = append(gates, g)
	}
	if e.rateGate != nil {
		gates = append(gates, e.rateGate)
	}
	if e.store != nil && len(gates) > 0 {
		store := newStoreGate(limits, e.globalStore)
		if gates = append(gates, store); store.global != nil {
			gates = append(gates, store.global)
		}
	}
	return gates
}

// regate gives a lane other gates, and refuses the waiters that no longer fit.
func regate(now int64, ln *sched.Lane, gates []sched.Gate) {
	ln.SetGates(gates)
	for c := range ln.Waiters() {
		if h, exceeds := claimOf(c).exceeds(ln); exceeds {
			c.Refuse(now, ErrCostTooHigh, h)
		}
	}
}

// anyLimit reports whether one of the gates is a limit that passes the test.
func anyLimit(gates []sched.Gate, test func(*limit.Gate) bool) bool {
	for g := range limit.Among(gates) {
		if test(g) {
			return true
		}
	}
	return false
}

func allRested(gates []*limit.Gate, now int64) bool {
	return !slices.ContainsFunc(gates, func(g *limit.Gate) bool { return !g.Rested(now) })
}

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
		return rateHold(until)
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

// waitForToken waits for the token that the rateGate reserved.
func (c *call) waitForToken() error {
	if !c.token.OK() {
		return c.refusal(ErrCostTooHigh, rateHold(0))
	}
	return c.delay(c.token.Delay(), rateHold(0))
}
