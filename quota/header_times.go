package quota

import (
	"math"
	"strings"
	"sync/atomic"
	"time"
)

// A number's size tells what kind of time it is. The first bound is three
// years, and lies below the year 2000, where a testing/synctest clock starts.
const (
	minEpochSeconds = 1e8
	minEpochMillis  = 1e11
)

// instants are the resets that a reply gave as points in time. An array spares
// each reply an allocation.
type instants [4]struct {
	name     string
	reset    time.Duration
	unixNano int64 // 0 in a free element
}

// add notes that r's reset was measured from at, if there is room.
func (s *instants) add(r *Reading, at time.Time) {
	if sec := at.Unix(); sec <= 0 || sec >= math.MaxInt64/int64(time.Second) {
		return // no instant, or none that UnixNano can give
	}
	for i := range s {
		if e := &s[i]; e.unixNano == 0 {
			e.name, e.reset, e.unixNano = r.Name, r.Reset, at.UnixNano()
			return
		}
	}
}

// clock measures the times in one reply.
type clock struct {
	report *Report
	now    time.Time
	date   string // the Date header, until a time needs it
}

// moment is a time that a header gave.
type moment struct {
	wait time.Duration // or Unknown
	at   time.Time     // zero if the header gave a length of time
}

func later(a, b moment) moment {
	if b.wait > a.wait || b.wait == a.wait && b.at.After(a.at) {
		return b
	}
	return a
}

// read returns the time that a value stands for. A small number counts ticks.
func (c *clock) read(s string, tick time.Duration) moment {
	whole, billionths, isNumber := parseDecimal(s)
	switch {
	case isNumber && whole >= minEpochMillis:
		return c.measure(time.UnixMilli(whole))
	case isNumber && whole >= minEpochSeconds && tick == time.Second:
		return c.measure(time.Unix(whole, billionths))
	case isNumber:
		return moment{wait: scaled(s, tick)}
	}
	if t, ok := parseInstant(s); ok {
		return c.measure(t)
	}
	return moment{wait: parseDuration(s)}
}

func (c *clock) measure(t time.Time) moment {
	if c.date != "" {
		if date, ok := parseDate(c.date); ok {
			c.now, c.report.Date = date, date
		}
		c.date = ""
	}
	wait := t.Sub(c.now)
	if wait == math.MaxInt64 { // saturated
		return moment{wait: Unknown}
	}
	return moment{max(wait, 0), t}
}

type parsedDate struct {
	text string
	time time.Time
}

// lastDate spares the parsing of a Date that is the same for a whole second.
var lastDate atomic.Pointer[parsedDate]

func parseDate(text string) (time.Time, bool) {
	if last := lastDate.Load(); last != nil && last.text == text {
		return last.time, true
	}
	t, ok := parseInstant(strings.TrimSpace(text))
	if ok {
		lastDate.Store(&parsedDate{strings.Clone(text), t})
	}
	return t, ok
}

// A time without a zone could be hours off, so only HTTP's own asctime form,
// which is defined as UTC, may lack one.
var (
	isoLayouts = []string{
		time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700",
		"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z0700", "2006-01-02 15:04:05 UTC",
	}
	httpLayouts = []string{
		"Mon, 2 Jan 2006 15:04:05 GMT", "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC,
		"Mon, 2 Jan 2006 15:04:05 UTC", "Monday, 02-Jan-06 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 -0700",
	}
)

func parseInstant(s string) (time.Time, bool) {
	if !strings.Contains(s, ":") {
		return time.Time{}, false
	}
	layouts := httpLayouts
	if isDigit(s[0]) {
		layouts = isoLayouts
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, s); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
