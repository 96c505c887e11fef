package throttle

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/shard"
	"github.com/throttle/throttle/quota"
)

// keyGrace is how long a key is kept after its limits have fully recovered.
const keyGrace = int64(10 * time.Second)

// keyTable is the keys of one shard of a limiter, whose lock guards it.
type keyTable struct {
	shard     *engineShard
	entries   shard.Table[entry]
	limits    []*limit.Limit               // the default
	overrides map[shard.Key][]*limit.Limit // kept even while the key is forgotten
	// only is the default if that is one limit and a key can do without a lane.
	only *limit.Limit
}

// entry is one key. Most keys have one limit and never a waiter; they are just a
// meter, which keeps millions of them small. The others have a lane instead.
type entry struct {
	meter meter.Meter
	lane  *keyLane
}

type keyLane struct {
	sched.Lane
	tenant   tenant
	own      []*limit.Gate
	lastUsed int64
}

func (k *keyLane) hasSlots() bool { return anyLimit(k.Gates(), (*limit.Gate).Slots) }

// setLimits gives the key other limits of its own.
func (k *keyLane) setLimits(now int64, limits []*limit.Limit) {
	k.own = limit.Replace(now, k.own, limits)
	k.regate(now)
}

func (k *keyLane) regate(now int64) { regate(now, &k.Lane, k.tenant.shard.engine.gatesFor(nil, k.own)) }

// idleSince reports whether the key has had nothing to remember since the given time.
func (k *keyLane) idleSince(since int64) bool {
	store := storeGateAmong(k.Gates())
	return k.Len() == 0 && k.lastUsed <= since && (store == nil || store.asking == 0) && allRested(k.own, since)
}

// withLane calls f, under its lock, with the key's lane for a call at the given time.
func (l *Limiter) withLane(now int64, key string, f func(*keyLane)) {
	hashed := shard.KeyOf(key)
	t := &l.tables[hashed.Shard()]
	t.shard.Do(func() {
		k := t.lane(hashed)
		if k.tenant.name != key {
			k.tenant.name = strings.Clone(key) // the caller's string may pin a larger one
		}
		k.lastUsed = max(k.lastUsed, now)
		f(k)
	})
}

// lane returns the key's lane, making one if need be.
func (t *keyTable) lane(key shard.Key) *keyLane {
	e := t.entries.Get(key)
	if e != nil && e.lane != nil {
		return e.lane
	}
	k := &keyLane{tenant: t.shard.newTenant()}
	if e == nil {
		e = t.entries.Add(key)
		k.own = limit.NewGates(t.limitsOf(key))
	} else {
		k.own = []*limit.Gate{{Limit: t.only, Meter: e.meter}}
	}
	k.Lane = sched.NewLane(&k.tenant.Group, t.shard.engine.gatesFor(nil, k.own))
	*e = entry{lane: k}
	return k
}

func (t *keyTable) limitsOf(key shard.Key) []*limit.Limit {
	if limits, ok := t.overrides[key]; ok {
		return limits
	}
	return t.limits
}

func (t *keyTable) setDefault(limits []*limit.Limit) {
	t.limits, t.only = limits, nil
	if e := t.shard.engine; fitsOneMeter(limits) && len(e.global) == 0 && e.store == nil {
		t.only = limits[0]
	}
}

func fitsOneMeter(limits []*limit.Limit) bool { return len(limits) == 1 && !limits[0].Slots() }

// now reads the clock, and sweeps if that is due.
func (l *Limiter) now() int64 {
	now := l.clock.Now()
	if l.sweep.Due(now) {
		l.sweepBy(&l.sweep, now, now)
	}
	return now
}

// sweepBy forgets, in the shards whose turn has come, the keys long at rest by until.
func (l *Limiter) sweepBy(schedule *shard.Schedule, now, until int64) {
	schedule.Sweep(now, func(i int) { l.tables[i].forget(until - keyGrace) })
}

