package learn

import (
	"slices"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

const maxTrackers = 16

// reported follows the quotas that headers report.
type reported struct {
	config   *Config
	trackers []*tracker
	recent   recent
	served   int64 // calls accepted so far
}

// ending is the end of a call, as a tracker needs it.
type ending struct {
	now     int64
	seq     uint64
	call    Ticket
	refused bool
	free    bool
	report  *quota.Report

	flight     Load // the other calls that are out
	recent     *recent
	overlapped int64 // the other calls that were accepted while it was out
	served     int64 // all accepted calls, this one included
}

// finding is what one reply's readings showed.
type finding struct {
	any   bool  // there was a reading of a quota
	slots int64 // the cap on calls in flight, or quota.Unknown

	// A quota has no room for such a call: the one that is spent for longest.
	spent   bool
	name    string
	resetAt int64

	// For a refusal.
	wait      time.Duration // until the readings promise room, or 0 if they do not
	contested bool          // other clients will be back at the same time
	lostRace  bool          // they were quicker this time
}

func (l *reported) check(now int64, need, out Load, canWait bool) (h Hold) {
	for _, t := range l.trackers {
		if !t.ample(now, need, out) {
			h = meter.Longer(h, t.check(now, need, l.recent.split(now, out), canWait))
		}
	}
	return h
}

func (l *reported) earliest(now int64, need, ahead Load) (h Hold) {
	for _, t := range l.trackers {
		h = meter.Longer(h, t.earliest(now, need, ahead))
	}
	return h
}

// start notes a call that leaves; flight includes it.
func (l *reported) start(t *Ticket, due int64, flight Load) {
	t.served = l.served
	l.recent.start(*t)
	for _, q := range l.trackers {
		q.start(*t, due, flight)
	}
}

// forget drops all that was reported.
func (l *reported) forget() { l.trackers = nil }

func (l *reported) abandon(t Ticket, flight Load) {
	l.recent.finish(t)
	for _, q := range l.trackers {
		q.abandon(t)
	}
	if t.load.Conditional > 0 {
		l.endConditional(t, flight, Cached, false)
	}
}

// observe hands a reply's readings to their trackers; flight no longer includes its call.
func (l *reported) observe(now int64, t Ticket, seq uint64, r *Reply, flight Load) finding {
	f := finding{slots: quota.Unknown}
	l.recent.finish(t)
	e := ending{
		now: now, seq: seq, call: t, refused: r.Outcome == Throttled, free: r.Free, report: r.Report,
		flight: flight, recent: &l.recent, overlapped: l.served - t.served,
	}
	outcome := r.Outcome
	if r.Free {
		outcome = Cached
	} else if outcome == Accepted {
		l.served++
	}
	e.served = l.served
	var spent *tracker
	for i := range r.Readings {
		reading := &r.Readings[i]
		if reading.Unit == quota.UnitSlots {
			f.slots = max(reading.Limit, 0)
			continue
		}
		if reading.Remaining < 0 && (reading.Refill == quota.RefillAtReset || len(r.Readings) == 1) {
			f.wait = max(f.wait, min(reading.Reset, MaxPause))
		}
		if reading.Remaining < 0 || repeated(reading, r.Readings) {
			continue
		}
		q := l.tracker(reading)
		q.observe(&e, reading)
		if r.Outcome == Throttled && r.Wait > 0 {
			q.overrule(now+int64(min(r.Wait, MaxPause)), t.load)
		}
		f.any, f.lostRace = true, f.lostRace || q.outrun
		if q.lacks(t.load) && (spent == nil || q.resetAt > spent.resetAt) {
			spent = q
		}
	}
	if len(l.trackers) != 1 || l.trackers[0].seq != seq {
		l.trackers = slices.DeleteFunc(l.trackers, func(q *tracker) bool {
			return q.seq != seq && !q.unreported(now, t, outcome)
		})
	}
	if t.load.Conditional > 0 {
		l.endConditional(t, flight, outcome, r.Free)
	}
	if spent != nil {
		f.spent, f.name, f.resetAt, f.wait = true, spent.name, spent.resetAt, spent.refillIn(now)
		f.contested = spent.outrun || spent.rivals.present()
	}
	return f
}

// repeated reports whether a reading without a reset only repeats one that has it.
func repeated(r *quota.Reading, all []quota.Reading) bool {
	return r.Reset < 0 && slices.ContainsFunc(all, func(o quota.Reading) bool {
		return o.Reset >= 0 && o.Limit == r.Limit && o.Remaining == r.Remaining
	})
}

func (l *reported) find(name string) *tracker {
	for _, t := range l.trackers {
		if t.name == name {
			return t
		}
	}
	return nil
}

func (l *reported) tracker(r *quota.Reading) *tracker {
	t := l.find(r.Name)
	if t == nil {
		if len(l.trackers) == maxTrackers {
			l.trackers = slices.Delete(l.trackers, 0, 1)
		}
		t = newTracker(l.config, r)
		l.trackers = append(l.trackers, t)
	}
	return t
}

// spentUntil returns until when the server has said that a quota has no room.
func (l *reported) spentUntil() (until int64) {
	for _, t := range l.trackers {
		if t.rate == 0 && !t.guessed && t.lacks(Load{Calls: 1}) {
			until = max(until, t.resetAt)
		}
	}
	return until
}

// quotas calls yield with each quota that the reply of seq reported, or with 0 all.
func (l *reported) quotas(now int64, seq uint64, yield func(Quota)) {
	for _, t := range l.trackers {
		if seq == 0 || t.seq == seq {
			yield(t.quota(now))
		}
	}
}

func (l *reported) beliefs(now int64, all []Belief) []Belief {
	for _, t := range l.trackers {
		all = append(all, t.belief(now))
	}
	return all
}
