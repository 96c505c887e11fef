package learn

import (
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

// This file is about calls that the server does not charge, as GitHub does not a 304.
// Only the reply says whether a call was free, so until then it needs room like any other.

const (
	// leadKept is what a conditional call that was charged leaves of the lead. That
	// settles at 8 times the free calls for each charged one, and is gone some 40 calls
	// after everything has changed.
	leadKept = 7.0 / 8
	// maxLead is the share of a quota that may be staked on calls being free.
	maxLead = 1.0 / 4
)

// lead lets conditional calls run ahead of the spacing, the further the more of them
// have lately been free. With none free they are spaced like any others.
type lead struct {
	calls float64 // how far ahead
	gap   float64 // the latest gap between calls
	next  int64   // when the next call is due, if those in flight are all charged
	owed  int64   // the part of that which is for conditional calls in flight
}

// spacedUntil is when spacing lets a call go.
func (t *tracker) spacedUntil(need Load) int64 {
	if need.Conditional == 0 || t.lead == nil {
		return t.next
	}
	return max(t.next, t.lead.next) - int64(min(t.lead.calls*t.lead.gap, float64(MaxPause)))
}

// spacedFrom is when the gap after a call starts: later than it leaves, if it is ahead.
func (t *tracker) spacedFrom(load Load, due int64) int64 {
	if load.Conditional == 0 || t.lead == nil {
		return due
	}
	return max(t.lead.next, due)
}

// space leaves a gap after a call. Other calls wait for that of a conditional one
// only when it turns out to be charged.
func (t *tracker) space(load Load, due int64, gap float64) {
	if load.Conditional == 0 || t.lead == nil {
		t.next = meter.After(due, gap)
	}
	if l := t.lead; l != nil {
		l.gap, l.next = gap, meter.After(max(l.next, due), gap)
		if load.Conditional > 0 {
			l.owed += int64(gap)
		}
	}
}

// endConditional settles the spacing of a call that flight no longer includes.
func (l *reported) endConditional(call Ticket, flight Load, outcome Outcome, free bool) {
	for _, t := range l.trackers {
		if t.lead != nil {
			t.settleGap(call, flight, outcome == Accepted || outcome == Silent)
		}
		if free {
			t.extendLead(call)
		}
	}
}

func (t *tracker) settleGap(call Ticket, flight Load, charged bool) {
	l := t.lead
	gap := l.owed / (flight.Conditional + 1)
	if l.owed -= gap; charged {
		l.calls *= leadKept
		t.next = max(t.next, call.sent+gap)
	} else {
		l.next -= gap
	}
}

func (t *tracker) extendLead(call Ticket) {
	if t.lead == nil {
		t.lead, t.next = new(lead), min(t.next, call.sent) // so far it was spaced like any other
	}
	t.lead.calls = min(t.lead.calls+1, maxLead*t.size)
}

// observeFree ends observe for a call that was not charged. Its reading says what is
// left and until when, but nothing of what calls cost or how the server counts them.
func (t *tracker) observeFree(e *ending, r *quota.Reading, first, sameWindow bool) {
	t.abandon(e.call)
	t.moveReset(e, sameWindow)
	if t.counted() && !t.config.Coordinated {
		t.watchRivals(e, r, first)
	}
}
