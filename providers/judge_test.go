package providers_test

import (
	"testing"
	"time"

	"github.com/throttle/throttle/providers"
)

func TestDefaultJudge(t *testing.T) {
	spent := lines("X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 600")
	wait := lines("Retry-After: 7")
	judgeAll(t, providers.Generic(), []exchange{
		{name: "last success", status: 200, headers: spent, body: "rate limit", want: final},
		{name: "redirect with a wait", status: 302, headers: wait, want: final},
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
