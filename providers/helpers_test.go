package providers_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// now is when every reply in these tests arrives: 1,800,000,000 in epoch seconds.
var now = time.Unix(1_800_000_000, 0).UTC()

func apiOf(p providers.Provider) providers.API { return p.APIs()[0] }

// request builds a request from "METHOD target", a body and "Name: value" lines.
// Nothing is ever sent.
func request(t testing.TB, line, body string, headers ...string) *http.Request {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	if strings.HasPrefix(target, "/") {
		target = "https://api.test" + target
	}
	r, err := http.NewRequest(method, target, strings.NewReader(body))
	require.NoError(t, err)
	r.Header = headerOf(headers)
	return r
}

func headerOf(lines []string) http.Header {
	h := make(http.Header)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

func lines(s ...string) []string { return s }

func jwt(claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(claims)) + "." + encode([]byte("signed "+claims))
}

// names lists the limits that a route draws on.
func names(route providers.Route) []string {
	var list []string
	for _, d := range route.Limits {
		list = append(list, d.Name)
	}
	return list
}

// exchange is a reply, the request that it answers (by default a GET), and the
// verdict that it deserves.
type exchange struct {
	name          string
	request, sent string
	status        int
	headers       []string
	body          string
	want          providers.Verdict
}

// judge returns the verdict and the corrected report, and checks that the body survives.
func (e exchange) judge(t *testing.T, p providers.Provider) (providers.Verdict, quota.Report) {
	t.Helper()
	if e.request == "" {
		e.request = "GET /things"
	}
	resp := &http.Response{
		StatusCode: e.status,
		Header:     headerOf(e.headers),
		Body:       io.NopCloser(strings.NewReader(e.body)),
		Request:    request(t, e.request, e.sent),
	}
	var report quota.Report
	report.Parse(resp.Header, now)
	verdict := apiOf(p).Judge(resp, &report)

	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, e.body, string(body))
	return verdict, report
}

func judgeAll(t *testing.T, p providers.Provider, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		t.Run(e.name, func(t *testing.T) {
			got, _ := e.judge(t, p)
			assert.Equal(t, e.want, got)
		})
	}
}

var (
	final     = providers.Verdict{}
	throttled = providers.Verdict{Outcome: providers.Throttled}
	busy      = providers.Verdict{Outcome: providers.Busy}
	failed    = providers.Verdict{Outcome: providers.Failed}
)

func after(v providers.Verdict, wait time.Duration) providers.Verdict {
	v.Wait = wait
	return v
}

// routeOf routes a request, and checks that it draws only on declared limits.
func routeOf(t *testing.T, p providers.Provider, r *http.Request) providers.Route {
	t.Helper()
	api := apiOf(p)
	var declared []string
	for _, limit := range api.Limits {
		declared = append(declared, limit.Name())
	}
	route := api.Route(r)
	for _, name := range names(route) {
		assert.Contains(t, declared, name)
	}
	return route
}
