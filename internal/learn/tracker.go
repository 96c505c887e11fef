package learn

import (
	"math"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

const (
	maxLows = 32
	// staleAfter is the age from which a reading of a shared quota is half trusted.
	staleAfter = 5 * second
	// maxMisses is how many refusals in a row the models may cause.
	maxMisses = 3
	// maxGuess is the longest wait for a quota that states no reset: four tests an hour.
	maxGuess = int64(15 * time.Minute)
)

// tracker follows one quota that headers report.
//
// Replies come back out of order, so any reading that arrived while a request
// was out may be newer than the request's own. The quota's level is therefore
// the lowest reading received since that request was sent, and what is
// available is the level less the calls in flight.
type tracker struct {
	config *Config
	name   string
	unit   quota.Unit
	seq    uint64 // the last reply that reported it

	limit  int64   // as stated
	size   float64 // the most it was seen to hold
	window int64   // as stated, or 0
	rate   float64 // units a nanosecond if it returns steadily, else 0

	// reserve is left in a bucket that has refused us, against errors of estimate.
	reserve float64

	lows    []low // in order of arrival, and rising
	current low

	// At resetAt some quota is back. Stated resets are rounded up, so the earliest
	// one holds for as long as our total spending stays within ceiling.
	resetAt    int64
	ceiling    float64
	ceilingSeq uint64
	done       float64 // our total spending
	guessed    bool    // the server stated no reset
	misses     int     // refusals in a row

	truncated bool  // resets have proved to be rounded down
	outrun    bool  // the last refusal was a race lost to other clients
	doubted   int64 // the remainder of a reading that was set aside, or 0

	// After a reset, one call finds out how much came back.
	probes  int
	probeAt int64

	lastSent int64
	next     int64 // when spacing lets the next call go

	refill refill
	rivals rivals
	scale  scale
	resets resets
	models *candidates // nil while the quota has plenty left
}

type low struct {
	sent, seq uint64
	sentAt    int64
	remaining float64
	at        int64 // when the server is taken to have read it
	resetAt   int64
}

func newTracker(config *Config, r *quota.Reading) *tracker {
	return &tracker{config: config, name: strings.Clone(r.Name), unit: r.Unit}
}

func (t *tracker) project(l low, now int64) float64 {
	return l.remaining + t.rate*float64(now-l.at)
}

func (t *tracker) level(now int64) float64 { return min(t.project(t.current, now), t.size) }

// counted reports whether every call takes exactly 1, and nothing trickles back.
func (t *tracker) counted() bool { return t.unit == quota.UnitCalls && t.rate == 0 }

// units converts a load to what the server will charge for it.
func (t *tracker) units(l Load) float64 {
	if t.counted() {
		return float64(l.Calls)
	}
	return amountIn(l, t.unit) * t.scale.factor(t.unit)
}

func (t *tracker) headroom() float64 { return math.Floor(t.config.Headroom * t.size) }

// wanted is the level that a call needs. An estimate beyond the size of the
// quota may be wrong, so such a call goes when the quota is full.
func (t *tracker) wanted(need Load) float64 {
	return min(t.units(need)+t.headroom(), t.size)
}

// lacks reports whether the latest reading leaves no room for such a call.
func (t *tracker) lacks(need Load) bool { return t.current.remaining < max(t.wanted(need), 1) }

// refillIn is how long a refused call should wait by this quota, or 0 if unknown.
func (t *tracker) refillIn(now int64) time.Duration {
	if at, ok := t.promised(now, 1); ok {
		// The model may be wrong, so wait at least a call's share of its period.
		return time.Duration(max(at-now, t.models.period()/t.models.size<<t.misses, 1))
	}
	switch {
	case t.rate > 0:
		return time.Duration(meter.After(0, min((1-min(t.level(now), 0))/t.rate, float64(MaxPause))))
	case t.guessed && !t.longSpent():
		return 0
	default:
		return time.Duration(max(t.resetAt-now, 0))
	}
}

// longSpent reports whether a quota that states no reset is one of hours or days,
// by its name or because a minute of tries has not brought it back.
func (t *tracker) longSpent() bool { return t.window >= int64(time.Hour) || t.misses >= 6 }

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
	return at, cautious != nil
}

