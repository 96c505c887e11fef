package quota_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

var now = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)

type vector struct {
	Name       string
	Headers    [][2]string
	RetryAfter *float64 `json:"retry_after_s"`
	Quotas     []struct {
		Name             string
		Limit, Remaining *int64
		Reset            *float64 `json:"reset_s"`
		Window           *float64 `json:"window_s"`
	}
}

func vectors(tb testing.TB) []vector {
	data, err := os.ReadFile("testdata/header-vectors.json")
	require.NoError(tb, err)
	var file struct {
		Now     time.Time
		Vectors []vector
	}
	require.NoError(tb, json.Unmarshal(data, &file))
	require.True(tb, file.Now.Equal(now))
	require.NotEmpty(tb, file.Vectors)
	return file.Vectors
}

func TestParseVectors(t *testing.T) {
	count := func(n *int64) int64 {
		if n == nil {
			return quota.Unknown
		}
		return *n
	}
	seconds := func(s *float64) time.Duration {
		if s == nil {
			return quota.Unknown
		}
		return time.Duration(math.Round(*s * 1e9))
	}
	spellings := map[string]func(string) string{
		"canonical":   http.CanonicalHeaderKey,
		"lower":       strings.ToLower,
		"upper":       strings.ToUpper,
		"as recorded": func(s string) string { return s },
	}
	for _, v := range vectors(t) {
		var want []quota.Reading
		for _, q := range v.Quotas {
			want = append(want, quota.Reading{
				Name: q.Name, Limit: count(q.Limit), Remaining: count(q.Remaining), Reset: seconds(q.Reset), Window: seconds(q.Window),
			})
		}
		for spelling, spell := range spellings {
			t.Run(v.Name+"/"+spelling, func(t *testing.T) {
				h := http.Header{}
				for _, pair := range v.Headers {
					h[spell(pair[0])] = append(h[spell(pair[0])], pair[1])
				}
				r := parse(h)
				for i := range r.Readings { // the vectors do not give these
					r.Readings[i].Refill, r.Readings[i].Unit = 0, 0
				}
				assert.Equal(t, seconds(v.RetryAfter), r.RetryAfter)
				assert.ElementsMatch(t, want, r.Readings)
				assert.Equal(t, strings.HasPrefix(v.Name, "cached"), r.Cached)
			})
		}
	}
}

func parse(h http.Header) quota.Report {
	var r quota.Report
	r.Parse(h, now)
	return r
}

// headersOf reads "Key: value" lines, keeping each key as it is spelled.
func headersOf(text string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(text, "\n") {
		if key, value, ok := strings.Cut(strings.TrimLeft(line, "\t"), ": "); ok {
			h[key] = append(h[key], value)
		}
	}
	return h
}

// describe writes what is known of each reading, as in "core 7/10 reset=5s".
func describe(readings []quota.Reading) string {
	count := func(n int64) string { return strings.Replace(fmt.Sprint(n), "-1", "?", 1) }
	var all []string
	for _, r := range readings {
		words := []string{r.Name, count(r.Remaining) + "/" + count(r.Limit)}
		if r.Reset != quota.Unknown {
			words = append(words, "reset="+r.Reset.String())
		}
		if r.Window != quota.Unknown {
			words = append(words, "window="+r.Window.String())
		}
		words = append(words, []string{"", "cost", "output", "slots", "own"}[r.Unit], []string{"", "steady"}[r.Refill])
		all = append(all, strings.Join(slices.DeleteFunc(words, func(s string) bool { return s == "" }), " "))
	}
	return strings.Join(all, " | ")
}

