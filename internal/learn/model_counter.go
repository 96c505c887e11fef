package learn

import "time"

// margin keeps a call clear of the instant at which the server's arithmetic tips.
const margin = int64(time.Microsecond)

// slidingCounter counts this window's calls and a share of the last one's, which
// fades to nothing as the window goes by, as in httprate. Nothing special comes
// back at its reset, which is the window's end.
type slidingCounter struct {
	period int64
	// slack is what the server's rounding of the faded share gives away: 0 if it
	// rounds up, 0.5 if to the nearest, 1 if down.
	slack float64

	window span // the latest, as resets names it
	end    span // of that window
}

func newSlidingCounter(h *history, period int64, slack float64) *slidingCounter {
	return &slidingCounter{period, slack, h.resets.window, anyTime}
}

func (m *slidingCounter) fits(h *history, s *sample) bool {
	if h.ledger.typical > m.period {
		return false // replies come too late to tell each call's window
	}
	if !s.current {
		return m.end != anyTime // a late reply is no ground to begin on
	}
	periods := floorDiv(h.resets.window.middle()-m.window.middle()+m.period/2, m.period)
	m.window = h.resets.window
	m.end = m.end.add(periods * m.period).meet(s.reset).meet(span{s.call.lo, s.call.hi + m.period})
	if m.end.empty() || !h.resets.onGrid(m.period) {
		return false
	}

	// What is used beyond this window's own calls is the faded share, rounded.
	own := span{h.resets.calls - s.overlapped, h.resets.calls + s.inFlight}
	least, most := float64(s.used-own.hi-1)+m.slack, float64(s.used-own.lo)+m.slack
	before := float64(h.resets.before(m.period))
	mostBefore := before + float64(max(h.ledger.inFlightBy(m.end.hi-m.period)-h.ledger.hung, 0))
	if least > 0 {
		if least >= mostBefore {
			return false
		}
		m.end.lo = max(m.end.lo, s.call.lo+int64(least/mostBefore*float64(m.period))+1)
	}
	if most < before && !s.refused {
		m.end.hi = min(m.end.hi, s.call.hi+int64(max(most/before, -1)*float64(m.period)))
	}
	return !m.end.empty()
}

func (m *slidingCounter) promise(h *history, now, n int64) (promise, bool) {
	// A call in flight for two periods has faded, whichever window it met.
	room := h.size - n - (h.ledger.inFlightBy(farAhead) - h.ledger.inFlightBy(now-2*m.period))
	// faded is how long before a window's end so many calls weigh no more than room.
	faded := func(calls, room int64) int64 {
		return int64(min((float64(room)+m.slack)/float64(calls), 1)*float64(m.period)) - margin
	}
	var fromEnd int64
	switch calls, before := h.resets.calls, h.resets.before(m.period); {
	case room < 0:
		return promiseAt(now + m.period), true
	case calls > room:
		fromEnd = m.period - faded(calls, room)
	case before > 0:
		fromEnd = -faded(before, room-calls)
	default:
		fromEnd = -m.period
	}
	// The latest end was measured at a reply, and the next call takes time to arrive.
	latest := m.end.hi - h.ledger.headStart(m.period)
	return promise{sure: latest + fromEnd, hope: min(m.end.middle(), latest) + fromEnd}, true
}

func (m *slidingCounter) describe(size int64) string {
	return describeWindow("sliding counter", size, m.period)
}
