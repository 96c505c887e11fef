package quota

import (
	"cmp"
	"slices"
)

// settle sorts readings by name, merges those that share one, and bounds their number.
func settle(readings []Reading) []Reading {
	if len(readings) < 2 {
		return readings
	}
	slices.SortStableFunc(readings, byName)
	merged := readings[:1]
	for _, r := range readings[1:] {
		if last := &merged[len(merged)-1]; last.Name == r.Name {
			*last = merge(*last, r)
		} else {
			merged = append(merged, r)
		}
	}
	if len(merged) > maxReadings {
		slices.SortStableFunc(merged, byUrgency)
		merged = slices.Clone(merged[:maxReadings]) // let go of the large array
		slices.SortFunc(merged, byName)
	}
	return merged
}

// merge returns the more urgent of two readings. The other fills its gaps only
// if both seem to describe one quota: a gateway and the server behind it may
// each have their own, and a mixture would be true of neither.
func merge(a, b Reading) Reading {
	if byUrgency(b, a) < 0 {
		a, b = b, a
	}
	same := a.Limit == b.Limit && a.Limit != Unknown ||
		(a.Limit == Unknown || b.Limit == Unknown) && (a.Remaining == b.Remaining || b.Remaining == Unknown)
	if same {
		a.Limit = max(a.Limit, b.Limit)
		a.Reset = max(a.Reset, b.Reset)
		a.Window = max(a.Window, b.Window)
		a.Unit = max(a.Unit, b.Unit)
	}
	return a
}

func byName(a, b Reading) int { return cmp.Compare(a.Name, b.Name) }

// byUrgency puts the least remaining first, and of those the latest reset.
func byUrgency(a, b Reading) int {
	// As an unsigned number, Unknown comes last.
	return cmp.Or(cmp.Compare(uint64(a.Remaining), uint64(b.Remaining)), cmp.Compare(b.Reset, a.Reset))
}
