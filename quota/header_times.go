package quota

import (
	"math"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/httpdate"
)

// A number's size tells what kind of time it is. The first bound is three
// years, and lies below the year 2000, where a testing/synctest clock starts.
const (
	minEpochSeconds = 1e8
	minEpochMillis  = 1e11
)

// clock measures the times in one reply.
type clock struct {
	now  time.Time
	date string // the Date header, until a time needs it
}

// until returns the wait that a value stands for, or Unknown. A small number
// counts ticks.
func (c *clock) until(s string, tick time.Duration) time.Duration {
	whole, billionths, isNumber := parseDecimal(s)
	switch {
	case isNumber && whole >= minEpochMillis:
		return c.untilInstant(time.UnixMilli(whole))
	case isNumber && whole >= minEpochSeconds && tick == time.Second:
		return c.untilInstant(time.Unix(whole, billionths))
	case isNumber:
		return scaled(s, tick)
	}
	if t, ok := parseInstant(s); ok {
		return c.untilInstant(t)
	}
	return parseDuration(s)
}

func (c *clock) untilInstant(t time.Time) time.Duration {
	if c.date != "" {
		if date, ok := parseInstant(strings.TrimSpace(c.date)); ok {
			c.now = date
		}
		c.date = ""
	}
	wait := t.Sub(c.now)
	if wait == math.MaxInt64 { // saturated
		return Unknown
	}
	return max(wait, 0)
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
	if t, ok := httpdate.Parse(s); ok {
		return t, true
	}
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
