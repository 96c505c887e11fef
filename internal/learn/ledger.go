package learn

import (
	"slices"
	"sort"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// A quota of up to exactCalls has an entry for each call. In a larger one,
	// calls share entries, which costs under 1 % of its pace.
	exactCalls = 128
	// maxEntries holds a whole quota, and some calls in flight.
	maxEntries = exactCalls + 32
	// maxCaution is enough doublings to wait for any reply within a period.
	maxCaution = 4
)

// ledger is our own latest calls on one quota, in the order of their sending.
// Older ones are merged into the first entry.
type ledger struct {
	entries     []entry
	typical     int64 // a recent round trip, smoothed
	quickest    int64 // the shortest round trip
	openedAt    int64 // the last reply to a call that found the quota unused
	openedUntil int64 // its reset, if that was an instant
	doubtedAt   int64 // calls that left before this say nothing of caution
	hung        int64 // of the calls in flight, those that no longer count
	caution     int   // how often arrival has proved too hopeful
}

// entry is one call, or several that followed each other.
type entry struct {
	seq             uint64 // of the first
	sent            span
	replied         int64 // the latest reply
	calls, inFlight int64
	reading         ledgerReading
}

// ledgerReading is what an entry's latest reply said.
type ledgerReading struct {
	taken         bool
	sent, resetAt int64
	used          span  // at least as it was counted, and at most once all calls up to the entry's last are counted
	credit        int64 // at least so much was used, less our accepted calls by then
}

// newLedger starts with what is known to be spent, as if all had been sent just now.
func newLedger(call span, used, inFlight int64) ledger {
	now := call.hi
	first := entry{sent: span{longAgo, now}, replied: now, calls: used + inFlight, inFlight: inFlight}
	return ledger{entries: []entry{first}, typical: call.width(), quickest: farAhead, doubtedAt: now}
}

func (l *ledger) start(call Ticket, size int64) {
	if last := &l.entries[len(l.entries)-1]; last.seq > 0 && last.calls*exactCalls < size {
		last.sent.hi = max(last.sent.hi, call.sent)
		last.calls++
		last.inFlight++
		last.reading.used.hi++
		return
	}
	if len(l.entries) == maxEntries {
		first, next := &l.entries[0], &l.entries[1]
		first.sent.hi, first.replied = next.sent.hi, max(first.replied, next.replied)
		first.calls, first.inFlight = first.calls+next.calls, first.inFlight+next.inFlight
		first.reading = ledgerReading{}
		l.entries = slices.Delete(l.entries, 1, 2)
	}
	l.entries = append(l.entries, entry{seq: call.seq, sent: span{call.sent, call.sent}, calls: 1, inFlight: 1})
}

func (l *ledger) index(call Ticket) int {
	return sort.Search(len(l.entries), func(i int) bool { return l.entries[i].seq > call.seq }) - 1
}

// finish notes the end of a call that was, or may have been, counted.
func (l *ledger) finish(now int64, call Ticket) {
	e := &l.entries[l.index(call)]
	e.inFlight, e.replied = max(e.inFlight-1, 0), now
}

// remove takes out a call that was not counted.
func (l *ledger) remove(call Ticket) {
	i := l.index(call)
	e := &l.entries[i]
	e.inFlight, e.calls = max(e.inFlight-1, 0), max(e.calls-1, 0)
	if e.calls == 0 && i > 0 {
		l.entries = slices.Delete(l.entries, i, i+1)
	}
}

// note takes in the end of a call that brought a reading.
func (l *ledger) note(call Ticket, s *sample) {
	if !s.refused {
		l.finish(s.call.hi, call)
		l.typical += (s.call.width() - l.typical) / 4
		return
	}
	l.remove(call)
}

// doubt makes arrival later, after a refusal of a call that seemed to have room.
// Calls that left together count once.
func (l *ledger) doubt(call span) {
	if call.lo > l.doubtedAt {
		l.caution, l.doubtedAt = min(l.caution+1, maxCaution), call.hi
	}
}

// record keeps the reading of a call that was accepted.
func (l *ledger) record(call Ticket, s *sample) {
	if s.refused {
		return
	}
	l.quickest = min(l.quickest, s.call.width())
	if s.opens() {
		l.openedAt = s.call.hi
	}
	i := l.index(call)
	// Calls that left shortly before this one may have arrived after it.
	overtaken, from := int64(-1), s.call.lo-s.call.width()/2<<l.caution
	for j := i; j >= 0 && l.entries[j].sent.hi >= from; j-- {
		overtaken += l.entries[j].calls
	}
	l.entries[i].reading = ledgerReading{
		taken: true, sent: s.call.lo, resetAt: s.call.lo + int64(s.stated),
		used: span{s.used - 1, s.used + max(overtaken, 0)}, credit: max(s.used-1, 1) - s.served - s.inFlight,
	}
}

