package throttle

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/shard"
	"github.com/throttle/throttle/quota"
)

// keyGrace is how long a key is kept after its limits have fully recovered.
const keyGrace = int64(10 * time.Second)

// keys is one shard of a limiter.
type keys struct {
	domain    *domain
	entries   shard.Table[entry]
	limits    []*limit               // the default
	overrides map[shard.Key][]*limit // kept even while the key is forgotten
	// only is the default if that is one limit and a key can do without a lane.
	only *limit
}

// entry is one key. Most keys have one limit and never a waiter; they are just a
// meter, which keeps millions of them small. The others have a lane instead.
type entry struct {
	meter meter.Meter
	lane  *keyLane
}

type keyLane struct {
	lane
	owner    owner
	own      []*limitGate
	lastUsed int64
}

// lock returns the key's shard, locked.
func (l *Limiter) lock(key shard.Key) *keys {
	s := &l.shards[key.Shard()]
	s.domain.Lock()
	return s
}

func (s *keys) setDefault(limits []*limit) {
	s.limits, s.only = limits, nil
	e := s.domain.engine
	if len(limits) == 1 && limits[0].Algorithm != meter.Concurrency && len(e.global) == 0 && e.store == nil {
		s.only = limits[0]
	}
}

// glance is the decision for a key that is only a meter. For other keys, and for
// costs that are an error, its limit is nil.
type glance struct {
	limit      *limit
	wait, left int64
}

// glance spends the cost if there is room. A call that waits is not yet refused.
func (l *Limiter) glance(now int64, key shard.Key, cost int, p Priority, waits bool) (g glance) {
	s := l.lock(key)
	e, only, amount := s.entries.Get(key), s.only, load{Calls: 1, Cost: max(int64(cost), 1)}
	if e == nil && s.overrides[key] != nil || e != nil && e.lane != nil || only == nil || cost < 0 || !only.fits(amount, p) {
		s.domain.Unlock()
		return g
	}
	n := only.charge(amount)
	switch {
	case cost > 0 && e == nil:
		e = s.entries.Add(key)
	case e == nil:
		e = &entry{}
	}
	g.limit = only
	g.wait, g.left = e.meter.Try(&only.Rule, now, n+only.headroom(p), min(n, int64(cost)))
	if g.wait == 0 || !waits {
		s.domain.count(cost, g.wait == 0)
	}
	s.domain.Unlock()
	return g
}

// expand returns the key's lane, making one if need be.
func (l *Limiter) expand(s *keys, key shard.Key) *keyLane {
	e := s.entries.Get(key)
	if e != nil && e.lane != nil {
		return e.lane
	}
	k := new(keyLane)
	k.lane = lane{domain: s.domain, owner: &k.owner}
	if e == nil {
		e = s.entries.Add(key)
		k.own = regate(0, nil, s.limitsOf(key))
	} else {
		k.own = []*limitGate{{limit: s.only, meter: e.meter}}
	}
	k.plan = l.planFor(k)
	*e = entry{lane: k}
	return k
}

// lockLane returns the key's lane for a call at the given time, with its domain locked.
func (l *Limiter) lockLane(now int64, key string) *keyLane {
	hashed := shard.KeyOf(key)
	k := l.expand(l.lock(hashed), hashed)
	if k.owner.name != key {
		k.owner.name = strings.Clone(key) // the caller's string may pin a larger one
	}
	k.lastUsed = max(k.lastUsed, now)
	return k
}

func (s *keys) limitsOf(key shard.Key) []*limit {
	if limits, ok := s.overrides[key]; ok {
		return limits
	}
	return s.limits
}

func (l *Limiter) planFor(k *keyLane) *plan {
	return newPlan(&l.engine, nil, slices.Concat(k.own, l.globalGates))
}

// now reads the clock, and sweeps if that is due.
func (l *Limiter) now() int64 {
	now := l.clock.now()
	if l.sweep.Due(now) {
		l.sweepBy(&l.sweep, now, now)
	}
	return now
}

// sweepBy forgets, in the shards whose turn has come, the keys long at rest by until.
func (l *Limiter) sweepBy(schedule *shard.Schedule, now, until int64) {
	schedule.Sweep(now, func(i int) { l.shards[i].forget(until - keyGrace) })
}

// sweepReplay sweeps by a caller's time. If other calls go by the clock, a time
// in the future must not make their spending look old.
func (l *Limiter) sweepReplay(now int64) {
	switch {
	case !l.replaySweep.Due(now):
	case l.sweep.Started():
		l.sweepBy(&l.replaySweep, now, min(now, l.clock.now()))
	default:
		l.sweepBy(&l.replaySweep, now, now)
	}
}

// forget drops the keys that have had nothing to remember since the given time.
func (s *keys) forget(since int64) {
	s.domain.Lock()
	defer s.domain.Unlock()
	s.entries.Sweep(func(e *entry) bool {
		k := e.lane
		if k == nil {
			return e.meter.Rested(&s.only.Rule, since)
		}
		return k.size == 0 && k.lastUsed <= since && (k.plan.store == nil || k.plan.store.asking == 0) &&
			!slices.ContainsFunc(k.own, func(g *limitGate) bool { return !g.rested(since) })
	})
}

