package proxy

import (
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/throttle/throttle/internal/proxyconfig"
)

// route is where a request goes. The upstream always comes from the configuration:
// a request can only choose among them.
type route struct {
	upstream *upstream
	prefix   string // the start of the caller's path that stands for the upstream's URL
	path     string // at the upstream, escaped
}

// ServeHTTP serves /NAME/... from the upstream of that name.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.serve(w, r, "") }

// Only returns a handler that serves one upstream, without a prefix.
func (p *Proxy) Only(name string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.serve(w, r, name) })
}

// route finds a request's route. On a listener of one upstream, only is its name.
func (g *generation) route(r *http.Request, only string) (route, *refusal) {
	// A caller who takes this for a forward proxy means its credentials for some other host.
	if r.URL.Host != "" || !strings.HasPrefix(r.URL.Path, "/") {
		return route{}, refusef(http.StatusBadRequest, "not_a_forward_proxy", "this is not a forward proxy: make it the client's base URL")
	}
	if climbs(r.URL.Path) {
		return route{}, refusef(http.StatusBadRequest, "bad_path", `the path has a ".." segment`)
	}
	path, u := escapedPath(r.URL), g.upstreams[only]
	if host := strings.ToLower(r.Host); onSocket(r) && isDomain(host) {
		// Clients such as gh send all their calls to the socket, each with its real host.
		if named := g.byHost(host, u); named != nil {
			return named.route("", path), nil
		}
		if u != nil && len(u.API.Hosts) > 0 {
			return route{}, refusef(http.StatusMisdirectedRequest, "unknown_upstream", "no upstream has the request's host")
		}
	}
	if u != nil {
		return u.route("", path), nil
	}
	name, _, _ := strings.Cut(path[1:], "/")
	if u = g.upstreams[name]; u == nil || only != "" {
		return route{}, refusef(http.StatusNotFound, "unknown_upstream",
			"the path must start with an upstream's name: /%s", strings.Join(g.config.Names(), ", /"))
	}
	return u.route(path[:1+len(name)], path[1+len(name):]), nil
}

// bare matches what net/url will not send unescaped in a path.
var bare = regexp.MustCompile(`[^A-Za-z0-9._~!$&'()*+,;=:@/%[\]-]+`)

// escapedPath keeps the caller's escapes. Beside a bare "|" or "é", URL.EscapedPath
// would encode the path afresh, and so turn "%2F" into a slash.
func escapedPath(u *url.URL) string {
	if u.RawPath == "" {
		return u.EscapedPath()
	}
	return bare.ReplaceAllStringFunc(u.RawPath, url.PathEscape)
}

// climbs reports whether a server might take the decoded path to leave the upstream's own.
func climbs(path string) bool {
	return strings.Contains(path, "..") &&
		slices.Contains(strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }), "..")
}

func onSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}

// isDomain tells a real host from a stand-in such as "localhost" or "127.0.0.1".
func isDomain(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return strings.Contains(name, ".") && net.ParseIP(name) == nil
}

// byHost returns the upstream that stands for a host, or nil. The listener's own goes first.
func (g *generation) byHost(host string, own *upstream) *upstream {
	if own != nil && (own.URL.Host == host || proxyconfig.MainHost(own.API.Hosts) == host) {
		return own
	}
	for _, name := range g.config.Names() {
		if u := g.upstreams[name]; u.URL.Host == host {
			return u
		}
	}
	return nil
}

// route returns the route of what follows the prefix in a caller's path.
func (u *upstream) route(prefix, rest string) route {
	root := u.URL.EscapedPath()
	if u.Preset == "github" {
		// Clients take any host but GitHub's own for an Enterprise Server, and add its paths.
		const enterprise = "/api/v3"
		if rest == "/graphql" || rest == "/api/graphql" {
			if server, ok := strings.CutSuffix(root, enterprise); ok {
				return route{u, prefix, server + "/api/graphql"}
			}
			rest = "/graphql"
		} else if below, ok := cutPath(rest, enterprise); ok {
			prefix, rest = prefix+enterprise, below
		}
	}
	return route{u, prefix, root + rest}
}

// cutPath is strings.CutPrefix for whole segments of a URL.
func cutPath(s, prefix string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(s, prefix)
	return rest, ok && (rest == "" || strings.ContainsRune("/?#{", rune(rest[0])))
}
