package revalidate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/throttle/throttle/etag"
)

// Applies reports whether a request is a plain GET, which may be made conditional
// or merged with another. All other requests must pass untouched.
func Applies(req *http.Request) bool {
	if req.URL == nil || req.Method != http.MethodGet && req.Method != "" || req.Body != nil && req.Body != http.NoBody {
		return false
	}
	for name, values := range req.Header {
		switch name = http.CanonicalHeaderKey(name); {
		case name == "Range", name == "Upgrade", strings.HasPrefix(name, "If-"),
			name == "Cache-Control" && forbidsStoring(values),
			name == "Accept" && slices.ContainsFunc(values, namesStream):
			return false
		}
	}
	return true
}

// IsStream reports whether a reply says that its body comes bit by bit.
func IsStream(resp *http.Response) bool { return namesStream(resp.Header.Get("Content-Type")) }

func namesStream(mediaTypes string) bool {
	return containsAny(mediaTypes, "event-stream", "eventstream", "stream+json", "stream=", "ndjson", "json-seq", "x-mixed-replace")
}

func forbidsStoring(cacheControl []string) bool {
	return containsAny(strings.Join(cacheControl, ","), "no-store")
}

// containsAny ignores the case of text. The words are in lower case.
func containsAny(text string, words ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(text, w) })
}

// canonical copies a request's headers under their usual spelling, as generated
// clients fill the map directly.
func canonical(h http.Header) http.Header {
	c := make(http.Header, len(h)+1)
	for _, name := range slices.Sorted(maps.Keys(h)) {
		for _, value := range h[name] {
			c.Add(name, value)
		}
	}
	return c
}

// selectsFormat reports whether a request's header chooses among the forms of a
// resource, whether or not the server admits that in Vary.
func selectsFormat(name string) bool {
	return name == "Accept" || name == "Accept-Encoding" || containsAny(name, "version")
}

// mayBeSecret reports whether a header may hold a credential.
func mayBeSecret(name string) bool {
	return containsAny(name, "auth", "cookie", "key", "token", "secret", "session", "password", "passphrase", "credential", "jwt")
}

// identifies reports whether a header may say who is asking. It errs towards yes,
// which costs a miss, whereas a wrong no could show one user's data to another.
func identifies(name string) bool {
	return !containsAny(name, "user-agent") && (mayBeSecret(name) || containsAny(name, "user", "account", "tenant", "organization", "project", "sudo"))
}

func target(req *http.Request) string {
	u := req.URL
	return fmt.Sprintf("%s://%s@%s%s %s", u.Scheme, u.User, strings.ToLower(u.Host), u.RequestURI(), strings.ToLower(cmp.Or(req.Host, u.Host)))
}

// digest hashes a text and some of the headers. What it is given is part of the
// format: after a change, stored replies are no longer found.
func digest(text string, h http.Header, include func(name string) bool) etag.Key {
	sum := sha256.New()
	fmt.Fprintf(sum, "%+q\n", text)
	for _, name := range slices.Sorted(maps.Keys(h)) {
		if include(name) {
			fmt.Fprintf(sum, "%+q %+q\n", name, h[name])
		}
	}
	return etag.Key(sum.Sum(nil))
}
