package learn

import (
	"cmp"
	"time"

	"github.com/throttle/throttle/quota"
)

// resets tells a quota's windows apart by the resets that their readings state,
// and counts our calls in the last two. It takes constant time and space, so it
// sees every reading, also while no model is needed.
type resets struct {
	// The end of the latest window and of the one before. Where resets are instants
	// these are exact, on the server's clock. Otherwise they are on ours, and narrow
	// with each reading: 60 s left at 0.1 s and 59 s left at 0.3 s put it at 59.1 to 59.3.
	window, previous   span
	calls, callsBefore int64

	ahead  span // how far the server's clock is ahead of ours
	opener span // from the latest call that found the quota unused to its reset

	last                time.Duration
	longest, longestNow time.Duration // of the last two windows, and of the latest

	turns    uint16 // how often a new window has begun; it wraps round to 1
	stated   bool   // the latest reading had a reset
	instants bool   // it was a point in time
	varied   bool   // not all were the same
	precise  bool   // some were not in whole seconds
	sawZero  bool   // a length of time was 0, so they are rounded down
}

// statement is a reading's reset with the times of its call.
type statement struct {
	call  span
	reset time.Duration
	// If the reset was an instant: that, and the server's clock as it replied.
	instant, date int64
	dateRounded   bool
}

func newStatement(call span, r *quota.Reading, report *quota.Report) statement {
	s := statement{call: call, reset: min(r.Reset, MaxPause)}
	if report == nil || r.Reset < 0 || r.Reset > MaxPause {
		return s
	}
	switch at := report.ResetAt(*r); {
	case at.IsZero():
	case r.Reset > 0:
		s.instant, s.date, s.dateRounded = at.UnixNano(), at.UnixNano()-int64(r.Reset), !report.Date.IsZero()
	case !report.Date.IsZero() && report.Date.Sub(at) < MaxPause:
		s.instant, s.date, s.dateRounded = at.UnixNano(), report.Date.UnixNano(), true
	}
	return s
}

// tick is the unit to which a time seems to have been rounded.
func tick(t int64) int64 {
	if t%second == 0 {
		return second
	}
	return int64(time.Millisecond)
}

// observe takes in a reading. It returns when its reset may really be, and whether
// that is the end of the latest window.
func (w *resets) observe(s statement, accepted, opens bool) (reset span, current bool) {
	first := !w.stated || w.instants != (s.instant != 0)
	if w.stated = s.reset >= 0; !w.stated {
		w.last = 0
		return anyTime, true
	}
	w.varied = w.varied || s.instant != 0 || !first && s.reset != w.last
	w.last, w.longest, w.instants = s.reset, max(w.longest, s.reset), s.instant != 0

	named := span{s.call.lo + int64(s.reset) - tick(int64(s.reset)) + 1, s.call.hi + int64(s.reset)}
	if reset = named; w.instants {
		w.setClock(s, first)
		named, reset = span{s.instant, s.instant}, w.local(s.instant)
	} else if w.sawZero = w.sawZero || s.reset == 0; w.sawZero {
		reset.hi += second
	}
	w.precise = w.precise || tick(cmp.Or(s.instant, int64(s.reset))) < second
	switch {
	case opens && w.instants:
		w.opener = span{reset.lo - s.call.hi, reset.hi - s.call.lo}
	case opens:
		w.opener = span{reset.lo - s.call.lo, reset.hi - s.call.hi}
	}

	var calls int64
	if accepted {
		calls = 1
	}
	switch {
	case first || named.hi < w.window.lo && s.reset > time.Second && named.lo > w.previous.hi:
		w.window, w.previous, w.calls, w.callsBefore, w.turns = named, span{}, calls, 0, 0
	case named.meets(w.window):
		w.window, w.calls = w.window.meet(named), w.calls+calls
	case named.lo > w.window.hi:
		w.window, w.previous, w.calls, w.callsBefore = named, w.window, calls, w.calls
		w.longest, w.longestNow = max(w.longestNow, s.reset), 0
		w.turns = max(w.turns+1, 1)
	default:
		if named.meets(w.previous) {
			w.callsBefore += calls
		}
		return reset, false
	}
	w.longestNow = max(w.longestNow, s.reset)
	return reset, true
}

// shortestPeriod is the shortest that the latest reset can belong to. An instant
// that is rounded up, less a Date that is rounded down, gains a second.
func (w *resets) shortestPeriod() int64 {
	if w.instants {
		return int64(w.last) - second
	}
	return int64(w.last)
}

// setClock narrows the difference of the clocks, or starts again if one has moved.
func (w *resets) setClock(s statement, first bool) {
	ahead := span{s.date - s.call.hi, s.date - s.call.lo}
	if s.dateRounded {
		ahead.hi += second
	}
	if first || !ahead.meets(w.ahead) {
		w.ahead = ahead
	}
	w.ahead = w.ahead.meet(ahead)
}

// local returns when a stated instant may be on our clock. Servers round either way.
func (w *resets) local(instant int64) span {
	return span{instant - w.ahead.hi - tick(instant) + 1, instant - w.ahead.lo + tick(instant) - 1}
}

// step is the time from the end of the window before to that of the latest.
func (w *resets) step() span { return span{w.window.lo - w.previous.hi, w.window.hi - w.previous.lo} }

// tellsApart reports whether two windows of such a period have been told apart.
func (w *resets) tellsApart(period int64) bool {
	return w.turns > 0 && (w.instants || period >= distinctWindows)
}

// onGrid reports whether the last two windows may end whole periods apart.
func (w *resets) onGrid(period int64) bool {
	step := w.step()
	return !w.tellsApart(period) || step.hi/period*period >= max(step.lo, 1)
}

// before is our calls in the period before the latest window.
func (w *resets) before(period int64) int64 {
	if w.step().middle() > period*3/2 {
		return 0
	}
	return w.callsBefore
}

// passed reports whether a reset was over before its call left, so that the reply
// must have been made for an earlier call.
func (w *resets) passed(s statement) bool {
	return w.instants && s.instant != 0 && s.instant < w.window.lo && w.local(s.instant).hi < s.call.lo
}
