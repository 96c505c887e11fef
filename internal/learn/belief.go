package learn

import (
	"fmt"
	"strings"
	"time"
)

// belief says how the quota is taken to come back, and on what evidence.
func (t *tracker) belief(now int64) Belief {
	b := Belief{Kind: KindQuota, Name: t.name, Value: max(t.level(now), 0), Until: t.resetAt}
	size := int64(t.size)
	if t.modelled() {
		if at, cautious := t.models.promise(now, min(int64(b.Value)+1, t.models.size)); cautious != nil {
			b.What, b.Why, b.Until = cautious.describe(t.models.size), t.models.evidence(cautious), max(at, now)
			return b
		}
	}
	switch {
	case t.rate > 0:
		b.What, b.Why = describeBucket(size, 1/t.rate), "its headers describe a bucket"
		if t.refill.isBucket {
			b.Why = "its reset grows with what is used"
		}
	case t.guessed:
		b.What, b.Why = fmt.Sprintf("%d, back at a time unknown", size), "its headers state no reset"
	case t.rivals.present():
		b.What, b.Why = fmt.Sprintf("%d until the reset, %.0f %% of it ours", size, 100*t.rivals.share()), "more goes than our calls explain"
	default:
		b.What, b.Why = fmt.Sprintf("%d until the reset", size), "its headers say so"
	}
	return b
}

// evidence says why a model paces, and which others still stand.
func (c *candidates) evidence(cautious model) string {
	var others []string
	for _, m := range c.periodic {
		if m != cautious {
			others = append(others, m.describe(c.size))
		}
	}
	if len(others) == 0 {
		return "no other model fits the readings"
	}
	return "the most cautious model that fits the readings, beside " + strings.Join(others, "; ")
}

func describeWindow(kind string, size, period int64) string {
	return fmt.Sprintf("%s, %d in %v", kind, size, time.Duration(period))
}

func describeBucket(size int64, interval float64) string {
	return fmt.Sprintf("bucket of %d, one back every %v", size, time.Duration(interval).Round(time.Microsecond))
}
