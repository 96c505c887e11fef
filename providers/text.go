package providers

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// header is h.Get for a name in canonical form, which it does not check again.
func header(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// mentions reports whether text, in any case, contains one of the lower-case phrases.
func mentions(text string, phrases ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}

const maxLabel = 64

// label returns s if it is a short, plain name that is fit for a log, or else "".
func label(s string) string {
	if len(s) > maxLabel {
		return ""
	}
	for _, c := range []byte(s) {
		if !isWordByte(c) && c != '-' && c != '.' && c != ':' && c != '/' && c != '@' {
			return ""
		}
	}
	return s
}

func isWordByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_'
}

// methodOf returns the request's method, or POST for one that APIs do not use,
// so that the set is closed.
func methodOf(r *http.Request) string {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions:
		return http.MethodGet
	case http.MethodPut, http.MethodPatch, http.MethodDelete:
		return r.Method
	}
	return http.MethodPost
}

// formValue returns the first value of a field in a query string or form body.
// It allocates only for what is escaped.
func formValue(form, name string) string {
	for field := range strings.SplitSeq(form, "&") {
		if key, value, _ := strings.Cut(field, "="); unescape(key) == name {
			return unescape(value)
		}
	}
	return ""
}

func unescape(s string) string {
	if plain, err := url.QueryUnescape(s); err == nil {
		return plain
	}
	return s
}
