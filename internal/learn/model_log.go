package learn

// slidingLog counts the calls of the last period: each unit comes back one period
// after it was spent. Its reset may be that of the oldest call or of the newest.
type slidingLog struct{ period int64 }

func (m *slidingLog) fits(_ *history, s *sample) bool {
	if s.opens() && !s.canOpen(m.period) {
		return false
	}
	return m.period >= s.shortest && s.since.meets(s.call.add(-m.period)) && s.since.hi > s.call.lo-m.period
}

func (m *slidingLog) promise(h *history, _, n int64) (promise, bool) {
	return promiseAt(h.ledger.roomInLog(h.size-n, m.period)), true
}

func (m *slidingLog) describe(size int64) string {
	return describeWindow("sliding log", size, m.period)
}
