// Package meter is the arithmetic of limits: given a rule, what was spent and
// the time, when is there room? It has no lock, no goroutine and no clock.
//
// Times are nanoseconds since the Unix epoch, so that windows align to the
// clock and a key's state stays small.
package meter

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Algorithm says how a Rule counts.
type Algorithm uint8

// The algorithms. The zero value marks a Rule that no constructor made.
const (
	Unlimited Algorithm = iota + 1
	TokenBucket
	FixedWindow
	SlidingLog
	SlidingCounter
	Concurrency
)

// Bounds that keep counts exact in a float64 and times clear of overflow.
const (
	MaxCount  = 1_000_000_000_000_000
	MaxPeriod = 10 * 366 * 24 * time.Hour
)

// Rule is the description of one limit.
type Rule struct {
	Name      string
	Algorithm Algorithm
	Count     int64         // units a period, or slots
	Period    time.Duration // zero for Concurrency
	Burst     int64         // TokenBucket only

	PerCall    bool    // charge 1 whatever the cost
	UntilReply bool    // a call's period starts when it ends
	UntilClose bool    // a slot is held until the body is closed
	Kept       float64 // share of the capacity that only high priority may use
	Soft       float64 // share of the capacity from which a decision is "near"; 0 for none
}

// Capacity is the most that the rule ever admits at once.
func (r *Rule) Capacity() int64 {
	switch r.Algorithm {
	case Unlimited:
		return math.MaxInt64
	case TokenBucket:
		return r.Burst
	default:
		return r.Count
	}
}

// Headroom is the number of units that calls below high priority must leave.
func (r *Rule) Headroom() int64 {
	if r.Kept == 0 || r.Algorithm == Unlimited {
		return 0
	}
	return min(int64(math.Round(r.Kept*float64(r.Capacity()))), r.Capacity()-1)
}

// Charge is what a call of the given cost takes from the rule.
func (r *Rule) Charge(cost int64) int64 {
	if r.PerCall || r.Algorithm == Concurrency {
		return min(cost, 1)
	}
	return cost
}

// Near reports whether so little remains that the soft threshold is reached.
func (r *Rule) Near(remaining int64) bool {
	// The epsilon keeps 0.7 of 10 at 7 despite binary fractions.
	return r.Soft > 0 && float64(r.Capacity()-remaining) >= r.Soft*float64(r.Capacity())-1e-9
}

// Validate names what is wrong with the rule, if anything is.
func (r *Rule) Validate() error {
	counted := r.Algorithm != Unlimited
	timed := counted && r.Algorithm != Concurrency
	switch {
	case r.Algorithm == 0:
		return errors.New("the zero Limit is not a limit")
	case counted && (r.Count < 1 || r.Count > MaxCount):
		return fmt.Errorf("count %d is not between 1 and 10^15", r.Count)
	case timed && (r.Period <= 0 || r.Period > MaxPeriod):
		return fmt.Errorf("period %v must be positive and at most 10 years", r.Period)
	case r.Algorithm == TokenBucket && (r.Burst < 1 || r.Burst > MaxCount):
		return fmt.Errorf("burst %d is not between 1 and 10^15", r.Burst)
	case !(r.Kept >= 0 && r.Kept < 1):
		return fmt.Errorf("share %v kept for high priority must be at least 0 and below 1", r.Kept)
	case !(r.Soft >= 0 && r.Soft <= 1):
		return fmt.Errorf("soft threshold %v is not between 0 and 1", r.Soft)
	case r.UntilClose && r.Algorithm != Concurrency:
		return errors.New("UntilClose needs a concurrency limit")
	case r.UntilReply && !timed:
		return errors.New("UntilReply needs a limit with a period")
	}
	return nil
}

// Sealed hides a Rule's fields. It is the underlying type of quota.Limit,
// which lets this module read a limit that its users cannot alter.
type Sealed struct{ rule Rule }

// Seal hides r.
func Seal(r Rule) Sealed { return Sealed{r} }

// Rule returns a copy of the hidden rule.
func (s Sealed) Rule() Rule { return s.rule }
