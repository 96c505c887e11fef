package learn

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

// These tests put single readings to one model, or to the ledger. Times count from 0.

const (
	milli      = int64(time.Millisecond)
	tenSeconds = 10 * second
)

// readingOf says nothing but how much was used.
func readingOf(from, to, used int64) *sample {
	return &sample{call: span{from, to}, used: used, reset: anyTime, since: anyTime, began: anyTime, apart: farAhead, current: true}
}

func (s *sample) with(change func(*sample)) *sample {
	change(s)
	return s
}

// historyOf has our calls at the given times, each answered at once.
func historyOf(size int64, sent ...int64) *history {
	h := &history{size: size, ledger: newLedger(span{longAgo, longAgo}, 0, 0), resets: &resets{stated: true, varied: true}}
	for i, at := range sent {
		call := Ticket{seq: uint64(i + 1), sent: at}
		h.ledger.start(call, size)
		h.ledger.finish(at, call)
	}
	return h
}

func TestWhatRefutesAWindowOpenedByACall(t *testing.T) {
	for name, s := range map[string]*sample{
		"two open less than a period apart": readingOf(0, milli, 1).with(func(s *sample) { s.apart = 9 * second }),
		"a reset beyond its period":         readingOf(0, milli, 2).with(func(s *sample) { s.shortest = 11 * second }),
	} {
		assert.False(t, newAnchoredWindow(tenSeconds).fits(historyOf(5), s), name)
	}
}

func TestWhenAWindowIsTakenToHaveOpened(t *testing.T) {
	m, h := newAnchoredWindow(tenSeconds), historyOf(5)
	require.True(t, m.fits(h, readingOf(0, 4*second, 1)))
	assert.Equal(t, tenSeconds/16, m.opened, "a slow reply does not stretch the period")
	require.True(t, m.fits(h, readingOf(9*second, 11*second, 1)))
	assert.Equal(t, span{tenSeconds, 11 * second}, m.start, "not before the last has ended")
}

func TestAFixedWindowsGridReachesBackInTime(t *testing.T) {
	m := &fixedWindow{tenSeconds, span{100 * second, 101 * second}}
	assert.True(t, m.align(span{93 * second, 95 * second}).empty())
	assert.Equal(t, span{90 * second, 91 * second}, m.align(span{89 * second, 95 * second}))
}

// secondWindow has 4 calls in a window that ended at 10 s, and 1 in the next.
func secondWindow() (*slidingCounter, *history) {
	h := historyOf(5)
	w := h.resets
	w.previous, w.window, w.callsBefore, w.calls, w.turns = span{tenSeconds, tenSeconds}, span{2 * tenSeconds, 2 * tenSeconds}, 4, 1, 1
	return newSlidingCounter(h, tenSeconds, 0), h
}

func TestWhatRefutesASlidingCounter(t *testing.T) {
	for name, change := range map[string]func(*history, *sample){
		"replies that take a period":     func(h *history, _ *sample) { h.ledger.typical = 11 * second },
		"windows that are off its grid":  func(h *history, _ *sample) { h.resets.previous = span{13 * second, 13 * second} },
		"a share of a window long past":  func(h *history, _ *sample) { h.resets.previous = span{} },
		"more than the last window held": func(_ *history, s *sample) { s.used, s.call.hi = 6, 12*second },
	} {
		m, h := secondWindow()
		s := readingOf(11*second, 11*second, 5)
		require.True(t, m.fits(h, s))
		m, h = secondWindow()
		change(h, s)
		assert.False(t, m.fits(h, s), name)
	}
}

func TestASlidingCounterHasNoRoomWhileCallsInFlightFillIt(t *testing.T) {
	m, h := secondWindow()
	now := 11 * second
	require.True(t, m.fits(h, readingOf(now, now, 5)))
	for seq := range uint64(5) {
		h.ledger.start(Ticket{seq: seq + 1, sent: now}, h.size)
	}
	p, _ := m.promise(h, now, 1)
	assert.Equal(t, now+tenSeconds, p.sure)
}

func TestWhenABucketMayPrecedeTheStatedReset(t *testing.T) {
	for name, row := range map[string]struct {
		size, resetAt int64
		sooner        bool
		want          int64 // 0 if it cannot tell
	}{
		"once a unit was seen back sooner":     {2, 5 * second, true, second},
		"not before":                           {2, 5 * second, false, 5 * second},
		"never if it is one deep":              {1, 5 * second, true, 0},
		"and it never outlasts a sooner reset": {2, second / 2, true, 0},
	} {
		h := historyOf(row.size, make([]int64, row.size)...)
		h.resetAt = row.resetAt
		p, ok := (&bucket{interval: float64(second), sooner: row.sooner}).promise(h, 0, 1)
		if assert.Equal(t, row.want != 0, ok, name); ok {
			assert.Equal(t, row.want, p.sure, name)
		}
	}
}

func TestABucketIsRefutedIfLessCameBackThanBefore(t *testing.T) {
	m, h := &bucket{interval: float64(second)}, historyOf(10)
	served := func(n int64) func(*sample) { return func(s *sample) { s.served = n } }
	require.True(t, m.fits(h, readingOf(0, 0, 9).with(served(1))), "the first reading has none before it")
	require.True(t, m.fits(h, readingOf(9*second, 9*second, 1).with(served(2))))
	assert.False(t, m.fits(h, readingOf(10*second, 10*second, 5).with(served(3))))
}

