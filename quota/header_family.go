package quota

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

// draft gathers what one family of headers says about its quota. Among
// duplicates it keeps the lowest count and the longest time.
type draft struct {
	Reading
	bareLimit  int64 // from a name with no field word, which may be anything
	used       int64
	rate       float64 // a limit that was written with a decimal point, or Unknown
	reset      moment
	resetAfter moment
	remainings int      // how many values gave Remaining, sound or not
	policies   []policy // of the older, unnamed kind
}

// everyColumn reads all of a header's values as duplicates.
const everyColumn = -1

// appendFamily appends the quotas that one family of headers describes.
func appendFamily(readings []Reading, family []header, clock *clock) []Reading {
	var d draft
	all := d.read(readings, family, everyColumn, clock)
	columns := d.remainings
	if columns < 2 || columns > maxReadings || !hasColumns(family, columns) {
		return all
	}
	for column := range columns {
		readings = d.read(readings, family, column, clock)
	}
	return readings
}

// hasColumns reports whether a family lists n different quotas side by side,
// as in Limit: 1, 15000 with Remaining: 0, 900. Taken for duplicates, they
// would pair a second's remainder with a month's reset.
func hasColumns(family []header, n int) bool {
	var limits []string
	for _, h := range family {
		if h.field == fieldLimit {
			for item := range items(h.lines) {
				limits = append(limits, item)
			}
		}
	}
	return len(limits) == n && len(slices.Compact(limits)) > 1
}

// read starts d afresh, fills it from one column of the family and appends the result.
func (d *draft) read(readings []Reading, family []header, column int, clock *clock) []Reading {
	first := family[0].meaning
	*d = draft{Reading: blank(first.name), bareLimit: Unknown, used: Unknown, rate: Unknown}
	d.reset.wait, d.resetAfter.wait = Unknown, Unknown
	d.Unit = first.unit

	for _, h := range family {
		d.Refill = max(d.Refill, h.refill)
		switch {
		case h.field == fieldName:
			if name := cleanName(h.lines[0]); name != "" {
				d.Name = name
			}
		case h.field == fieldPolicy:
			readings = d.addPolicies(readings, h.lines)
		case h.field == fieldBare && contains(h.lines, '='):
			readings = d.addStructured(readings, h, clock)
		case h.field == fieldLimit && column == everyColumn && contains(h.lines, ';'):
			d.addNumbered(parseList(h.lines))
		case column == everyColumn && len(h.lines) == 1 && isDigits(h.lines[0]):
			d.add(h.meaning, h.lines[0], clock) // the usual case, which needs no splitting
		default:
			i := 0
			for item := range items(h.lines) {
				if column == everyColumn || column == i {
					d.add(h.meaning, item, clock)
				}
				i++
			}
		}
	}
	if d.finish(first) {
		if d.Name == "" && first.vendor != "" && slices.ContainsFunc(readings, d.clashesWith) {
			d.Name = first.vendor // X-App-Rate-Limit beside X-Rate-Limit
		}
		readings = append(readings, d.Reading)
		clock.report.instants.add(&d.Reading, d.reset.at)
	}
	return readings
}

// clashesWith reports whether r is another quota of the same name.
func (d *draft) clashesWith(r Reading) bool {
	return r.Name == d.Name && r.Limit != d.Limit && min(r.Limit, d.Limit) != Unknown
}

// add takes in one plain value.
func (d *draft) add(m *meaning, value string, clock *clock) {
	switch m.field {
	case fieldBare:
		if used, size, ok := strings.Cut(value, "/"); ok {
			d.addUsage(used, size)
			if m.callLimit {
				d.Refill = RefillSteadily
			}
		} else {
			d.bareLimit = lowest(d.bareLimit, positive(parseCount(value)))
		}
	case fieldLimit:
		d.Limit = lowest(d.Limit, positive(parseCountItem(value)))
		if !isDigits(value) {
			d.addRate(value)
		}
	case fieldRemaining:
		d.Remaining = lowest(d.Remaining, parseCountItem(value))
		d.remainings++
	case fieldUsed:
		d.used = max(d.used, parseCountItem(value))
	case fieldWindow:
		d.Window = max(d.Window, parseWindow(value, m.tick))
	case fieldResetAfter:
		d.resetAfter = later(d.resetAfter, clock.read(value, m.tick))
	case fieldReset:
		d.reset = later(d.reset, clock.read(value, m.tick))
		if m.unitLast && parseDuration(value) != Unknown {
			d.Refill = RefillSteadily
		}
	}
}

