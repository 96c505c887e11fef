package limit

import (
	"iter"
	"slices"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// Gate is one instance of a limit, with what was spent of it.
type Gate struct {
	sched.GateState
	*Limit
	Key   string // which instance it is: an endpoint, a channel
	Meter meter.Meter

	inFlight int64        // what is charged at its end, and so is not yet in the meter
	divided  *meter.Meter // what went while a store was down, times the replicas
}

// NewGates returns a gate for each limit.
func NewGates(limits []*Limit) []*Gate { return Replace(0, nil, limits) }

// Replace returns a gate for each limit. Where a limit succeeds that of an old
// gate it gets that gate, so what was spent stays spent and held slots stay held.
func Replace(now int64, old []*Gate, limits []*Limit) []*Gate {
	old = slices.Clone(old)
	gates := make([]*Gate, len(limits))
	for _, succeeds := range []func(l, m *Limit) bool{(*Limit).sameKind, (*Limit).sameName} {
		for i, l := range limits {
			j := slices.IndexFunc(old, func(g *Gate) bool { return succeeds(l, g.Limit) })
			if gates[i] == nil && j >= 0 {
				old[j].convert(now, l)
				gates[i] = old[j]
				old = slices.Delete(old, j, j+1)
			}
		}
	}
	for i, l := range limits {
		if gates[i] == nil {
			gates[i] = &Gate{Limit: l}
		}
	}
	return gates
}

func (g *Gate) convert(now int64, to *Limit) {
	g.Meter.Convert(&g.Rule, &to.Rule, now)
	if g.divided != nil {
		g.divided.Convert(&g.Rule, &to.Rule, now)
	}
	g.Limit = to
}

// Among yields the gates that are limits.
func Among(gates []sched.Gate) iter.Seq[*Gate] {
	return func(yield func(*Gate) bool) {
		for _, g := range gates {
			if l, ok := g.(*Gate); ok && !yield(l) {
				return
			}
		}
	}
}

// Check implements sched.Gate.
func (g *Gate) Check(now int64, c *sched.Claim) meter.Hold {
	need := min(g.Units(c.Load())+g.KeptFrom(c.Priority()), g.Capacity())
	return g.hold(now, g.Meter.ReadyAt(&g.Rule, now, g.inFlight, need))
}

// Earliest implements sched.Gate.
func (g *Gate) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	need := g.Units(c.Load()) + g.KeptFrom(c.Priority())
	return g.hold(now, g.Meter.ReadyAt(&g.Rule, now, g.inFlight+g.Units(ahead), need))
}

func (g *Gate) hold(now, ready int64) meter.Hold {
	switch {
	case ready <= now:
		return meter.Hold{}
	case g.Slots():
		return meter.Hold{Until: meter.Never, Reason: meter.ReasonSlots, Limit: g.Label, Guess: true}
	default:
		return meter.Hold{Until: ready, Reason: meter.ReasonLimit, Limit: g.Label}
	}
}

// Take implements sched.Gate.
func (g *Gate) Take(now int64, c *sched.Claim) int64 {
	n := g.Units(c.Load())
	if g.chargedAtEnd() {
		g.inFlight += n
		return 0
	}
	if g.Algorithm == meter.TokenBucket && c.Due() < now {
		// Were a late timer charged, a small bucket would never reach its rate.
		now = min(now, g.Meter.ReadyAt(&g.Rule, c.Due(), 0, n))
	}
	g.Meter.Take(&g.Rule, now, n)
	return g.Meter.Mark(&g.Rule)
}

// Release implements sched.Gate.
func (g *Gate) Release(now int64, c *sched.Claim, mark int64, how sched.Ending) {
	switch n := g.Units(c.Load()); {
	case !g.endsAt(how):
	case g.chargedAtEnd():
		g.inFlight -= n
		if how != sched.Unused {
			g.Meter.Take(&g.Rule, now, n)
		}
	case how == sched.Unused, g.Slots():
		g.Meter.Refund(&g.Rule, now, mark, n)
	}
}

// endsAt picks the limit's own of the two releases of a claim that was left open.
func (g *Gate) endsAt(how sched.Ending) bool {
	if g.UntilClose {
		return how != sched.Open
	}
	return how != sched.Closed
}

// Remaining returns how many units fit now.
func (g *Gate) Remaining(now int64) int64 { return g.Meter.Remaining(&g.Rule, now) }

// Rested reports whether forgetting the gate would change no decision from now on.
func (g *Gate) Rested(now int64) bool {
	return g.inFlight == 0 && g.Meter.Rested(&g.Rule, now) && (g.divided == nil || g.divided.Rested(&g.Rule, now))
}

// CheckShare says what holds c if so many processes divide the limit evenly. A
// process's share is counted apart from the limit itself.
func (g *Gate) CheckShare(now int64, c *sched.Claim, replicas int64) meter.Hold {
	if g.divided == nil {
		g.divided = new(meter.Meter)
	}
	need := min(g.Units(c.Load())*replicas+g.KeptFrom(c.Priority()), g.Capacity())
	return g.hold(now, g.divided.ReadyAt(&g.Rule, now, 0, need))
}

// TakeShare charges c to the share, after CheckShare.
func (g *Gate) TakeShare(now int64, c *sched.Claim, replicas int64) {
	g.divided.Take(&g.Rule, now, g.Units(c.Load())*replicas)
}

// ReleaseShare frees the slot that TakeShare took, if it took one.
func (g *Gate) ReleaseShare(now int64, c *sched.Claim, replicas int64, how sched.Ending) {
	if g.Slots() && g.endsAt(how) {
		g.divided.Refund(&g.Rule, now, 0, g.Units(c.Load())*replicas)
	}
}