func TestARefusalBoundsABucketOfOneForSomeTime(t *testing.T) {
	m, h := new(bucket), historyOf(1, 0)
	m.fits(h, readingOf(second, second, 1).with(func(s *sample) { s.refused = true }))
	for _, row := range []struct{ at, want int64 }{{200 * second, second}, {202 * second, 0}} {
		m.fits(h, readingOf(row.at, row.at, 1))
		assert.InDelta(t, row.want, m.tooSoon, 0)
	}
}

func TestARefusalBeforeAnySuccessSaysNothingOfARoundedRate(t *testing.T) {
	const stated = 0.02 / float64(second)
	var refused, accepted refill
	assert.InEpsilon(t, accepted.roundedRate(span{second, second}, stated, 1, false), refused.roundedRate(span{}, stated, 1, true), 1e-9)
}

func TestAWindowBeganByTheLastCallThatFoundItUnused(t *testing.T) {
	l := &historyOf(5, 0, second, 2*second).ledger
	l.record(Ticket{seq: 1}, readingOf(0, milli, 1))
	s := readingOf(2*second, 2*second, 2)
	l.place(s)
	assert.Equal(t, second, s.since.hi, "a log may have dropped the first call")
	assert.Equal(t, milli, s.began.hi)
}

func TestRoomInAWindow(t *testing.T) {
	assert.Equal(t, tenSeconds, historyOf(2, 8*second, 9*second).ledger.roomInWindow(1, tenSeconds, tenSeconds), "at its end")
	assert.Equal(t, 21*second, historyOf(2, 11*second, 12*second).ledger.roomInWindow(1, tenSeconds, tenSeconds), "as in a log, if the next is full too")
	assert.Equal(t, 5800*milli, historyOf(2, 4800*milli, 4900*milli).ledger.roomInWindow(1, second, 5*second), "or if it is short, and none was seen to open")
}

func TestABucketThatTookACallWasAtWorstEmpty(t *testing.T) {
	assert.Equal(t, second, historyOf(2, 0, 0, 0, 0).ledger.roomInBucket(2, 1, float64(second)))
}

func TestOnlyALongRoundTripGivesAHeadStart(t *testing.T) {
	for quickest, want := range map[int64]int64{farAhead: 0, 80 * milli: 0, 400 * milli: 300 * milli} {
		assert.Equal(t, want, (&ledger{quickest: quickest}).headStart(tenSeconds))
	}
}

func TestTheLedgerBeginsWithTheCallsThatWereCounted(t *testing.T) {
	for _, refused := range []bool{false, true} {
		c := newCandidates(&ending{refused: refused}, 10, 7, new(resets))
		c.ledger.note(Ticket{}, &sample{refused: refused})
		assert.EqualValues(t, 7, c.ledger.entries[0].calls)
	}
}

func TestTrialsEndOnceOneFindsHalfTheQuotaFree(t *testing.T) {
	for used, want := range map[int64]int{5: 0, 6: maxTrials - 1} {
		c, call := &candidates{history: *historyOf(10), trials: maxTrials}, Ticket{seq: 1, sent: second}
		c.start(call, true)
		c.observe(call, readingOf(second, second, used), 0)
		assert.Equal(t, want, c.trials)
	}
}

func TestCautionFadesWhileNoCallIsRefused(t *testing.T) {
	for refused, want := range map[bool]int{false: 1, true: 2} {
		c := &candidates{history: *historyOf(10), revivals: 1, refused: refused}
		c.ledger.caution = 2
		c.nominate(readingOf(0, 0, 5), 0, false)
		assert.Equal(t, want, c.ledger.caution)
	}
}

func TestAFirstResetInUnixTimeMayBeRoundedDown(t *testing.T) {
	grace := func(instants bool) int64 {
		c := candidates{history: *historyOf(60)}
		c.resets.calls, c.resets.longest, c.resets.instants = 60, time.Minute, instants
		return c.grace(0)
	}
	assert.Equal(t, second, grace(true)-grace(false))
}

func TestAResetInUnixTimeIsAnInstantWithoutADateToo(t *testing.T) {
	var report quota.Report
	report.Parse(http.Header{"X-Ratelimit-Remaining": {"1"}, "X-Ratelimit-Reset": {"1800000060"}}, time.Unix(1_800_000_000, 0))
	assert.Equal(t, 1_800_000_060*second, newStatement(span{}, &report.Readings[0], &report).instant)
}

func TestACallThatEndsInTheNextEpochIsNoLongerOut(t *testing.T) {
	var r recent
	call := Ticket{sent: arrivalEpoch - 1, load: Load{Calls: 1}}
	r.start(call)
	r.advance(arrivalEpoch)
	r.finish(call)
	assert.Zero(t, r.split(arrivalEpoch, Load{}).recent)
}

func TestOnlyReadingsThatOpenAreMeasuredApart(t *testing.T) {
	var l ledger
	for _, row := range []struct{ used, instant, apart int64 }{{1, second, farAhead}, {2, 2 * second, farAhead}, {1, 8 * second, 7 * second}} {
		s := &sample{used: row.used, instant: row.instant}
		l.noteOpening(s)
		assert.Equal(t, row.apart, s.apart)
	}
}

// Otherwise a wrong reset of 40 minutes would suggest a sliding counter of 20, and hold calls by it.
func TestOnlyARefusalsWaitIsTakenToSkipAWindow(t *testing.T) {
	const now = 21 * second
	for refusedAt, want := range map[int64]bool{now - tenSeconds: true, now - 2*tenSeconds: false, longAgo: false} {
		c := candidates{history: *historyOf(5), refusedAt: refusedAt}
		c.resets.previous, c.resets.window = span{tenSeconds, tenSeconds}, span{3 * tenSeconds, 3 * tenSeconds}
		assert.Equal(t, want, c.skippedWindow(now), refusedAt)
	}
}