var dialects = []struct{ name, headers, want string }{
	{"OpenAI", `x-ratelimit-remaining-requests: 9
		x-ratelimit-reset-requests: 0s
		x-ratelimit-remaining-project-tokens: 70
		x-ratelimit-reset-project-tokens: 1d2h
		x-ratelimit-limit-images: 5`,
		"images ?/5 cost | project-tokens 70/? reset=26h0m0s cost steady | requests 9/? reset=0s steady"},
	{"Azure", "x-ratelimit-remaining-tokens: 9\nx-ratelimit-reset-tokens: 0", "tokens 9/? reset=0s cost"},
	{"Anthropic", `anthropic-ratelimit-requests-remaining: 1
		anthropic-ratelimit-tokens-remaining: 2
		anthropic-ratelimit-input-tokens-remaining: 3
		anthropic-ratelimit-output-tokens-remaining: 4`,
		"input-tokens 3/? cost steady | output-tokens 4/? output steady | requests 1/? steady | tokens 2/? cost steady"},
	{"a duration without a unit", "X-RateLimit-Reset: 5s", "?/? reset=5s"},
	{"Linear", `X-RateLimit-Endpoint-Requests-Remaining: 3
		X-RateLimit-Endpoint-Name: issues
		X-RateLimit-Complexity-Limit: 9`, "complexity ?/9 cost | endpoint-requests 3/?"},
	{"unit and period", "x-ratelimit-remaining-tokens-minute: 5\nx-ratelimit-limit-req-10-second: 7",
		"req-10-second ?/7 window=10s | tokens-minute 5/? window=1m0s cost"},
	{"Kong", "X-RateLimit-Remaining-Second: 1\nX-RateLimit-Remaining-Month: 2\nX-RateLimit-Remaining-Year: 3",
		"month 2/? window=720h0m0s | second 1/? window=1s | year 3/? window=8760h0m0s"},
	{"HubSpot", `X-HubSpot-RateLimit-Max: 100
		X-HubSpot-RateLimit-Remaining: 99
		X-HubSpot-RateLimit-Interval-Milliseconds: 10000
		X-HubSpot-RateLimit-Daily: 250000
		X-HubSpot-RateLimit-Daily-Remaining: 7`, "99/100 window=10s | daily 7/250000 window=24h0m0s"},
	{"Sentry", `X-Sentry-Rate-Limit-Limit: 40
		X-Sentry-Rate-Limit-Remaining: 39
		X-Sentry-Rate-Limit-Reset: 1768478401
		X-Sentry-Rate-Limit-ConcurrentLimit: 25
		X-Sentry-Rate-Limit-ConcurrentRemaining: 24`, "39/40 reset=1s | concurrent 24/25 slots"},
	{"Sentry's list of waits", "X-Sentry-Rate-Limits: 60:transaction, 2700:default;error", ""},
	{"Zendesk", `X-Rate-Limit: 700
		X-Rate-Limit-Remaining: 699
		ratelimit-limit: 700
		ratelimit-remaining: 699
		ratelimit-reset: 41
		zendesk-ratelimit-tickets-index: total=100; remaining=99; resets=41`, "699/700 reset=41s | tickets-index 99/100 reset=41s"},
	{"X", `x-rate-limit-remaining: 5
		x-user-limit-24hour-limit: 25
		x-user-limit-24hour-remaining: 0
		x-user-limit-24hour-reset: 1768482000
		x-app-limit-24hour-remaining: 90`, "5/? | app-24hour 90/? window=24h0m0s | user-24hour 0/25 reset=1h0m0s window=24h0m0s"},
	{"Shopify", "X-Shopify-Shop-Api-Call-Limit: 41/40", "0/40 steady"},
	{"Salesforce", "Sforce-Limit-Info: api-usage=18/15000; per-app-api-usage=17/250(appName=a)",
		"api-usage 14982/15000 | per-app-api-usage 233/250"},
	{"early Envoy", "x-ratelimit-limit: 10, 10;window=1, 1000;window=3600", "?/10 window=1s"},
	{"GitLab's 429", "RateLimit-Remaining: 0\nRateLimit-ResetTime: Thu, 15 Jan 2026 12:00:30 GMT", "0/? reset=30s"},
	{"Discord's global 429", "X-RateLimit-Global: true\nX-RateLimit-Scope: global", ""},
	{"units of their own", `x-ratelimit-remaining-input-images: 8
		x-ratelimit-reset-input-images: 3ms
		x-ratelimit-remaining-audio-seconds-hour: 7
		x-ratelimit-audio-seconds-query-cost: 2
		x-ratelimit-remaining-ocr-pages-minute: 6
		x-ratelimit-remaining-input-characters-day: 5`,
		"audio-seconds-hour 7/? window=1h0m0s own | input-characters-day 5/? window=24h0m0s own | " +
			"input-images 8/? reset=3ms own steady | ocr-pages-minute 6/? window=1m0s own"},
	{"audio seconds are no period", "x-ratelimit-remaining-audio-seconds: 7\nx-ratelimit-reset-audio-seconds: 4", "audio-seconds 7/? reset=4s own"},
	{"requests for pages", "x-ratelimit-remaining-page-requests: 7", "page-requests 7/?"},
	{"remaining without the word limit", `X-Plan-Call-Limit: 40
		X-Plan-Call-Remaining: 31
		X-Plan-Call-Reset: 9
		X-Storage-Remaining: 0
		X-Password-Reset: 1`, "31/40 reset=9s"},
	{"an app's quota beside a user's", `X-Rate-Limit-Limit: 75
		X-Rate-Limit-Remaining: 70
		X-App-Rate-Limit-Limit: 4000
		X-App-Rate-Limit-Remaining: 12`, "70/75 | app 12/4000"},
	{"one quota with and without its vendor", "X-RateLimit-Limit: 75\nX-Acme-RateLimit-Limit: 75\nX-Acme-RateLimit-Remaining: 70", "70/75"},
	{"vendor and anchor run together", "X-UploadRateLimit-Limit: 30\nX-UploadRateLimit-Remaining: 3", "3/30"},
	{"underscores", "X_RATE_LIMIT_REMAINING: 4", "4/?"},
	{"run together", "X-DayLimit-Remaining: 4\nX-RateLimit-ResetAfter: 2", "?/? reset=2s | day 4/? window=24h0m0s"},
	{"period before the anchor", "X-Daily-RateLimit-Remaining: 4\nX-Acme-RateLimit-Remaining: 2", "2/? | daily 4/? window=24h0m0s"},
	{"ms is a vendor", "x-ms-ratelimit-remaining-subscription-reads: 11999", "subscription-reads 11999/?"},
	{"reset in milliseconds", "X-RateLimit-Reset-Ms: 1500", "?/? reset=1.5s"},
	{"window in words", "X-RateLimit-Limit: 9\nX-RateLimit-Limit-Window: 15 Minutes", "?/9 window=15m0s"},
	{"used without remaining", "X-RateLimit-Limit: 9\nX-RateLimit-Used: 4", "5/9"},
	{"used beside junk", "X-RateLimit-Limit: 9\nX-RateLimit-Used: 9\nX-RateLimit-Remaining: n/a", "?/9"},
	{"other limits", `X-Pagination-Limit: 20
		X-Upload-Limit-Remaining: 0
		X-RateLimit-Cost: 3
		X-RateLimit-NearLimit: 1
		RateLimit-Reason: burst
		X-Delimiter: 5
		X-Expires-After: 5`, ""},
	{"joined duplicates", "X-RateLimit-Limit: 9, 9\nX-RateLimit-Remaining: 0, 7\nX-RateLimit-Reset: 20, 25", "0/9 reset=25s"},
	{"duplicates under two spellings", "X-RateLimit-Remaining: 3\nx-ratelimit-remaining: 2", "2/?"},
	{"quotas side by side", `X-RateLimit-Limit: 1, 15000
		X-RateLimit-Policy: 1;w=1, 15000;w=2592000
		X-RateLimit-Remaining: 0, 900
		X-RateLimit-Reset: 1, 1419704`, "0/1 reset=1s window=1s"},
	{"a gateway and its server", `X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 1
		RateLimit: limit=5000, remaining=900, reset=86400`, "0/10 reset=1s"},
	{"thousands are not a list", "X-RateLimit-Limit: 5,000\nX-RateLimit-Remaining: 4,000", ""},
	{"bad counts", "X-RateLimit-Limit: 1e3\nX-RateLimit-Remaining: 1000000000000001\nX-RateLimit-Window: 0", ""},
	{"IETF units", `RateLimit-Policy: a;q=1;qu="content-bytes", b;q=2;qu="concurrent-requests", c;q=0;qu="request"`,
		"a ?/1 cost | b ?/2 slots | c ?/0"},
	{"IETF partitions", "RateLimit: a;a=5;w=9;pk=:YQ==:, a;a=1;w=2;pk=:Yg==:\nRateLimit-Policy: a;q=7;w=10", "a 1/7 reset=2s window=10s"},
	{"IETF bad items", "RateLimit: a;r=-1;t=5, (b c), d;r=1;t=-5, e;r\nRateLimit-Policy: f;q=1;w=0, g;w=5, ?1;q=5", "d 1/?"},
	{"IETF odd types", `RateLimit: a;r=@1;t=%"x", b;r=:YQ==:`, ""},
	{"hostile name", "X-RateLimit-Remaining: 1\nX-RateLimit-Resource: A\x1b[2J\r\u202eÉ", "a[2jé 1/?"},
	{"long name", "X-RateLimit-Remaining: 1\nX-RateLimit-Resource: a" + strings.Repeat("é", 40), "a" + strings.Repeat("é", 31) + " 1/?"},
	{"long key", "X-RateLimit-Remaining-" + strings.Repeat("a", 107) + ": 1", ""},
	{"long value", "X-RateLimit-Remaining: " + strings.Repeat("0", 4097), ""},
	{"fresh from a cache", "Age: 0\nX-From-Cache: false\nX-RateLimit-Remaining: 1", "1/?"},
}

