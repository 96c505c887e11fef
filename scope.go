package throttle

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/internal/label"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/routes"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/shard"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// scopeGrace is how long scopes and lanes are kept after their last call.
const scopeGrace = int64(5 * time.Minute)

// scope is all that a transport knows about one owner of quota.
type scope struct {
	tenant
	transport *Transport
	api       *api
	storeKey  string

	lanes   shard.Map[shard.Key, *routeLane]
	limits  shard.Map[shard.Key, *routeLimit]
	quotas  shard.Map[quotaID, *learnGate]
	always  []*limit.Gate
	whole   scopeGate
	aliases map[string]string   // Route.Endpoint to Verdict.Quota
	routes  *routes.Table       // for an API without routes of its own
	merges  map[etag.Key]*merge // that calls can join, by their requests' identity
	budget  retryBudget
	parser  quota.Parser // used without the lock
}

// routeLane is the lane of the requests that draw on the same limits and quota.
type routeLane struct {
	sched.Lane
	quota     *learnGate
	storeName string // the quota's, when the lane was made
	limits    []*routeLimit
	calls     int // under way: waiting, in flight or between attempts
	lastUsed  int64
}

// routeLimit is one instance of a limit that routes draw on.
type routeLimit struct {
	limit.Gate
	lanes int32 // that draw on it
	// superseded is set for a preset's guess once replies report the real quota.
	superseded bool
}

// scopeGate holds all of a scope's calls to what refusals that concern every call
// have taught. One call that went through teaches it nothing, so a scope that has
// made no other does not keep its learner, which is a quarter of its memory.
type scopeGate struct {
	sched.GateState
	transport *Transport
	learned   *learnGate // or nil
	repeated  bool       // the scope has made more than one call
	called    bool
}

func (g *scopeGate) time(now int64) int64 { return now + g.transport.clock.Slept.Load() }

func (g *scopeGate) Check(now int64, c *sched.Claim) meter.Hold {
	if g.transport.paused.Load() {
		return stopped
	}
	if g.learned == nil {
		return meter.Hold{}
	}
	return g.learned.Check(now, c)
}

func (g *scopeGate) Earliest(now int64, c *sched.Claim, ahead meter.Load) meter.Hold {
	if g.learned == nil {
		return meter.Hold{}
	}
	return g.learned.Earliest(now, c, ahead)
}

func (g *scopeGate) Take(now int64, c *sched.Claim) int64 {
	if t := g.transport; g.learned == nil {
		g.learned = &learnGate{Learner: new(learn.New(&t.learning)), clock: &t.clock, whole: true}
	}
	g.repeated, g.called = g.called, true
	return g.learned.Take(now, c)
}

func (g *scopeGate) Release(now int64, c *sched.Claim, mark int64, how sched.Ending) {
	if g.learned != nil {
		g.learned.Release(now, c, mark, how)
	}
}

// Finish is the learner's.
func (g *scopeGate) Finish(now int64, t learn.Ticket, r *learn.Reply) learn.Change {
	change := g.learned.Finish(now, t, r)
	if !g.repeated && r.Outcome == learn.Accepted {
		g.learned = nil
	}
	return change
}

func (g *scopeGate) rested(now int64) bool { return g.learned == nil || g.learned.rested(now) }

// scopeKey stands for a scope's identity, which is not kept. Were the keys of two
// scopes ever equal, they would merely share limits.
func scopeKey(a *api, id providers.Scope) shard.Key {
	return shard.Key(a.index).And(id.Host).And(id.Credential).And(id.Account)
}

// scopeFor returns a scope, making it if need be. The caller holds the key's lock.
func (t *Transport) scopeFor(key shard.Key, c *call) *scope {
	i := key.Shard()
	s := t.scopes[i].Get(key)
	if s == nil {
		s = t.newScope(t.shards[i], c.api, c.id, c.name)
		t.scopes[i].Put(key, s)
	}
	return s
}

func (t *Transport) newScope(sh *engineShard, a *api, id providers.Scope, name string) *scope {
	s := &scope{tenant: sh.newTenant(), transport: t, api: a, always: limit.NewGates(a.limits.Load().always), budget: initialBudget}
	s.whole = scopeGate{transport: t}
	if a.Route == nil {
		s.routes = routes.New(&a.learning)
	}

	secret := id.Credential
	if id.Account != "" {
		secret += "\x00" + id.Account
	}
	s.provider, s.name = a.Name, label.ASCII(id.Host)
	if name = label.Printable(name); name == "" && secret != "" {
		name = label.Fingerprint(secret)
	}
	if name != "" {
		s.name = strings.TrimPrefix(s.name+"/"+name, "/")
	}
	if t.store != nil {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", cmp.Or(a.StoreName, a.Name), id.Host, secret))
		s.storeKey = "transport " + hex.EncodeToString(sum[:])
	}
	return s
}

