package learn

// fixedWindow is windows laid end to end, whether or not anyone calls.
type fixedWindow struct {
	period int64
	end    span // of the latest window
}

func newFixedWindow(period int64) *fixedWindow { return &fixedWindow{period, anyTime} }

func (m *fixedWindow) fits(h *history, s *sample) bool {
	end := s.began.add(m.period).meet(s.reset).meet(span{s.call.lo + 1, s.call.hi + m.period})
	if end = m.align(end); end.empty() || !h.resets.onGrid(m.period) {
		return false
	}
	if m.end == anyTime || end.hi >= m.end.lo {
		m.end = end
	}
	return true
}

// align narrows a window's end to the times that are whole periods from the known one.
func (m *fixedWindow) align(end span) span {
	if end.empty() || m.end.width() >= m.period {
		return end
	}
	first, last := -floorDiv(m.end.hi-end.lo, m.period), floorDiv(end.hi-m.end.lo, m.period)
	return end.meet(span{m.end.lo + first*m.period, m.end.hi + last*m.period})
}

func (m *fixedWindow) promise(h *history, _, n int64) (promise, bool) {
	end := m.end.hi
	if !h.resetFailed && h.resetAt > m.end.lo {
		end = min(end, h.resetAt) // most servers round up
	}
	return promiseAt(h.ledger.roomInWindow(h.size-n, m.period, end)), true
}

func (m *fixedWindow) describe(size int64) string {
	return describeWindow("fixed window", size, m.period)
}

// floorDiv divides by a positive number, and rounds down also below zero.
func floorDiv(a, b int64) int64 {
	if a < 0 {
		a -= b - 1
	}
	return a / b
}
