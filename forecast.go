package throttle

import (
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// This file guesses when queues will be empty, for snapshots and logs. No call is
// refused by it.

// demand is, for each gate, the loads of the lanes whose waiters must pass it.
type demand map[sched.Gate][]meter.Load

func demandOf(views []*laneView) demand {
	d := make(demand)
	for _, v := range views {
		for _, ln := range v.lanes {
			d.add(ln)
		}
	}
	return d
}

func (d demand) add(ln *routeLane) {
	if ln.Len() > 0 {
		for _, g := range ln.Gates() {
			d[g] = append(d[g], ln.Load())
		}
	}
}

// before is the load that passes a gate until a lane of so many calls is empty.
// Lanes take turns, so of a longer one only as many calls go.
func (d demand) before(g sched.Gate, calls int64) (sum meter.Load) {
	for _, load := range d[g] {
		share := min(float64(calls)/float64(load.Calls), 1)
		sum = sum.Plus(meter.Load{
			Calls: min(calls, load.Calls), Cost: int64(share * float64(load.Cost)), Output: int64(share * float64(load.Output)),
		})
	}
	return sum
}

// drainAt is when the last waiter of some lanes that share a quota is likely to leave.
func (d demand) drainAt(now int64, lanes ...*routeLane) int64 {
	longest := make(map[sched.Gate]*routeLane)
	for _, ln := range lanes {
		for _, g := range ln.Gates() {
			if other := longest[g]; ln.Len() > 0 && (other == nil || ln.Len() > other.Len()) {
				longest[g] = ln
			}
		}
	}
	last := now
	for g, ln := range longest {
		for head := range ln.Waiters() {
			last = max(last, forecastAt(now, g, callOf(head), d.before(g, int64(ln.Len()))))
			break
		}
	}
	return last
}

// forecastAt is when a gate will have passed a load that has the given call at its head.
func forecastAt(now int64, gate sched.Gate, head *call, load meter.Load) int64 {
	quota := head.lane.quota
	// Limits only start to drain a queue once the server lets it move.
	from := max(now, quota.stated(now).Until, head.scope.whole.learned.stated(now).Until)
	switch g := gate.(type) {
	case *scopeGate:
		return g.learned.forecast(now, load)
	case *learnGate:
		return g.forecast(now, load)
	case *limit.Gate:
		if g.Slots() {
			return quota.ForecastSlots(quota.time(from), load.Calls, g.Capacity()-g.KeptFrom(head.Priority())) - quota.time(0)
		}
		return g.Forecast(from, load, head.Priority())
	default:
		return g.Earliest(from, &head.Claim, load.Minus(head.Load())).Until
	}
}

// forecast is the learner's, in the engine's time. The gate may be nil.
func (g *learnGate) forecast(now int64, load meter.Load) int64 {
	if g == nil {
		return now
	}
	return g.Forecast(g.time(now), load) - g.time(0)
}

// forecast is when the call's lane will be empty, were it the only one.
func (c *call) forecast(now int64) int64 {
	d := make(demand)
	d.add(c.lane)
	return d.drainAt(now, c.lane)
}
