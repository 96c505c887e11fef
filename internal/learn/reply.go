package learn

import (
	"time"

	"github.com/throttle/throttle/quota"
)

// Outcome is what became of a call, as far as its quota is concerned.
type Outcome uint8

// The outcomes.
const (
	Silent      Outcome = iota // no reply, or one that says nothing of quota
	Cached                     // the reply cost nothing, or is about another quota
	Accepted                   // the limiter let it through
	Throttled                  // the limiter refused it
	TooMany                    // refused for the number in flight
	Unavailable                // a 503 that names no wait: either a refusal or an outage
)

// Reply is the end of a call: what goes into a Learner.
type Reply struct {
	Outcome  Outcome
	Free     bool // it was Accepted, but not charged to the quotas that replies report
	Readings []quota.Reading
	Report   *quota.Report // knows which resets were instants; may be nil
	Wait     time.Duration // the least wait that the server stated, or 0
	Gap      time.Duration // to leave between calls from now on, or 0
	Random   float64       // from 0 to below 1, for jitter

	// History is what the call has met before. The Learner sets Refusals from it: how
	// often the call was refused since the quota last served anyone.
	History  History
	Refusals int

	// For a refusal: the limit's name, and
	// for want of a Wait either the first of growing pauses or the exact pause.
	Limit          string
	Backoff, Exact time.Duration

	// WantQuotas asks for Change.Quotas, which takes an allocation.
	WantQuotas bool
}

// Change is what a reply has changed: what comes out of a Learner.
type Change struct {
	Refused bool    // a limiter refused the call; for Unavailable, that is the likelier cause
	Advice  Advice  // for a refused call
	History History // for its next Reply
	Spent   bool    // the reply's own reading leaves a quota without room
	Setback bool    // those who wait may now have much longer to go

	Tested      bool  // the call went in spite of a long hold, so its failure was to be expected
	WasPaused   bool  // a pause was in force when the reply came
	PausedUntil int64 // the end of the latest pause
	BackAt      int64 // for StepAside

	Quotas []Quota // the new state of each quota that the reply reported, if wanted
}

// Advice is what a refused call should do, unless its caller has set a number of attempts.
type Advice uint8

// The kinds of advice.
const (
	// Retry at the call's place in the queue.
	Retry Advice = iota
	// StepAside is for a call that is refused again and again, while no other has
	// been tried. It waits outside the queue until Change.BackAt, and the next call
	// finds out whether the quota is at fault.
	StepAside
	// GiveUp and hand the refusal to the caller.
	GiveUp
)

// Quota is the state of one reported quota.
type Quota struct {
	Name             string
	Unit             quota.Unit
	Limit, Remaining int64
	ResetAt          int64
	Rate             float64 // units a second, if it returns steadily
	Modelled         bool    // ResetAt is when a model has one more, and replaces the stated reset
}

// Belief is one thing that a Learner holds calls to.
type Belief struct {
	Kind  Kind
	Name  string  // the quota or limit, if the server named it
	Value float64 // by Kind: units left, calls a second, or calls in flight
	What  string  // in a few words, such as "sliding counter, 100 in 1m0s"
	Why   string  // the evidence, in a few words
	Until int64   // when it ends, or is next put to the test
}

// Kind is what a Belief is about.
type Kind uint8

// The kinds of belief.
const (
	KindPause     Kind = iota // no call may go
	KindQuota                 // a quota that headers report
	KindRate                  // a rate found from refusals
	KindCap                   // a cap on calls in flight
	KindNoise                 // refusals come at random, and slow nothing
	KindOutage                // the server is down, not limiting
	KindSlowStart             // nothing is known yet
)

// amountIn is the part of a load that a quota in the given unit counts.
func amountIn(l Load, u quota.Unit) float64 {
	switch u {
	case quota.UnitCost:
		return float64(l.Cost)
	case quota.UnitOutput:
		return float64(l.Output)
	default:
		return float64(l.Calls)
	}
}
