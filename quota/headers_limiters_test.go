package quota_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

func TestParseTraefiksExactWait(t *testing.T) {
	for headers, want := range map[string]time.Duration{
		"Retry-After: 1\nX-Retry-In: 31.250004ms": 31250004 * time.Nanosecond,
		"Retry-After: 1\nx-retry-in: 870.5µs":     870500 * time.Nanosecond,
		"Retry-After: 73\nX-Retry-In: 1m12.5s":    72500 * time.Millisecond,
		"Retry-After: 1\nX-Retry-In: 0s":          time.Second,
		"Retry-After: 1\nX-Retry-In: soon":        time.Second,
		"X-Retry-In: 4":                           4 * time.Second,
		"X-Logged-In: 4":                          quota.Unknown,
	} {
		assert.Equal(t, want, parse(headersOf(headers)).RetryAfter, headers)
	}
}

func TestParseTollboothsRate(t *testing.T) {
	for _, tt := range []struct {
		rate               string
		rounded, remaining int
		want               string
	}{
		{"0.17", 0, 0, "0/1 window=5.882352941s steady"},
		{"0.50", 1, 0, "0/1 window=2s steady"},
		{"2.50", 3, 1, "1/2 window=800ms steady"},
		{"20.00", 20, 19, "19/20 window=1s steady"},
		{"0.25", 0, 49, "49/1 window=4s steady"}, // a deep bucket
		{"0.00", 0, 3, "3/? reset=1s"},
		{"50.00", 5, 3, "3/5 reset=1s"}, // two limiters
	} {
		r := parse(headersOf(fmt.Sprintf(`X-Rate-Limit-Limit: %s
			X-Rate-Limit-Duration: 1
			X-Rate-Limit-Request-Remote-Addr: 192.0.2.1:4000
			RateLimit-Limit: %d
			RateLimit-Remaining: %d
			RateLimit-Reset: 1`, tt.rate, tt.rounded, tt.remaining)))
		assert.Equal(t, tt.want, describe(r.Readings), tt.rate)
	}
}

func TestParseAgeOnACacheMiss(t *testing.T) {
	for status, cached := range map[string]bool{
		"X-Cache: MISS":                            false,
		"x-cache: MISS, MISS":                      false,
		"X-Cache: Miss from cloudfront":            false,
		"CF-Cache-Status: DYNAMIC":                 false,
		"Cache-Status: edge; fwd=uri-miss":         false,
		"X-Cache: HIT":                             true,
		"X-Cache: HIT, MISS":                       true,
		"X-Cache: MISS\nCF-Cache-Status: HIT":      true,
		"X-Cache: MISS\nX-From-Cache: 1":           true,
		"Cache-Status: edge; hit, b; fwd=uri-miss": true,
		"X-Cache-Hits: miss":                       true,
	} {
		r := parse(headersOf("Age: 1\nRetry-After: 9\n" + status))
		assert.Equal(t, cached, r.Cached, status)
		assert.Equal(t, !cached, r.RetryAfter == 9*time.Second, status)
	}
}

func TestResetAt(t *testing.T) {
	const dated = "Date: Thu, 15 Jan 2026 13:00:00 GMT\n"
	date := now.Add(time.Hour)
	for _, tt := range []struct {
		headers  string
		at, date time.Time
	}{
		{dated + "X-RateLimit-Reset: 1768482030", date.Add(30 * time.Second), date},
		{dated + "X-RateLimit-Reset: 1768481996", date.Add(-4 * time.Second), date},
		{dated + "X-RateLimit-Reset: 2026-01-15T13:00:01.5Z", date.Add(1500 * time.Millisecond), date},
		{"X-RateLimit-Reset: 1768482000", date, time.Time{}},
		{dated + "X-RateLimit-Reset: 30", time.Time{}, time.Time{}},
		{dated + "X-RateLimit-Reset: 1768482030\nX-RateLimit-Reset-After: 30", time.Time{}, date},
	} {
		r := parse(headersOf(tt.headers))
		require.Len(t, r.Readings, 1, tt.headers)
		assert.Equal(t, tt.at, r.ResetAt(r.Readings[0]), tt.headers)
		assert.Equal(t, tt.date, r.Date, tt.headers)
	}

	r := parse(headersOf(dated + "X-RateLimit-Reset-Day: 1768482030\nX-RateLimit-Reset-Minute: 30"))
	assert.Equal(t, date.Add(30*time.Second), r.ResetAt(r.Readings[0]))
	assert.Zero(t, r.ResetAt(r.Readings[1]))
}
