package routes

import (
	"time"

	"github.com/throttle/throttle/internal/learn"
)

const (
	// margin is how much of a stated wait must be left for a success during it to
	// mean something: waits are rounded up.
	margin = int64(2 * time.Second)
	// maxTests bounds the calls of other routes that test one stop.
	maxTests = 4

	// A finding that routes share a limit lasts as long as the stop that showed it,
	// within these bounds. Each test after it has lapsed costs one refusal.
	minSharing, maxSharing = int64(5 * time.Minute), int64(time.Hour)
	// longerStop is how many times longer a stop must be than any that proved to be
	// shared, to be taken for another limit.
	longerStop = 8
)

// stop is a hold on a group that one route's reply has caused. Until another route
// is refused too, it is in doubt whether the hold concerns the others.
type stop struct {
	by    Path
	since int64 // 0 if there is no stop
	until int64 // as the server stated it, or 0
	spent bool  // a reported quota explains it
	tests int
	// lopsided says that far more refusals went to the route than its part of the
	// calls explains: see tally.
	lopsided bool
}

func (s *stop) stated(now int64) bool { return s.until-now > margin }

func (s *stop) length(now int64) int64 { return max(s.until, now) - s.since }

// sharing is the finding that a stop held for a second route too.
type sharing struct {
	until  int64
	length int64  // of the longest such stop
	family uint64 // unless 0, both routes were of this family, so others may differ
	served bool   // the second route had got through before, so it is not just closed
}

// note takes in that a call of the given route has tested a stop, and was refused.
func (s *sharing) note(now int64, stop *stop, p Path, served bool) {
	if now >= s.until {
		*s = sharing{}
	}
	s.length = max(s.length, stop.length(now))
	s.until, s.served, s.family = now+min(max(s.length, minSharing), maxSharing), served, 0
	if p.Family == stop.by.Family {
		s.family = p.Family
	}
}

// stands reports whether the finding is recent, and about stops of this length.
func (s *sharing) stands(now int64, stop *stop) bool {
	return now < s.until && stop.length(now) <= longerStop*s.length
}

// covers reports whether the finding says that a stop holds for a route.
func (s *sharing) covers(now int64, stop *stop, p Path, served bool) bool {
	return s.stands(now, stop) && (s.family == 0 || s.family == p.Family) && (s.served || !served)
}

// Blame notes that another process has stopped a group, in a store, for a reply to
// the given route. Spent says that the reply reported a spent quota.
func (t *Table) Blame(now int64, g *Group, routeID uint64, wait time.Duration, spent bool) {
	if int64(wait) <= margin || routeID == 0 {
		return
	}
	r := t.remember(routeID, routeID^familyMark) // a store does not keep the family
	t.several = t.several || routeID != t.only
	t.blame(now, g, Path{routeID, r.family}, now+int64(wait), spent)
}

// blame notes that a route's reply has stopped its group, until a stated time or 0.
func (t *Table) blame(now int64, g *Group, p Path, until int64, spent bool) {
	r, s := t.route(p), &g.stop
	r.heldUntil = max(r.heldUntil, until)
	over := s.since == 0 || s.until != 0 && s.until <= now
	farLonger := until-now > longerStop*max(s.length(now), margin)
	if over || farLonger {
		*s = stop{by: p, since: now}
	}
	if refusedMore := r.strikes > t.known(s.by).strikes; refusedMore && !s.stated(now) && !s.lopsided {
		s.by = p
	}
	if until >= s.until-margin {
		s.until, s.spent = max(s.until, until), spent
	}
}

// inDoubt reports whether a call of another route might test the group's stop.
func (t *Table) inDoubt(now int64, g *Group) bool {
	s := &g.stop
	if s.since == 0 || !t.several || g.trial.pending(now) || len(t.groups) == maxGroups {
		return false
	}
	return s.stated(now) || s.lopsided || !s.spent && t.known(s.by).refusedAgain()
}

