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

	inFlight int64  // what is charged at its end, and so is not yet in the meter
	fleet    *fleet // nil without a store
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
				old[j].Convert(now, l)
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

// Convert puts another limit in place of the gate's. What was spent stays spent.
func (g *Gate) Convert(now int64, to *Limit) {
	g.Meter.Convert(&g.Rule, &to.Rule, now)
	if g.fleet != nil {
		g.fleet.divided.Convert(&g.Rule, &to.Rule, now)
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

// NextCall returns what would hold a call of cost 1.
func (g *Gate) NextCall(now int64) meter.Hold {
	return g.hold(now, g.Meter.ReadyAt(&g.Rule, now, g.inFlight, 1+g.KeptFrom(sched.Normal)))
}

// Forecast returns when the last of a load is likely to pass a limit with a period.
func (g *Gate) Forecast(now int64, load meter.Load, p sched.Priority) int64 {
	kept := g.KeptFrom(p)
	others := max(g.fleetSpent(now)-(g.Capacity()-g.Remaining(now)), 0) // processes have spent
	units := g.Units(load) + max(g.inFlight, others) + kept
	if short := units - g.Remaining(now); short > 0 && g.Algorithm != meter.TokenBucket {
		units += kept * ((short - 1) / (g.Capacity() - kept)) // each further window keeps its share too
	}
	return g.Meter.ReadyAt(&g.Rule, now, max(units-1, 0), 1)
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

// A mark is the meter's, or else one of these. It records how a claim was charged,
// because the limit may be replaced before the claim is released.
const (
	slotMark     = -1 // it holds a slot
	openSlotMark = -2 // and that until its body is closed
	atEndMark    = -3 // less the units that are to be charged at its end
)

// Take implements sched.Gate.
func (g *Gate) Take(now int64, c *sched.Claim) int64 {
	n := g.Units(c.Load())
	if g.chargedAtEnd() {
		g.inFlight += n
		return atEndMark - n
	}
	if g.Algorithm == meter.TokenBucket && c.Due() < now {
		// Were a late timer charged, a small bucket would never reach its rate.
		now = min(now, g.Meter.ReadyAt(&g.Rule, c.Due(), 0, n))
	}
	switch g.Meter.Take(&g.Rule, now, n); {
	case !g.Slots():
		return g.Meter.Mark(&g.Rule)
	case g.UntilClose:
		return openSlotMark
	default:
		return slotMark
	}
}

// Release implements sched.Gate.
func (g *Gate) Release(now int64, c *sched.Claim, mark int64, how sched.Ending) {
	switch {
	case !endsAt(how, mark == openSlotMark):
	case mark <= atEndMark:
		n := atEndMark - mark
		if g.inFlight -= n; how != sched.Unused && !g.Slots() {
			g.Meter.Take(&g.Rule, now, n)
		}
	case mark < 0 && g.Slots(), mark >= 0 && !g.Slots() && how == sched.Unused:
		g.Meter.Refund(&g.Rule, now, mark, g.Units(c.Load()))
	}
}

// endsAt picks one of the two releases of a claim that was left open.
func endsAt(how sched.Ending, untilClose bool) bool {
	if untilClose {
		return how != sched.Open
	}
	return how != sched.Closed
}

// Remaining returns how many units fit now, but for those that are charged at their end.
func (g *Gate) Remaining(now int64) int64 { return g.Meter.Remaining(&g.Rule, now) }

// Spare returns how many units are left, as far as this process knows.
func (g *Gate) Spare(now int64) int64 {
	return max(min(g.Remaining(now)-g.inFlight, g.Capacity()-g.fleetSpent(now)), 0)
}

// Rested reports whether forgetting the gate would change no decision from now on.
func (g *Gate) Rested(now int64) bool {
	return g.inFlight == 0 && g.Meter.Rested(&g.Rule, now) &&
		(g.fleet == nil || g.fleet.divided.Rested(&g.Rule, now) && g.fleetSpent(now) == 0)
}
