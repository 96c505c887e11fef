package learn

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// MaxPause bounds any wait that a server asks for: a monthly quota.
	MaxPause = 31 * 24 * time.Hour
	// maxJitter bounds what is added to a wait. Clients are well apart by then.
	maxJitter = 5 * time.Second
	// maxRaceJitter is small because among clients that share a quota, one that
	// comes back seconds after the reset finds nothing left.
	maxRaceJitter = 100 * time.Millisecond
	// orderGap separates calls that waited out a pause, so they leave in order.
	orderGap = int64(10 * time.Microsecond)
)

// pause holds every call after a refusal, or for a wait that the server stated.
type pause struct {
	until  int64
	limit  string // that caused it, if the server named one
	stated int64  // its end as far as the server asked for it
	// Calls that arrived before reopened have waited for a pause or a reset, and
	// the next of them leaves no sooner than next.
	reopened, next int64
}

func (p *pause) check(now int64) Hold {
	if p.until > now {
		return Hold{Until: p.until, Reason: meter.ReasonPause, Limit: p.limit}
	}
	return Hold{}
}

func (p *pause) checkOrder(now, arrived int64) Hold {
	if arrived < p.reopened && p.next > now {
		return Hold{Until: p.next, Reason: meter.ReasonPace, Guess: true}
	}
	return Hold{}
}

func (p *pause) start(due int64) { p.next = max(p.next, due) + orderGap }

func (p *pause) reopenAt(at int64) { p.reopened = max(p.reopened, at) }

// extend pauses for the jittered wait, of which the server stated floor, and
// reports whether that prolongs the pause. A pause that already covers the plain
// wait is left alone. Otherwise fifty refusals would draw fifty jitters, the longest
// would win, and every client would come back at the very end of the range.
func (p *pause) extend(now int64, floor, wait, jittered time.Duration, name string) bool {
	if floor > 0 {
		p.stated = max(p.stated, now+int64(floor))
	}
	if now+int64(wait) <= p.until {
		return false
	}
	p.until, p.limit = now+int64(jittered), name
	p.reopened = p.until
	return true
}

func (p *pause) lift(now int64) {
	p.until, p.stated, p.reopened = min(p.until, now), min(p.stated, now), min(p.reopened, now)
}

// openForOthers cuts the pause to what the server stated, and returns when the
// call that caused it may come back: at its old end, but after another had its turn.
func (p *pause) openForOthers(now int64) (back int64) {
	back = p.until
	if p.stated <= now {
		p.until = min(back, now)
	}
	return max(back, p.until+second)
}

func (p *pause) beliefs(now int64, all []Belief) []Belief {
	if p.until <= now {
		return all
	}
	why := "a call was refused"
	if p.stated > now {
		why = "the server named the time"
	}
	return append(all, Belief{Kind: KindPause, Name: p.limit, What: "paused", Why: why, Until: p.until})
}

// Jitter adds up to a tenth to a wait, so that clients that were told the same
// time do not return together. random is from 0 to below 1.
func Jitter(wait time.Duration, random float64) time.Duration {
	return wait + time.Duration(random*float64(min(wait/10, maxJitter)))
}

func raceJitter(wait time.Duration, random float64) time.Duration {
	return wait + time.Duration(random*float64(maxRaceJitter))
}

// patience is the least pause for a call that was refused so often before: 1, 4,
// 15 and 60 s from the fourth refusal on. However short the waits that seem
// right, a call's eight attempts then outlast a window of a minute.
func patience(refusals int) time.Duration {
	const lastStep = 6
	return time.Minute >> (2 * max(lastStep-refusals, 0))
}

// distrust lengthens a stated wait that has proved too short again and again.
func distrust(floor time.Duration, refusals int) time.Duration {
	const benefitOfDoubt = 4 // refusals that bad luck can explain
	if refusals < benefitOfDoubt {
		return floor
	}
	return max(floor, patience(refusals))
}
