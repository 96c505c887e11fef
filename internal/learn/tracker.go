package learn

import (
	"math"
	"strings"
	"time"

	"github.com/throttle/throttle/quota"
)

// maxGuess is the longest wait for a quota that states no reset: four tests an hour.
const maxGuess = int64(15 * time.Minute)

// tracker follows one quota that headers report. Its level is the lowest reading
// received since the latest reply's call was sent, and what is available is the
// level less the calls in flight. When more comes is up to the stated reset, a
// bucket's rate, or the models.
type tracker struct {
	config *Config
	name   string
	seq    uint64 // the last reply that reported it

	limit  int64   // as stated
	size   float64 // the most it was seen to hold
	window int64   // as stated, or 0
	rate   float64 // units a nanosecond if it returns steadily, else 0

	// reserve is left in a bucket that has refused us, against errors of estimate.
	reserve float64

	current low
	lows    lows
	doubted int64 // the remainder of a reading that was set aside, or 0

	// At resetAt some quota is back. Stated resets are rounded up, so the earliest
	// one holds for as long as our total spending stays within ceiling.
	resetAt    int64
	ceiling    float64
	ceilingSeq uint64
	done       float64 // our total spending

	lastSent int64
	next     int64 // when spacing lets the next call go
	lead     *lead // nil until a conditional call has been free

	// After a reset, one call finds out how much came back.
	probeAt int64
	probes  int32

	misses    int32 // refusals in a row
	unit      quota.Unit
	guessed   bool // the server stated no reset
	deep      bool // some reading has shown more than nothing left
	truncated bool // resets have proved to be rounded down
	outrun    bool // the last refusal was a race lost to other clients

	rivals rivals
	scale  scale
	resets resets
	refill *refill     // nil until there is a sign of a bucket, or a second reading
	models *candidates // nil while the quota has plenty left
}

func newTracker(config *Config, r *quota.Reading) *tracker {
	return &tracker{config: config, name: strings.Clone(r.Name), unit: r.Unit}
}

func (t *tracker) level(now int64) float64 { return min(t.current.project(now, t.rate), t.size) }

// counted reports whether every call takes exactly 1, and nothing trickles back.
func (t *tracker) counted() bool { return t.unit == quota.UnitCalls && t.rate == 0 }

// units converts a load to what the server will charge for it.
func (t *tracker) units(l Load) float64 {
	if t.counted() {
		return float64(l.Calls)
	}
	return amountIn(l, t.unit) * t.scale.factor(t.unit)
}

// headroom is what a call of ordinary priority leaves alone.
func (t *tracker) headroom() float64 { return t.leftToOthers() + t.kept() }

func (t *tracker) leftToOthers() float64 { return math.Floor(t.config.Headroom * t.size) }

// wanted is the level that a call needs. An estimate beyond the size of the
// quota may be wrong, so such a call goes when the quota is full.
func (t *tracker) wanted(need Load) float64 {
	return min(t.units(need)+t.headroom(), t.size)
}

// lacks reports whether the latest reading leaves no room for such a call.
func (t *tracker) lacks(need Load) bool { return t.current.remaining < max(t.wanted(need), 1) }

