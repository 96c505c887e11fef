package learn

// anchoredWindow is a window that opens with the first call after the last one
// has ended, as in express-rate-limit, ulule/limiter and GitHub.
type anchoredWindow struct {
	period int64
	start  span  // of the latest window
	opened int64 // when in that span it is taken to have opened
}

func newAnchoredWindow(period int64) *anchoredWindow {
	return &anchoredWindow{period: period, start: span{longAgo, longAgo}}
}

func (m *anchoredWindow) fits(h *history, s *sample) bool {
	start := s.began.meet(s.reset.add(-m.period)).meet(span{s.call.lo - m.period + 1, s.call.hi})
	if s.opens() {
		if !s.canOpen(m.period) {
			return false
		}
		start = start.meet(s.call)
	}
	same, next := start.meet(m.start), start.meet(span{m.start.lo + m.period, farAhead})
	switch {
	case start.empty() || m.period < s.shortest:
		return false
	case next.empty() && same.empty():
		return start.lo <= m.start.hi-m.period // a late reply from an earlier window
	case next.empty():
		m.start, m.opened = same, min(m.opened, same.hi)
	case same.empty():
		m.start, m.opened = next, next.hi
	default: // it may be of either window
		m.start, m.opened = span{same.lo, next.hi}, next.hi
	}
	if s.opens() && same.empty() {
		m.opened = min(m.opened, h.ledger.arrival(s.call, m.period))
	}
	return true
}

func (m *anchoredWindow) promise(h *history, _, n int64) (promise, bool) {
	return promiseAt(h.ledger.roomInWindow(h.size-n, m.period, m.opened+m.period)), true
}

func (m *anchoredWindow) describe(size int64) string {
	return describeWindow("window opened by a call", size, m.period)
}