// out is how much of the quota the calls in flight may yet take from the level.
func (t *tracker) out(now int64, f flight) float64 {
	out := t.units(f.recent)
	if f.overdue.Calls == 0 || t.current.sentAt >= f.overdueAt {
		return out
	}
	switch overdue := t.units(f.overdue); {
	case t.rate > 0:
		// They took their part some time since the reading, and it has been coming back.
		spilled := max(t.project(t.current, now)-t.size, 0)
		return out + max(overdue-min(spilled, t.rate*float64(now-f.overdueAt)), 0)
	case now < t.resetAt:
		return out + overdue
	default:
		return out
	}
}

func (t *tracker) check(now int64, need Load, f flight, canWait bool) Hold {
	var h Hold
	if t.rate > 0 {
		h = t.checkBucket(now, need, f)
	} else {
		h = t.checkWindow(now, need, f, canWait)
	}
	if !h.Holds() && t.next > now {
		return t.hold(t.next, meter.ReasonPace, true)
	}
	return h
}

func (t *tracker) checkBucket(now int64, need Load, f flight) Hold {
	level, wanted, out := t.level(now), min(t.wanted(need)+t.reserve, t.size), t.out(now, f)
	switch {
	case level >= wanted+out:
		return Hold{}
	case wanted+out > t.size:
		return t.hold(f.nextEpoch, meter.ReasonQuota, true)
	default:
		return t.hold(meter.After(now, (wanted+out-level)/t.rate), meter.ReasonQuota, out > 0)
	}
}

// checkWindow is for a quota that is not known to return steadily.
func (t *tracker) checkWindow(now int64, need Load, f flight, canWait bool) Hold {
	level, wanted, out := t.level(now), t.wanted(need), t.out(now, f)
	expired := now >= t.resetAt
	if spare := level - wanted - out; spare < 1 && t.modelled() {
		if h, ok := t.checkModels(now, int64(wanted), spare >= 0, canWait); ok {
			return h
		}
	}
	switch {
	case level >= wanted+out && t.rivals.allow(level, out, t.size, expired):
		if t.rivals.possible() && now-t.current.at > staleAfter && out > level/2 && now < t.lastSent+widenAfter {
			return t.hold(t.lastSent+widenAfter, meter.ReasonProbe, true)
		}
		return Hold{}
	case t.guessed && out > 0 && level >= wanted:
		return t.hold(f.nextEpoch, meter.ReasonQuota, true)
	case !expired:
		return t.hold(t.resetAt, meter.ReasonQuota, t.guessed && !t.longSpent() || out > 0 && level >= wanted)
	}
	from := t.resetAt
	if canWait && t.modelled() {
		from += t.models.grace(t.window)
	}
	switch {
	case now < from:
		return t.hold(from, meter.ReasonQuota, true)
	case out > max(level-t.headroom(), 0) && now < from+widenAfter:
		// A reset promises only one more than the level, and that one is out.
		return t.hold(from+widenAfter, meter.ReasonProbe, true)
	case t.probes > 0:
		// Replies are slow: let out twice as many each second.
		if at := t.probeAt + widenAfter*int64(math.Ilogb(float64(t.probes))+1); at > now {
			return t.hold(at, meter.ReasonProbe, true)
		}
	}
	return Hold{}
}

// checkModels is for a call that needs n units, and takes the last of the reading
// (room) or finds none. It reports false if the models leave it to the reading.
func (t *tracker) checkModels(now, n int64, room, canWait bool) (Hold, bool) {
	if !room {
		t.models.waited = true
		at, ok := t.promised(now, n)
		switch {
		case !ok:
			return Hold{}, false
		case at > now:
			return t.hold(at, meter.ReasonQuota, true), true
		case t.probes > 0 && now < t.probeAt+widenAfter && t.models.probeIsCheap():
			return t.hold(t.probeAt+widenAfter, meter.ReasonProbe, true), true
		}
	}
	if canWait && !t.config.Trusted {
		if at := t.models.lookTime(now, n); at > now {
			return t.hold(at, meter.ReasonProbe, true), true
		}
	}
	return Hold{}, !room
}