// observe takes in a reading.
func (t *tracker) observe(e *ending, r *quota.Reading) {
	first, stated := t.seq == 0, newStatement(span{e.call.sent, e.now}, r, e.report)
	t.seq, t.outrun = e.seq, false
	if !first && t.isCopy(r, stated) {
		t.endUnread(e.now, e.call)
		return
	}
	t.resize(r)
	resetFailed := e.refused && !first && !t.guessed && e.call.sent >= t.resetAt
	if e.refused {
		t.refused(e.call, r)
	} else if !e.free {
		t.misses, t.done = 0, t.done+amountIn(e.call.load, t.unit)
	}
	if first || !e.free {
		t.findRate(e, r, first)
	}

	before := t.current
	t.current = t.lows.lowest(low{
		sent: e.call.seq, seq: e.seq, sentAt: e.call.sent, at: stated.call.middle(),
		resetAt: e.now + t.resetIn(r), remaining: float64(r.Remaining),
	}, t.rate, e.flight.Calls == 0)
	// Otherwise the reading is of a later window, or shows quota that came back.
	sameWindow := !first && !t.guessed && e.call.sent < t.resetAt && t.current.resetAt <= t.resetAt+second+stated.call.width()
	if e.free {
		t.observeFree(e, r, first, sameWindow)
		return
	}
	t.weigh(e, r, &before, first, sameWindow)
	t.moveReset(e, sameWindow)

	if t.unit != quota.UnitCalls {
		t.resets.longest = max(t.resets.longest, r.Reset)
		return
	}
	if t.rate == 0 && !t.config.Coordinated {
		t.watchRivals(e, r, first)
	}
	t.test(e, r, stated, resetFailed)
}

// isCopy reports whether a reading with more left than we know of seems to come
// from a cache that does not say so. Either its reset is long past, or most of the
// quota is back well before the reset, which is believed once the count goes on from it.
func (t *tracker) isCopy(r *quota.Reading, s statement) bool {
	rise, doubted := float64(r.Remaining)-t.current.remaining, t.doubted
	t.doubted = 0
	if rise <= 0 || t.rate > 0 || t.guessed || r.Limit != t.limit || s.call.hi >= t.resetAt-2*second {
		return false
	}
	if t.resets.passed(s) {
		return true
	}
	inOrder, early := t.current.at < s.call.lo, s.call.lo-t.current.at < t.resetAt-s.call.hi
	// With nothing left, no later call could confirm it.
	if inOrder && early && rise > t.size/2 && t.current.remaining >= 1 && (doubted == 0 || r.Remaining == doubted) {
		t.doubted = r.Remaining
	}
	return t.doubted > 0
}

// resize takes in a reading's limit. What was learned of another limit is void.
func (t *tracker) resize(r *quota.Reading) {
	if r.Limit > 0 && r.Limit != t.limit {
		t.limit, t.size = r.Limit, float64(r.Limit)
		t.models, t.refill, t.resets = nil, nil, resets{}
	}
	if t.limit <= 0 || r.Remaining > t.limit {
		t.size = max(t.size, float64(r.Remaining)+1)
	}
	t.deep = t.deep || r.Remaining > 0
	t.window = int64(min(max(r.Window, 0), MaxPause))
}

func (t *tracker) findRate(e *ending, r *quota.Reading, first bool) {
	if t.refill == nil && (r.Refill == quota.RefillSteadily || !first && !t.config.Trusted) {
		t.refill = new(refill)
	}
	var rate float64
	if t.refill != nil {
		rate = t.refill.observe(span{e.call.sent, e.now}, r, t.size, t.rate, e.refused, t.config.Trusted)
	}
	if (rate > 0) != (t.rate > 0) {
		t.models = nil
	}
	t.rate, t.guessed = rate, r.Reset < 0 && rate == 0
}

// weigh compares what the quota lost with what we took the call to cost.
func (t *tracker) weigh(e *ending, r *quota.Reading, before *low, first, sameWindow bool) {
	switch {
	case e.refused || t.counted() || t.config.Coordinated: // a store allows for the others
	case first && t.unit != quota.UnitCalls:
		t.scale.suspect(amountIn(e.call.load, t.unit), t.size-float64(r.Remaining))
	case !first && (sameWindow || t.rate > 0):
		drop := min(before.project(t.current.at, t.rate), t.size) - t.current.remaining
		t.scale.observe(t.scale.due(e, t.unit, drop), drop)
	}
}