// sweepReplay sweeps by a caller's time. If other calls go by the clock, a time
// in the future must not make their spending look old.
func (l *Limiter) sweepReplay(now int64) {
	switch {
	case !l.replaySweep.Due(now):
	case l.sweep.Started():
		l.sweepBy(&l.replaySweep, now, min(now, l.clock.Now()))
	default:
		l.sweepBy(&l.replaySweep, now, now)
	}
}

// forget drops the keys that have had nothing to remember since the given time.
func (t *keyTable) forget(since int64) {
	t.shard.Do(func() {
		t.entries.Sweep(func(e *entry) bool {
			if e.lane != nil {
				return e.lane.idleSince(since)
			}
			return e.meter.Rested(&t.only.Rule, since)
		})
	})
}

// SetLimits replaces the limits of every key that has none of its own. What was
// spent stays spent under a new limit of the same name, or under an unnamed one
// in place of an unnamed one. Waiters are rescheduled, or refused if they can no
// longer start in time. It takes time in proportion to the number of keys.
//
// In a store, a limit with another period or algorithm starts afresh.
func (l *Limiter) SetLimits(limits ...quota.Limit) error {
	next, err := limit.New(limits, limit.Use{})
	if err == nil && len(next)+len(l.global) == 0 {
		err = errors.New("no limit given; quota.Unlimited lifts them all")
	}
	if err != nil {
		return fmt.Errorf("throttle: SetLimits: %w", err)
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	// Tables that share a lock change together, so that their keys take turns.
	l.eachShard(func(s *engineShard) {
		now := l.clock.Now()
		for i := range l.tables {
			if t := &l.tables[i]; t.shard == s {
				t.changeDefault(now, next)
			}
		}
	})
	return nil
}

func (t *keyTable) changeDefault(now int64, next []*limit.Limit) {
	for key, e := range t.entries.All() {
		switch _, overridden := t.overrides[key]; {
		case overridden:
		case e.lane != nil || !fitsOneMeter(next):
			t.lane(key).setLimits(now, next)
		case t.only.Name == next[0].Name:
			e.meter.Convert(&t.only.Rule, &next[0].Rule, now)
		default:
			e.meter = meter.Meter{}
		}
	}
	t.setDefault(next)
}

// SetKeyLimits gives one key limits of its own in place of the default, or with
// none the default again. They are kept until then, however idle the key. The
// change is as for [Limiter.SetLimits].
func (l *Limiter) SetKeyLimits(key string, limits ...quota.Limit) error {
	next, err := limit.New(limits, limit.Use{})
	if err != nil {
		return fmt.Errorf("throttle: SetKeyLimits: %w", err)
	}
	hashed := shard.KeyOf(key)
	t := &l.tables[hashed.Shard()]
	t.shard.DoNow(func(now int64) {
		if t.overrides == nil {
			t.overrides = make(map[shard.Key][]*limit.Limit)
		}
		if t.overrides[hashed] = next; len(next) == 0 {
			delete(t.overrides, hashed)
		}
		if t.entries.Get(hashed) != nil {
			t.lane(hashed).setLimits(now, t.limitsOf(hashed))
		}
	})
	return nil
}

// SetGlobalLimits replaces the limits across all keys, as [Limiter.SetLimits]
// does the others. The limiter must have been made with [WithGlobalLimits], if
// only with quota.Unlimited.
func (l *Limiter) SetGlobalLimits(limits ...quota.Limit) error {
	next, err := limit.New(limits, limit.Use{Global: true})
	if err == nil && len(l.global) == 0 {
		err = errors.New("the limiter was made without WithGlobalLimits")
	}
	if err != nil {
		return fmt.Errorf("throttle: SetGlobalLimits: %w", err)
	}
	// Under global limits there is one lock, and every key has a lane.
	l.shards[0].DoNow(func(now int64) {
		l.globalLimits, l.globalStore = limit.Replace(now, l.globalLimits, next), new(storeGate)
		for i := range l.tables {
			for _, e := range l.tables[i].entries.All() {
				e.lane.regate(now)
			}
		}
	})
	return nil
}
