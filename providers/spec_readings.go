package providers

import (
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/quota"
)

// reading is a [ReadingSpec] that has been checked.
type reading struct {
	condition
	ignore                                      bool
	name                                        string
	unit                                        quota.Unit
	limit, remaining, used, rate, needed, spent template[reply]
	reset                                       func(*reply) time.Duration
}

var units = map[string]quota.Unit{"": quota.UnitCalls, "calls": quota.UnitCalls, "cost": quota.UnitCost}

func (b *builder) readings(specs []ReadingSpec) []reading {
	readings := make([]reading, len(specs))
	for i, spec := range specs {
		field := element("readings", i)
		number := func(name string, text Template) template[reply] {
			b.checkNumber(field+"."+name, text)
			return b.replyTemplate(field+"."+name, text)
		}
		unit, known := units[strings.ToLower(spec.Unit)]
		readings[i] = reading{
			condition: b.condition(field, spec.Match, spec.Status, spec.When),
			ignore:    spec.Ignore, name: spec.Name, unit: unit,
			limit: number("limit", spec.Limit), remaining: number("remaining", spec.Remaining), used: number("used", spec.Used),
			rate: number("rate", spec.Rate), needed: number("needed", spec.Needed), spent: number("spent", spec.Spent),
			reset: b.timeTemplate(field+".reset", spec.Reset),
		}
		switch {
		case !known:
			b.failf(field+".unit", "want calls or cost, not %q", spec.Unit)
		case label(spec.Name) != spec.Name:
			b.failf(field+".name", "want a name of up to 64 letters, digits, dashes and dots, not %q", spec.Name)
		case spec.Remaining == "" && spec.Used == "" && !spec.Ignore:
			b.failf(field+".remaining", "is missing: give it, or limit and used")
		case spec.Limit == "" && (spec.Used != "" || spec.Rate != ""):
			b.failf(field+".limit", "is missing: used and rate need it")
		case spec.Spent != "" && spec.Needed == "":
			b.failf(field+".needed", "is missing: spent needs it")
		}
	}
	return readings
}

// addTo puts what the reply says into the report. It returns the time until the
// quota holds what the call needs, or 0 if that is not known.
func (r *reading) addTo(report *quota.Report, reply *reply) (refill time.Duration) {
	if r.ignore {
		report.Readings = report.Readings[:0]
	}
	limit, hasLimit := r.limit.number(reply)
	remaining, ok := r.remaining.number(reply)
	if used, hasUsed := r.used.number(reply); !ok && hasUsed && hasLimit {
		remaining, ok = max(limit-used, 0), true
	}
	if !ok {
		return 0
	}
	found := quota.Reading{Name: r.name, Unit: r.unit, Limit: quota.Unknown, Reset: r.reset(reply), Window: quota.Unknown}
	needed, hasNeeded := r.needed.number(reply)
	if spent, ok := r.spent.number(reply); ok && hasNeeded {
		// A call that needs 750 points and spends 40 can never use the last 710.
		remaining = max(remaining-max(needed-spent, 0), 0)
	}
	if rate, ok := r.rate.number(reply); ok && rate > 0 && hasLimit && limit >= 1 {
		timeFor := func(units float64) time.Duration {
			const longest = 1e9 // seconds; keeps junk from overflowing
			return time.Duration(min(max(units/rate, 0), longest) * float64(time.Second))
		}
		found.Refill, found.Window, found.Reset = quota.RefillSteadily, timeFor(limit), timeFor(limit-remaining)
		if hasNeeded {
			refill = timeFor(needed - remaining)
		}
	}
	if found.Remaining = int64(remaining); hasLimit && limit >= 1 {
		found.Limit = int64(limit)
	}
	report.Readings = append(slices.DeleteFunc(report.Readings, func(old quota.Reading) bool { return old.Name == r.name }), found)
	return refill
}
