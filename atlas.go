package throttle

import (
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/learn"
)

const (
	maxRoutes = 1024 // remembered in a scope
	maxHomes  = 64   // quotas told apart in a scope
	// When so many routes of a family, or families, have shown that they share a
	// quota, the others are taken to share it too.
	familyQuorum, scopeQuorum = 3, 12
	// scoutMargin is how much of a pause must be left for a success during it to
	// mean something: stated waits are rounded up.
	scoutMargin = int64(2 * time.Second)
)

// path identifies a request's route: its method and path without ids. Its family
// is the first segment that is not a prefix like /api/v2. The hashes are the same
// in every process.
type path struct{ id, family uint64 }

func pathOf(req *http.Request) path {
	const offset, prime = 14695981039346656037, 1099511628211 // FNV-1a
	p := path{id: offset}
	add := func(text string) {
		for i := range len(text) {
			p.id = (p.id ^ uint64(text[i])) * prime
		}
		p.id *= prime
	}
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		switch {
		case segment == "":
		case len(segment) > 32 || strings.ContainsAny(segment, "0123456789@"):
			add("*")
		default:
			if add(segment); p.family == 0 && segment != "api" && segment != "rest" {
				p.family = p.id
			}
		}
	}
	if req.Method != http.MethodGet {
		add(req.Method)
	}
	p.id |= 1 // 0 is for APIs with routes of their own
	return p
}

// atlas finds out which routes of an unknown API share a quota. All start in one
// home, and so in one lane. A route moves out when its headers do not continue
// that home's count, or when it gets through while the home is paused.
type atlas struct {
	routes   map[uint64]*route
	families map[uint64]*family
	homes    []string
	settled  int  // families with a quorum in the first home
	rises    bool // quota was seen to come back early, so a rise proves nothing

	// One route at a time is tried during a pause, in a home of its own.
	scouting *route
	origin   *learnGate
	until    int64
	grounded bool // a scout of another family was refused: a pause holds for all
}

type route struct {
	home      string
	compared  bool  // it has had a reply to tell by
	confirmed bool  // it continued another route's count
	scouted   bool  // it has had its one try
	heldUntil int64 // its own reply said so
	toldUntil int64 // the end of its own longest Retry-After
}

type family struct {
	home      string
	votes     int
	heldUntil int64
	grounded  bool
}

func (a *atlas) home(p path) string {
	if r := a.routes[p.id]; r != nil {
		return r.home
	}
	if f := a.families[p.family]; f != nil && f.votes >= familyQuorum {
		return f.home
	}
	return ""
}

func (a *atlas) route(p path) *route {
	r := a.routes[p.id]
	if r != nil {
		return r
	}
	if a.routes == nil {
		a.routes = make(map[uint64]*route)
	}
	r = &route{home: a.home(p)}
	if len(a.routes) == maxRoutes {
		// Names in paths make routes without end. Those at home lose least.
		maps.DeleteFunc(a.routes, func(_ uint64, r *route) bool { return r.home == "" })
		if len(a.routes) > maxRoutes/2 {
			clear(a.routes)
		}
	}
	a.routes[p.id] = r
	return r
}

func (a *atlas) family(p path) *family {
	f := a.families[p.family]
	if f == nil {
		if a.families == nil || len(a.families) == maxRoutes {
			a.families = make(map[uint64]*family)
		}
		f = new(family)
		a.families[p.family] = f
	}
	return f
}

// blame notes that a route's own reply has stopped its home until the given time.
func (a *atlas) blame(p path, until int64) {
	a.route(p).heldUntil, a.family(p).heldUntil = until, until
}

// carry keeps the waits that a route was told in force at its home, which may
// have changed since. It reports whether that paused the home.
func (a *atlas) carry(s *scope, now int64, p path, wait time.Duration) bool {
	r := a.route(p)
	if wait == 0 && r.toldUntil == 0 {
		return false
	}
	g := s.quota(quotaName{key: r.home})
	at := g.time(now)
	r.toldUntil = max(r.toldUntil, at+int64(wait))
	return r.toldUntil > at && g.Pause(at, time.Duration(r.toldUntil-at), rand.Float64())
}

