package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/gofri/go-github-ratelimit/v2/github_ratelimit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// More contenders' names.
const (
	baseOnly     = "base"
	retryAndRate = "retryablehttp+rate"
	gofri        = "go-github-ratelimit"
)

// plenty is a rate that no benchmark reaches.
const plenty = 1_000_000_000

func BenchmarkRoundTrip(b *testing.B) { benchmark(b, roundTripContests()) }

func roundTripContests() []contest {
	return []contest{
		{"background", roundTrippers(func(testing.TB) context.Context { return context.Background() })},
		{"cancellable", roundTrippers(testing.TB.Context)},
	}
}

func roundTrippers(contextOf func(testing.TB) context.Context) []contender {
	enter := func(name string, wrap func(testing.TB, http.RoundTripper) http.RoundTripper) contender {
		return contender{name, func(tb testing.TB) loop {
			requests := make([]*http.Request, 64)
			for i := range requests {
				requests[i] = newGet(contextOf(tb), fmt.Sprintf("/repos/octo/repo-%d/issues/%d", i%7, 1000+i), token(0))
			}
			base := newCannedGitHub()
			client := wrap(tb, base)
			run := repeat(tb, 1, func(i int) bool {
				base.spend(i)
				return fetch(client, requests[i%len(requests)])
			})
			return func(n int) time.Duration {
				base.setDate()
				return run(n)
			}
		}}
	}
	return []contender{
		enter(baseOnly, func(_ testing.TB, base http.RoundTripper) http.RoundTripper { return base }),
		enter(ours, func(tb testing.TB, base http.RoundTripper) http.RoundTripper {
			t := roomyGitHub(tb, base)
			tb.Cleanup(func() {
				stats := t.Stats()
				assert.Zero(tb, stats.Waited, "nothing may wait")
				assert.NotEmpty(tb, stats.Quotas, "the headers must be read")
			})
			return t
		}),
		enter(retryAndRate, func(_ testing.TB, base http.RoundTripper) http.RoundTripper {
			return retrying(pacedBy(rate.NewLimiter(plenty, plenty), base))
		}),
		enter(failsafe, func(_ testing.TB, base http.RoundTripper) http.RoundTripper {
			return failsafeOver(base, ratelimiter.NewBurstyBuilder[*http.Response](plenty, time.Second))
		}),
		enter(gofri, func(_ testing.TB, base http.RoundTripper) http.RoundTripper { return github_ratelimit.New(base) }),
	}
}

// roomyGitHub keeps all of the preset's limits, and raises the one that reads would reach.
func roomyGitHub(tb testing.TB, base http.RoundTripper) *throttle.Transport {
	t, err := throttle.New(providers.GitHub(), throttle.WithBase(base),
		throttle.WithLimits(quota.SlidingLog(plenty, time.Minute).UntilReply().Named(providers.GitHubPoints)))
	require.NoError(tb, err)
	return t
}

// token has the length of a personal access token.
func token(i int) string { return fmt.Sprintf("ghp_%036d", i) }

func newGet(ctx context.Context, path, token string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://github.invalid"+path, nil)
	if err != nil {
		panic(err)
	}
	req.Header = http.Header{
		"Accept": {"application/vnd.github+json"}, "Authorization": {"Bearer " + token},
		"User-Agent": {"bench"}, "X-Github-Api-Version": {"2022-11-28"},
	}
	return req
}

func fetch(client http.RoundTripper, req *http.Request) bool {
	resp, err := client.RoundTrip(req)
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
}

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
X-Ratelimit-Resource: core
X-Ratelimit-Used: 1
X-Xss-Protection: 0`

// cannedGitHub gives one prebuilt reply to one caller at a time, and allocates nothing.
type cannedGitHub struct {
	reply           http.Response
	body            io.ReadCloser
	remaining, used []string // the reply's own values
	numbers         [5001]string
}

func newCannedGitHub() *cannedGitHub {
	header := http.Header{}
	for line := range strings.SplitSeq(githubHeaders, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		header.Set(name, value)
	}
	g := &cannedGitHub{
		reply:     http.Response{Status: "200 OK", StatusCode: http.StatusOK, Header: header, ContentLength: -1},
		body:      io.NopCloser(strings.NewReader("{}")),
		remaining: header["X-Ratelimit-Remaining"], used: header["X-Ratelimit-Used"],
	}
	for i := range g.numbers {
		g.numbers[i] = strconv.Itoa(i)
	}
	g.newHour()
	return g
}

func (g *cannedGitHub) setDate() {
	g.reply.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
}

func (g *cannedGitHub) newHour() {
	g.setDate()
	g.reply.Header.Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10))
}

// spend makes each reply's count differ from the last one's, as a real server's
// does. It starts over well before the quota runs out.
func (g *cannedGitHub) spend(i int) {
	used := 1 + i%4000
	g.used[0], g.remaining[0] = g.numbers[used], g.numbers[5000-used]
}

func (g *cannedGitHub) RoundTrip(req *http.Request) (*http.Response, error) {
	g.reply.Request, g.reply.Body = req, g.body // a client may have wrapped the body
	return &g.reply, nil
}
