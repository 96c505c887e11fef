package proxy_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const several = `
presets: false
upstreams:
  api: {url: "https://api.test"}
  sub: {url: "https://sub.test/v2/"}
  github: {url: "https://api.hub.test", provider: github}
  corp: {url: "https://corp.test/api/v3", provider: github}
`

// raw sends a request line and a Host as they are, and returns where the call arrived or else the status.
func (r *rig) raw(line, host string) string {
	conn, err := r.front.dial(r.t.Context(), "", "")
	require.NoError(r.t, err)
	defer func() { _ = conn.Close() }()
	before := len(r.seen())
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\nX-Forwarded-Host: other.test\r\n\r\n", line, host)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(r.t, err)
	if seen := r.seen(); len(seen) > before {
		return seen[before].Host + seen[before].RequestURI
	}
	return resp.Status[:3]
}

func TestCallsGoOnlyToConfiguredUpstreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, several, nil)
		for line, want := range map[string]string{
			"GET /api":                    "api.test/",
			"GET /api?q=1":                "api.test/?q=1",
			"GET /sub/x":                  "sub.test/v2/x",
			"GET /api/compare/a..b":       "api.test/compare/a..b",
			"GET /api/a%2Fb/c|é[1]":       "api.test/a%2Fb/c%7C%C3%A9[1]",
			"GET /github/api/v3/user":     "api.hub.test/user",
			"GET /github/api/graphql":     "api.hub.test/graphql",
			"GET /corp/user":              "corp.test/api/v3/user",
			"GET /corp/api/v3/user":       "corp.test/api/v3/user",
			"GET /corp/graphql":           "corp.test/api/graphql",
			"GET /api//other.test/x":      "api.test//other.test/x",
			"GET /api/@other.test":        "api.test/@other.test",
			"GET /api/http://other.test":  "api.test/http://other.test",
			"GET /":                       "404",
			"GET /apiary":                 "404",
			"GET /api.other.test/":        "404",
			"GET /api@other.test/":        "404",
			"GET /api%2Fx":                "404",
			"GET //other.test/api":        "404",
			"GET /metrics":                "404",
			"POST /pause":                 "404",
			"GET /sub/../admin":           "400",
			"GET /sub/%2e%2E/admin":       "400",
			"GET /sub/..%2Fadmin":         "400",
			"GET /sub/..%5Cadmin":         "400",
			"GET /sub/..;/admin":          "400",
			"GET http://other.test/api/x": "400",
			"CONNECT other.test:443":      "400",
			"GET other:opaque":            "400",
		} {
			assert.Equal(t, want, r.raw(line, "other.test"), line)
		}
		assert.Contains(t, r.get("/").body, "/api, /corp, /github, /sub")
	})
}

func TestAListenerOfOneUpstreamTakesNoPrefix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, several, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Location", "https://sub.test/v2/y") })
		r.listen(r.Only("sub"), new(net.TCPAddr))
		assert.Equal(t, "sub.test/v2/api/x", r.raw("GET /api/x", "api.test"))
		assert.Equal(t, "http://proxy.test/y", r.get("/x").header.Get("Location"))
		r.reload(api)
		assert.Equal(t, "404", r.raw("GET /api/x", "api.test"), "the upstream is gone")
	})
}

func TestASocketGoesByTheRealHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, several, nil)
		r.listen(r.Only("github"), new(net.UnixAddr))
		for host, want := range map[string]string{
			"localhost": "api.hub.test/x", "api.github.com": "api.hub.test/x", "API.test": "api.test/x", "other.test": "421",
		} {
			assert.Equal(t, want, r.raw("GET /x", host), host)
		}
	})
}

func TestAddressesLeadBackThroughTheProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, several, func(w http.ResponseWriter, req *http.Request) {
			address := req.Header.Get("Address")
			w.Header().Set("Location", address)
			w.Header().Set("Link", fmt.Sprintf(`<%s>; rel="next"; title="<https://api.test/>", <%[1]s>; rel=last`, address))
			w.WriteHeader(http.StatusFound)
		})
		for _, c := range []struct{ path, given, want string }{
			{"/api", "https://api.test/items?page=2&ids=1,2", "http://proxy.test/api/items?page=2&ids=1,2"},
			{"/api", "HTTPS://API.test:443/a%2Fb{?since}", "http://proxy.test/api/a%2Fb{?since}"},
			{"/api", "http://api.test?page=2", "http://proxy.test/api?page=2"},
			{"/api", "//api.test/x", "http://proxy.test/api/x"},
			{"/api", "/x?next=https://other.test", "http://proxy.test/api/x?next=https://other.test"},
			{"/sub", "https://sub.test/v2/x", "http://proxy.test/sub/x"},
			{"/sub", "/v20", "https://sub.test/v20"},
			{"/github/api/v3/x", "https://api.hub.test/x?page=2", "http://proxy.test/github/api/v3/x?page=2"},
			{"/api", "?page=2", "?page=2"},
			{"/api", "https://other.test/x", "https://other.test/x"},
			{"/api", "https://api.test.other.test/x", "https://api.test.other.test/x"},
			{"/api", "https://api.test@other.test/x", "https://api.test@other.test/x"},
			{"/api", "https://api.test:8443/x", "https://api.test:8443/x"},
		} {
			before := len(r.seen())
			got := r.get(c.path, "Address", c.given)
			assert.Equal(t, c.want, got.header.Get("Location"))
			assert.Equal(t, fmt.Sprintf(`<%s>; rel="next"; title="<https://api.test/>", <%[1]s>; rel=last`, c.want), got.header.Get("Link"))
			assert.Len(t, r.seen(), before+1, "a redirect is the caller's to follow")
		}
	})
}

func TestAddressesNameTheProxyAsTheCallerDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Location", "https://api.test/x") })
		assert.Equal(t, "https://front.test/api/x", r.get("/api", "Host", "front.test", "X-Forwarded-Proto", "https").header.Get("Location"))

		hostless, got := httptest.NewRequest(http.MethodGet, "/api", nil), httptest.NewRecorder()
		hostless.Host = ""
		r.ServeHTTP(got, hostless)
		assert.Equal(t, "/api/x", got.Header().Get("Location"))
	})
}
