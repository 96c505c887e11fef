package meter

import "math"

// Never is the time of something that no passing of time brings about.
const Never = math.MaxInt64

// Horizon is the latest time that arithmetic yields, in the year 2192. It
// leaves room to add a period without overflow.
const Horizon = 7e18

// Meter is what has been spent under one Rule. The zero Meter has spent nothing.
//
// Time never runs backwards for a Meter: a time before its last spending counts
// as the time of that spending, so a clock that steps back mints nothing.
type Meter struct {
	at int64 // the last spending
	// spent is the count in the window of at, or the slots held. A token bucket
	// keeps missing tokens × period here, which makes its refill whole numbers.
	spent float64
	past  *history // only for the sliding algorithms, to keep the others small
}

type history struct {
	previous float64 // SlidingCounter: the count in the window before that of at
	log              // SlidingLog
}

// ReadyAt returns the earliest time, not before now, at which n units fit once
// ahead others have been admitted. It is exact when ahead is 0, and otherwise
// never too late. The caller has checked that n is within the capacity.
func (m *Meter) ReadyAt(r *Rule, now, ahead, n int64) int64 {
	t, count, period := max(now, m.at), float64(r.Count), float64(r.Period)
	want := float64(ahead) + float64(n)
	ready := t
	switch r.Algorithm {
	case TokenBucket:
		// The conversion rounds the product as Take did, where a fused multiply-add would not.
		if excess := m.debt(r, t) + float64((want-float64(r.Burst))*period); excess > 0 {
			ready = After(t, excess/count)
		}
	case FixedWindow:
		if start, current, _ := m.windows(r, t); current+want > count {
			// What a lowered limit finds overspent ends with its window.
			ready = After(start, math.Floor((min(current, count)+want-1)/count)*period)
		}
	case SlidingCounter:
		ready = max(t, m.counterReadyAt(r, t, float64(ahead), float64(n)))
	case SlidingLog:
		ready = m.entries().readyAt(r, t, want)
	case Concurrency:
		if m.spent+want > count {
			return Never
		}
	}
	if ready == t {
		return now
	}
	return ready
}

// Take spends n units, whether or not they fit.
func (m *Meter) Take(r *Rule, now, n int64) {
	now = max(now, m.at)
	switch r.Algorithm {
	case TokenBucket:
		debt, period := m.debt(r, now), float64(r.Period)
		if tokens, ok := wholeTokens(debt, period); ok {
			m.spent = (tokens + float64(n)) * period
		} else {
			m.spent = debt + float64(n)*period
		}
	case FixedWindow:
		_, current, _ := m.windows(r, now)
		m.spent = current + float64(n)
	case SlidingCounter:
		_, current, previous := m.windows(r, now)
		m.spent, m.history().previous = current+float64(n), previous
	case SlidingLog:
		m.history().add(r, now, n)
	case Concurrency:
		m.spent += float64(n)
	}
	m.at = now
}

// Try takes n units if need of them fit. It returns the nanoseconds until they
// do, which is 0 if they did, and what remains.
func (m *Meter) Try(r *Rule, now, need, n int64) (wait, remaining int64) {
	if r.Algorithm == TokenBucket && n > 0 && now >= m.at && m.debt(r, now) == 0 {
		m.at, m.spent = now, float64(n)*float64(r.Period) // a full bucket needs no division
		return 0, r.Burst - n
	}
	if wait = m.ReadyAt(r, now, 0, need) - now; wait == 0 && n > 0 {
		m.Take(r, now, n)
	} else if wait > 0 && need == 1 {
		return wait, 0
	}
	return wait, m.Remaining(r, now)
}

// Mark identifies the latest Take to Refund.
func (m *Meter) Mark(r *Rule) int64 {
	if r.Algorithm == TokenBucket {
		return After(m.at, m.spent/float64(r.Count)) // when refill will have made up for it
	}
	return m.at
}

