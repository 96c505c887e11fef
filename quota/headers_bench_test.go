package quota_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/quota"
)

const ordinaryHeaders = `Access-Control-Allow-Origin: *
	Access-Control-Expose-Headers: ETag, Link, Location, Retry-After, X-RateLimit-Limit
	Cache-Control: private, max-age=60, s-maxage=60
	Content-Security-Policy: default-src 'none'
	Content-Type: application/json; charset=utf-8
	Date: Thu, 15 Jan 2026 12:00:00 GMT
	Etag: W/"5f3a"
	Last-Modified: Wed, 14 Jan 2026 09:30:00 GMT
	Referrer-Policy: origin-when-cross-origin
	Server: github.com
	Strict-Transport-Security: max-age=31536000
	Vary: Accept, Authorization
	X-Accepted-Oauth-Scopes: repo
	X-Content-Type-Options: nosniff
	X-Frame-Options: deny
	X-Github-Api-Version-Selected: 2022-11-28
	X-Github-Media-Type: github.v3; format=json
	X-Github-Request-Id: C0DE:1234
	X-Oauth-Scopes: repo
	X-Xss-Protection: 0
`

var replies = []struct {
	name      string
	header    http.Header
	readings  int
	allocates bool
}{
	{name: "NoQuota", header: headersOf(ordinaryHeaders)},
	{name: "GitHub", readings: 1, header: headersOf(ordinaryHeaders + `X-Ratelimit-Limit: 5000
		X-Ratelimit-Remaining: 4987
		X-Ratelimit-Reset: 1768481880
		X-Ratelimit-Resource: core
		X-Ratelimit-Used: 13`)},
	{name: "OpenAI", readings: 2, header: headersOf(ordinaryHeaders + `X-Ratelimit-Limit-Requests: 5000
		X-Ratelimit-Remaining-Requests: 4999
		X-Ratelimit-Reset-Requests: 12ms
		X-Ratelimit-Limit-Tokens: 160000
		X-Ratelimit-Remaining-Tokens: 159976
		X-Ratelimit-Reset-Tokens: 9ms`)},
	{name: "Anthropic", readings: 1, header: headersOf(ordinaryHeaders + `Anthropic-Ratelimit-Requests-Limit: 50
		Anthropic-Ratelimit-Requests-Remaining: 49
		Anthropic-Ratelimit-Requests-Reset: 2026-01-15T12:00:02Z`)},
	{name: "IETF", readings: 1, allocates: true, header: headersOf(ordinaryHeaders + `Ratelimit: "default";r=50;t=30
		Ratelimit-Policy: "default";q=1200;w=300`)},
}

func TestParseDoesNotAllocate(t *testing.T) {
	for _, reply := range replies {
		var r quota.Report
		allocs := testing.AllocsPerRun(100, func() { r.Parse(reply.header, now) })
		assert.Len(t, r.Readings, reply.readings, reply.name)
		if !reply.allocates {
			assert.Zero(t, allocs, reply.name)
		}
	}
}

func BenchmarkParse(b *testing.B) {
	for _, reply := range replies {
		b.Run(reply.name, func(b *testing.B) {
			b.ReportAllocs()
			var r quota.Report
			for b.Loop() {
				r.Parse(reply.header, now)
			}
		})
	}
}

// BenchmarkRangeHeader is the floor under BenchmarkParse/GitHub: a parser that
// goes by a grammar of names has to see every key.
func BenchmarkRangeHeader(b *testing.B) {
	size := 0
	for b.Loop() {
		for key := range replies[1].header {
			size += len(key)
		}
	}
}
