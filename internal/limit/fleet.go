package limit

import (
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// fleet is what a gate keeps in order to go on alone when its store is down.
type fleet struct {
	// What the store last said that all processes had spent, and when.
	spent, spentAt int64
	// divided is what has gone of the limit, with each call of an outage counted
	// once for every replica.
	divided meter.Meter
	down    bool
}

// NoteStore takes in that the store is up. Remaining is what it has left of this
// limit, or negative if it did not say.
func (g *Gate) NoteStore(now, remaining int64) {
	if g.fleet == nil {
		g.fleet = new(fleet)
	}
	if g.fleet.down = false; remaining >= 0 && !g.Slots() {
		g.fleet.spent, g.fleet.spentAt = max(g.Capacity()-remaining, 0), now
	}
}

// fleetSpent is how much of what the store last reported still counts.
func (g *Gate) fleetSpent(now int64) int64 {
	if g.fleet == nil || g.fleet.spent == 0 || g.Slots() {
		return 0
	}
	var m meter.Meter
	m.Take(&g.Rule, g.fleet.spentAt, g.fleet.spent)
	return g.Capacity() - m.Remaining(&g.Rule, now)
}

// beginOutage starts the divided meter from what was spent before c. The store's
// last word may be old, so the others are also taken to have spent as much as we did.
func (g *Gate) beginOutage(now int64, c *sched.Claim, replicas int64) {
	f := g.fleet
	if f.down = true; g.Slots() {
		return
	}
	own := g.Capacity() - g.Remaining(now) + g.inFlight - g.Units(c.Load())
	spent := min(max(g.fleetSpent(now), own*replicas), g.Capacity())
	if missing := spent - (g.Capacity() - f.divided.Remaining(&g.Rule, now)); missing > 0 {
		f.divided.Take(&g.Rule, now, missing)
	}
}

// CheckShare says what holds c, which the gate has granted, if so many processes
// divide the limit evenly.
func (g *Gate) CheckShare(now int64, c *sched.Claim, replicas int64) meter.Hold {
	if g.fleet == nil {
		g.fleet = &fleet{down: true} // the store was never up
	} else if !g.fleet.down {
		g.beginOutage(now, c, replicas)
	}
	need := min(g.Units(c.Load())*replicas+g.KeptFrom(c.Priority()), g.Capacity())
	return g.hold(now, g.fleet.divided.ReadyAt(&g.Rule, now, 0, need))
}

// TakeShare charges c to the share, after CheckShare.
func (g *Gate) TakeShare(now int64, c *sched.Claim, replicas int64) {
	g.fleet.divided.Take(&g.Rule, now, g.Units(c.Load())*replicas)
}

// ReleaseShare frees the slot that TakeShare took, if it took one.
func (g *Gate) ReleaseShare(now int64, c *sched.Claim, replicas int64, how sched.Ending) {
	if g.Slots() && endsAt(how, g.UntilClose) {
		g.fleet.divided.Refund(&g.Rule, now, 0, g.Units(c.Load())*replicas)
	}
}