// addRate takes in a limit with a decimal point.
func (d *draft) addRate(value string) {
	if whole, billionths, ok := parseDecimal(value); ok {
		d.rate = float64(whole) + float64(billionths)/1e9
	}
}

// parseCountItem reads a count that may have parameters, as 76;w=21600 does.
func parseCountItem(s string) int64 {
	if n := parseCount(s); n != Unknown {
		return n
	}
	s, _, _ = strings.Cut(s, ";")
	return parseCount(strings.TrimSpace(s))
}

// addUsage takes in the halves of a value like 32/40.
func (d *draft) addUsage(used, size string) {
	n, limit := parseCount(strings.TrimSpace(used)), parseCount(strings.TrimSpace(size))
	if n != Unknown && limit > 0 {
		d.Limit = lowest(d.Limit, limit)
		d.Remaining = lowest(d.Remaining, max(limit-n, 0))
	}
}

var namedUsage = regexp.MustCompile(`(?:^|[,;])\s*([\w-]+)=(\d+)/(\d+)`)

// appendUsages appends the quotas in values like api-usage=18/15000.
func appendUsages(readings []Reading, lines []string) []Reading {
	for _, line := range lines {
		for _, match := range namedUsage.FindAllStringSubmatch(line, -1) {
			d := draft{Reading: blank(cleanName(match[1]))}
			if d.addUsage(match[2], match[3]); d.Limit != Unknown {
				readings = append(readings, d.Reading)
			}
		}
	}
	return readings
}

// finish works out what depends on several headers, and reports whether they
// stated anything.
func (d *draft) finish(m *meaning) bool {
	// X-Rate-Limit and X-RateLimit-Daily are limits, but X-RateLimit-Cost is not.
	if d.Limit == Unknown && (m.name == "" || m.window > 0 || d.Remaining != Unknown) {
		d.Limit = d.bareLimit
	}
	if d.remainings == 0 && d.Limit != Unknown && d.used != Unknown {
		d.Remaining = lowest(d.Remaining, max(d.Limit-d.used, 0))
	}
	if d.resetAfter.wait != Unknown {
		d.reset = d.resetAfter
	}
	d.Reset = d.reset.wait
	if d.rate != Unknown && d.Window != Unknown && d.Reset == Unknown {
		d.becomeBucket()
	}
	for _, p := range d.policies {
		if p.limit == d.Limit && p.window > d.Window {
			d.Window = p.window
			if d.Name == "" {
				d.Name = p.name
			}
		}
	}
	stated := max(d.Limit, d.Remaining, int64(d.Reset), int64(d.Window)) != Unknown
	if d.Window == Unknown {
		d.Window = positive(m.window)
	}
	return stated
}

// becomeBucket reads a limit such as 0.17 or 2.50 in a window as the rate of a
// token bucket, which is how tollbooth means it. A Limit is whole, so the window
// changes to keep the rate: 0.17 a second is 1 in 5.88 s, and 2.50 is 2 in 0.8 s.
func (d *draft) becomeBucket() {
	size := max(math.Floor(d.rate), 1)
	window := math.Round(float64(d.Window) * size / d.rate)
	if window >= math.MaxInt64 { // 0.00: too slow for two decimals
		d.Window = Unknown
		return
	}
	d.Limit, d.Window, d.Refill = int64(size), time.Duration(window), RefillSteadily
}

// blank returns a reading of which only the name is known.
func blank(name string) Reading {
	return Reading{Name: name, Limit: Unknown, Remaining: Unknown, Reset: Unknown, Window: Unknown}
}

func contains(lines []string, c byte) bool {
	for _, line := range lines {
		if strings.IndexByte(line, c) >= 0 {
			return true
		}
	}
	return false
}