func (t *tracker) earliest(now int64, need, ahead Load) Hold {
	if t.unit != quota.UnitCalls {
		ahead = Load{} // costs are estimates
	}
	short := t.wanted(need) + float64(ahead.Calls) - t.level(now)
	switch {
	case short <= 0 || t.guessed && !t.longSpent():
		return Hold{}
	case t.guessed && now < t.resetAt && t.lacks(need):
		return t.hold(t.resetAt, meter.ReasonQuota, false) // the next test
	case t.guessed:
		return Hold{}
	case t.rate > 0:
		return t.hold(meter.After(now, short/t.rate), meter.ReasonQuota, false)
	}
	first := t.firstHope(now)
	if first <= now {
		return Hold{}
	}
	return t.hold(meter.After(first, math.Floor(max(short-1, 0)/t.size)*float64(t.window)), meter.ReasonQuota, false)
}

// firstHope is when the reset or any model first has more than the level.
func (t *tracker) firstHope(now int64) int64 {
	if now >= t.resetAt || !t.modelled() {
		return t.resetAt
	}
	return min(t.resetAt, t.models.hopes(now, int64(max(t.level(now), 0))+1, t.resetAt).lo)
}

func (t *tracker) hold(until int64, reason meter.Reason, guess bool) Hold {
	return Hold{Until: until, Reason: reason, Guess: guess, Limit: t.name}
}

// start notes a call that leaves; flight includes it.
func (t *tracker) start(call Ticket, due int64, flight Load) {
	now, load := call.sent, call.load
	if t.models != nil {
		t.models.start(call)
	}
	left := float64(t.resetAt - now)
	spare := t.level(now) - t.headroom()
	var gap float64
	switch {
	case t.rate > 0:
		if t.config.Spread {
			gap = t.units(load) / t.rate
		}
	case left <= 0:
		if t.units(flight) > spare || t.rivals.present() {
			if t.probes++; t.probes == 1 {
				t.probeAt = now
			}
		}
	case t.config.Spread && !t.guessed:
		gap = left * t.units(load) / max(spare-t.units(flight.Minus(load)), t.units(load), 1)
	default:
		gap = t.rivals.gap(spare, left)
	}
	t.lastSent, t.next = now, meter.After(due, min(gap, float64(MaxPause)))
}