// lastSent is when the latest call left that was not refused.
func (l *ledger) lastSent() int64 { return l.entries[len(l.entries)-1].sent.hi }

// inFlightBy counts the calls in flight that left no later than the given time.
func (l *ledger) inFlightBy(at int64) (n int64) {
	for i := range l.entries {
		if e := &l.entries[i]; e.sent.lo <= at {
			n += e.inFlight
		}
	}
	return n
}

// noteOpening fills in how far a reading that opens is from the last that did.
func (l *ledger) noteOpening(s *sample) {
	if s.apart = farAhead; !s.opens() || s.instant == 0 {
		return
	}
	if l.openedUntil != 0 {
		s.apart = max(s.instant-l.openedUntil, l.openedUntil-s.instant)
	}
	l.openedUntil = s.instant
}

// place fills in how a reading stands to our earlier calls. It reads the whole
// ledger, so it is left out while no model with a period would use the result.
func (l *ledger) place(s *sample) {
	s.since = l.countingSince(s)
	if s.began = s.since; !s.opens() && s.inFlight == 0 && l.openedAt != 0 {
		s.began.hi = min(s.began.hi, l.openedAt)
	}
}

// countingSince returns from when a server must have been counting our calls to
// arrive at a reading. The ledger must not hold a refused call.
func (l *ledger) countingSince(s *sample) span {
	since := span{longAgo, longAgo - 1}
	// Any call in flight may be among those counted, but none surely is.
	possible, sure := s.inFlight, int64(0)
	for i := len(l.entries) - 1; i >= 0; i-- {
		e := &l.entries[i]
		if possible += e.calls - e.inFlight; possible >= s.used {
			since.hi = max(since.hi, e.replied)
		}
		if earlier := e.inFlight == 0 && e.replied <= s.call.lo && e.sent.hi < s.call.lo; earlier && !s.refused {
			if sure += e.calls; sure >= s.used {
				since.lo = max(since.lo, e.sent.lo+1)
			}
		}
	}
	return since
}

// arrival is by when a call is taken to have been counted. Only its reply makes
// that certain, and waiting for it is cheap up to a hundredth of the period. Beyond
// that the middle of the round trip serves, and at most a sixteenth of the period:
// a reply that takes longer is slow because of the server's work, or hangs.
func (l *ledger) arrival(call span, period int64) int64 {
	lag := min(max(call.width()/2, period/100), period/16)
	return min(call.lo+lag<<l.caution, call.hi)
}

// headStart is how much sooner than a time measured at a reply a call may leave,
// since that reply and this call both spend time on the way.
func (l *ledger) headStart(period int64) int64 {
	if l.quickest == farAhead || l.quickest < period/100 {
		return 0
	}
	return min(l.quickest, period) * 3 / 4 >> l.caution
}

func (l *ledger) arrivalOf(e *entry, period int64) int64 {
	if e.inFlight > 0 {
		return l.arrival(span{e.sent.hi, farAhead}, period)
	}
	return l.arrival(span{e.sent.hi, e.replied}, period)
}

// roomInLog returns when at most keep calls will be less than a period old.
func (l *ledger) roomInLog(keep, period int64) int64 {
	last := int64(longAgo)
	for i := len(l.entries) - 1; i >= 0; i-- {
		if keep -= l.entries[i].calls; keep < 0 {
			last = max(last, l.arrivalOf(&l.entries[i], period))
		}
	}
	return last + period
}

// roomInWindow returns when at most keep calls will count in a window that ends
// at the given time, or in a later one. No window is stricter than a log.
func (l *ledger) roomInWindow(keep, period, end int64) int64 {
	if period < distinctWindows && l.openedAt < end-period*3/2 {
		// Resets cannot confirm so short a window, and no reading has shown it begin.
		return l.roomInLog(keep, period)
	}
	next := -l.hung // calls that may be counted in the next window
	for i := range l.entries {
		if e := &l.entries[i]; e.sent.hi >= end {
			next += e.calls
		} else {
			next += e.inFlight
		}
	}
	if next > keep {
		end = farAhead
	}
	return min(end, l.roomInLog(keep, period))
}

// roomInBucket returns when at most keep units of a bucket will be used.
func (l *ledger) roomInBucket(size, keep int64, interval float64) int64 {
	period := min(meter.After(0, interval*float64(size)), int64(MaxPause))
	full := float64(longAgo) // when the bucket is full again
	for i := range l.entries {
		e := &l.entries[i]
		at := float64(l.arrivalOf(e, period))
		full = max(full, at) + float64(e.calls)*interval
		if e.inFlight == 0 {
			full = min(full, at+float64(size)*interval)
		}
		if r := &e.reading; r.taken {
			full = min(max(full, float64(r.sent)+float64(r.used.lo)*interval), at+float64(r.used.hi)*interval)
		}
	}
	return int64(min(max(full-float64(keep)*interval, longAgo), farAhead))
}
