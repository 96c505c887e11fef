package throttle

import (
	"slices"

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
