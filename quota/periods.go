package quota

import (
	"strings"
	"time"
)

const day = 24 * time.Hour

// periodWords are the names of lengths of time, in the singular.
var periodWords = map[string]time.Duration{
	"ns": time.Nanosecond, "nanosecond": time.Nanosecond,
	"us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "microsecond": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "secondly": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutely": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "hourly": time.Hour,
	"d": day, "day": day, "daily": day,
	"w": 7 * day, "wk": 7 * day, "week": 7 * day, "weekly": 7 * day,
	"month": month, "monthly": month,
	"year": year, "yearly": year,
}

// Nominal lengths, good enough to describe a server's window but not to set a limit by.
const (
	month = 30 * day
	year  = 365 * day
)

// periodWord returns the length of time that a lower-case word names.
func periodWord(word string) (time.Duration, bool) {
	length, ok := periodWords[word]
	if !ok {
		length, ok = periodWords[strings.TrimSuffix(word, "s")]
	}
	return length, ok
}
