package proxy

import (
	"net/http"
	"regexp"
	"strings"
)

// linkParts matches each target of a Link header, and each quoted parameter, in which
// angle brackets are only text.
var linkParts = regexp.MustCompile(`<[^>]*>|"(?:[^"\\]|\\.)*"`)

// originOf returns the proxy's scheme and host, as the caller names them. Behind a load
// balancer that ends TLS, a link to http would have the caller send its key in the clear.
func originOf(r *http.Request) string {
	if r.Host == "" { // HTTP/1.0, whose caller gets addresses without a host
		return ""
	}
	if first, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Proto"), ","); r.TLS != nil || strings.EqualFold(first, "https") {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// rewriteLinks leads the addresses in a reply's headers back through the proxy. A client
// that followed them as they are would bypass the queue from its second page on.
func (c *call) rewriteLinks(h http.Header) {
	for _, name := range [...]string{"Location", "Content-Location", "Operation-Location"} {
		replaceValues(h, name, c.throughProxy)
	}
	replaceValues(h, "Link", func(links string) string {
		return linkParts.ReplaceAllStringFunc(links, func(part string) string {
			if part[0] != '<' {
				return part
			}
			return "<" + c.throughProxy(part[1:len(part)-1]) + ">"
		})
	})
}

// replaceValues leaves the old slice as it is, since the cache may share it.
func replaceValues(h http.Header, name string, replace func(string) string) {
	if old := h[name]; len(old) > 0 {
		h[name] = make([]string, len(old))
		for i, value := range old {
			h[name][i] = replace(value)
		}
	}
}

// throughProxy returns the caller's way to an address that the upstream gave. It works
// on the text, as parsing would change a signed URL or a template such as "{?since}".
func (c *call) throughProxy(address string) string {
	path, ok := c.upstream.pathOf(address)
	if !ok {
		return address
	}
	target := c.upstream.URL
	if below, ok := cutPath(path, target.EscapedPath()); ok {
		return c.origin + c.prefix + below
	}
	if path == address {
		return target.Scheme + "://" + target.Host + path // outside what the proxy serves
	}
	return address
}

// pathOf returns what follows the host in an address, if that is the upstream's host.
// An address that is relative to the request's own path needs no change.
func (u *upstream) pathOf(address string) (path string, ok bool) {
	scheme, rest, hasHost := strings.Cut(address, "//")
	switch scheme = strings.ToLower(scheme); {
	case hasHost && scheme == "":
		scheme = u.URL.Scheme + ":"
	case hasHost && (scheme == "http:" || scheme == u.URL.Scheme+":"):
		// A server behind a load balancer may not know that it is reached by HTTPS.
	default:
		return address, strings.HasPrefix(address, "/")
	}
	host := rest
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		host = rest[:i]
	}
	return rest[len(host):], strings.EqualFold(withoutDefaultPort(scheme, host), withoutDefaultPort(u.URL.Scheme+":", u.URL.Host))
}

func withoutDefaultPort(scheme, host string) string {
	if scheme == "https:" {
		return strings.TrimSuffix(host, ":443")
	}
	return strings.TrimSuffix(host, ":80")
}
