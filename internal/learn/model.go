package learn

import (
	"math"
	"time"
)

// A model is one way in which a server may count calls. The same headers come
// from all of them, so each stands only until a reading contradicts it.
type model interface {
	// fits takes in a reading, and reports whether the model could have produced it.
	fits(h *history, s *sample) bool
	// promise says when n more calls will have room, beside those in flight. It
	// reports false if the model cannot tell, and may then still name a hope.
	promise(h *history, now, n int64) (promise, bool)
	// describe names the model and its figures, for people.
	describe(size int64) string
}

// promise is a model's answer to when there will be room.
type promise struct {
	sure int64 // there is room by then, if the model is right
	hope int64 // a reading taken then would tell something new; at most sure
}

func promiseAt(at int64) promise { return promise{at, at} }

// history is what all models of a quota know.
type history struct {
	size    int64
	ledger  ledger
	resets  *resets
	resetAt int64 // the stated reset, which a model may precede only on evidence
	// resetFailed is set once a call was refused after the stated reset had passed.
	resetFailed bool
}

// sample is one reading, with what we know of the call that brought it.
type sample struct {
	call    span // the server counted it at some time between its send and its reply
	refused bool
	used    int64 // of the quota, this call included unless it was refused

	// Other calls, in any order with this one: those accepted while it was out,
	// and those still in flight.
	overlapped, inFlight int64
	served               int64 // all our accepted calls so far, this one included

	stated   time.Duration // the reset, or quota.Unknown
	shortest int64         // the shortest period in which that fits
	reset    span          // when that may really be, given its rounding
	current  bool          // it names the latest window, not an earlier one

	// since is from when the server must have been counting to arrive at used. It
	// is empty if our own calls cannot explain so many.
	since span
	// began is the same for a window, whose first call must have found it unused.
	began span

	instant int64 // the reset on the server's clock, if it was stated so
	apart   int64 // if it opens: from that to the same of the last call that did, or farAhead
}

// opens reports whether the call found the quota unused.
func (s *sample) opens() bool { return s.used == 1 && !s.refused }

// canOpen reports whether a call that found the quota unused could have begun a
// period of the given length.
func (s *sample) canOpen(period int64) bool {
	return period <= s.apart && s.reset.meets(s.call.add(period))
}

// span is a range of times, with both ends.
type span struct{ lo, hi int64 }

// The ends of time are far enough apart for any span, and can be added to.
const (
	longAgo  = math.MinInt64 / 4
	farAhead = math.MaxInt64 / 4
)

var anyTime = span{longAgo, farAhead}

func (s span) empty() bool       { return s.lo > s.hi }
func (s span) meet(o span) span  { return span{max(s.lo, o.lo), min(s.hi, o.hi)} }
func (s span) meets(o span) bool { return !s.meet(o).empty() }
func (s span) add(d int64) span  { return span{s.lo + d, s.hi + d} }
func (s span) width() int64      { return s.hi - s.lo }
func (s span) middle() int64     { return s.lo + s.width()/2 }