func (t *tracker) moveReset(e *ending, sameWindow bool) {
	// A reset of 0 moves on with each reply, so a probe may have left before the latest.
	if e.call.sent >= min(t.resetAt, t.probeAt) || t.current.resetAt > e.now {
		t.probes = 0
	}
	switch ceiling := t.done + t.current.remaining; {
	case !sameWindow || !t.counted() || ceiling > t.ceiling:
		t.resetAt, t.ceiling, t.ceilingSeq = t.current.resetAt, ceiling, e.seq
		t.rivals.rebase()
	case t.current.sent > t.ceilingSeq:
		t.resetAt = min(t.resetAt, t.current.resetAt)
	}
}

// watchRivals works out how much has surely gone to others.
func (t *tracker) watchRivals(e *ending, r *quota.Reading, first bool) {
	var foreign float64
	if t.current.sent > t.ceilingSeq { // an earlier call may have met an earlier window
		foreign = t.ceiling - t.done - t.current.remaining - float64(e.flight.Calls)
	}
	t.rivals.observe(foreign, t.size, e.refused || e.free)
	if first && r.Limit > 0 {
		t.rivals.suspect(t.size - float64(r.Remaining+1+e.flight.Calls))
	}
}

// refused works out why a call that seemed to have room did not.
func (t *tracker) refused(call Ticket, r *quota.Reading) {
	t.misses++
	if t.done == 0 {
		return // the quota was spent before we came
	}
	// A few calls' or seconds' worth, so that a slow bucket is not left for hours.
	t.reserve = math.Floor(min(t.size/20, 3*max(t.units(call.load), t.rate*float64(second))))
	if r.Remaining > 0 {
		return
	}
	// Only a reset that is rounded down can be 0 on a refusal. In a window of a
	// second or two, waiting one more would cost more than the refusals do.
	t.truncated = t.truncated || r.Reset == 0 && t.resets.longest >= 4*time.Second
	// A new window that is spent before our first call went to others.
	t.outrun = t.rivals.present() || t.counted() && call.sent >= t.resetAt && r.Reset > t.resets.longest/2
}

// resetIn is the stated reset, or a guess that grows with each refusal.
func (t *tracker) resetIn(r *quota.Reading) int64 {
	if r.Reset >= 0 {
		stated := int64(min(r.Reset, MaxPause))
		if t.truncated && t.rate == 0 {
			stated += second
		}
		return stated
	}
	if t.rate > 0 {
		return int64(min((t.size-float64(r.Remaining))/t.rate, float64(MaxPause)))
	}
	// A call's share of the window, but at most about a hundred tests in one.
	first := min(max(t.window/int64(min(t.size, 96)), second), maxGuess)
	return min(first<<min(t.misses, 10), maxGuess)
}

// abandon forgets a call that the quota did not count.
func (t *tracker) abandon(call Ticket) {
	t.endProbe(call)
	if t.models != nil {
		t.models.ledger.remove(call)
	}
}

// endUnread notes a call that brought no reading, but may have been counted.
func (t *tracker) endUnread(now int64, call Ticket) {
	t.endProbe(call)
	if t.models != nil {
		t.models.ledger.finish(now, call)
	}
}

func (t *tracker) endProbe(call Ticket) {
	if t.probes > 0 && call.sent >= t.probeAt {
		t.probes--
	}
}

// unreported notes a call whose end said nothing of this quota, and reports
// whether the tracker is still of use.
func (t *tracker) unreported(now int64, call Ticket, outcome Outcome) bool {
	if outcome != Accepted && outcome != Silent {
		t.abandon(call)
		return true
	}
	t.endUnread(now, call)
	if outcome == Accepted && call.sent >= t.resetAt {
		return false // the server reports it only now and then
	}
	n := t.units(call.load)
	t.done += n
	t.current.remaining = max(t.current.remaining-n, 0)
	for i := range t.lows {
		t.lows[i].remaining = max(t.lows[i].remaining-n, 0)
	}
	return true
}

// overrule replaces the reset of a spent quota by the server's Retry-After.
func (t *tracker) overrule(at int64, need Load) {
	if t.rate == 0 && t.lacks(need) {
		t.resetAt, t.guessed = at, false
	}
}
