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
