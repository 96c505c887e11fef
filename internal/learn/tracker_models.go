package learn

import (
	"time"

	"github.com/throttle/throttle/quota"
)

// maxMisses is how many refusals in a row the models may cause.
const maxMisses = 3

// modelled reports whether the models may pace the quota. They go by our own calls,
// so they cannot while others spend it too.
func (t *tracker) modelled() bool {
	if t.models == nil || t.misses > maxMisses || !t.counted() || t.rivals.present() {
		return false
	}
	t.models.resetAt = t.resetAt
	return true
}

// promised returns when the models have room for n more calls, if they can tell.
func (t *tracker) promised(now, n int64) (int64, bool) {
	if !t.modelled() {
		return 0, false
	}
	at, cautious := t.models.promise(now, n)
	return min(at, t.modelsEnd()), cautious != nil
}

// modelsEnd is when a call goes whatever the models say, so that a wrong one cannot
// stop the calls that would refute it: a period and some rounding after the reset.
func (t *tracker) modelsEnd() int64 {
	if !t.resets.stated || t.models.resetSaysNothing() {
		return t.lastSent + maxGuess
	}
	return max(t.resetAt, t.lastSent) + t.models.period() + 2*second
}

// test puts a reading to the models. They are made only when the quota runs low,
// so that a reply costs next to nothing while there is plenty.
func (t *tracker) test(e *ending, r *quota.Reading, stated statement, resetFailed bool) {
	size, used := int64(t.size), int64(t.size)-r.Remaining
	window := t.window
	if !t.deep && size > 1 && t.rate == 0 {
		// A policy of 100 a minute may be a bucket that holds one call. Until a reading
		// shows more, the models promise one at a time.
		size, used, window = 1, 1, 0
	}
	reset, current := t.resets.observe(stated, !e.refused, used == 1 && !e.refused)
	if t.models != nil && (t.models.size != size || t.models.stale(e.now)) {
		t.models = nil
	}
	scarce := 2*(r.Remaining-e.flight.Calls) < size
	if t.models == nil {
		if !scarce || !t.needsModels(stated, resetFailed) {
			return
		}
		t.models = newCandidates(e, size, size-int64(t.current.remaining), &t.resets)
	}
	if scarce {
		t.models.scarceAt = e.now
	}
	hung := e.recent.split(e.now, e.flight).hung(e.now, max(t.models.period(), t.window))
	t.models.ledger.hung = hung
	s := &t.models.latest
	*s = sample{
		call: stated.call, refused: e.refused, used: used,
		overlapped: e.overlapped, inFlight: e.flight.Calls - hung, served: e.served,
		stated: r.Reset, shortest: t.resets.shortestPeriod(), reset: reset, current: current, instant: stated.instant,
	}
	if t.rate > 0 {
		t.models.ledger.note(e.call, s)
		t.models.ledger.record(e.call, s)
		if e.refused {
			t.models.ledger.doubt(s.call)
		}
		return
	}
	t.models.resetAt = t.resetAt
	t.models.resetFailed = t.models.resetFailed || resetFailed
	t.models.observe(e.call, s, window)
}

// needsModels reports whether the headers alone are too little to go by. A bucket
// with a known rate needs only the ledger, and only if its replies are slow.
func (t *tracker) needsModels(stated statement, resetFailed bool) bool {
	if t.rate > 0 {
		return float64(stated.call.width()) > t.size/t.rate/4
	}
	return !t.config.Trusted || stated.reset < 0 || resetFailed
}

// roomByLedger returns when a bucket with slow replies has room for n calls, if
// those in flight have long been counted. It reports false if it cannot tell.
func (t *tracker) roomByLedger(n float64) (int64, bool) {
	const othersSpend = 1.1 // times what we do
	if t.models == nil || t.config.Coordinated || t.misses > 0 || t.scale.factor(t.unit) > othersSpend {
		return 0, false
	}
	return t.models.ledger.roomInBucket(t.models.size, int64(t.size-n), 1/t.rate), true
}

// quota is the tracker's state for hooks and for a store, which holds a fleet by it.
func (t *tracker) quota(now int64) Quota {
	level := int64(max(t.level(now), 0))
	q := Quota{Name: t.name, Unit: t.unit, Limit: int64(t.size), Remaining: level, ResetAt: t.resetAt, Rate: t.rate * float64(time.Second)}
	if !t.config.Coordinated || !t.modelled() {
		return q
	}
	switch at, cautious := t.models.promise(now, min(level+1, q.Limit)); m := cautious.(type) {
	case nil:
	case *bucket:
		if m.sooner {
			q.Rate = float64(time.Second) / m.interval
		}
	default:
		q.ResetAt, q.Modelled = max(at, now), true
	}
	return q
}
