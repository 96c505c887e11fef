package throttle

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/learn"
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
	owner
	transport *Transport
	domain    *domain
	api       *api
	storeKey  string

	lanes   shard.Map[string, *routeLane]
	limits  shard.Map[providers.Draw, *limitGate]
	quotas  shard.Map[quotaName, *learnGate]
	always  []*limitGate
	whole   learnGate         // for refusals that concern every call
	aliases map[string]string // Route.Endpoint to Verdict.Quota
	atlas   atlas
	budget  retryBudget
}

type quotaName struct{ name, key string }

// routeLane is the lane of the requests that draw on the same limits and quota.
type routeLane struct {
	lane
	quota    *learnGate
	limits   []*limitGate
	calls    int // under way: waiting, in flight or between attempts
	lastUsed int64
}

// lockScope returns the scope, with its domain locked.
func (t *Transport) lockScope(now int64, a *api, id providers.Scope) *scope {
	if t.sweep.Due(now) {
		t.sweep.Sweep(now, func(i int) { t.forget(now, i) })
	}
	// Only the hash is kept. Were two ever equal, they would merely share limits.
	const odd = 0x9e3779b97f4a7c15
	key := shard.Key(a.index)
	for _, part := range [...]string{id.Host, id.Credential, id.Account} {
		key = key*odd + shard.KeyOf(part)
	}
	i := key.Shard()
	t.domains[i].Lock()
	s := t.shards[i].Get(key)
	if s == nil {
		s = t.newScope(t.domains[i], a, id)
		t.shards[i].Put(key, s)
	}
	return s
}

func (t *Transport) newScope(d *domain, a *api, id providers.Scope) *scope {
	s := &scope{transport: t, domain: d, api: a, always: regate(0, nil, a.always), budget: initialBudget}
	s.whole = learnGate{Learner: learn.New(&t.learning), clock: &t.clock, whole: true}

	secret := id.Credential
	if id.Account != "" {
		secret += "\x00" + id.Account
	}
	s.name = printable(id.Host)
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
func (s *scope) quotaOf(t *trip) quotaName {
	if s.api.Route == nil {
		return quotaName{key: s.atlas.home(t.path)}
	}
	if name, ok := s.aliases[t.route.Endpoint]; ok {
		// A probe that left under the old name is still out: its reply moves the rest.
		to, old := quotaName{name, t.route.QuotaKey}, s.quotas.Get(quotaName{t.route.Quota, t.route.QuotaKey})
		if old == nil || !old.Busy() || s.quotas.Get(to) != nil {
			return to
		}
	}
	return quotaName{t.route.Quota, t.route.QuotaKey}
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

// laneOf returns the lane of a request whose draws are known to be valid.
func (s *scope) laneOf(t *trip) *routeLane {
	name := s.quotaOf(t)
	key := append(append(append(make([]byte, 0, 256), name.name...), 0), name.key...)
	for _, d := range t.route.Limits {
		key = append(append(append(append(key, 0), d.Name...), 0), d.Key...)
	}
	if ln := s.lanes.All()[string(key)]; ln != nil {
		return ln
	}

	ln := &routeLane{lane: lane{domain: s.domain, owner: &s.owner}, quota: s.quota(name)}
	for _, d := range t.route.Limits {
		g, l := s.limits.Get(d), s.api.named[d.Name]
		if l == nil {
			t.err = fmt.Errorf("throttle: provider %q routes a request to limit %q, which it does not declare", s.api.Name, d.Name)
			return nil
		}
		if g == nil {
			g = &limitGate{limit: l, key: strings.Clone(d.Key)}
			s.limits.Put(providers.Draw{Name: l.Name, Key: g.key}, g)
		}
		if !slices.Contains(ln.limits, g) {
			ln.limits = append(ln.limits, g)
		}
	}
	ln.plan = s.planFor(ln)
	s.lanes.Put(string(key), ln)
	return ln
}

func (s *scope) planFor(ln *routeLane) *plan {
	return newPlan(&s.transport.engine, []gate{&s.whole, ln.quota}, slices.Concat(ln.limits, s.always, s.transport.globalGates))
}

// join makes the lane that a request now belongs in its lane.
func (s *scope) join(t *trip) *routeLane {
	ln := s.laneOf(t)
	if ln != nil && ln != t.lane {
		if t.lane != nil {
			t.lane.calls--
		}
		t.lane = ln
		ln.calls++
	}
	return ln
}

// regroup moves the waiters that replies have shown to belong in another lane.
func (s *scope) regroup(now int64) {
	for _, from := range slices.Clone(s.busy) {
		if from.size == 0 {
			continue
		}
		from.each(func(c *claim) {
			if to := &s.join(c.trip).lane; to != from {
				from.remove(now, c)
				to.insert(c)
			}
		})
		if from.size == 0 {
			from.advance(now)
		}
	}
	s.reconsider(now)
}

// outrank drops a preset's limit of the name that a reply has reported.
func (s *scope) outrank(now int64, p *plan, name string) {
	for _, g := range p.limits {
		if !g.preset || g.Name != name || g.outranked {
			continue
		}
		g.outranked = true
		for _, ln := range s.lanes.All() {
			if slices.Contains(ln.limits, g) {
				ln.replan(now, s.planFor(ln))
				ln.advance(now)
			}
		}
	}
}

// forget sweeps one shard.
func (t *Transport) forget(now int64, i int) {
	t.domains[i].Lock()
	defer t.domains[i].Unlock()
	t.shards[i].Sweep(func(_ shard.Key, s *scope) bool { return s.forget(now) })
}

// forget drops what is idle and has no pause or unexpired spending, and reports
// whether that was everything.
func (s *scope) forget(now int64) bool {
	s.lanes.Sweep(func(_ string, ln *routeLane) bool { return ln.calls == 0 && ln.lastUsed <= now-scopeGrace })
	for _, ln := range s.lanes.All() {
		ln.quota.swept = now
		for _, g := range ln.limits {
			g.swept = now
		}
	}
	s.quotas.Sweep(func(_ quotaName, g *learnGate) bool { return g.swept != now && g.rested(now) })
	s.limits.Sweep(func(_ providers.Draw, g *limitGate) bool { return g.swept != now && g.rested(now) })
	return len(s.lanes.All())+len(s.quotas.All())+len(s.limits.All()) == 0 && s.whole.rested(now) &&
		!slices.ContainsFunc(s.always, func(g *limitGate) bool { return !g.rested(now) })
}
