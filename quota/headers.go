package quota

import (
	"net/http"
	"time"
)

// Parse replaces r with what the headers say, reusing the memory of r.Readings.
func (r *Report) Parse(h http.Header, now time.Time) {
	*r = Report{RetryAfter: Unknown, Readings: r.Readings[:0]}
}
