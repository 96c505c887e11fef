package providers_test

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestDefaultJudge(t *testing.T) {
	spent := lines("X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 600")
	wait := lines("Retry-After: 7")
	judgeAll(t, providers.Generic(), []exchange{
		{name: "last success", status: 200, headers: spent, body: "rate limit", want: final},
		{name: "redirect with a wait", status: 302, headers: wait, want: final},
		{name: "a bad request with a wait of 0", status: 400, body: `{"error":"name is missing","retry_after":0}`, want: final},
		{name: "bare 429", status: 429, want: throttled},
		{name: "Retry-After outranks the reset", status: 429, headers: append(wait, spent...), want: after(throttled, 7*time.Second)},
		{name: "junk wait", status: 429, headers: lines("Retry-After: soon"), want: throttled},
		{name: "billing", status: 429, headers: wait, body: `{"error":{"type":"insufficient_quota"}}`, want: final},
		{name: "advertises billing", status: 429, body: "Rate limit reached. Raise it on the billing page.", want: throttled},
		{name: "403 with a wait", status: 403, headers: wait, want: after(throttled, 7*time.Second)},
		{name: "403 for a spent quota", status: 403, headers: spent, body: "API Rate Limit exceeded", want: throttled},
		{name: "403 in capitals", status: 403, headers: spent, body: "REQUEST_LIMIT_EXCEEDED", want: throttled},
		{name: "silent 403, quota spent", status: 403, headers: spent, want: throttled},
		{name: "permission 403 on the last unit", status: 403, headers: spent, body: "Access denied", want: final},
		{name: "403, quota left", status: 403, headers: lines("X-RateLimit-Remaining: 5"), want: final},
		{name: "400 for a spent quota", status: 400, headers: spent, body: `{"code":"RATELIMITED"}`, want: throttled},
		{name: "bad request on the last unit", status: 400, headers: spent, body: "page size limit exceeded", want: final},
		{name: "420", status: 420, headers: spent, body: "Enhance your calm", want: throttled},
		{name: "404", status: 404, headers: spent, want: final},
		{name: "500", status: 500, want: failed},
		{name: "501", status: 501, want: final},
		{name: "503 with a wait", status: 503, headers: wait, want: after(failed, 7*time.Second)},
	})
}

