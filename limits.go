package throttle

import (
	"fmt"
	"slices"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

// limit is a validated quota.Limit. It never changes, and all keys share it.
type limit struct {
	meter.Rule
	label   string // its name, or else its text
	ordinal int    // tells it from unnamed limits of the same kind
	global  bool
	preset  bool
}

func newLimits(given []quota.Limit, global bool) ([]*limit, error) {
	limits := make([]*limit, 0, len(given))
	for _, q := range given {
		if err := q.Validate(); err != nil {
			return nil, err
		}
		l := &limit{Rule: meter.Sealed(q).Rule(), label: q.Name(), global: global}
		if l.Name == "" {
			l.label = q.String()
		}
		for _, earlier := range limits {
			if l.Name != "" && earlier.Name == l.Name {
				return nil, fmt.Errorf("two limits are named %q", l.Name)
			}
			if l.sameKind(earlier) {
				l.ordinal++
			}
		}
		limits = append(limits, l)
	}
	return limits, nil
}

func (l *limit) sameKind(m *limit) bool {
	return l.Name == m.Name && l.Algorithm == m.Algorithm && l.Period == m.Period
}

func (l *limit) charge(of load) int64 {
	if l.PerCall || l.Algorithm == meter.Concurrency {
		return of.Calls
	}
	return of.Cost
}

// headroom is what a call of the given priority must leave unspent.
func (l *limit) headroom(p Priority) int64 {
	if l.Kept == 0 || p == PriorityHigh {
		return 0
	}
	return l.Headroom()
}

func (l *limit) fits(of load, p Priority) bool { return l.charge(of) <= l.Capacity()-l.headroom(p) }

// regate returns a gate for each limit. One that succeeds an old gate is that
// gate, so what was spent stays spent and held slots are still held.
func regate(now int64, old []*limitGate, limits []*limit) []*limitGate {
	old = slices.Clone(old)
	gates := make([]*limitGate, len(limits))
	for _, succeeds := range []func(l, m *limit) bool{
		(*limit).sameKind,
		func(l, m *limit) bool {
			return l.Name == m.Name && (l.Algorithm == meter.Concurrency) == (m.Algorithm == meter.Concurrency)
		},
	} {
		for i, l := range limits {
			j := slices.IndexFunc(old, func(g *limitGate) bool { return succeeds(l, g.limit) })
			if gates[i] == nil && j >= 0 {
				g := old[j]
				g.meter.Convert(&g.Rule, &l.Rule, now)
				if g.divided != nil {
					g.divided.Convert(&g.Rule, &l.Rule, now)
				}
				g.limit, gates[i], old = l, g, slices.Delete(old, j, j+1)
			}
		}
	}
	for i, l := range limits {
		if gates[i] == nil {
			gates[i] = &limitGate{limit: l}
		}
	}
	return gates
}
