package learn

import (
	"slices"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// maxPeriods is how many periods are tried at once. Rounding leaves two or three.
	maxPeriods = 4
	// maxBlindPeriod is the longest window whose end is taken from our own calls
	// alone. A longer one may open hours sooner, which is worth a few refusals.
	maxBlindPeriod = 15 * time.Minute
	// Refuted models get another chance after 2 periods, then 4, and so on up to 64.
	maxRevivals = 6
	// freeLooks come in quick succession, and later ones twice as far apart each.
	freeLooks = 8
	// gridPatience is for how many periods a fixed window is spared looks. One that
	// lands in the next window would add a period to a batch of whole windows.
	gridPatience = 5
	// maxTrials outlast the two round trips in which a reading fits a log either way.
	maxTrials = 3
	// maxGrace keeps an hourly quota within the longest stall.
	maxGrace = int64(4 * time.Minute)
	// distinctWindows is the shortest period at which resets in whole seconds from
	// now tell one window from the next.
	distinctWindows = 3 * second
)

// candidates are the models of one quota that no reading has contradicted. The
// most cautious of those with a period paces the calls. The bucket paces only if it
// is left alone: it knows just that units come back at least as fast as we took them.
type candidates struct {
	history
	periodic []model
	bucket   *bucket // nil once refuted

	latest              sample // kept here to spare each reading an allocation
	scarceAt            int64  // when the quota last ran low
	turns               uint16 // of the resets, at the last reading
	revivedAt, reviveAt int64
	revivals            int
	refused             bool // since the last revival
	refusedAt           int64

	// The first time that new models promise more than the reading, one call tries.
	// If it finds most of the quota still used, so does another.
	trials               int // that are left
	nominatedAt, trialAt int64

	// A look is the last unit, kept back and spent when some model expects more. It
	// cannot be refused, and its reading shows which model was right.
	lookAt  int64 // no look before this
	looks   int
	looking bool
	waited  bool // the quota has held calls, so there is something to gain
}

// newCandidates begins at the end of a call, which observe must then be given.
func newCandidates(e *ending, size, used int64, resets *resets) *candidates {
	if !e.refused {
		used--
	}
	return &candidates{
		history:  history{size: size, ledger: newLedger(span{e.call.sent, e.now}, max(used, 0), e.flight.Calls+1), resets: resets},
		bucket:   &bucket{born: longAgo},
		scarceAt: e.now, refusedAt: longAgo,
	}
}

// period is the time scale of the quota, as far as its resets tell.
func (c *candidates) period() int64 { return max(int64(c.resets.longest), second) }

// stale reports whether the quota has had plenty left for so long that the models end.
func (c *candidates) stale(now int64) bool {
	return now-c.scarceAt > max(c.period(), int64(time.Minute))<<maxRevivals
}

// probeIsCheap reports whether a round trip is short beside the period, so that
// one call can go first to find out whether others have spent the quota meanwhile.
func (c *candidates) probeIsCheap() bool { return c.ledger.quickest < c.period()/20 }

// observe drops the models that a reading contradicts. window is the period that
// the server states, or 0.
func (c *candidates) observe(call Ticket, s *sample, window int64) {
	c.ledger.note(call, s)
	if c.trialAt != 0 && call.sent >= c.trialAt {
		if c.trials, c.trialAt = c.trials-1, 0; 2*s.used <= c.size {
			c.trials = 0
		}
	}
	c.ledger.noteOpening(s)
	had := len(c.periodic) > 0
	if had {
		c.ledger.place(s)
	}
	c.periodic = slices.DeleteFunc(c.periodic, func(m model) bool { return !m.fits(&c.history, s) })
	wipedOut := had && len(c.periodic) == 0
	if wipedOut { // start afresh, unless we just have
		c.reviveAt = min(c.reviveAt, c.revivedAt+2*c.period())
		c.looks, c.lookAt = 0, 0 // the next models have had no test
	}
	if c.bucket != nil && !c.bucket.fits(&c.history, s) {
		c.bucket = nil
	}
	if s.refused {
		if c.paces() { // the survivors agree with the refusal, so a call arrived later than we took it to
			c.ledger.doubt(s.call)
		}
		c.refusedAt = s.call.hi
		c.refused, c.reviveAt = true, min(c.reviveAt, c.revivedAt+c.period()*(1<<c.ledger.caution-2))
	}
	if c.resets.turns != c.turns || !c.resets.stated || c.slow() || wipedOut && s.opens() {
		c.turns = c.resets.turns
		c.nominate(s, window, wipedOut)
	}
	c.ledger.record(call, s)
}

