package learn

import "time"

const (
	// firstPause suits the commonest limits, which are of a few calls a second or more.
	firstPause = second / 4
	// Pauses double up to briskPause, which finds the end of a minute in 8 tries.
	// Beyond that they are a quarter of the time that has passed.
	briskPause = 30 * second
	// longestPause makes some 30 tries in an hour, and finds a long window soon after it opens.
	longestPause = 4 * 60 * second
	// lastTry is when an hourly window is sure to have opened, and calls still wait for it.
	lastTry = 61 * 60 * second
)

// episode is a run of refusals with no accepted call between them.
type episode struct {
	// Its first refused call, and what was known when that came back.
	first    mark
	pacing   pacing
	recent   [2]mark
	lastSent int64

	refusals int64
	tries    int    // refusals after a pause
	last     int64  // when the latest try, or else the first call, left
	floor    int64  // the wait that it was told, or 0
	pause    int64  // the wait that we chose for it
	cut      uint64 // calls that left before it knew nothing of that refusal

	resumed int64 // when the first call after the cut left, or 0
	over    bool  // a call that left after the cut was accepted
}

// stale reports whether a call left before the latest news.
func (e *episode) stale(t Ticket) bool { return t.seq <= e.cut }

func (e *episode) open() bool { return e.refusals > 0 && !e.over }

// endedBefore reports whether the server took a call before it refused this one.
// A call that was out for the given silence was taken.
func (e *episode) endedBefore(now int64, t Ticket, silence int64) bool {
	return !e.open() || t.sent > e.resumed && now-e.resumed > silence
}

// rounded reports whether the server named a wait in whole seconds, and so rounded it up.
func (e *episode) rounded() bool { return e.floor > 0 && e.floor%second == 0 }

// dryUntil is the likeliest time up to which the server had nothing to give, if
// it takes the call that left at resumed.
func (e *episode) dryUntil() int64 {
	switch {
	case e.floor > 0:
		return min(e.last+e.floor, e.resumed)
	case e.tries > 0:
		return e.last + (e.resumed-e.last)/2
	default:
		return e.lastSent
	}
}

// nextPause returns the pause after a refusal that names no time. The first is
// given, and none is shorter than least.
func (e *episode) nextPause(now, first, least int64) time.Duration {
	elapsed := now - e.first.at
	if e.tries == 0 || e.pause == 0 {
		e.pause = first
	} else {
		e.pause = min(2*e.pause, max(briskPause, e.pause, min(elapsed/4, longestPause)))
	}
	e.pause = max(e.pause, least)
	if elapsed < lastTry {
		return time.Duration(min(e.pause, max(lastTry-elapsed, briskPause)))
	}
	return time.Duration(e.pause)
}
