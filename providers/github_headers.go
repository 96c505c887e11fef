package providers

import (
	"net/http"
	"strconv"
	"time"

	"github.com/throttle/throttle/internal/httpdate"
	"github.com/throttle/throttle/quota"
)

// githubParse looks up the headers of an ordinary reply by name, which takes a
// quarter of the time of searching its two dozen for any dialect.
func githubParse(report *quota.Report, h http.Header, now time.Time) {
	limit, remaining, reset := plainNumber(h["X-Ratelimit-Limit"]), plainNumber(h["X-Ratelimit-Remaining"]), plainNumber(h["X-Ratelimit-Reset"])
	date, dated := httpdate.Parse(header(h, "Date"))
	resource := header(h, "X-Ratelimit-Resource")
	const day = 24 * 60 * 60
	wait := reset - date.Unix()
	if limit <= 0 || remaining < 0 || !dated || wait < 0 || wait > day || !isLowerName(resource) || len(resource) > maxLabel ||
		h["Retry-After"] != nil || h["Age"] != nil || h["X-From-Cache"] != nil {
		report.Parse(h, now)
		return
	}
	*report = quota.Report{RetryAfter: quota.Unknown, Readings: append(report.Readings[:0], quota.Reading{
		Name: resource, Limit: limit, Remaining: remaining, Reset: time.Duration(wait) * time.Second, Window: quota.Unknown,
	})}
}

// plainNumber reads one line of at most 15 digits, or returns a negative number.
func plainNumber(lines []string) int64 {
	if len(lines) != 1 || len(lines[0]) > 15 {
		return quota.Unknown
	}
	n, err := strconv.Atoi(lines[0])
	if err != nil {
		return quota.Unknown
	}
	return int64(n)
}
