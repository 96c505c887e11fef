package learn

import (
	"math"

	"github.com/throttle/throttle/quota"
)

// Likeness is how readings relate to the quotas that a Learner follows.
type Likeness uint8

// The degrees of likeness.
const (
	Unsure  Likeness = iota
	Same             // they continue the count
	Lower            // far less is left than our calls explain
	Higher           // more is left than could have come back
	Unlike           // other names or sizes
	Unknown          // the Learner follows no quota
)

// Snapshot is the first quota of a Learner as a call leaves.
type Snapshot struct {
	level   float64
	resetAt int64
	risesAt int64 // when a model expects more, if that is before the reset
	done    float64
}

// snapshot returns what Compare needs to know of the present.
func (l *reported) snapshot(now int64) Snapshot {
	if len(l.trackers) == 0 {
		return Snapshot{}
	}
	t := l.trackers[0]
	return Snapshot{t.level(now), t.resetAt, t.firstHope(now), t.done}
}

// compare says whether a reply's readings are of the quotas that the Learner
// follows. The call left when the snapshot was taken, the given time ago.
func (l *reported) compare(now int64, then Snapshot, ago, inFlight int64, readings []quota.Reading) Likeness {
	// A quota seen only on refusals is no reason to expect headers on a success.
	if len(l.trackers) == 0 || len(readings) == 0 && l.trackers[0].misses > 0 {
		return Unknown
	}
	t := l.trackers[0]
	var r *quota.Reading
	for i := range readings {
		other := l.find(readings[i].Name)
		switch {
		case readings[i].Remaining < 0 || readings[i].Unit == quota.UnitSlots || repeated(&readings[i], readings):
		case other == nil || readings[i].Limit > 0 && readings[i].Limit != other.limit:
			return Unlike
		case other == t:
			r = &readings[i]
		}
	}
	if r == nil {
		return Unlike
	}
	if t.unit != quota.UnitCalls || !t.guessed && now >= then.resetAt-second-ago {
		return Unsure // a reset may lie between the two
	}

	// No bucket refills faster than it would take to be full at the reset.
	refill := math.Floor((t.size - then.level) * float64(now-t.current.at+ago) / float64(max(then.resetAt-now, second)))
	ours := t.done - then.done + float64(inFlight)
	switch change := float64(r.Remaining) - then.level; {
	case change > refill+1 && now >= then.risesAt-second:
		return Unsure
	case change > refill+1:
		return Higher
	case change < 0 && -change <= ours+1:
		return Same
	case -change > ours+t.size/10+1 && !t.rivals.present():
		return Lower
	default:
		return Unsure
	}
}

// fits reports whether the readings could be of the quotas that the Learner follows.
func (l *reported) fits(now, inFlight int64, readings []quota.Reading) bool {
	// Less may be left than it knows: the reply's call did not pass through it.
	if likeness := l.compare(now, l.snapshot(now), 0, inFlight, readings); likeness == Higher || likeness == Unlike || likeness == Unknown {
		return false
	}
	t := l.trackers[0]
	for _, r := range readings {
		if r.Name == t.name && r.Reset >= 0 && t.rate == 0 && now < t.resetAt {
			return math.Abs(float64(r.Reset)-float64(t.resetAt-now)) <= 2*float64(second)
		}
	}
	return true
}
