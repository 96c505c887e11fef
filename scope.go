package throttle

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/shard"
	"github.com/throttle/throttle/providers"
)

const (
	// scopeGrace is how long scopes and lanes are kept after their last call.
	scopeGrace = int64(5 * time.Minute)
	// maxAliases bounds the endpoints whose quota replies have corrected.
	maxAliases = 4096
)

// scope is all that a transport knows about one owner of quota.
type scope struct {
	tenant
	transport *Transport
	api       *api
	storeKey  string

	lanes   shard.Map[shard.Key, *routeLane]
	limits  shard.Map[providers.Draw, *routeLimit]
	quotas  shard.Map[quotaName, *learnGate]
	always  []*limit.Gate
	whole   learnGate         // for refusals that concern every call
	aliases map[string]string // Route.Endpoint to Verdict.Quota
	atlas   atlas
	budget  retryBudget
}

type quotaName struct{ name, key string }

// routeLane is the lane of the requests that draw on the same limits and quota.
type routeLane struct {
	sched.Lane
	quota    *learnGate
	limits   []*routeLimit
	calls    int // under way: waiting, in flight or between attempts
	lastUsed int64
}

// routeLimit is one instance of a limit that routes draw on.
type routeLimit struct {
	limit.Gate
	lanes int // that draw on it
	// superseded is set for a preset's guess once replies report the real quota.
	superseded bool
}

// scopeKey stands for a scope's identity, which is not kept. Were the keys of two
// scopes ever equal, they would merely share limits.
func scopeKey(a *api, id providers.Scope) shard.Key {
	return shard.Key(a.index).And(id.Host).And(id.Credential).And(id.Account)
}

// scopeFor returns a scope, making it if need be. The caller holds the key's lock.
func (t *Transport) scopeFor(key shard.Key, a *api, id providers.Scope) *scope {
	i := key.Shard()
	s := t.scopes[i].Get(key)
	if s == nil {
		s = t.newScope(t.shards[i], a, id)
		t.scopes[i].Put(key, s)
	}
	return s
}

func (t *Transport) newScope(sh *engineShard, a *api, id providers.Scope) *scope {
	s := &scope{tenant: sh.newTenant(), transport: t, api: a, always: limit.NewGates(a.always), budget: initialBudget}
	s.whole = learnGate{Learner: learn.New(&t.learning), clock: &t.clock, whole: true}

	secret := id.Credential
	if id.Account != "" {
		secret += "\x00" + id.Account
	}
	s.provider, s.name = a.Name, printable(id.Host)
	if secret != "" {
		s.name = strings.TrimPrefix(s.name+"/"+fingerprint(secret), "/")
	}
	if t.store != nil {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", a.Name, id.Host, secret))
		s.storeKey = "transport " + hex.EncodeToString(sum[:])
	}
	return s
}

// printable makes a copy of outside text that is fit for logs and labels.
func printable(text string) string {
	const longest = 128
	return strings.Clone(strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), longest)]))
}

// quotaOf names the learned state that a request is subject to.
func (s *scope) quotaOf(c *call) quotaName {
	if s.api.Route == nil {
		return quotaName{key: s.atlas.home(c.path)}
	}
	if name, ok := s.aliases[c.route.Endpoint]; ok {
		// A probe that left under the old name is still out: its reply moves the rest.
		to, old := quotaName{name, c.route.QuotaKey}, s.quotas.Get(quotaName{c.route.Quota, c.route.QuotaKey})
		if old == nil || !old.Busy() || s.quotas.Get(to) != nil {
			return to
		}
	}
	return quotaName{c.route.Quota, c.route.QuotaKey}
}

// alias notes the quota that the server charges an endpoint to.
func (s *scope) alias(endpoint, quota string) {
	if s.aliases == nil || len(s.aliases) == maxAliases {
		s.aliases = make(map[string]string)
	}
	s.aliases[strings.Clone(endpoint)] = strings.Clone(quota)
}

func (s *scope) quota(name quotaName) *learnGate {
	g := s.quotas.Get(name)
	if g == nil {
		name = quotaName{strings.Clone(name.name), strings.Clone(name.key)}
		g = &learnGate{
			Learner: learn.New(&s.api.learning),
			clock:   &s.transport.clock, name: name, title: printable(name.name),
		}
		s.quotas.Put(name, g)
	}
	return g
}

// laneOf returns the lane that a request belongs in now. It fails only for a
// route that draws on an unknown limit, and so never once it has succeeded.
func (s *scope) laneOf(c *call) (*routeLane, error) {
	name := s.quotaOf(c)
	text := append(append(append(make([]byte, 0, 256), name.name...), 0), name.key...)
	for _, d := range c.route.Limits {
		text = append(append(append(append(text, 0), d.Name...), 0), d.Key...)
	}
	key := shard.KeyOfBytes(text)
	if ln := s.lanes.Get(key); ln != nil {
		return ln, nil
	}

	ln := &routeLane{quota: s.quota(name)}
	for _, d := range c.route.Limits {
		l := s.api.named[d.Name]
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
	g := s.limits.Get(providers.Draw{Name: l.Name, Key: key})
	if g == nil {
		g = &routeLimit{Gate: limit.Gate{Limit: l, Key: strings.Clone(key)}}
		s.limits.Put(providers.Draw{Name: l.Name, Key: g.Key}, g)
	}
	return g
}

// countUse keeps the lane's quota and limits from being forgotten before it is.
func (ln *routeLane) countUse(n int) {
	ln.quota.lanes += n
	for _, g := range ln.limits {
		g.lanes += n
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

// chooseLane sets the lane for the call's next attempt.
func (c *call) chooseLane(now int64) error {
	s := c.scope
	if err := s.join(c); err != nil || !s.atlas.scout(now, c) {
		return err
	}
	s.regroup(now)
	return s.join(c)
}

// regroup moves the waiters that replies have shown to belong in another lane.
func (s *scope) regroup(now int64) {
	for waiter := range s.Waiters() {
		if c := callOf(waiter); s.join(c) == nil {
			waiter.Move(now, &c.lane.Lane)
		}
	}
	s.Reconsider()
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
	return s.lanes.Len()+s.quotas.Len()+s.limits.Len() == 0 && s.whole.rested(now) && allRested(s.always, now)
}
