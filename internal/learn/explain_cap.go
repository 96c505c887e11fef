package learn

import (
	"fmt"

	"github.com/throttle/throttle/internal/meter"
)

const (
	// capSlack is how far our count of calls in flight may be from the server's,
	// which leaves out those that are on their way there or back.
	capSlack = 0.25
	// slowerBy is how many times a refusal's time a success must take. If it is
	// quicker, most calls in flight are on the wire, and their number says little.
	slowerBy = 3
	// firstCapStay is the calls before the second test of a cap. It doubles with
	// each test that confirms the cap, up to stayFactor.
	firstCapStay = 10
	// longestCapStay bounds that time where calls take minutes.
	longestCapStay = 10 * 60 * second
	// apartShare is how much of the mean time between calls a test waits after the
	// last one. Were it to follow at once, a rate would refuse it too.
	apartShare = 0.8
	// testCalls is how many calls beyond the cap must pass for a test to hold, if
	// they never were all out for long enough to be sure.
	testCalls = 8
	// capTrim is the part of a cap that a refusal within it takes off, and one more.
	capTrim = 16
	// capStrikes is how many refusals within a cap it survives: a server may free a
	// slot late. One that the count cannot explain at all is two.
	capStrikes = 2.5
	// capBar is how long a refuted cap is not thought of again. It doubles each
	// time, up to a quarter of an hour.
	capBar, barDoublings = 30 * second, 5
)

// capacity explains refusals by a cap on the calls in flight. The zero capacity
// holds nothing.
type capacity struct {
	limit    int64 // 0 if there is none
	found    int64 // what it was at first
	proven   int64 // the most calls that the server has surely had at once
	stated   bool  // the server said that there were too many
	lastSent int64
	// Calls that left before foundAt were counted as held, and those that left before
	// cut knew nothing of the latest refusal.
	foundAt, cut uint64

	testAt int64 // from then on, step more calls may go
	step   int64
	passed int64 // calls that the test has let out
	stay   int64 // calls from a refused test to the next

	strikes float64
	struck  int64 // the count of calls at the latest strike

	barredUntil int64
	refuted     int
}

// suspect reports whether a refusal could be a new cap's: the call had about as
// many beside it as any that was accepted, and those are slow.
func (c *capacity) suspect(f *refusal, h *traffic) bool {
	crowded := f.inFlight > 0 && float64(max(f.beside, f.inFlight)) >= (1-capSlack)*float64(h.peak)
	slow := h.callTime(f.now) > max(slowerBy*(f.now-f.sent), leastSilence)
	return c.limit == 0 && crowded && slow && f.now >= c.barredUntil
}

// find begins to believe in a cap of the calls that are out, and tests it at once.
func (c *capacity) find(f *refusal) {
	n := max(f.inFlight, 1)
	*c = capacity{limit: n, found: n, proven: 1, foundAt: f.order, testAt: f.now, step: 1, lastSent: f.now, refuted: c.refuted}
}

// told takes in a refusal that the server put down to the calls in flight.
func (c *capacity) told(f *refusal, callTime int64) {
	if c.limit == 0 {
		c.find(f)
	} else {
		c.refused(f, callTime)
	}
	c.stated = true
}

func (c *capacity) tested() bool { return c.stay > 0 }

func (c *capacity) check(now, inFlight, callTime, silence int64) Hold {
	if c.limit == 0 || inFlight < c.limit {
		return Hold{}
	}
	until := max(c.testAt, c.lastSent+int64(apartShare*float64(callTime))/c.limit)
	if inFlight >= c.limit+c.step || !c.tested() {
		until = max(until, c.lastSent+silence) // a refusal may be on its way
	}
	if now >= until {
		return Hold{}
	}
	return Hold{Until: until, Reason: meter.ReasonSlots, Guess: true}
}

func (c *capacity) start(t Ticket) {
	c.lastSent = t.sent
	if c.limit > 0 && t.beside >= c.limit {
		if c.passed++; c.passed > testCalls*c.step {
			c.raise()
		}
	}
}

// observe notes that so many calls are out. The server has accepted them all if
// it has accepted those that left up to sure, and none has left since. It reports
// false if that is more than the cap would allow.
func (c *capacity) observe(inFlight, sure int64) bool {
	if c.limit == 0 || c.lastSent > sure {
		return true
	}
	c.proven = max(c.proven, inFlight)
	if inFlight >= c.limit+c.step {
		c.raise()
	}
	return c.stated || float64(c.proven) <= (1+capSlack)*float64(c.found)
}

func (c *capacity) raise() { c.limit, c.step, c.passed = c.limit+c.step, 2*c.step, 0 }

// refused takes in a refusal. It reports false if the cap cannot explain it.
func (c *capacity) refused(f *refusal, callTime int64) bool {
	within := f.beside < c.limit
	switch {
	case f.seq <= c.foundAt:
		c.limit = max(c.limit-1, 1)
		c.found = c.limit
		return true
	case f.seq <= c.cut:
		c.limit = max(min(c.limit, f.inFlight), 1)
		return f.beside >= c.proven || c.strike(f, 1)
	}
	c.cut, c.step, c.passed = f.order, 1, 0
	c.stay = min(max(2*c.stay, firstCapStay), stayFactor)
	waitsWorth := min(stayFactor*int64(f.floor), longestStay) // a test that earns a wait is dear
	c.testAt = f.now + min(max(c.stay*callTime/c.limit, waitsWorth), longestCapStay)
	if !within {
		return true
	}
	c.limit = max(c.limit-1-c.limit/capTrim, 1)
	if f.beside < c.proven || float64(f.beside) < (1-2*capSlack)*float64(c.found) {
		c.testAt = f.now
		return c.strike(f, 2)
	}
	return c.strike(f, 1)
}

// strike reports whether the cap survives so many more. One fades in each stay.
func (c *capacity) strike(f *refusal, n float64) bool {
	faded := float64(max(f.calls-c.struck, 0)) / stayFactor
	c.strikes, c.struck = max(c.strikes-faded, 0)+n, f.calls
	return c.strikes <= capStrikes
}

// refute ends the belief, and bars it for a time.
func (c *capacity) refute(now, callTime int64) {
	bar := min(max(capBar, testCalls*callTime), longestCapStay) << min(c.refuted, barDoublings)
	*c = capacity{barredUntil: now + bar, refuted: c.refuted + 1}
}

func (c *capacity) beliefs(now int64, all []Belief) []Belief {
	if c.limit == 0 {
		return all
	}
	why := "calls were refused only when that many were out"
	if c.stated {
		why = "the server said that too many were out"
	}
	return append(all, Belief{
		Kind: KindCap, Value: float64(c.limit), What: fmt.Sprintf("at most %d calls in flight", c.limit),
		Why: why, Until: max(c.testAt, now),
	})
}
