package quota_test

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

func FuzzParse(f *testing.F) {
	for _, v := range vectors(f) {
		var text strings.Builder
		for _, pair := range v.Headers {
			text.WriteString(pair[0] + ": " + pair[1] + "\n")
		}
		f.Add(text.String())
	}
	for _, d := range dialects {
		f.Add(d.headers)
	}
	for headers := range waits {
		f.Add(headers)
	}
	f.Fuzz(checkReport)
}

// structured has every type of Structured Field value.
const structured = `a;r=1;t=2.5;q=-3;pk=:YQ==:;d=@1;s=%"%c3%a9";b=?1, "x\"y";a=0;w=1, (1 *t);u, 9;w=1;name="n"`

// FuzzParseStructured spends all its effort on the values that reach httpsfv.
func FuzzParseStructured(f *testing.F) {
	for i := range len(structured) + 1 { // parsers tend to panic where input ends early
		f.Add(structured[:i])
	}
	f.Add("limit=90, remaining=0;x, reset=(1 2)")
	f.Fuzz(func(t *testing.T, value string) {
		checkReport(t, "RateLimit: "+value+"\nRateLimit-Policy: "+value+"\nX-RateLimit-Limit: "+value)
	})
}

// checkReport holds Parse to what it promises for any input.
func checkReport(t *testing.T, text string) {
	r := parse(headersOf(text))
	require.Equal(t, r, parse(headersOf(text)), "the order of the map shows")
	require.GreaterOrEqual(t, r.RetryAfter, time.Duration(quota.Unknown))
	require.LessOrEqual(t, len(r.Readings), 16)
	if r.Cached {
		require.Equal(t, quota.Report{RetryAfter: quota.Unknown, Cached: true}, r)
	}
	for i, q := range r.Readings {
		require.GreaterOrEqual(t, min(q.Limit, q.Remaining, int64(q.Reset), int64(q.Window)), int64(quota.Unknown))
		require.Greater(t, max(q.Limit, q.Remaining, int64(q.Reset), int64(q.Window)), int64(quota.Unknown))
		require.LessOrEqual(t, max(q.Limit, q.Remaining), int64(1e15))
		require.NotZero(t, q.Window)
		require.LessOrEqual(t, len(q.Name), 64)
		require.True(t, utf8.ValidString(q.Name))
		require.Equal(t, strings.ToLower(q.Name), q.Name)
		require.False(t, strings.ContainsFunc(q.Name, unicode.IsControl))
		if i > 0 {
			require.Less(t, r.Readings[i-1].Name, q.Name)
		}
	}
}
