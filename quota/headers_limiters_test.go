package quota_test

import (
	"fmt"
	"strings"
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

func TestParseAzuresResets(t *testing.T) {
	// Of 300 requests and 50,000 tokens a minute: what remains, and the reset.
	for name, tt := range map[string]struct {
		requests, tokens [2]int
		want             string
	}{
		"milliseconds until full": {[2]int{298, 400}, [2]int{49975, 30}, "400ms steady, 30ms steady"},
		"part of a call is back":  {[2]int{298, 270}, [2]int{49975, 30}, "270ms steady, 30ms steady"},
		"empty, in milliseconds":  {[2]int{0, 59900}, [2]int{25000, 30000}, "59.9s steady, 30s steady"},
		"few milliseconds":        {[2]int{300, 0}, [2]int{49975, 30}, "0s steady, 30ms steady"},
		"seconds until full":      {[2]int{248, 10}, [2]int{49000, 1}, "10s steady, 1s steady"},
		"under a second":          {[2]int{299, 0}, [2]int{49900, 0}, "0s steady, 0s steady"},
		"a window":                {[2]int{299, 60}, [2]int{49900, 60}, "1m0s, 1m0s"},
		"a window that half fits": {[2]int{290, 60}, [2]int{0, 60}, "1m0s, 1m0s"},
		"a penalty":               {[2]int{0, 600}, [2]int{0, 600}, "10m0s, 10m0s"},
	} {
		const family = `x-ratelimit-limit-%[1]s: %d
			x-ratelimit-remaining-%[1]s: %[3]d
			x-ratelimit-reset-%[1]s: %[4]d
			x-ratelimit-renewalperiod-%[1]s: 60
			`
		r := parse(headersOf(fmt.Sprintf(family, "requests", 300, tt.requests[0], tt.requests[1]) +
			fmt.Sprintf(family, "tokens", 50000, tt.tokens[0], tt.tokens[1])))
		var got []string
		for _, q := range r.Readings {
			got = append(got, q.Reset.String()+[]string{"", " steady"}[q.Refill])
		}
		assert.Equal(t, tt.want, strings.Join(got, ", "), name)
	}
}
