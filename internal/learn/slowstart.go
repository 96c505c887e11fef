package learn

import "github.com/throttle/throttle/internal/meter"

const (
	// widenAfter is how long calls whose replies are slow may keep the others waiting.
	widenAfter = second
	// tripleBelow is the window up to which it triples in a round trip; beyond, it
	// doubles. So small a window risks few refusals, and it saves a round trip or two.
	tripleBelow = 24
	// wideOpen is the window at which a slow start ends: it takes 8 round trips at most.
	wideOpen = 256
	// longestStart ends a slow start whose replies are slow, or whose calls are few.
	longestStart = 8 * second
)

// slowStart lets calls out a few at a time while it is not known whether the
// server will take them: at first, and after a pause. The zero slowStart is open.
type slowStart struct {
	window   int32  // how many calls may be out; 0 when open
	out      int32  // of the calls that left after since
	since    uint64 // replies to earlier calls say nothing of the server as it is now
	ends     int64  // 0 until calls have filled a window of more than one
	patience int32  // after which calls that are still out count as accepted; at most widenAfter
	probe    bool   // one accepted call is all that it waits for
}

func newSlowStart(since uint64, patience int64, probe bool) slowStart {
	return slowStart{window: 1, since: since, patience: int32(patience), probe: probe}
}

func (s *slowStart) active(now int64) bool { return s.window > 0 && (s.ends == 0 || now < s.ends) }

// doubling reports whether it is the start of all, and calls are filling its window.
func (s *slowStart) doubling(now int64) bool {
	return s.since == 0 && s.active(now) && 2*s.out >= s.window
}

func (s *slowStart) full() bool { return s.window > 0 && s.out >= s.window }

func (s *slowStart) check(now, lastSent int64) Hold {
	if !s.full() {
		return Hold{}
	}
	until := lastSent + int64(s.patience)
	if s.ends != 0 {
		until = min(until, s.ends)
	}
	if now >= until {
		return Hold{}
	}
	return Hold{Until: until, Reason: meter.ReasonProbe, Guess: true}
}

func (s *slowStart) start(now int64) {
	if s.window == 0 {
		return
	}
	if s.full() {
		s.window = 2 * s.out // replies are slow, and a refusal would have been quick
	}
	s.out++
	if s.ends == 0 && s.out > 1 && s.out == s.window {
		s.ends = now + longestStart - widenAfter // the first call may have taken that
	}
	if !s.active(now) || s.window >= wideOpen {
		s.open()
	}
}

// finish takes in the end of a call. With passed, no limiter refused it; with
// tellsAll, its reply makes further caution needless.
func (s *slowStart) finish(t Ticket, passed, tellsAll bool) {
	if s.window == 0 || t.seq <= s.since {
		return
	}
	s.out--
	switch {
	case !passed:
	case tellsAll:
		s.open()
	case s.window < tripleBelow:
		s.window += 2
	default:
		s.window++
	}
}

func (s *slowStart) open() { s.window = 0 }

func (s *slowStart) beliefs(now int64, all []Belief) []Belief {
	if !s.active(now) {
		return all
	}
	until := s.ends
	if until == 0 {
		until = now + longestStart
	}
	return append(all, Belief{
		Kind: KindSlowStart, Value: float64(s.window), What: "a few calls at a time",
		Why: "it is not known yet how many the server takes", Until: until,
	})
}