// Refund undoes the Take of n units that mark identifies. Whatever time has
// given back already is not given again, except that a bucket does not know if
// an earlier refund has sped that up.
func (m *Meter) Refund(r *Rule, now, mark, n int64) {
	now = max(now, m.at)
	switch r.Algorithm {
	case TokenBucket:
		owed := min(float64(n)*float64(r.Period), float64(max(mark-now, 0))*float64(r.Count))
		m.at, m.spent = now, max(m.debt(r, now)-owed, 0)
	case FixedWindow, SlidingCounter:
		switch age := m.at/int64(r.Period) - mark/int64(r.Period); {
		case age == 0:
			m.spent = max(m.spent-float64(n), 0)
		case age == 1 && m.past != nil:
			m.past.previous = max(m.past.previous-float64(n), 0)
		}
	case SlidingLog:
		if mark > now-int64(r.Period) {
			m.history().remove(mark, n)
		}
	case Concurrency:
		m.spent = max(m.spent-float64(n), 0)
	}
}

// Remaining returns how many units fit at now.
func (m *Meter) Remaining(r *Rule, now int64) int64 {
	return max(r.Capacity()-int64(math.Ceil(m.used(r, max(now, m.at)))), 0)
}

// Rested reports whether forgetting the meter would change no decision from now on.
func (m *Meter) Rested(r *Rule, now int64) bool {
	return now >= m.at && m.used(r, now) == 0
}

// Convert carries what was spent under one rule over to another.
func (m *Meter) Convert(from, to *Rule, now int64) {
	now = max(now, m.at)
	used := min(m.used(from, now), float64(to.Capacity()))
	switch {
	case (from.Algorithm == Concurrency) != (to.Algorithm == Concurrency):
		*m = Meter{} // slots and spending have nothing in common
	case to.Algorithm == TokenBucket:
		*m = Meter{at: now, spent: used * float64(to.Period)}
	case from.Algorithm != to.Algorithm || from.Period != to.Period:
		*m = Meter{}
		m.Take(to, now, int64(math.Ceil(used)))
	}
}

// After returns t plus d nanoseconds, rounded up and at most the Horizon.
func After(t int64, d float64) int64 {
	if !(d < Horizon-float64(t)) {
		return Horizon
	}
	return t + int64(math.Ceil(d))
}

func (m *Meter) used(r *Rule, now int64) float64 {
	switch r.Algorithm {
	case TokenBucket:
		debt, period := m.debt(r, now), float64(r.Period)
		if tokens, ok := wholeTokens(debt, period); ok {
			return tokens
		}
		return debt / period
	case FixedWindow:
		_, current, _ := m.windows(r, now)
		return current
	case SlidingCounter:
		start, current, previous := m.windows(r, now)
		return current + previous*float64(start+int64(r.Period)-now)/float64(r.Period)
	case SlidingLog:
		return float64(m.entries().used(r, now))
	default:
		return m.spent
	}
}

func (m *Meter) debt(r *Rule, now int64) float64 {
	if debt := m.spent - float64(now-m.at)*float64(r.Count); debt > 0 {
		return debt
	}
	return 0
}

// wholeTokens recognizes a whole number of tokens in a debt too large for a
// float64 to hold exactly, so that rounding does not add up within a burst.
func wholeTokens(debt, period float64) (float64, bool) {
	if debt < 1<<52 {
		return 0, false
	}
	tokens := math.Round(debt / period)
	return tokens, tokens*period == debt
}

// windows returns the start of the window of now, its count and that of the one before.
func (m *Meter) windows(r *Rule, now int64) (start int64, current, previous float64) {
	start = now - now%int64(r.Period)
	switch {
	case m.at >= start:
		if m.past != nil {
			previous = m.past.previous
		}
		return start, m.spent, previous
	case m.at >= start-int64(r.Period):
		return start, 0, m.spent
	default:
		return start, 0, 0
	}
}

func (m *Meter) counterReadyAt(r *Rule, now int64, ahead, n float64) int64 {
	count, period := float64(r.Count), float64(r.Period)
	start, current, previous := m.windows(r, now)
	total := current + ahead + n
	switch {
	case total+previous <= count:
		return now
	case total <= count: // in this window, once enough of the previous has slid out
		return After(start, period*(total+previous-count)/previous)
	case ahead == 0: // likewise in the next
		return After(start+int64(r.Period), period*(total-count)/current)
	default: // those ahead trickle in, at best at the full rate
		return After(start, period*(min(current, count)+ahead+n)/count)
	}
}

func (m *Meter) history() *history {
	if m.past == nil {
		m.past = new(history)
	}
	return m.past
}

// entries returns the log for reading, without making one.
func (m *Meter) entries() log {
	if m.past == nil {
		return log{}
	}
	return m.past.log
}