func TestParseDialects(t *testing.T) {
	for _, tt := range dialects {
		t.Run(tt.name, func(t *testing.T) {
			r := parse(headersOf(tt.headers))
			assert.Equal(t, tt.want, describe(r.Readings))
			assert.EqualValues(t, quota.Unknown, r.RetryAfter)
		})
	}
}

var waits = map[string]time.Duration{
	"Retry-After:  7 ":                             7 * time.Second,
	"Retry-After: 0.25":                            250 * time.Millisecond,
	"Retry-After: 1m30s":                           90 * time.Second,
	"Retry-After: 2d":                              48 * time.Hour,
	"Retry-After: 5, 40,12":                        40 * time.Second,
	"Retry-After: 99999999":                        99999999 * time.Second,
	"Retry-After: 100000000":                       0,
	"Retry-After: 1768478400250":                   250 * time.Millisecond,
	"Retry-After: 2026-01-15T13:00:09+01:00":       9 * time.Second,
	"Retry-After: 2026-01-15T12:00:09+0000":        9 * time.Second,
	"Retry-After: 2026-01-15 12:00:09 UTC":         9 * time.Second,
	"Retry-After: Sun Feb  1 12:00:00 2026":        17 * 24 * time.Hour,
	"X-Retry-After: 3":                             3 * time.Second,
	"retry-after-ms: 0.5":                          500 * time.Microsecond,
	"retry-after-ms: 172800000":                    48 * time.Hour,
	"x-ms-retry-after-ms: 20\nRetry-After: 1":      20 * time.Millisecond,
	"retry-after-ms: junk\nRetry-After: 1":         time.Second,
	"Retry-After: Thu, 15 Jan 2026 12:00:09 UTC":   9 * time.Second,
	"Retry-After: Thu, 15 Jan 2026 14:00:09 +0200": 9 * time.Second,
	"Retry-After: Thu, 15 Jan 2026 12:00:09 GMT, Thu, 15 Jan 2026 12:00:05 GMT": 9 * time.Second,

	"retry-after-ms: 0":                          quota.Unknown,
	"Retry-After: ":                              quota.Unknown,
	"Retry-After: +5":                            quota.Unknown,
	"Retry-After: -5s":                           quota.Unknown,
	"Retry-After: Inf":                           quota.Unknown,
	"Retry-After: 0x1p4":                         quota.Unknown,
	"Retry-After: 99999999999":                   quota.Unknown,
	"Retry-After: 106751d2562047h":               quota.Unknown,
	"Retry-After: 100000d2562047h":               quota.Unknown,
	"Retry-After: 2026-01-15T12:00:09":           quota.Unknown,
	"Retry-After: Thu, 15 Jan 2026 12:00:09 PST": quota.Unknown,
	"Retry-After: Mon, 30 Feb 2026 12:00:00 GMT": quota.Unknown,
	"Retry-After: Fri, 31 Dec 9999 23:59:59 GMT": quota.Unknown,
	"Retry-After: 5\nAge: 99999999999999999999":  quota.Unknown,
}