func TestDefaultJudgeKnowsThrottlingCodes(t *testing.T) {
	google := func(reason string) string {
		return `{"error":{"errors":[{"reason":"other"},{"reason":"` + reason + `"}]}}`
	}
	judgeAll(t, providers.Generic(), []exchange{
		{name: "Google", status: 403, body: google("userRateLimitExceeded"), want: throttled},
		{name: "Google, newer", status: 403, body: `{"error":{"details":[{"reason":"RATE_LIMIT_EXCEEDED"}]}}`, want: throttled},
		{name: "Google, permission", status: 403, body: google("forbidden"), want: final},
		{name: "AWS JSON", status: 400, body: `{"__type":"com.amazon.coral.availability#ThrottlingException"}`, want: throttled},
		{name: "AWS header", status: 400, headers: lines("X-Amzn-ErrorType: ThrottlingException:http://internal/#a"), want: throttled},
		{name: "AWS query header", status: 400, headers: lines("X-Amzn-Query-Error: RequestThrottled;Sender"), want: throttled},
		{name: "AWS XML", status: 400, body: `<ErrorResponse xmlns="a"><Error><Code>Throttling</Code></Error></ErrorResponse>`, want: throttled},
		{name: "S3", status: 503, body: "<?xml version=\"1.0\"?>\n<Error><Code>SlowDown</Code></Error>", want: throttled},
		{name: "XML in Latin-1", status: 503, body: `<?xml version="1.0" encoding="ISO-8859-1"?><Code>SlowDown</Code>`, want: throttled},
		{name: "Google, a minute", status: 429, body: `{"error":{"message":"Quota exceeded for quota metric 'Reads per day' and limit 'Reads per minute'"}}`, want: throttled},
		{name: "AWS, too many tables", status: 400, body: `{"__type":"LimitExceededException"}`, want: final},
		{name: "GraphQL", status: 400, body: `{"errors":[{"extensions":{"code":"RATELIMITED"}}]}`, want: throttled},
		{name: "in an array, after a BOM", status: 403, body: "\ufeff [{\"errorCode\":\"REQUEST_LIMIT_EXCEEDED\"}]", want: throttled},
		{name: "gzipped", status: 400, headers: lines("Content-Encoding: gzip"), body: gzipOf(`{"code":"Throttling"}`), want: throttled},
		{name: "OAuth's polling", status: 400, body: `{"error":"slow_down"}`, want: final},
		{name: "part of a code", status: 402, body: `{"error":{"code":"card_decline_rate_limit_exceeded"}}`, want: final},
		{name: "quoted", status: 400, body: `{"message":"no field ThrottlingException","input":{"code":"Throttling"}}`, want: final},
		{name: "x-gzip", status: 400, headers: lines("Content-Encoding: x-gzip"), body: gzipOf(`{"code":"Throttling"}`), want: throttled},
		{name: "deflated", status: 400, headers: lines("Content-Encoding: deflate"), body: deflateOf(`{"code":"Throttling"}`), want: throttled},
		{name: "before the bound", status: 403, body: `{"error":{"errors":[{"reason":"rateLimitExceeded"}],"echo":"` + strings.Repeat("a,", maxPeek) + `"}}`, want: throttled},
		{name: "beyond the bound", status: 400, body: `{"echo":"` + strings.Repeat("a,", maxPeek) + `","code":"Throttling"}`, want: final},
		{name: "across the bound", status: 400, body: `{"echo":"` + strings.Repeat("a", maxPeek-29) + `","code":"ThrottlingRuleNotFound"}`, want: final},
		{name: "long, and no JSON", status: 400, body: `{"code":"Throttling",` + strings.Repeat("a,", maxPeek), want: final},
		{name: "cut short", status: 400, body: `{"code":"Throttling",`, want: final},
		{name: "XML cut short", status: 400, body: `<Error><Code>Throttling</Code>`, want: final},
		{name: "nested without end", status: 400, body: strings.Repeat("[", 1<<16), want: final},
		{name: "a service further on", status: 500, body: `{"code":"Throttling"}`, want: failed},
		{name: "a success", status: 200, body: `{"code":"Throttling"}`, want: final},
	})
}

func TestDefaultJudgeFindsWaits(t *testing.T) {
	wait, throttledFor := lines("Retry-After: 7"), func(seconds float64) providers.Verdict {
		return after(throttled, time.Duration(seconds*float64(time.Second)))
	}
	judgeAll(t, providers.Generic(), []exchange{
		{name: "Gemini", status: 429, body: `[{"error":{"details":[{"links":[]},{"retryDelay":"36.5s"}]}}]`, want: throttledFor(36.5)},
		{name: "Telegram", status: 429, body: `{"parameters":{"retry_after":14}}`, want: throttledFor(14)},
		{name: "Matrix", status: 429, body: `{"retry_after_ms":1500}`, want: throttledFor(1.5)},
		{name: "in a 403", status: 403, body: `{"retryAfter":"9"}`, want: throttledFor(9)},
		{name: "in a 503", status: 503, body: `{"retry_after":9}`, want: after(failed, 9*time.Second)},
		{name: "the header wins", status: 429, headers: wait, body: `{"retry_after":7000}`, want: throttledFor(7)},
		{name: "a duration in prose", status: 429, body: `Please try again in 1m3.5s. Upgrade now.`, want: throttledFor(63.5)},
		{name: "words in prose", status: 429, body: `Expected available in 2 minutes.`, want: throttledFor(120)},
		{
			name: "an instant in prose", status: 429, headers: lines("Date: Fri, 02 Jan 2026 15:04:05 GMT"),
			body: `{"error":{"message":"Retry after 2026-01-02T15:05:05.000Z"}}`, want: throttledFor(60),
		},
		{name: "wait", status: 429, body: `Please wait 30 Seconds before retrying.`, want: throttledFor(30)},
		{name: "milliseconds", status: 429, body: `Try again in 500 milliseconds`, want: throttledFor(0.5)},
		{name: "ms", status: 429, body: `Try again in 250 ms and no sooner`, want: throttledFor(0.25)},
		{name: "short words", status: 429, body: `Retry in 1 hr, 2 mins and 3 sec.`, want: throttledFor(3723)},
		{name: "spaced parts", status: 429, body: `Retry in 1m 30s`, want: throttledFor(90)},
		{name: "no unit of time", status: 429, body: `Wait for 3 slots, or try again in 5 months`, want: throttled},
		{name: "prose of a refusal with a code", status: 403, body: `{"code":"rateLimitExceeded","message":"Retry in 9s"}`, want: throttledFor(9)},
		{name: "seconds under error", status: 429, body: `{"error":{"retry_after_seconds":9}}`, want: throttledFor(9)},
		{name: "milliseconds under error", status: 429, body: `{"error":{"retryAfterMs":500}}`, want: throttledFor(0.5)},
		{name: "prose of another error", status: 409, body: `Try again in 5 seconds`, want: final},
		{name: "junk", status: 429, body: `{"retry_after":{"a":1},"retryAfter":-3}`, want: throttled},
		{name: "418", status: 418, headers: wait, want: throttledFor(7)},
		{name: "423", status: 423, headers: wait, want: throttledFor(7)},
		{name: "401", status: 401, headers: wait, want: throttledFor(7)},
		{name: "501", status: 501, headers: wait, want: after(failed, 7*time.Second)},
		{name: "413", status: 413, headers: wait, want: final},
		{name: "no wait", status: 409, headers: lines("Retry-After: 0"), want: final},
		{name: "sent with every reply", status: 404, headers: lines("Retry-After: 7", "X-RateLimit-Remaining: 5"), want: final},
	})
}

