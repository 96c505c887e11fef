package throttle

import (
	"cmp"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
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

// laneView is a lane as users see it: all the scheduler's lanes that share a quota.
// It is valid under the lock that it was made under.
type laneView struct {
	LaneState
	scope  *scope
	quota  *learnGate
	lanes  []*routeLane
	asleep meter.Hold // of the sleeper that wakes first
}

// viewsOf returns the lanes under one lock, with their names and counts.
func (t *Transport) viewsOf(sh *engineShard) (views []*laneView) {
	byQuota := make(map[*learnGate]*laneView)
	for s := range t.scopesOf(sh) {
		for _, ln := range s.lanes.All() {
			g := ln.quota
			if ln.calls == 0 && g.group != nil && !slices.Contains(s.routes.Groups(), g.group) {
				continue // its routes have joined another quota
			}
			v := byQuota[g]
			if v == nil {
				v = &laneView{scope: s, quota: g}
				v.LaneState = LaneState{Provider: s.provider, Scope: s.name, Name: g.laneName(), InFlight: int(g.InFlight())}
				byQuota[g], views = v, append(views, v)
			}
			v.lanes, v.Queued = append(v.lanes, ln), v.Queued+ln.Len()
		}
	}
	for sleeper := range sh.Sleepers() {
		if sleeper.StandsBy() {
			continue // the call that it is merged with is counted
		}
		v := byQuota[callOf(sleeper).lane.quota]
		if sleeper.Granted() { // and waiting for its token from WithRateLimiter
			v.Queued, v.InFlight = v.Queued+1, v.InFlight-1
		} else {
			v.BackingOff++
		}
		if !v.asleep.Holds() || sleeper.Hold().Until < v.asleep.Until {
			v.asleep = sleeper.Hold()
		}
	}
	return views
}

// describe completes the view.
func (v *laneView) describe(now int64, d demand) LaneState {
	state, h := v.LaneState, v.hold(now)
	state.Reason, state.Limit = reasonOf(h), h.Limit
	onOthers := h.Reason == meter.ReasonSlots || h.Reason == meter.ReasonProbe || h.Reason == meter.ReasonTurn
	if h.Until > now && h.Until < meter.Horizon && !onOthers {
		state.Until = v.quota.clock.Time(h.Until)
	}
	if v.Queued > 0 {
		state.DrainIn = max(time.Duration(d.drainAt(now, v.lanes...)-now), state.Until.Sub(v.quota.clock.Time(now)), 0)
	}
	state.Limits = slices.Concat(v.knownLimits(now), v.quota.learnedLimits(now), v.scope.whole.learned.learnedLimits(now))
	slices.SortFunc(state.Limits, func(a, b LimitState) int {
		return cmp.Or(cmp.Compare(a.shareLeft(), b.shareLeft()), cmp.Compare(a.Name, b.Name))
	})
	state.Limits = state.Limits[:min(len(state.Limits), maxSnapshotLimits)]
	return state
}

func (l LimitState) shareLeft() float64 { return float64(l.Remaining) / float64(max(l.Limit, 1)) }

// hold is what holds the longest queue, or else what a call would meet now.
func (v *laneView) hold(now int64) meter.Hold {
	if v.scope.transport.paused.Load() {
		return stopped
	}
	longest := slices.MaxFunc(v.lanes, func(a, b *routeLane) int { return cmp.Or(a.Len()-b.Len(), cmp.Compare(a.lastUsed, b.lastUsed)) })
	for head := range longest.Waiters() {
		return head.Hold()
	}
	h := meter.Longer(v.quota.stated(now), v.scope.whole.learned.stated(now))
	for g := range limit.Among(longest.Gates()) {
		h = meter.Longer(h, g.NextCall(now))
	}
	return meter.Longer(h, v.asleep)
}

// knownLimits lists the configured and preset limits.
func (v *laneView) knownLimits(now int64) (states []LimitState) {
	left := make(map[*limit.Limit]int64)
	for _, ln := range v.lanes {
		for g := range limit.Among(ln.Gates()) {
			if least, seen := left[g.Limit]; !seen || g.Spare(now) < least {
				left[g.Limit] = g.Spare(now)
			}
		}
	}
	for l, remaining := range left {
		rule := quota.Limit(meter.Seal(l.Rule)).Named("").String()
		state := LimitState{Name: l.Label, Source: SourceConfigured, Rule: rule, Limit: l.Capacity(), Remaining: remaining}
		if l.Preset {
			state.Source = SourcePreset
		}
		states = append(states, state)
	}
	if g := v.scope.transport.rateGate; g != nil {
		states = append(states, g.limitState())
	}
	return states
}

// learnedLimits lists what is reported or inferred. The gate may be nil.
func (g *learnGate) learnedLimits(now int64) (states []LimitState) {
	if g == nil {
		return nil
	}
	now = g.time(now)
	quotas := make(map[string]learn.Quota)
	g.Quotas(now, func(q learn.Quota) { quotas[q.Name] = q })
	for _, b := range g.Beliefs(now) {
		state := LimitState{Name: g.label(b.Name), Source: SourceInferred, Rule: b.What, Evidence: b.Why}
		switch q := quotas[b.Name]; b.Kind {
		case learn.KindQuota:
			state.Source, state.Limit, state.Remaining = SourceReported, q.Limit, q.Remaining
			if q.ResetAt > now {
				state.ResetAt = g.clock.Time(q.ResetAt - g.time(0))
			}
		case learn.KindRate:
			state.PerSecond = b.Value
		case learn.KindCap:
			state.Limit, state.Remaining = int64(b.Value), max(int64(b.Value)-g.InFlight(), 0)
		default:
			continue
		}
		states = append(states, state)
	}
	if slots := g.ReportedSlots(); slots > 0 {
		states = append(states, LimitState{
			Name: g.label(""), Source: SourceReported, Rule: quota.Concurrency(clampInt(slots)).String(),
			Evidence: "its headers say so", Limit: slots, Remaining: max(slots-g.InFlight(), 0),
		})
	}
	return states
}