// test lets a route find out whether its group's stop concerns it, unless that is
// known already. It reports whether any route has moved for that.
func (t *Table) test(now int64, g *Group, p Path) bool {
	s, r := &g.stop, t.known(p)
	if p.ID == s.by.ID || t.implicated(now, s, r) {
		return false
	}
	if !g.sharing.stands(now, s) {
		s.tests = min(s.tests, 1)
	}
	// A route that has never got through may be closed, whatever the others share.
	unproven := s.tests == 0 && !s.spent && !t.known(s.by).served
	knownToShare := !unproven && !s.lopsided && g.sharing.covers(now, s, p, r.served)
	if knownToShare || s.tests >= maxTests {
		return false
	}
	if s.spent {
		return t.tryApart(g, p)
	}
	t.setAside(now, g, p)
	return true
}

// trial is the test of a group's stop that is under way.
type trial struct {
	other *Group // where the tester has gone, or the routes that were refused
	since int64
	// until ends the trial of a spent quota, whose tester may never be sent.
	until int64
}

func (t *trial) pending(now int64) bool { return t != nil && (t.until == 0 || now < t.until) }

// ofRefusals reports whether refused routes were set aside for a trial.
func (t *trial) ofRefusals() bool { return t != nil && t.until == 0 }

// weigh takes in what a reply shows about stops, and reports whether routes moved.
func (t *Table) weigh(now int64, c *Call, r *route, reply *learn.Reply, result *Result) (moved bool) {
	g, accepted := result.Group, reply.Outcome == learn.Accepted
	stopped := result.Refused || reply.Wait > 0
	if accepted && !r.served {
		r.served, t.family(r.family).served = true, true
	}
	switch {
	case stopped && c.sent >= r.struckAt:
		r.strikes, r.struckAt = r.strikes+1, now
	case accepted && c.sent >= r.struckAt:
		r.strikes, r.heldUntil = 0, 0
	}
	sentAfterStop := c.sent >= g.stop.since && (c.sent >= g.stop.until || g.StatedUntil() <= now)
	if accepted && sentAfterStop && !g.stop.lopsided {
		g.stop = stop{}
	}
	if stopped || result.Spent {
		t.blame(now, g, c.path, statedUntil(now, g, reply), result.Spent)
	}
	if t.several && (accepted || stopped) {
		fresh := reply.History.Refusals == 0 && r.struckAt == now
		if g.tally.note(c.path.ID, stopped && !result.Spent, fresh) {
			g.stop = stop{by: c.path, since: now, until: g.stop.until, lopsided: true}
		}
		moved = t.judgeSides(now, c, r, stopped, result)
	}
	return moved
}

// statedUntil returns until when a reply itself has stopped its group, or 0. The
// group may be stopped for longer, by another route's reply.
func statedUntil(now int64, g *Group, reply *learn.Reply) int64 {
	wait := reply.Wait
	for _, r := range reply.Readings {
		wait = max(wait, min(r.Reset, learn.MaxPause))
	}
	if until := min(now+int64(wait), g.StatedUntil()); until > now {
		return until
	}
	return 0
}

// implicated reports whether a route's own replies show that a stop concerns it: it
// was told a like wait, or else it was refused about as often as the stop's route.
// One refusal long ago must not leave all further tries to a route that is closed.
func (t *Table) implicated(now int64, s *stop, r *route) bool {
	if s.stated(now) {
		return likeWait(now, r.heldUntil, s.until)
	}
	const leadIfServed, leadIfNeverServed = 2, 4
	lead := t.known(s.by).strikes - r.strikes
	return r.strikes > 0 && (lead < leadIfServed || lead < leadIfNeverServed && !r.served)
}

// likeWait reports whether a wait is about as long as another, or longer. Waits of
// five seconds and of a day are not those of one limit.
func likeWait(now, until, other int64) bool { return 2*(until-now) >= other-now }

// refusedAgain reports whether chance no longer explains a route's refusals: a
// retry comes first in its queue, so a shared limit would soon have let it through.
func (r *route) refusedAgain() bool {
	const ifNeverServed, ifServed = 2, 3
	return r.strikes >= ifServed || r.strikes >= ifNeverServed && !r.served
}