func TestParseRetryAfter(t *testing.T) {
	for headers, want := range waits {
		assert.Equal(t, want, parse(headersOf(headers)).RetryAfter, headers)
	}
}

func TestParseFindsAnchorAtAnyOffset(t *testing.T) {
	for n := 1; n <= 10; n++ {
		key := strings.Repeat("v", n) + "-RateLimit"
		assert.Equal(t, "?/5", describe(parse(http.Header{key: {"5"}}).Readings), key)
	}
}

func TestParseKeepsTheEmptiestQuotas(t *testing.T) {
	h := http.Header{}
	for i := range 3000 {
		h.Set(fmt.Sprintf("X-RateLimit-Remaining-Q%04d", i), fmt.Sprint(2999-i))
	}
	r := parse(h)
	require.Len(t, r.Readings, 16)
	assert.Equal(t, "q2984 15/?", describe(r.Readings[:1]))
	assert.Equal(t, "q2999 0/?", describe(r.Readings[15:]))
}

func TestParseReplacesTheReport(t *testing.T) {
	for _, h := range []http.Header{nil, {"Retry-After": nil, "Date": {}, "X-Ratelimit-Resource": {}, "": {""}}} {
		r := quota.Report{RetryAfter: time.Second, Readings: make([]quota.Reading, 2), Cached: true}
		r.Parse(h, now)
		assert.Equal(t, quota.Report{RetryAfter: quota.Unknown, Readings: []quota.Reading{}}, r)
	}
}

func TestParseConcurrentlyWithEverNewNames(t *testing.T) {
	var wg sync.WaitGroup
	for g := range 4 {
		wg.Go(func() {
			for i := range 500 {
				name := fmt.Sprintf("q%d", g*250+i)
				r := parse(http.Header{"X-Ratelimit-Remaining-" + name: {"1"}})
				assert.Equal(t, name+" 1/?", describe(r.Readings))
			}
		})
	}
	wg.Wait()
}
