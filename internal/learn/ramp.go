package learn

import "github.com/throttle/throttle/internal/meter"

const (
	// widenAfter is how long a probe may keep the other calls waiting.
	widenAfter = second
	// wideOpen is the window from which a ramp stops counting.
	wideOpen = 1 << 12
	// forgetAfter is the idleness after which what refusals taught is stale.
	forgetAfter = 60 * second
	// crowdPatience is the least number of successes before one more slot is tried.
	crowdPatience = 40
)

// ramp bounds the calls in flight: while finding out whether the server is
// ready, and after it has said that there were too many.
type ramp struct {
	window   int64  // 0 when open
	out      int64  // calls in flight that left since the restart
	since    uint64 // the restart
	lastSent int64
	cold     bool // the first good reply will tell all, so it opens the ramp

	stated    int64 // slots that headers report
	found     int64 // slots found from refusals
	foundAt   uint64
	successes int64
}

func (r *ramp) restart(seq uint64, cold bool) {
	r.window, r.out, r.since, r.cold = 1, 0, seq, cold
}

// wake notes a call after a time with none in flight.
func (r *ramp) wake(now, idleSince int64) {
	if now-idleSince > forgetAfter {
		r.found = 0
		r.cold = true
	}
}

func (r *ramp) check(now, inFlight int64, canWait bool) Hold {
	if r.found > 0 && inFlight >= r.found || r.stated > 0 && inFlight >= r.stated {
		return Hold{Until: meter.Never, Reason: meter.ReasonSlots, Guess: true}
	}
	if canWait && r.window > 0 && r.out >= r.window && now < r.lastSent+widenAfter {
		return Hold{Until: r.lastSent + widenAfter, Reason: meter.ReasonProbe, Guess: true}
	}
	return Hold{}
}

func (r *ramp) start(now int64) {
	if r.window == 0 {
		return
	}
	if r.out >= r.window {
		r.window = 2 * r.out // replies are slow, and a refusal would have been quick
	}
	r.out++
	r.lastSent = now
}

// finish reports whether the call was one that the ramp let out.
func (r *ramp) finish(seq uint64) bool {
	if r.window == 0 || seq <= r.since {
		return false
	}
	r.out--
	return true
}

// widen doubles the window in each round trip.
func (r *ramp) widen(accepted bool) {
	r.window++
	if accepted && r.cold || r.window >= wideOpen {
		r.window = 0
	}
}

// crowded cuts the slots, once for all the calls that were out together.
func (r *ramp) crowded(sent, seq uint64, inFlight int64) {
	if sent > r.foundAt {
		r.foundAt, r.successes = seq, 0
		r.found = inFlight + 1
		r.found -= r.found / 8
	}
	r.found = max(min(r.found, inFlight), 1)
}

func (r *ramp) accepted() {
	if r.found == 0 {
		return
	}
	if r.successes++; r.successes >= max(r.found, crowdPatience) {
		r.found, r.successes = r.found+1, 0
	}
}
