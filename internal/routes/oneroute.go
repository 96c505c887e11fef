package routes

import (
	"math"
	"slices"
	"strconv"
	"time"
)

// This file is the explanation that refusals concern one route. The refused routes
// are set aside with their pause, and the next call of the others is the test: if
// it is refused too, they all share a limit and are joined again.

const (
	// sideLife is how long routes stay aside after the last sign that they belong there.
	sideLife = int64(10 * time.Minute)
	// byChance is the likelihood below which a run of refusals of one route is no
	// accident. It is small because every refusal starts a run.
	byChance = 1e-4
)

// side is how a group came to be set aside.
type side struct {
	parent    *Group
	parentKey string // what the parent was renamed to
	until     int64
	// proven says that these routes were held at a time when the others got through.
	proven bool
	// parentRefused is when the others were last refused.
	parentRefused int64
}

// setAside moves the refused routes out of a group, so that a call of p can go.
func (t *Table) setAside(now int64, g *Group, p Path) {
	s, family := &g.stop, t.family(g.stop.by.Family)
	var culprits []*route
	var toldUntil int64 // of the routes that stay
	t.route(s.by)       // in case it was forgotten
	for id, r := range t.routes.All() {
		switch {
		case r.family == 0 || t.groupOf(r) != g:
		case id == s.by.ID || t.implicated(now, s, r):
			culprits = append(culprits, r)
		default:
			toldUntil = max(toldUntil, r.toldUntil)
		}
	}
	// With names in paths, each call of a closed endpoint is a route of its own.
	if closed := !family.served || g.sharing.family == s.by.Family; closed && p.Family != s.by.Family && t.groupOf(family) == g {
		culprits = append(culprits, family)
	}
	served := family.served || slices.ContainsFunc(culprits, func(r *route) bool { return r.served })

	// A store holds the pause under the group's key, so the key goes with the pause.
	aside := t.add(g.Key, g.Split(now, served))
	g.Key = strconv.FormatUint(hash(s.by.ID, g.Key), 16)
	aside.side = &side{parent: g, parentKey: g.Key, until: max(s.until, now) + sideLife, proven: s.lopsided}
	for _, r := range culprits {
		r.group = aside
	}
	s.tests++
	aside.stop, aside.sharing = *s, g.sharing
	aside.stop.lopsided, g.stop, g.tally = false, stop{}, tally{}
	g.trial = &trial{other: aside, since: now}
	if toldUntil > now {
		g.Pause(now, time.Duration(toldUntil-now), 0)
	}
}

// judgeSides takes in a success or refusal as evidence on routes that are aside. It
// reports whether any were joined again.
func (t *Table) judgeSides(now int64, c *Call, r *route, stopped bool, result *Result) bool {
	g := result.Group
	if trial := g.trial; trial.ofRefusals() && (stopped || c.sent >= trial.since) {
		aside := trial.other
		g.trial = nil
		ours, theirs := &g.stop, &aside.stop
		sameLimit := (!theirs.stated(now) || likeWait(now, ours.until, theirs.until)) &&
			(!ours.stated(now) || likeWait(now, theirs.until, ours.until))
		if stopped && sameLimit {
			g.stop.by, g.stop.since, g.stop.tests = aside.stop.by, aside.stop.since, aside.stop.tests
			g.sharing.note(now, &g.stop, c.path, r.served)
			t.rejoin(now, aside)
			return true
		}
		aside.side.proven = aside.side.proven || aside.stop.stated(now)
	}
	for _, other := range t.groups {
		if stopped && other.side != nil && other.side.parent == g {
			other.side.parentRefused = now
		}
	}

	s := g.side
	switch {
	case s == nil:
	case !stopped && !s.proven && g.StatedUntil() <= now:
		result.Group = s.parent
		t.rejoin(now, g)
		return true
	case stopped && now-s.parentRefused > sideLife && !s.parent.trial.pending(now):
		s.proven, s.until = true, max(g.StatedUntil(), now)+sideLife
	}
	return false
}

// expireSides joins the routes that have been aside for long enough to their old
// group, where the next refusal puts them to the test again.
func (t *Table) expireSides(now int64) (moved bool) {
	for i := len(t.groups) - 1; i > 0; i-- {
		if g := t.groups[i]; g.side != nil && now >= g.side.until && now >= g.StatedUntil() {
			t.rejoin(now, g)
			moved = true
		}
	}
	return moved
}

func (t *Table) rejoin(now int64, aside *Group) {
	g := aside.side.parent
	if g.Key == aside.side.parentKey {
		g.Key = aside.Key
	}
	if g.trial != nil && g.trial.other == aside {
		g.trial = nil
	}
	if left := aside.StatedUntil() - now; left > 0 {
		g.Pause(now, time.Duration(left), 0)
	}
	t.merge(aside, g)
}

// tally counts a run of refusals that all went to one route. That finds a route
// with a limit of its own, whose retries do get through.
type tally struct {
	route       uint64
	refusals    int
	own, others int // successes since the run began
}

// note takes in a success or a refusal, and reports whether the run is now too long
// for a shared limit. Only a refusal that is fresh counts: retries, and calls that
// were out together, are refused for the same cause.
func (t *tally) note(route uint64, refused, fresh bool) bool {
	switch {
	case refused && route != t.route:
		*t = tally{route: route}
	case refused && fresh:
		t.refusals++
		share := float64(t.own+t.refusals) / float64(t.own+t.refusals+t.others)
		return math.Pow(share, float64(t.refusals)) < byChance
	case refused:
	case route == t.route:
		t.own++
	default:
		t.others++
	}
	return false
}
