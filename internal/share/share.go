// Package share is the protocol between the engine and a store of shared quota.
//
// The engine first grants a call by its local limits, and then asks the store,
// outside every lock. A refusal refunds the local grant and, for a call that
// waits, returns it to its place in the queue.
package share

import (
	"context"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// Store decides for a fleet. Its methods are safe for concurrent use, bound
// their own time, and keep no pointer to their arguments.
type Store interface {
	// Validate names what is wrong with the store's configuration, if anything is.
	Validate() error
	// Take charges all that the claim draws on, or nothing. If ctx ends first,
	// the answer is a plain refusal and the store does not count as down.
	Take(ctx context.Context, c *Claim) Answer
	// Settle ends a granted claim: it frees slots and publishes what the reply
	// taught. It makes no round trip when there is nothing to tell.
	Settle(ctx context.Context, c *Claim, s *Settlement) Health
}

// Forgetter is a Store that can drop what replies have taught. It is apart from
// Store, whose methods are part of a released interface.
type Forgetter interface {
	Forget(ctx context.Context, scope Learned) error
}

// Learned names a scope and some of its quotas, as in a Claim.
type Learned struct {
	Scope  string
	Quotas []string
}

// Claim asks for room for one call.
type Claim struct {
	// Scope names the owner of the quota. It may be a secret, of any length and
	// any bytes: the store keeps only a hash. The same goes for Draw.Key and Quota.
	Scope string
	Draws []Draw

	// Quota names, within the scope, the learned state that the call is subject
	// to: a pause and the quotas read from replies. A pause of the whole scope
	// applies too. Without Learns, as for a limiter, neither is looked at.
	Quota  string
	Learns bool
	// Route identifies the call's endpoint. See Answer.Route.
	Route uint64

	// Cost and Output are what the call takes from learned quotas in those units.
	// Draws charge Rule.Charge(Cost). A Cost of 0 asks whether a cost of 1 would
	// be granted, and takes nothing.
	Cost, Output int64
	// High lets the call use what a rule keeps for high priority (Rule.Headroom).
	High bool
	// Waits says that the caller will ask again after a refusal, so it is owed a
	// turn: processes that wait for one limit are served in rotation.
	Waits bool
	// Patience, unless 0, is the longest that the caller will wait. No turn is
	// kept for one that is certain to be refused for longer.
	Patience time.Duration
}

// Draw is one limit that a claim draws on. Scope (unless Global), Key and the
// rule's name, algorithm and period identify its state, so a change of count or
// burst keeps what was spent. Unnamed rules also differ by Ordinal.
type Draw struct {
	Rule    *meter.Rule // never meter.Unlimited
	Key     string      // which instance of the limit within the scope: an endpoint, a channel
	Ordinal int         // position among the unnamed rules of the same algorithm and period
	Global  bool        // one state for all scopes
}

// Cause says what refused a claim.
type Cause uint8

// The causes of a refusal.
const (
	ByLimit Cause = iota // Draws[Answer.Draw] has no room
	ByPause              // a server asked for a pause
	ByQuota              // a learned quota is spent
	ByTurn               // another process is first, or is probing a quota after its reset
)

// Answer is the store's decision.
type Answer struct {
	Health
	OK bool

	// Ticket is the store's own note of a grant, to be handed back to Settle.
	Ticket string
	// Draw is the index of the limit that refused or, on a grant, of the one with
	// least left; Remaining is what it has left. Draw is -1 if there is none.
	Draw      int
	Remaining int64
	// Left may have what each of several draws has left: see LeftOf.
	Left []int64

	// On a refusal, RetryAfter (positive) is when to ask again. Certain says that
	// no grant can come sooner; it is false for slots and turns.
	Cause      Cause
	RetryAfter time.Duration
	Certain    bool
	// Route is, for ByPause and ByQuota, the Claim.Route of the call whose reply
	// said so.
	Route uint64
}

const (
	// longHold is the longest that a store holds a fleet to a server's word without
	// letting one call an hour test it.
	longHold = 65 * time.Minute
	// recheck is how soon other processes notice that such a test has succeeded.
	recheck = time.Minute
)

// LeftOf returns what a draw has left, or a negative number if the store did not say.
func (a *Answer) LeftOf(draw int) int64 {
	switch {
	case draw < len(a.Left):
		return a.Left[draw]
	case draw == a.Draw && (a.OK || a.Cause == ByLimit):
		return a.Remaining
	default:
		return -1
	}
}

// ValidFor is how long a refusal stands without the store being asked again.
func (a *Answer) ValidFor() time.Duration {
	if a.RetryAfter > longHold && (a.Cause == ByPause || a.Cause == ByQuota) {
		return recheck
	}
	return a.RetryAfter
}

// Health says how the store itself is doing.
type Health struct {
	// Down is why the store cannot decide, or nil. While it is down, Answer.OK
	// is the user's choice: true to fail open, false to fail closed.
	Down error
	// Replicas is, while failing open, how many processes divide each limit.
	Replicas int
	// Corrupt reports a value under one of our keys that was not ours. The call
	// was decided all the same.
	Corrupt error
}

// Settlement is how a granted claim ended. A claim is settled once, or twice
// if the first settlement has KeepSlots.
type Settlement struct {
	Ticket string
	// Unsent says that the call never left, so all of its charge can go back.
	Unsent bool
	// Accepted says that the server's limiter let the call through.
	Accepted bool
	// Refund names rules that the server did not charge, although the call left.
	Refund []string
	// KeepSlots keeps the slots of rules with UntilClose. A later settlement with
	// OnlySlots frees them.
	KeepSlots, OnlySlots bool

	// Quota names the learned state that Pause and Readings belong to. The reply
	// may have shown it to be other than Claim.Quota.
	Quota string
	// Pause holds the fleet for this long: the quota's calls, or the WholeScope's.
	Pause      time.Duration
	WholeScope bool
	Readings   []Reading
}

// Reading is a reply's word on one quota, as of the settlement.
type Reading struct {
	Name      string
	Unit      Unit
	Limit     int64         // negative if unknown
	Remaining int64         // never negative
	Reset     time.Duration // until some quota is back, margins included; never negative
	Rate      float64       // units a second if quota returns steadily, else 0
}

// Unit says which figure of a Claim a learned quota is charged.
type Unit uint8

// The units, in the order of quota.Unit.
const (
	Calls Unit = iota
	Cost
	Output
	_   // slots, which no store counts
	Own // charged as calls
)