// slow reports whether replies take so much of a period that the first window's
// readings come too late to go by.
func (c *candidates) slow() bool { return c.ledger.typical >= c.period()/2 }

// paces reports whether any model has figures to go by.
func (c *candidates) paces() bool {
	return len(c.periodic) > 0 || c.bucket != nil && c.bucket.interval > 0
}

// nominate adds the models that fit the reading. That is repeated now and then,
// because the right one may have been refuted by a stray reading, and one with too
// long a period is never contradicted by calls that keep to it.
func (c *candidates) nominate(s *sample, window int64, wipedOut bool) {
	now, first := s.call.hi, c.revivals == 0
	if now < c.reviveAt {
		return
	}
	if !first && !c.refused {
		c.ledger.caution = max(c.ledger.caution-1, 0)
	}
	troubled := first || wipedOut || c.refused || len(c.periodic) == 0 && (c.bucket == nil || !c.bucket.sooner)
	c.revivals = min(c.revivals+1, maxRevivals)
	c.revivedAt, c.reviveAt, c.refused = now, now+max(c.period(), window)<<c.revivals, false

	ofCalls, ofResets := c.periods(now, window)
	counter := slices.ContainsFunc(c.periodic, isA[*slidingCounter])
	if !troubled && (len(c.periodic) == 0 || counter || c.onGrid()) {
		return // these are tested by every reading, in both directions
	}
	// A window's model could only repeat a reset that is exact and comes in time.
	exact := c.exact()
	if exact {
		ofCalls = nil
	}
	if len(c.periodic) == 0 {
		c.trials, c.trialAt, c.nominatedAt = maxTrials, 0, now
		c.ledger.doubtedAt = now // calls that are out did not go by these models
	}
	var fresh []model
	for _, period := range ofCalls {
		if troubled || period <= c.longestPeriod() {
			fresh = append(fresh, newAnchoredWindow(period), &slidingLog{period})
		}
	}
	for _, period := range ofResets {
		if troubled && !exact {
			fresh = append(fresh, newFixedWindow(period))
		}
		if !counter && c.mayBeCounter(s, period) {
			for _, slack := range [...]float64{0, 0.5, 1} {
				fresh = append(fresh, newSlidingCounter(&c.history, period, slack))
			}
		}
	}
	c.ledger.place(s)
	fresh = slices.DeleteFunc(fresh, func(m model) bool { return !m.fits(&c.history, s) })
	c.periodic = append(slices.DeleteFunc(c.periodic, func(m model) bool {
		return !isA[*slidingCounter](m) && (troubled || !isA[*fixedWindow](m))
	}), fresh...)
	if c.bucket == nil {
		c.bucket = &bucket{born: s.call.lo}
	}
}

// longestPeriod is that of the surviving windows and logs.
func (c *candidates) longestPeriod() (longest int64) {
	for _, m := range c.periodic {
		switch m := m.(type) {
		case *anchoredWindow:
			longest = max(longest, m.period)
		case *fixedWindow:
			longest = max(longest, m.period)
		case *slidingLog:
			longest = max(longest, m.period)
		}
	}
	return longest
}

// exact reports whether the stated resets can be followed as they are.
func (c *candidates) exact() bool { return c.resets.precise && !c.resetFailed }

// mayBeCounter reports whether a sliding counter is worth trying. It needs to know
// each call's window in good time, and is unlikely if the last one left no trace.
func (c *candidates) mayBeCounter(s *sample, period int64) bool {
	w := c.resets
	noTrace := s.used <= w.calls+s.inFlight && w.before(period) > c.size/2
	return w.tellsApart(period) && c.ledger.typical < period*3/4 && !noTrace
}

func isA[M model](m model) bool {
	_, is := m.(M)
	return is
}

// periods returns the lengths worth trying for a period that begins with a call,
// and for windows laid end to end. They come from the replies, because a list of
// the usual ones would fail on 45 s.
func (c *candidates) periods(now, window int64) (ofCalls, ofResets []int64) {
	switch {
	case window > 0 && !c.resets.stated && window > int64(maxBlindPeriod):
		return nil, nil
	case window > 0:
		return []int64{window}, []int64{window}
	case !c.resets.stated || c.resetSaysNothing():
		return nil, nil
	case !c.resets.varied:
		ofResets = []int64{c.period()}
	case c.resets.turns > 0:
		step := c.resets.step()
		ofResets = wholeSeconds(step)
		if c.skippedWindow(now) {
			ofResets = append(ofResets, wholeSeconds(span{step.lo / 2, step.hi / 2})...)
		}
	}
	return wholeSeconds(c.resets.opener), ofResets
}