// laneOf returns the lane that a request belongs in now. It fails only for a
// route that draws on an unknown limit, and so never once it has succeeded.
func (s *scope) laneOf(c *call) (*routeLane, error) {
	quota := s.quotaOf(c)
	text := quota.appendStoreName(binary.LittleEndian.AppendUint32(make([]byte, 0, 256), quota.id.group))
	for _, d := range c.route.Limits {
		text = append(append(append(append(text, 0), d.Name...), 0), d.Key...)
	}
	key := shard.KeyOfBytes(text)
	if ln := s.lanes.Get(key); ln != nil {
		return ln, nil
	}

	ln := &routeLane{quota: quota}
	if s.transport.store != nil {
		ln.storeName = quota.storeName()
	}
	for _, d := range c.route.Limits {
		l := s.api.limits.Load().named[d.Name]
		if l == nil {
			return nil, fmt.Errorf("throttle: provider %q routes a request to limit %q, which it does not declare", s.api.Name, d.Name)
		}
		if g := s.limit(l, d.Key); !slices.Contains(ln.limits, g) {
			ln.limits = append(ln.limits, g)
		}
	}
	ln.Lane = sched.NewLane(&s.Group, s.gatesFor(ln))
	ln.countUse(1)
	s.lanes.Put(key, ln)
	return ln, nil
}

func (s *scope) limit(l *limit.Limit, key string) *routeLimit {
	id := shard.KeyOf(l.Name).And(key)
	g := s.limits.Get(id)
	if g == nil {
		g = &routeLimit{Gate: limit.Gate{Limit: l, Key: strings.Clone(key)}}
		s.limits.Put(id, g)
	}
	return g
}

// countUse keeps the lane's quota and limits from being forgotten before it is.
func (ln *routeLane) countUse(n int) {
	ln.quota.lanes += int32(n)
	for _, g := range ln.limits {
		g.lanes += int32(n)
	}
}

func (s *scope) gatesFor(ln *routeLane) []sched.Gate {
	var limits []*limit.Gate
	for _, g := range ln.limits {
		if !g.superseded {
			limits = append(limits, &g.Gate)
		}
	}
	return s.transport.gatesFor([]sched.Gate{&s.whole, ln.quota}, append(limits, s.always...))
}

// regateAll brings the gates of every lane up to date.
func (s *scope) regateAll(now int64) {
	for _, ln := range s.lanes.All() {
		regate(now, &ln.Lane, s.gatesFor(ln))
	}
}

// join makes the lane that a request now belongs in its lane.
func (s *scope) join(c *call) error {
	ln, err := s.laneOf(c)
	if err == nil && ln != c.lane {
		if c.lane != nil {
			c.lane.calls--
		}
		c.lane = ln
		ln.calls++
	}
	return err
}

// dropPreset stops holding calls to a preset's limit, if a lane has one of the name
// that a reply has reported.
func (s *scope) dropPreset(now int64, of *routeLane, name string) {
	for _, g := range of.limits {
		if !g.Preset || g.Name != name || g.superseded {
			continue
		}
		g.superseded = true
		for _, ln := range s.lanes.All() {
			if slices.Contains(ln.limits, g) {
				regate(now, &ln.Lane, s.gatesFor(ln))
			}
		}
	}
}

// scopesOf yields the scopes under one lock, which the caller holds.
func (t *Transport) scopesOf(sh *engineShard) iter.Seq[*scope] {
	return func(yield func(*scope) bool) {
		for i := range t.scopes {
			if t.shards[i] != sh {
				continue
			}
			for _, s := range t.scopes[i].All() {
				if !yield(s) {
					return
				}
			}
		}
	}
}

// eachScope calls f with every scope, under its lock. Scopes that share a lock are
// done together, so that they take turns at whatever room f makes.
func (t *Transport) eachScope(f func(s *scope, now int64)) {
	t.eachShard(func(sh *engineShard) {
		now := t.clock.Now()
		for s := range t.scopesOf(sh) {
			f(s, now)
		}
	})
}

// sweepScopes forgets what is idle in the shards whose turn has come.
func (t *Transport) sweepScopes(now int64) {
	if !t.sweep.Due(now) {
		return
	}
	t.sweep.Sweep(now, func(i int) {
		t.shards[i].Do(func() { t.scopes[i].Sweep(func(s *scope) bool { return s.forget(now) }) })
	})
}

// forget drops what is idle and has no pause or unexpired spending, and reports
// whether that was everything.
func (s *scope) forget(now int64) bool {
	s.lanes.Sweep(func(ln *routeLane) bool {
		idle := ln.calls == 0 && ln.lastUsed <= now-scopeGrace
		if idle {
			ln.countUse(-1)
		}
		return idle
	})
	s.quotas.Sweep(func(g *learnGate) bool { return g.lanes == 0 && g.rested(now) })
	s.limits.Sweep(func(g *routeLimit) bool { return g.lanes == 0 && g.Rested(now) })
	return s.lanes.Len()+s.quotas.Len()+s.limits.Len() == 0 && s.whole.rested(now) && allRested(s.always, now) &&
		(s.routes == nil || s.routes.Rested(s.whole.time(now)))
}
