package bench

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// githubHeaders are the headers of an authenticated read from GitHub.
const githubHeaders = `Access-Control-Allow-Origin: *
Access-Control-Expose-Headers: ETag, Link, Location, Retry-After, X-GitHub-OTP, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Used, X-RateLimit-Resource, X-RateLimit-Reset, X-OAuth-Scopes, X-Accepted-OAuth-Scopes, X-Poll-Interval, X-GitHub-Media-Type, X-GitHub-SSO, X-GitHub-Request-Id, Deprecation, Sunset
Cache-Control: private, max-age=60, s-maxage=60
Content-Security-Policy: default-src 'none'
Content-Type: application/json; charset=utf-8
Etag: W/"0d5a7c1e9b3f48a26c7e5d1b9f3a8c4e2d6b0a7f5c3e1d9b8a6f4c2e0d7b5a39"
Last-Modified: Wed, 14 Jan 1998 09:30:00 GMT
Referrer-Policy: origin-when-cross-origin, strict-origin-when-cross-origin
Server: github.com
Strict-Transport-Security: max-age=31536000; includeSubdomains; preload
Vary: Accept, Authorization, Cookie, X-GitHub-OTP,Accept-Encoding, Accept, X-Requested-With
X-Accepted-Oauth-Scopes: repo
X-Content-Type-Options: nosniff
X-Frame-Options: deny
X-Github-Api-Version-Selected: 2022-11-28
X-Github-Media-Type: github.v3; format=json
X-Github-Request-Id: C0DE:3A5F:1B2C3D4:1C2D3E4:65A4F1B0
X-Oauth-Scopes: repo
X-Ratelimit-Limit: 5000
X-Ratelimit-Remaining: 4999
X-Ratelimit-Reset: 0
X-Ratelimit-Resource: core
X-Ratelimit-Used: 1
X-Xss-Protection: 0`

// genericHeaders are those of an API behind a CDN, with the commonest quota headers.
const genericHeaders = `Access-Control-Allow-Origin: *
Alt-Svc: h3=":443"; ma=86400
Cache-Control: max-age=0, private, must-revalidate
Cf-Cache-Status: DYNAMIC
Cf-Ray: 8a1b2c3d4e5f6a7b-AMS
Content-Type: application/json; charset=utf-8
Etag: W/"7c1e9b3f48a26c7e5d1b9f3a8c4e2d6b"
Referrer-Policy: strict-origin-when-cross-origin
Server: cloudflare
Strict-Transport-Security: max-age=31536000; includeSubDomains
Vary: Accept-Encoding, Origin
X-Content-Type-Options: nosniff
X-Frame-Options: SAMEORIGIN
X-Ratelimit-Limit: 5000
X-Ratelimit-Remaining: 4999
X-Ratelimit-Reset: 0
X-Request-Id: 3f48a26c-7e5d-4b9f-8a8c-4e2d6b0a7f5c
X-Runtime: 0.031245`

// stripeHeaders report no quota.
const stripeHeaders = `Access-Control-Allow-Credentials: true
Access-Control-Allow-Methods: GET, HEAD, PUT, PATCH, POST, DELETE
Access-Control-Allow-Origin: *
Access-Control-Expose-Headers: Request-Id, Stripe-Manage-Version, Stripe-Should-Retry
Access-Control-Max-Age: 300
Cache-Control: no-cache, no-store
Content-Length: 2
Content-Security-Policy: base-uri 'none'; default-src 'none'; form-action 'none'; frame-ancestors 'none'
Content-Type: application/json
Request-Id: req_4e2d6b0a7f5c3e
Server: nginx
Strict-Transport-Security: max-age=63072000; includeSubDomains; preload
Stripe-Version: 2025-09-30.clover
Vary: Origin
X-Stripe-Priority-Routing-Enabled: true
X-Stripe-Routing-Context-Priority-Tier: livemode-critical`

// openAIHeaders report two buckets, which no benchmark can empty.
const openAIHeaders = `Access-Control-Expose-Headers: X-Request-ID
Alt-Svc: h3=":443"; ma=86400
Cf-Cache-Status: DYNAMIC
Cf-Ray: 8a1b2c3d4e5f6a7b-AMS
Content-Type: application/json
Openai-Organization: bench
Openai-Processing-Ms: 412
Openai-Version: 2020-10-01
Server: cloudflare
Strict-Transport-Security: max-age=31536000; includeSubDomains; preload
X-Content-Type-Options: nosniff
X-Ratelimit-Limit-Requests: 1000000000
X-Ratelimit-Limit-Tokens: 1000000000000
X-Ratelimit-Remaining-Requests: 999999999
X-Ratelimit-Remaining-Tokens: 999999999600
X-Ratelimit-Reset-Requests: 60ns
X-Ratelimit-Reset-Tokens: 24ns
X-Request-Id: req_7c1e9b3f48a26c7e5d1b9f3a8c4e2d6b`

// canned gives one prebuilt reply to one caller at a time, and allocates nothing.
type canned struct {
	reply           http.Response
	body            io.ReadCloser
	remaining, used []string // the reply's own values, if it has them
	numbers         [5001]string
}

func newCanned(headers string) *canned {
	header := headerOf(headers)
	c := &canned{
		reply:     http.Response{Status: "200 OK", StatusCode: http.StatusOK, Header: header, ContentLength: -1},
		body:      io.NopCloser(strings.NewReader("{}")),
		remaining: header["X-Ratelimit-Remaining"], used: header["X-Ratelimit-Used"],
	}
	for i := range c.numbers {
		c.numbers[i] = strconv.Itoa(i)
	}
	c.newHour()
	return c
}

// headerOf reads "Name: value" lines.
func headerOf(text string) http.Header {
	header := http.Header{}
	for line := range strings.SplitSeq(text, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		header.Set(name, value)
	}
	return header
}

func (c *canned) setDate() {
	c.reply.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
}

func (c *canned) newHour() {
	c.setDate()
	if reset := c.reply.Header["X-Ratelimit-Reset"]; reset != nil {
		reset[0] = strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10)
	}
}

// spend makes each reply's count differ from the last one's, as a real server's
// does. It starts over well before the quota runs out.
func (c *canned) spend(i int) {
	used := 1 + i%4000
	if c.used != nil {
		c.used[0] = c.numbers[used]
	}
	if c.remaining != nil {
		c.remaining[0] = c.numbers[5000-used]
	}
}

func (c *canned) RoundTrip(req *http.Request) (*http.Response, error) {
	c.reply.Request, c.reply.Body = req, c.body // a client may have wrapped the body
	return &c.reply, nil
}