// SetLimits replaces the limits of every key that has none of its own. What was
// spent stays spent under a new limit of the same name, or under an unnamed one
// in place of an unnamed one. Waiters are rescheduled, or refused if they can no
// longer start in time. It takes time in proportion to the number of keys.
//
// In a store, a limit with another period or algorithm starts afresh.
func (l *Limiter) SetLimits(limits ...quota.Limit) error {
	next, err := newLimits(limits, false)
	if err == nil && len(next)+len(l.global) == 0 {
		err = errors.New("no limit given; quota.Unlimited lifts them all")
	}
	if err != nil {
		return fmt.Errorf("throttle: SetLimits: %w", err)
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	l.eachDomain(func(d *domain) {
		now := l.clock.now()
		var changed []*keyLane
		for i := range l.shards {
			if s := &l.shards[i]; s.domain == d {
				changed = append(changed, l.changeDefault(now, s, next)...)
			}
		}
		l.reschedule(now, d, changed...)
	})
	return nil
}

// changeDefault returns the lanes that need rescheduling.
func (l *Limiter) changeDefault(now int64, s *keys, next []*limit) (changed []*keyLane) {
	old := s.only
	stayCompact := len(next) == 1 && next[0].Algorithm != meter.Concurrency
	for key, e := range s.entries.All() {
		if _, overridden := s.overrides[key]; overridden {
			continue
		}
		switch {
		case e.lane != nil || !stayCompact:
			k := l.expand(s, key)
			k.own, changed = regate(now, k.own, next), append(changed, k)
		case old.Name == next[0].Name:
			e.meter.Convert(&old.Rule, &next[0].Rule, now)
		default:
			e.meter = meter.Meter{}
		}
	}
	s.setDefault(next)
	return changed
}

// SetKeyLimits gives one key limits of its own in place of the default, or with
// none the default again. They are kept until then, however idle the key. The
// change is as for [Limiter.SetLimits].
func (l *Limiter) SetKeyLimits(key string, limits ...quota.Limit) error {
	next, err := newLimits(limits, false)
	if err != nil {
		return fmt.Errorf("throttle: SetKeyLimits: %w", err)
	}
	hashed := shard.KeyOf(key)
	s := l.lock(hashed)
	defer s.domain.Unlock()
	if len(next) == 0 {
		delete(s.overrides, hashed)
	} else {
		if s.overrides == nil {
			s.overrides = make(map[shard.Key][]*limit)
		}
		s.overrides[hashed] = next
	}
	if s.entries.Get(hashed) != nil {
		now, k := l.clock.now(), l.expand(s, hashed)
		k.own = regate(now, k.own, s.limitsOf(hashed))
		l.reschedule(now, s.domain, k)
	}
	return nil
}

// SetGlobalLimits replaces the limits across all keys, as [Limiter.SetLimits]
// does the others. The limiter must have been made with [WithGlobalLimits], if
// only with quota.Unlimited.
func (l *Limiter) SetGlobalLimits(limits ...quota.Limit) error {
	next, err := newLimits(limits, true)
	if err == nil && len(l.global) == 0 {
		err = errors.New("the limiter was made without WithGlobalLimits")
	}
	if err != nil {
		return fmt.Errorf("throttle: SetGlobalLimits: %w", err)
	}
	d := l.domains[0]
	d.Lock()
	defer d.Unlock()
	now := l.clock.now()
	l.globalGates, l.globalStore = regate(now, l.globalGates, next), new(storeGate)
	var all []*keyLane
	for i := range l.shards {
		for _, e := range l.shards[i].entries.All() {
			all = append(all, e.lane)
		}
	}
	l.reschedule(now, d, all...)
	return nil
}

// reschedule brings lanes up to date with their changed limits.
func (l *Limiter) reschedule(now int64, d *domain, lanes ...*keyLane) {
	for _, k := range lanes {
		k.replan(now, l.planFor(k))
	}
	lanes = slices.DeleteFunc(lanes, func(k *keyLane) bool { return k.size == 0 })
	// All stand in line before any is served, at a gate that they share if there
	// is one, so that they take turns.
	start := new(turnstile)
	if i := slices.IndexFunc(l.globalGates, func(g *limitGate) bool { return g.Algorithm != meter.Unlimited }); i >= 0 {
		start = l.globalGates[i].stile()
	}
	for _, k := range lanes {
		k.stand(now, start)
	}
	d.touch(start.line)
	d.serve(now)
	for _, k := range lanes {
		k.review(now, true)
	}
}

func (k *keyLane) hasSlots() bool {
	return slices.ContainsFunc(k.plan.limits, func(g *limitGate) bool { return g.Algorithm == meter.Concurrency })
}
