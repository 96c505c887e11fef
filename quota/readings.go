package quota

import (
	"cmp"
	"math"
	"slices"
	"time"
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
	if roundsRate(a, b) {
		b.Remaining = a.Remaining
		return b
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

// roundsRate reports whether a reading only restates a bucket's rate as a whole
// number a second. tollbooth sends RateLimit-Limit: 0 and RateLimit-Reset: 1 for
// a rate of 0.17, and nothing comes back at that reset.
func roundsRate(rounded, bucket Reading) bool {
	isRate := bucket.Refill == RefillSteadily && bucket.Reset == Unknown && bucket.Window != Unknown
	return isRate && rounded.Reset == time.Second &&
		math.Abs(float64(bucket.Limit)/bucket.Window.Seconds()-float64(max(rounded.Limit, 0))) < 1
}

func byName(a, b Reading) int { return cmp.Compare(a.Name, b.Name) }

// byUrgency puts the least remaining first, and of those the latest reset.
func byUrgency(a, b Reading) int {
	// As an unsigned number, Unknown comes last.
	return cmp.Or(cmp.Compare(uint64(a.Remaining), uint64(b.Remaining)), cmp.Compare(b.Reset, a.Reset))
}
