// Package limit puts the limits that users and presets configure before the
// scheduler, as gates. Package meter does their arithmetic.
package limit

import (
	"fmt"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/quota"
)

// Limit is a validated quota.Limit. It never changes, and all keys share it.
type Limit struct {
	meter.Rule
	Use
	Label   string // its name, or else its text
	Ordinal int    // tells it from unnamed limits of the same kind
}

// Use says what limits are for.
type Use struct {
	Global bool // one for all keys or scopes
	Preset bool // a provider's, not the user's
	// Replies says that a claim ends when its reply comes. Without that, as in a
	// limiter, Rule.UntilReply has no effect.
	Replies bool
}

// New validates limits that apply together.
func New(given []quota.Limit, use Use) ([]*Limit, error) {
	limits := make([]*Limit, 0, len(given))
	for _, q := range given {
		if err := q.Validate(); err != nil {
			return nil, err
		}
		l := &Limit{Rule: meter.Sealed(q).Rule(), Use: use, Label: q.Name()}
		if l.Name == "" {
			l.Label = q.String()
		}
		for _, earlier := range limits {
			if l.Name != "" && earlier.Name == l.Name {
				return nil, fmt.Errorf("two limits are named %q", l.Name)
			}
			if l.sameKind(earlier) {
				l.Ordinal++
			}
		}
		limits = append(limits, l)
	}
	return limits, nil
}

// Slots reports whether the limit is on concurrency.
func (l *Limit) Slots() bool { return l.Algorithm == meter.Concurrency }

// Units is what a load takes from the limit.
func (l *Limit) Units(of meter.Load) int64 {
	if l.PerCall || l.Slots() {
		return of.Calls
	}
	return of.Cost
}

// KeptFrom is what a call of the given priority must leave unspent.
func (l *Limit) KeptFrom(p sched.Priority) int64 {
	if l.Kept == 0 || p == sched.High {
		return 0
	}
	return l.Headroom()
}

// Fits reports whether a load would pass if nothing were spent.
func (l *Limit) Fits(of meter.Load, p sched.Priority) bool {
	return l.Units(of) <= l.Capacity()-l.KeptFrom(p)
}

func (l *Limit) sameKind(m *Limit) bool {
	return l.Name == m.Name && l.Algorithm == m.Algorithm && l.Period == m.Period
}

func (l *Limit) sameName(m *Limit) bool { return l.Name == m.Name && l.Slots() == m.Slots() }

func (l *Limit) chargedAtEnd() bool { return l.UntilReply && l.Replies }