// abandon forgets a call that the quota did not count.
func (t *tracker) abandon(call Ticket) {
	t.endProbe(call)
	if t.models != nil {
		t.models.ledger.remove(call)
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
	t.endProbe(call)
	if t.models != nil {
		t.models.ledger.finish(now, call)
	}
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

// isCopy reports whether a reading with more left than we know of seems to come
// from a cache that does not say so. Either its reset is long past, or much of the
// quota is back well before the reset; that is believed once the count goes on from it.
func (t *tracker) isCopy(r *quota.Reading, s statement) bool {
	rise, doubted := float64(r.Remaining)-t.current.remaining, t.doubted
	t.doubted = 0
	if rise <= 0 || t.rate > 0 || t.guessed || r.Limit != t.limit || s.call.hi >= t.resetAt-2*second {
		return false
	}
	if t.resets.passed(s) {
		return true
	}
	latest := t.lows[len(t.lows)-1].at < s.call.lo && s.call.lo-t.current.at < t.resetAt-s.call.hi
	if latest && rise > t.size/2 && t.current.remaining >= 1 && r.Remaining >= doubted && t.resets.varied {
		t.doubted = r.Remaining
	}
	return t.doubted > 0
}

// observe takes in a reading.
func (t *tracker) observe(e *ending, r *quota.Reading) {
	now, call, seq, load, flight, refused := e.now, e.call, e.seq, e.call.load, e.flight, e.refused
	first, remaining := t.seq == 0, float64(r.Remaining)
	t.seq = seq
	stated := newStatement(span{call.sent, now}, r, e.report)
	if !first && t.isCopy(r, stated) {
		t.abandon(call)
		return
	}
	if r.Limit > 0 && r.Limit != t.limit {
		t.limit, t.size = r.Limit, float64(r.Limit)
		t.models, t.resets, t.refill = nil, resets{}, refill{}
	}
	if t.limit <= 0 || r.Remaining > t.limit {
		t.size = max(t.size, remaining+1)
	}
	t.window = int64(min(max(r.Window, 0), MaxPause))
	t.outrun = false
	resetFailed := refused && !first && !t.guessed && call.sent >= t.resetAt
	if refused {
		t.refused(call, r, load)
	} else {
		t.misses = 0
		t.done += amountIn(load, t.unit)
	}
	t.rate = t.refill.observe(stated.call, r, t.size, t.rate, refused, t.config.Trusted)
	t.guessed = r.Reset < 0 && t.rate == 0

	before := t.current
	t.current = t.lowest(call, low{call.seq, seq, call.sent, remaining, now - (now-call.sent)/2, now + t.resetIn(r)})
	// Otherwise the reading is of a later window, or shows quota that came back.
	same := !first && !t.guessed && call.sent < t.resetAt && t.current.resetAt <= t.resetAt+second+now-call.sent
	switch {
	case refused || t.counted() || t.config.Coordinated: // a store allows for the others
	case first && t.unit != quota.UnitCalls:
		t.scale.suspect(amountIn(load, t.unit), t.size-remaining)
	case !first && (same || t.rate > 0):
		drop := min(t.project(before, t.current.at), t.size) - t.current.remaining
		t.scale.observe(amountIn(load, t.unit), drop)
	}

	if call.sent >= t.resetAt || t.current.resetAt > now {
		t.probes = 0
	}
	if ceiling := t.done + t.current.remaining; same && t.counted() && ceiling <= t.ceiling {
		if t.current.sent > t.ceilingSeq {
			t.resetAt = min(t.resetAt, t.current.resetAt)
		}
	} else {
		t.resetAt, t.ceiling, t.ceilingSeq = t.current.resetAt, ceiling, seq
		t.rivals.rebase()
	}
	if !t.counted() {
		t.models, t.resets.longest = nil, max(t.resets.longest, r.Reset)
		return
	}
	if !t.config.Coordinated {
		var foreign float64
		if t.current.sent > t.ceilingSeq { // an earlier call may have met an earlier window
			foreign = t.ceiling - t.done - t.current.remaining - float64(flight.Calls)
		}
		t.rivals.observe(foreign, t.size, refused)
		if first && r.Limit > 0 {
			t.rivals.suspect(t.size - remaining - 1 - float64(flight.Calls))
		}
	}
	t.test(e, r, stated, resetFailed)
}

// test puts a reading to the models. They are made only when the quota runs low.
func (t *tracker) test(e *ending, r *quota.Reading, stated statement, resetFailed bool) {
	size := int64(t.size)
	used := size - r.Remaining
	reset, current := t.resets.observe(stated, !e.refused, used == 1 && !e.refused)
	if t.models != nil && (t.models.size != size || t.models.stale(e.now)) {
		t.models = nil
	}
	scarce := 2*(r.Remaining-e.flight.Calls) < size
	if t.models == nil {
		if believed := t.config.Trusted && r.Reset >= 0 && !resetFailed; believed || !scarce {
			return
		}
		spent := size - int64(t.current.remaining)
		if !e.refused {
			spent--
		}
		t.models = newCandidates(e.now, size, max(spent, 0), e.flight.Calls+1, &t.resets)
	}
	if scarce {
		t.models.scarceAt = e.now
	}
	t.models.resetAt = t.resetAt
	t.models.resetFailed = t.models.resetFailed || resetFailed
	t.models.observe(e.call, &sample{
		call: stated.call, refused: e.refused, used: used,
		overlapped: e.overlapped, inFlight: e.flight.Calls, served: e.served,
		stated: r.Reset, shortest: t.resets.shortestPeriod(), reset: reset, current: current,
	}, t.window)
}

// refused works out why a call that seemed to have room did not.
func (t *tracker) refused(call Ticket, r *quota.Reading, load Load) {
	t.misses++
	if t.done == 0 {
		return // the quota was spent before we came
	}
	// A few calls' or seconds' worth, so that a slow bucket is not left for hours.
	t.reserve = math.Floor(min(t.size/20, 3*max(t.units(load), t.rate*float64(second))))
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

// lowest files a reading and returns the lowest received since its call left.
func (t *tracker) lowest(call Ticket, l low) low {
	for n := len(t.lows); n > 0 && t.project(t.lows[n-1], l.at) >= l.remaining; n-- {
		if last := t.lows[n-1]; last.seq > call.seq && last.remaining == l.remaining {
			l.resetAt = max(l.resetAt, last.resetAt)
		}
		t.lows = t.lows[:n-1]
	}
	if len(t.lows) == maxLows {
		t.lows = append(t.lows[:0], t.lows[1:]...)
	}
	t.lows = append(t.lows, l)
	i := len(t.lows) - 1
	for i > 0 && t.lows[i-1].seq > call.seq {
		i--
	}
	return t.lows[i]
}
