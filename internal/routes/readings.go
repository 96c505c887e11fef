package routes

import (
	"slices"
	"strconv"

	"github.com/throttle/throttle/internal/learn"
)

// This file tells routes apart by the quotas that their headers report.

// When so many routes of a family, or so many families, have shown that they share
// a quota, the others are taken to share it too. Otherwise an API with names in its
// paths would have every spent quota tested.
const familyQuorum, tableQuorum = 3, 12

// unmetered is the key of the routes that report no quota while others do.
const unmetered = "unmetered"

// placeByReadings moves a route whose reply does not continue its group's count,
// and reports whether it did.
func (t *Table) placeByReadings(now int64, c *Call, r *route, reply *learn.Reply, succeeded bool) (moved bool) {
	g := c.group
	if origin := t.testedBy(g); origin != nil && t.groupOf(r) == g {
		t.endTrial(now, origin, c.path, r, reply)
		return true
	}
	if len(reply.Readings) == 0 && (reply.Outcome != learn.Accepted || !succeeded) {
		return false
	}

	first, afterAnother := !r.compared, c.reporter != 0 && c.reporter != c.path.ID
	likeness := g.Compare(now, c.before, now-c.sent, reply.Readings)
	r.compared = r.compared || len(reply.Readings) > 0 || likeness != learn.Unknown
	otherQuota := first && (likeness == learn.Unlike || likeness == learn.Lower && afterAnother) ||
		likeness == learn.Higher && (afterAnother || g.mixed) && !t.rises
	switch {
	case t.groupOf(r) != g: // it moved while this call was out
	case otherQuota:
		r.group, r.confirmed = t.groupFor(now, g, c.path, reply), false
		return true
	case likeness == learn.Higher && !g.mixed:
		t.rises = true
	case likeness == learn.Same && afterAnother && !r.confirmed:
		if earlier := t.routes.Get(c.reporter); earlier != nil {
			earlier.group, earlier.confirmed = t.groupOf(earlier), true
		}
		t.confirm(r, g)
	}
	return false
}

// confirm notes that a route shares the group's reported quota.
func (t *Table) confirm(r *route, g *Group) {
	r.group, r.confirmed = g, true
	f := t.family(r.family)
	if t.groupOf(f) != g {
		f.votes-- // a family follows the majority of its routes
		if f.votes > -familyQuorum {
			return
		}
		f.group, f.votes = g, familyQuorum
	}
	if f.votes++; f.votes == 1 && g == t.groups[0] {
		t.settled++
	}
}

// groupFor returns a group other than from whose count the reply continues, or
// else a new one.
func (t *Table) groupFor(now int64, from *Group, p Path, reply *learn.Reply) *Group {
	if len(reply.Readings) == 0 {
		return t.groupNamed(unmetered, p)
	}
	for _, g := range t.groups[1:] {
		if g != from && g.side == nil && g.Fits(now, reply.Readings) {
			return g
		}
	}
	return t.groupNamed(strconv.FormatUint(p.ID, 16), p)
}

func (t *Table) groupNamed(key string, p Path) *Group {
	if i := slices.IndexFunc(t.groups, func(g *Group) bool { return g.Key == key }); i >= 0 {
		return t.groups[i]
	}
	if len(t.groups) == maxGroups {
		return t.groups[p.ID%maxGroups]
	}
	return t.add(key, learn.New(t.config))
}

// tryApart moves a route out of a group whose reported quota is spent, unless it is
// known to draw on that quota. Its first reply decides whether it stays out.
func (t *Table) tryApart(g *Group, p Path) bool {
	if t.known(p).confirmed || t.known(Path{ID: p.Family}).votes >= familyQuorum || t.settled >= tableQuorum {
		return false
	}
	apart := t.groupNamed(strconv.FormatUint(p.ID, 16), p)
	if apart == g {
		return false
	}
	if old := g.trial; old != nil && old.other != apart && old.other.reporter == 0 {
		t.merge(old.other, g) // its call was cancelled before it left
	}
	t.route(p).group = apart
	g.stop.tests++
	g.trial = &trial{other: apart, until: g.stop.until}
	return true
}

// testedBy returns the group whose spent quota is being tested from g, or nil.
func (t *Table) testedBy(g *Group) *Group {
	for _, origin := range t.groups {
		if trial := origin.trial; trial != nil && trial.until != 0 && trial.other == g {
			return origin
		}
	}
	return nil
}

// endTrial keeps a route that tested a spent quota apart, or takes it back.
func (t *Table) endTrial(now int64, origin *Group, p Path, r *route, reply *learn.Reply) {
	apart, until := origin.trial.other, origin.trial.until
	origin.trial, r.compared = nil, true
	reports := len(reply.Readings) > 0
	unlike := reports && origin.Compare(now, learn.Snapshot{}, 0, reply.Readings) == learn.Unlike
	if !reports && reply.Wait > 0 && !likeWait(now, until+margin, now+int64(reply.Wait)) {
		return // a far longer wait is the route's own
	}
	if passed := reply.Outcome == learn.Accepted && now < until-margin/2; !passed && !unlike {
		origin.sharing.note(now, &origin.stop, p, true)
		r.confirmed = reports
		t.merge(apart, origin)
		return
	}
	origin.stop.tests = 0 // only refused tests cost anything
	if reports {
		if r.group = t.groupFor(now, apart, p, reply); r.group != apart {
			t.merge(apart, r.group)
		}
	}
}