// skippedWindow reports whether the last two windows may be two periods apart, because
// a refusal asked for a wait of one. Its reset must then fit in half the step.
func (c *candidates) skippedWindow(now int64) bool {
	step := c.resets.step().hi
	return now-c.refusedAt < step*3/4 && step/2 >= max(c.resets.shortestPeriod(), distinctWindows)
}

// resetSaysNothing reports whether the reset is a constant that has failed, while
// a bucket explains the readings. A constant 0 is a window of a second, rounded down.
func (c *candidates) resetSaysNothing() bool {
	return !c.resets.varied && c.resets.last > 0 && c.resetFailed && c.bucket != nil && c.bucket.interval > 0
}

// wholeSeconds returns the longest few that lie in a span.
func wholeSeconds(s span) (all []int64) {
	for at := s.hi / second * second; at >= max(s.lo, second) && len(all) < maxPeriods; at -= second {
		all = append(all, at)
	}
	return all
}

// promise returns when every survivor has room for n calls, and which is the last
// to. That is nil if none can tell.
func (c *candidates) promise(now, n int64) (at int64, cautious model) {
	for _, m := range c.periodic {
		if p, _ := m.promise(&c.history, now, n); cautious == nil || p.sure > at {
			at, cautious = p.sure, m
		}
	}
	if cautious == nil && c.bucket != nil && !c.exact() {
		if p, ok := c.bucket.promise(&c.history, now, n); ok {
			return p.sure, c.bucket
		}
	}
	return at, cautious
}

// hopes returns the first and the last time before the given one at which some
// survivor hopes for room for n calls. It is empty if none does.
func (c *candidates) hopes(now, n, before int64) span {
	all := span{farAhead, longAgo}
	add := func(m model) {
		if p, _ := m.promise(&c.history, now, n); p.hope != 0 && p.hope < before {
			all = span{min(all.lo, p.hope), max(all.hi, p.hope)}
		}
	}
	for _, m := range c.periodic {
		add(m)
	}
	if c.bucket != nil {
		add(c.bucket)
	}
	return all
}

// lookTime returns until when to keep back the last unit, of which a call needs n.
// The last hope is tried first: if it fails, so do all the earlier ones.
func (c *candidates) lookTime(now, n int64) int64 {
	if !c.waited || now < c.lookAt || n >= c.size || c.onGrid() && now < c.nominatedAt+gridPatience*c.period() {
		return 0
	}
	sure, cautious := c.promise(now, n+1)
	// Less than a hundredth of the period is not worth the unit that a look may waste.
	if sure -= c.period() / 100; cautious == nil || sure <= now {
		return 0
	}
	at := c.hopes(now, n+1, sure).hi
	c.looking = c.looking || at > now
	return at
}

// onGrid reports whether windows may lie end to end, and be so long that coming
// a second late to each costs nothing.
func (c *candidates) onGrid() bool {
	return slices.ContainsFunc(c.periodic, func(m model) bool {
		w, ok := m.(*fixedWindow)
		return ok && w.period >= distinctWindows
	})
}

// start notes a call that leaves.
func (c *candidates) start(call Ticket, beyondReading bool) {
	if c.trials > 0 && beyondReading && c.trialAt == 0 {
		c.trialAt = call.sent
	}
	c.ledger.start(call, c.size)
	if c.looking {
		c.looks++
		c.looking, c.lookAt = false, call.sent
		if c.looks > freeLooks {
			c.lookAt = meter.After(call.sent, float64(c.period())*float64(int64(1)<<min(c.looks-freeLooks, maxRevivals)))
		}
	}
}

// grace is how long after the first reset to wait before trying. Until a second
// window has been seen the quota may be a sliding counter, which has no room at
// its reset, and whose refusal may cost a whole period.
func (c *candidates) grace(window int64) int64 {
	w := c.resets
	if !w.stated || w.turns > 0 || w.calls < max(c.size/2, 2) || int64(w.longest) < distinctWindows {
		return 0
	}
	// We may have come late in the window, so its length is a guess: four times what
	// we saw, at least a minute, and an hour if that was more than a minute.
	seen := int64(w.longest)
	if window == 0 {
		if window = max(4*seen, int64(time.Minute)); seen > int64(time.Minute)+second {
			window = max(window, int64(time.Hour))
		}
	}
	grace := min(window/c.size, max(seen/10, second/2), maxGrace)
	if w.instants {
		grace += tick(w.window.hi) // it may be rounded down
	}
	return grace
}
