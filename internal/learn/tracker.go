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
	// blindRefill is the time in which a leaky bucket that states no rate is
	// taken to refill. Readings make up for a guess that is too slow.
	blindRefill = 20 * second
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

	longest   time.Duration // the furthest reset stated
	truncated bool          // resets have proved to be rounded down
	outrun    bool          // the last refusal was a race lost to other clients

	// After a reset, one call finds out how much came back.
	probes  int
	probeAt int64

	lastSent int64
	next     int64 // when spacing lets the next call go

	refill refill
	rivals rivals
	scale  scale
	shadow shadow
}

type low struct {
	sent, seq uint64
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
	switch {
	case t.rate > 0:
		return time.Duration(meter.After(0, min(1/t.rate, float64(MaxPause))))
	case t.guessed:
		return 0
	default:
		return time.Duration(max(t.resetAt-now, 0))
	}
}

func (t *tracker) check(now int64, need, flight Load) Hold {
	level, wanted, out := t.level(now), t.wanted(need), t.units(flight)
	expired := now >= t.resetAt
	if t.rate > 0 {
		wanted = min(wanted+t.reserve, t.size)
	}
	switch {
	case t.rate > 0 && level < wanted+out:
		if wanted+out > t.size {
			return t.hold(meter.Never, meter.ReasonQuota, true)
		}
		return t.hold(meter.After(now, (wanted+out-level)/t.rate), meter.ReasonQuota, out > 0)
	case t.rate > 0 || level >= wanted+out && t.rivals.allow(level, out, t.size, expired):
		if t.next > now {
			return t.hold(t.next, meter.ReasonPace, true)
		}
		if t.rivals.possible() && now-t.current.at > staleAfter && out > level/2 && now < t.lastSent+widenAfter {
			return t.hold(t.lastSent+widenAfter, meter.ReasonProbe, true)
		}
		return Hold{}
	case t.guessed && out > 0 && level >= wanted:
		return t.hold(meter.Never, meter.ReasonQuota, true)
	case !expired:
		return t.hold(t.resetAt, meter.ReasonQuota, t.guessed || out > 0 && level >= wanted)
	case out > max(level-t.headroom(), 0) && now < t.resetAt+widenAfter:
		// A reset promises only one more than the level, and that one is out.
		return t.hold(t.resetAt+widenAfter, meter.ReasonProbe, true)
	case t.probes > 0:
		// Replies are slow: let out twice as many each second.
		if at := t.probeAt + widenAfter*int64(math.Ilogb(float64(t.probes))+1); at > now {
			return t.hold(at, meter.ReasonProbe, true)
		}
	}
	return Hold{}
}

func (t *tracker) earliest(now int64, need, ahead Load) Hold {
	if t.unit != quota.UnitCalls {
		ahead = Load{} // costs are estimates
	}
	short := t.wanted(need) + float64(ahead.Calls) - t.level(now)
	switch {
	case short <= 0 || t.guessed:
		return Hold{}
	case t.rate > 0:
		return t.hold(meter.After(now, short/t.rate), meter.ReasonQuota, false)
	case now < t.resetAt:
		return t.hold(meter.After(t.resetAt, math.Floor(max(short-1, 0)/t.size)*float64(t.window)), meter.ReasonQuota, false)
	default:
		return Hold{}
	}
}

func (t *tracker) hold(until int64, reason meter.Reason, guess bool) Hold {
	return Hold{Until: until, Reason: reason, Guess: guess, Limit: t.name}
}

// start notes a call that leaves; flight includes it.
func (t *tracker) start(now, due int64, load, flight Load) {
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

func (t *tracker) abandon(call Ticket) {
	if t.probes > 0 && call.sent >= t.probeAt {
		t.probes--
	}
}

// unreported notes a call whose end said nothing of this quota, and reports
// whether the tracker is still of use.
func (t *tracker) unreported(call Ticket, load Load, outcome Outcome) bool {
	t.abandon(call)
	if outcome != Accepted && outcome != Silent {
		return true
	}
	if outcome == Accepted && call.sent >= t.resetAt {
		return false // the server reports it only now and then
	}
	n := t.units(load)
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

// observe takes in a reading; flight no longer includes its call.
func (t *tracker) observe(now int64, call Ticket, seq uint64, r *quota.Reading, load, flight Load, refused bool) {
	first, remaining := t.seq == 0, float64(r.Remaining)
	t.seq = seq
	if r.Limit > 0 && r.Limit != t.limit {
		t.limit, t.size = r.Limit, float64(r.Limit)
	}
	if t.limit <= 0 || r.Remaining > t.limit {
		t.size = max(t.size, remaining+1)
	}
	t.window = int64(min(max(r.Window, 0), MaxPause))
	t.longest, t.outrun = max(t.longest, r.Reset), false
	if refused {
		t.refused(call, r, load)
	} else {
		t.misses = 0
		t.done += amountIn(load, t.unit)
	}
	t.rate = t.refill.observe(now, call, r, t.size, t.rate, refused)
	t.guessed = r.Reset < 0 && t.rate == 0

	before := t.current
	t.current = t.lowest(call, low{call.seq, seq, remaining, now - (now-call.sent)/2, now + t.resetIn(r)})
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
	if at, ok := t.shadow.observe(now, call, r, flight.Calls, refused); ok && t.current.remaining == 0 && !t.rivals.present() {
		// A reset a whole period away may be that of the newest call, not the oldest.
		newest := r.Reset >= t.shadow.rule.Period-time.Second && r.Reset <= t.shadow.rule.Period+time.Second
		if t.guessed || at < t.resetAt && (newest || at > t.resetAt-second-(now-call.sent)) {
			t.resetAt, t.shadow.trusted = at, true
		}
	}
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
	t.truncated = t.truncated || r.Reset == 0 && t.longest >= 4*time.Second
	// A new window that is spent before our first call went to others.
	t.outrun = t.rivals.present() || t.counted() && call.sent >= t.resetAt && r.Reset > t.longest/2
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
	return min(max(t.window/int64(t.size), second)<<min(t.misses, 6), int64(15*time.Minute))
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