// place returns the quota that a reply is about, and whether its route has moved.
func (a *atlas) place(s *scope, now int64, c *call, reply *learn.Reply, status int) (g *learnGate, moved bool) {
	g, r := c.lane.quota, a.route(c.path)
	if r == a.scouting && g != a.origin {
		return a.debrief(s, now, c, reply), true
	}
	if len(reply.Readings) == 0 && (reply.Outcome != learn.Accepted || status >= http.StatusMultipleChoices) {
		return g, false
	}

	first, other := !r.compared, c.flight.reporter != 0 && c.flight.reporter != c.path.id
	likeness := g.Compare(g.time(now), c.flight.before, now-c.flight.sentAt, reply.Readings)
	r.compared = r.compared || len(reply.Readings) > 0 || likeness != learn.Unknown
	switch {
	case r.home != g.name.key: // it moved while this call was out
		g = s.quota(quotaName{key: r.home})
	case first && likeness == learn.Unlike, first && other && likeness == learn.Lower,
		likeness == learn.Higher && (other || g.shared) && !a.rises:
		r.home, r.confirmed, moved = a.homeFor(s, now, c, reply), false, true
		g = s.quota(quotaName{key: r.home})
	case likeness == learn.Higher && !g.shared:
		a.rises = true
	case likeness == learn.Same && other && !r.confirmed:
		r.confirmed = true
		if earlier := a.routes[c.flight.reporter]; earlier != nil {
			earlier.confirmed = true
		}
		a.vote(c.path, r.home)
	}
	if len(reply.Readings) > 0 {
		g.shared = g.shared || g.reporter != 0 && g.reporter != c.path.id
		g.reporter = c.path.id
	}
	return g, moved
}

func (a *atlas) vote(p path, home string) {
	f := a.family(p)
	if f.home != home {
		f.home, f.votes = home, 0
	}
	if f.votes++; f.votes == 1 && home == "" {
		a.settled++
	}
}

// homeFor returns a home whose count the reply continues, or else a new one.
func (a *atlas) homeFor(s *scope, now int64, c *call, reply *learn.Reply) string {
	if len(reply.Readings) == 0 {
		return "unmetered"
	}
	for _, home := range a.homes {
		if g := s.quotas.Get(quotaName{key: home}); g != nil && g != c.lane.quota && g.Fits(g.time(now), reply.Readings) {
			return home
		}
	}
	return a.newHome(c.path)
}

func (a *atlas) newHome(p path) string {
	home := strconv.FormatUint(p.id, 16)
	switch {
	case slices.Contains(a.homes, home):
	case len(a.homes) == maxHomes:
		return a.homes[p.id%maxHomes]
	default:
		a.homes = append(a.homes, home)
	}
	return home
}

// scout gives a request's route its one try, if its home is stopped for a while
// and nothing shows that this concerns it. It reports whether it did.
func (a *atlas) scout(now int64, c *call) bool {
	if c.path.id == 0 || a.grounded {
		return false
	}
	g := c.lane.quota
	until, at := g.StatedUntil(), g.time(now)
	if until-at <= scoutMargin || a.scouting != nil && at < a.until {
		return false
	}
	r, f := a.route(c.path), a.family(c.path)
	if r.scouted || r.confirmed || r.heldUntil > at || f.grounded || f.votes >= familyQuorum || a.settled >= scopeQuorum {
		return false
	}
	if a.scouting != nil { // it was cancelled before it left
		a.scouting.home = a.origin.name.key
	}
	r.scouted, r.home = true, a.newHome(c.path)
	a.scouting, a.origin, a.until = r, g, until
	return r.home != g.name.key
}

// scoutAmong looks for a scout among those who wait for a quota.
func (a *atlas) scoutAmong(s *scope, now int64, g *learnGate) {
	if g == nil || s.api.Route != nil || a.grounded || g.StatedUntil()-g.time(now) <= scoutMargin {
		return
	}
	found := false
	for waiter := range s.Waiters() {
		if c := callOf(waiter); c.lane.quota == g && a.scout(now, c) {
			found = true
			break
		}
	}
	if found {
		s.regroup(now)
	}
}

// debrief keeps the scout's route in its own home, or takes it back.
func (a *atlas) debrief(s *scope, now int64, c *call, reply *learn.Reply) *learnGate {
	r, g, origin := a.scouting, c.lane.quota, a.origin
	at := g.time(now)
	a.scouting, r.compared = nil, true
	unlike := len(reply.Readings) > 0 && origin.Compare(at, learn.Snapshot{}, 0, reply.Readings) == learn.Unlike
	if unlike || reply.Outcome == learn.Accepted && at < a.until-scoutMargin/2 {
		if len(reply.Readings) > 0 {
			r.home = a.homeFor(s, now, c, reply)
		}
		return s.quota(quotaName{key: r.home})
	}
	f := a.family(c.path)
	r.home, f.grounded = origin.name.key, true
	a.grounded = f.heldUntil < at
	return origin
}
