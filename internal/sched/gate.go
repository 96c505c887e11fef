// Package sched decides in which order waiting calls go. It knows nothing of what
// the calls are, or of why they must wait.
//
// A [Claim] is one call's request for room. A [Gate] is one condition on it. A
// [Lane] is the queue of the claims that pass the same gates. A [Group] is the
// lanes that share a bound on waiters, and a [Shard] is the lock over some groups.
//
// One rule holds throughout: a waiter is granted when it is at the head of its
// lane and all of the lane's gates have room at that moment. It gets no start time
// on arrival, so a cancel or a new limit moves everyone who already waits.
//
// The caller holds the shard's lock for every method that does not say otherwise.
// Changes only mark the lanes that may be able to move; [Shard.Unlock] moves them.
// Times are those of package clock.
package sched

import "github.com/throttle/throttle/internal/meter"

// Gate is one condition that a claim must meet. Lanes that share a gate must
// share a shard, whose lock is held for every call. A gate embeds [GateState].
type Gate interface {
	// Check says what holds c, were it next to go.
	Check(now int64, c *Claim) meter.Hold
	// Earliest says what would hold c if the load ahead went first. Unless the hold
	// is a guess it must be certain, for claims are refused by it.
	Earliest(now int64, c *Claim, ahead meter.Load) meter.Hold
	// Take charges c, and returns a mark that is handed back to Release.
	Take(now int64, c *Claim) (mark int64)
	// Release ends the grant of c.
	Release(now int64, c *Claim, mark int64, how Ending)

	hasState
}

type hasState interface{ state() *GateState }

var _ hasState = (*GateState)(nil)

// GateState is what the scheduler keeps at each gate. The zero value is ready.
type GateState struct {
	waits *waitState // nil until a lane that passes the gate has a waiter
}

func (g *GateState) state() *GateState { return g }

// waitState is who waits for a gate, and who has passed them.
type waitState struct {
	line      *line      // nil while no lane waits here
	bookings  []*booking // of lanes that wait at other gates
	announced int64      // the end of the last stall that a waiter was told of

	lastGrant int64
	// overtaken has, for each priority, the turn before which lanes have seen the
	// gate grant a claim that ranks behind them.
	overtaken [priorities]uint64
}

// lineAt returns the lanes that wait at a gate, or nil.
func lineAt(g Gate) *line {
	if w := g.state().waits; w != nil {
		return w.line
	}
	return nil
}

// Ending is how a grant ends. The scheduler only passes it on to the gates.
type Ending uint8

// The endings.
const (
	Unused Ending = iota // nothing happened: refund everything
	Done                 // the work is over: free its slots
	Open                 // as Done, but its result is still being read
	Closed               // after Open: free the slots that were kept for the reading
)

// Priority orders claims: a waiter goes before all of lower priority.
type Priority int8

// The priorities.
const (
	Low Priority = iota - 1
	Normal
	High

	priorities = 3
)

func (p Priority) index() int { return int(p - Low) }

// rank orders the lanes that compete for a gate: by the priority of their heads,
// and then by who was served longest ago.
type rank struct {
	priority Priority
	turn     uint64
}

func (r rank) before(other rank) bool {
	return r.priority > other.priority || r.priority == other.priority && r.turn < other.turn
}

// byServer reports whether a hold ends by a server's clock, which runs on while
// this machine is suspended.
func byServer(h meter.Hold) bool {
	return h.Reason == meter.ReasonPause || h.Reason == meter.ReasonQuota
}