func TestDefaultJudgeKnowsWhatNoWaitCures(t *testing.T) {
	gemini := func(violation string) string {
		return `{"error":{"details":[{"violations":[{"quotaId":"PerMinute"},` + violation + `]},{"retryDelay":"9s"}]}}`
	}
	for _, body := range []string{
		gemini(`{"quotaId":"GenerateRequestsPerDayPerProjectPerModel-FreeTier"}`),
		gemini(`{"quotaValue":"0"}`),
		`{"error":{"message":"Quota exceeded for metric: requests, limit: 0, model: m"}}`,
		`{"error":{"details":[{"reason":"RATE_LIMIT_EXCEEDED","metadata":{"quota_limit":"defaultPerDayPerProject"}}]}}`,
		`{"error":{"errors":[{"reason":"dailyLimitExceeded"}]}}`,
		`{"error":{"message":"Quota exceeded for quota metric 'Reads' and limit 'Reads per day per user' of service 'a'"}}`,
		`{"title":"UsageCapExceeded"}`,
		`{"errors":[{"error":"PUBLIC_API_BILLING_LIMIT_EXCEEDED"}]}`,
		`[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"TotalRequests Limit exceeded."}]`,
	} {
		verdict, report := exchange{status: 429, body: body, headers: lines("Retry-After: 9", "X-RateLimit-Remaining: 0")}.judge(t, providers.Generic())
		assert.Equal(t, final, verdict, body)
		assert.Empty(t, report.Readings, body)
	}
	judgeAll(t, providers.Generic(), []exchange{
		{name: "a minute", status: 429, body: gemini(`{"quotaValue":"10"}`), want: after(throttled, 9*time.Second)},
		{name: "a small limit", status: 429, body: `{"error":{"message":"Quota exceeded, limit: 0.5"}}`, want: throttled},
	})
}

func gzipOf(text string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, text) // a Builder does not fail
	_ = z.Close()
	return b.String()
}

func deflateOf(text string) string {
	var zipped strings.Builder
	z := zlib.NewWriter(&zipped)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return zipped.String()
}

func BenchmarkDefaultJudge(b *testing.B) {
	for name, body := range map[string]string{
		"JSON": `{"error":{"code":"invalid_request","message":"The field is missing."}}`,
		"page": "<html>" + strings.Repeat("<p>Something went wrong.</p>", 1000) + "</html>",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				resp := &http.Response{StatusCode: http.StatusTooManyRequests, Body: io.NopCloser(strings.NewReader(body))}
				providers.DefaultJudge(resp, &quota.Report{RetryAfter: quota.Unknown})
			}
		})
	}
}
