package throttle

import (
	"cmp"
	"slices"
	"time"
)

// The bounds of a Snapshot.
const maxSnapshotLanes, maxSnapshotLimits = 200, 32

// Snapshot says how a [Transport] stands, and why its calls wait. It holds no
// credential and no path but a provider's name for an endpoint, and marshals to JSON.
type Snapshot struct {
	At time.Time
	// Paused and ShutDown tell of [Transport.Pause] and [Transport.Shutdown], and
	// StoreDown that the store's fallback is in use.
	Paused, ShutDown, StoreDown bool

	Sent, Throttled, Retried, Refused int64 // as in [Stats]
	Revalidated, Merged               int64 // as in [Stats]
	Queued, InFlight                  int   // in all lanes, listed or not

	// Lanes has at most 200 lanes, the busiest first. Omitted counts the others.
	Lanes   []LaneState
	Omitted int
}

// LaneState is the calls of one scope that spend the same quota.
type LaneState struct {
	Provider, Scope string // as in [Event]
	// Name is the provider's name for the model, resource or endpoint, and "default"
	// if it has none. Lanes that a name does not tell apart get "#" and a hash.
	Name string

	Queued, InFlight int
	BackingOff       int // calls that wait outside the queue to be tried again

	// Reason is what holds the next call, and is empty if nothing does. Limit names
	// the limit or quota concerned. Until is when it lets go, or zero if that is not known.
	Reason Reason
	Limit  string
	Until  time.Time `json:",omitzero"`
	// DrainIn guesses when the last call that is now queued will leave, were the
	// transport not paused. It cannot foresee what other programs will spend.
	DrainIn time.Duration

	// Limits has at most 32 limits and quotas, those with least left first. Of a limit
	// that counts each endpoint or object apart, it has the instance with least left.
	Limits []LimitState
}

// LimitState is one limit or quota of a lane.
type LimitState struct {
	Name   string
	Source Source
	// Rule says how it counts, such as "sliding counter, 100 in 1m0s". Evidence says
	// why that is believed, for what is reported or inferred.
	Rule, Evidence string
	// Limit is its size, and Remaining what is left. An inferred rate has neither,
	// but PerSecond.
	Limit, Remaining int64
	PerSecond        float64 `json:",omitzero"`
	// ResetAt is when a reported quota renews, if that is still to come.
	ResetAt time.Time `json:",omitzero"`
}

// Source says where the figures of a [LimitState] come from.
type Source string

// The sources.
const (
	SourceConfigured Source = "configured" // the program's own limits
	SourcePreset     Source = "preset"     // the provider's
	SourceReported   Source = "reported"   // the server's replies state it
	SourceInferred   Source = "inferred"   // found from the server's refusals
)

// Snapshot returns the transport's state. It takes time in proportion to the number
// of lanes, so poll it rather than call it for each request.
func (t *Transport) Snapshot() Snapshot {
	s := Snapshot{
		At: time.Now(), Paused: t.paused.Load(), ShutDown: t.calls.closed(), StoreDown: t.storeDown.Load(),
		Sent: t.sent.Load(), Throttled: t.throttled.Load(), Retried: t.retried.Load(), Refused: t.refused.Load(),
		Revalidated: t.revalidated.Load(), Merged: t.merged.Load(), Lanes: []LaneState{},
	}
	t.eachShard(func(sh *engineShard) {
		now, views := t.clock.Now(), t.viewsOf(sh)
		s.Omitted += len(views)
		for _, v := range views {
			s.Queued, s.InFlight = s.Queued+v.Queued, s.InFlight+v.InFlight
		}
		slices.SortFunc(views, func(a, b *laneView) int { return busiestFirst(a.LaneState, b.LaneState) })
		demand, listed := demandOf(views), s.Lanes
		for _, v := range views[:min(len(views), maxSnapshotLanes)] {
			if len(listed) == maxSnapshotLanes && busiestFirst(v.LaneState, listed[len(listed)-1]) > 0 {
				break
			}
			s.Lanes = append(s.Lanes, v.describe(now, demand))
		}
		slices.SortFunc(s.Lanes, busiestFirst)
		s.Lanes = s.Lanes[:min(len(s.Lanes), maxSnapshotLanes)]
	})
	s.Omitted -= len(s.Lanes)
	return s
}

func busiestFirst(a, b LaneState) int {
	return cmp.Or(
		cmp.Compare(b.Queued+b.BackingOff, a.Queued+a.BackingOff), cmp.Compare(b.InFlight, a.InFlight),
		cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Name, b.Name))
}
