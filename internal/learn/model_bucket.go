package learn

import (
	"math"
	"time"
)

// patientIntervals is how long a refusal bounds the rate of a bucket that is one
// deep. Finding that bound again takes about four refusals, which is 2 % of this.
const patientIntervals = 200

// bucket gives units back one by one, at a rate that no header states. It goes
// by what is seen to come back, so a reset that never varies cannot mislead it.
type bucket struct {
	born int64 // older readings may be of another rate

	// interval is the most that one unit can take to come back, or 0 if none has
	// been seen to. tooSoon is a time after which one was not back.
	interval, tooSoon float64
	retryAt           int64 // when tooSoon ends
	sooner            bool  // a unit came back before the stated reset

	// After the last reply: when, at most how much was used, and our accepted calls.
	at, used, served int64
}

func (m *bucket) fits(h *history, s *sample) bool {
	if s.refused && h.size == 1 {
		m.tooSoon = float64(s.call.lo - h.ledger.lastSent())
		m.retryAt = s.call.hi + int64(min(patientIntervals*m.tooSoon, float64(time.Hour)))
	} else if s.call.hi > m.retryAt {
		m.tooSoon = 0
	}
	if !s.refused {
		m.measure(h, s)
	}
	fits := m.interval == 0 || !m.slowerThanMeasured(s) && !m.resetTooLate(s) && !keepsFailing(h, s)
	if s.overlapped == 0 {
		m.used = 0
	}
	m.at, m.used, m.served = s.call.hi, max(m.used, s.used), s.served
	return fits
}

// measure compares the reading with each earlier one. If 5 were used, we made 10
// more calls and now 7 are used, then at least 7 came back, allowing for rounding.
func (m *bucket) measure(h *history, s *sample) {
	for i := range h.ledger.entries {
		r := &h.ledger.entries[i].reading
		returned := r.credit + s.served - s.overlapped - s.used
		if !r.taken || r.sent < m.born || returned < 1 {
			continue
		}
		if interval := max(float64(s.call.hi-r.sent)/float64(returned), 1); m.interval == 0 || interval < m.interval {
			m.interval = interval
		}
		m.sooner = m.sooner || s.call.hi < r.resetAt
	}
}

func (m *bucket) slowerThanMeasured(s *sample) bool {
	if m.served == 0 || s.call.lo < m.at {
		return false
	}
	left := math.Ceil(max(float64(m.used)-float64(s.call.lo-m.at)/m.interval, 0))
	return s.used > int64(left)+s.served-m.served+s.inFlight
}

// keepsFailing reports whether calls are refused however late they are taken to arrive.
// No reading tells a small window from a bucket, if its reset is always the same.
func keepsFailing(h *history, s *sample) bool {
	return s.refused && h.size > 1 && !h.resets.varied && h.ledger.caution == maxCaution && s.call.lo > h.ledger.doubtedAt
}

// resetTooLate reports whether the reset lies beyond the time when the bucket is full.
func (m *bucket) resetTooLate(s *sample) bool {
	return float64(s.reset.lo-s.call.hi) > float64(s.used)*m.interval
}

func (m *bucket) promise(h *history, _, n int64) (promise, bool) {
	interval := m.interval
	if h.size == 1 && h.resetFailed {
		interval = bisect(m.tooSoon, m.interval)
	}
	if interval == 0 {
		return promise{}, false
	}
	// Each refusal leaves one more unit unspent, so that readings warn before the next.
	reserve := min(int64(h.ledger.caution), (h.size-n)/2)
	at := h.ledger.roomInBucket(h.size, h.size-n-max(reserve, 0), interval)
	// Half an interval more makes sure that a reading then would show the unit.
	p := promise{sure: at, hope: at + int64(interval/2)}
	switch {
	case h.size == 1 && h.resets.stated && at < h.resetAt:
		return promise{}, false // its readings are all 0, and cannot show an earlier return
	case !h.resets.stated || h.resetFailed && !h.resets.varied:
		return p, true
	case at > h.resetAt && h.resetAt > h.ledger.lastSent():
		return p, false // the stated reset comes first, but a look may still tell
	case !m.sooner && !h.resetFailed:
		p.sure = max(at, h.resetAt)
	}
	return p, true
}

func (m *bucket) describe(size int64) string {
	return describeBucket(size, m.interval)
}

// closeEnough ends a bisection: 3 % is about what further refusals would cost.
const closeEnough = 1.03

// bisect returns the interval to try on a bucket that is one deep, whose readings
// are all 0: only a refusal shows that an interval is too short.
func bisect(tooSoon, safe float64) float64 {
	if safe <= tooSoon*closeEnough+1 {
		return safe
	}
	return math.Sqrt(max(tooSoon, safe/4) * safe)
}
