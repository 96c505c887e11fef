package fakeserver

import (
	"math"
	"time"
)

// An instant is a reading of the server's clock: the time since the Unix epoch.
type instant = time.Duration

// A meter is the state of one algorithm. The figures come in with each call, because they
// can change. Time never runs backwards, and advance has been called for the same instant
// before any other method.
type meter interface {
	advance(l *Limit, now instant)
	remaining(l *Limit, now instant) int
	// wait is the time until cost fits, zero if it does now. If it never can,
	// wait is the time to the next reset.
	wait(l *Limit, now instant, cost int) time.Duration
	take(l *Limit, now instant, cost int)
}

func newMeter(l *Limit, now instant) meter {
	switch l.algorithm {
	case tokenBucket:
		return &bucketMeter{last: now, per: l.per}
	case slidingLog:
		return &logMeter{}
	case slidingCounter:
		return &counterMeter{}
	case concurrency:
		return &slotMeter{}
	default:
		return &windowMeter{}
	}
}

// bucketMeter counts in tokens × period, in which common figures need no rounding.
type bucketMeter struct {
	debt float64
	last instant
	per  time.Duration // the period by which debt is scaled
}

func (m *bucketMeter) advance(l *Limit, now instant) {
	if m.per != l.per {
		m.debt *= float64(l.per) / float64(m.per)
		m.per = l.per
	}
	m.debt = min(m.debt, float64(l.capacity)*float64(l.per))
	m.debt = max(0, m.debt-float64(now-m.last)*float64(l.n))
	m.last = now
}

func (m *bucketMeter) remaining(l *Limit, _ instant) int {
	return max(0, l.capacity-int(math.Ceil(m.debt/float64(l.per))))
}

func (m *bucketMeter) wait(l *Limit, _ instant, cost int) time.Duration {
	excess := m.debt - float64(l.capacity-cost)*float64(l.per)
	return time.Duration(min(max(0, math.Ceil(excess/float64(l.n))), float64(maxPeriod)))
}

func (m *bucketMeter) take(l *Limit, _ instant, cost int) {
	m.debt += float64(cost) * float64(l.per)
}

// windowMeter serves fixed and anchored windows.
type windowMeter struct {
	used int
	end  instant
}

func (m *windowMeter) advance(l *Limit, now instant) {
	if m.used > 0 && now < m.end {
		return
	}
	m.used, m.end = 0, now+l.per
	if l.algorithm == fixedWindow {
		m.end -= now % l.per
	}
}

func (m *windowMeter) remaining(l *Limit, _ instant) int { return max(0, l.n-m.used) }

func (m *windowMeter) wait(l *Limit, now instant, cost int) time.Duration {
	if cost <= l.n-m.used {
		return 0
	}
	return m.end - now
}

func (m *windowMeter) take(_ *Limit, _ instant, cost int) { m.used += cost }

type logMeter struct {
	used    int
	entries []logEntry
}

type logEntry struct {
	at   instant
	cost int
}

func (m *logMeter) advance(l *Limit, now instant) {
	for len(m.entries) > 0 && m.entries[0].at+l.per <= now {
		m.used -= m.entries[0].cost
		m.entries = m.entries[1:]
	}
}

func (m *logMeter) remaining(l *Limit, _ instant) int { return max(0, l.n-m.used) }

func (m *logMeter) wait(l *Limit, now instant, cost int) time.Duration {
	free := l.n - m.used
	switch {
	case cost <= free:
		return 0
	case cost > l.n:
		return l.per
	case cost == l.n: // asked for every reply, so spare it the walk
		return m.entries[len(m.entries)-1].at + l.per - now
	}
	i := 0
	for ; free < cost; i++ {
		free += m.entries[i].cost
	}
	return m.entries[i-1].at + l.per - now
}

func (m *logMeter) take(_ *Limit, now instant, cost int) {
	m.used += cost
	m.entries = append(m.entries, logEntry{now, cost})
}

type counterMeter struct {
	previous, current int
	start             instant
}

func (m *counterMeter) advance(l *Limit, now instant) {
	switch age := now - m.start; {
	case age >= 2*l.per:
		*m = counterMeter{start: now - now%l.per}
	case age >= l.per:
		*m = counterMeter{previous: m.current, start: m.start + l.per}
	}
}

func (m *counterMeter) remaining(l *Limit, now instant) int {
	carried := math.Ceil(float64(m.previous) * float64(m.start+l.per-now) / float64(l.per))
	return max(0, l.n-m.current-int(carried))
}

func (m *counterMeter) wait(l *Limit, now instant, cost int) time.Duration {
	// faded is when a window's count, which weighs nothing at end, has come down to room.
	faded := func(count, room int, end instant) time.Duration {
		return max(1, end-time.Duration(float64(l.per)*float64(room)/float64(count))-now)
	}
	switch {
	case cost <= m.remaining(l, now):
		return 0
	case cost > l.n:
		return m.start + l.per - now
	case cost <= l.n-m.current:
		return faded(m.previous, l.n-m.current-cost, m.start+l.per)
	default:
		return faded(m.current, l.n-cost, m.start+2*l.per)
	}
}

func (m *counterMeter) take(_ *Limit, _ instant, cost int) { m.current += cost }

// slotGuess stands in for the wait for a slot, which nobody can know.
const slotGuess = time.Millisecond

type slotMeter struct{ held int }

func (m *slotMeter) advance(*Limit, instant) {}

func (m *slotMeter) remaining(l *Limit, _ instant) int { return max(0, l.n-m.held) }

func (m *slotMeter) wait(l *Limit, _ instant, cost int) time.Duration {
	if cost <= l.n-m.held {
		return 0
	}
	return slotGuess
}

func (m *slotMeter) take(*Limit, instant, int) { m.held++ }
