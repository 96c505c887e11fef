package revalidate

import (
	"net/http"
	"regexp"
	"time"
)

// tagTrimmings are what a server that compresses may add to a 200's tag and leave out
// of a 304's: the mark of a weak tag, and a suffix such as Apache's "-gzip".
var tagTrimmings = regexp.MustCompile(`^(W/)?"?|([-+;]+(gzip|br|deflate|zstd))?"?$`)

// confirmedBy reports whether a 304 with these headers can be about the stored reply.
// A file server, for one, also answers 304 when a file is replaced by an older one.
func (m match) confirmedBy(h http.Header) bool {
	if m.tag != "" {
		tag := h.Get("Etag")
		return tag == "" || tag == m.tag || tagTrimmings.ReplaceAllString(tag, "") == tagTrimmings.ReplaceAllString(m.tag, "")
	}
	modified, err := http.ParseTime(h.Get("Last-Modified"))
	stored, _ := http.ParseTime(m.header.Get("Last-Modified"))
	return err != nil || modified.Equal(stored)
}

// hasSettledDate reports whether Last-Modified would show any later change. It counts
// whole seconds, so its second must have been over when the server read the data, which
// may be the whole round trip before it wrote the Date.
func hasSettledDate(h http.Header, roundTrip time.Duration) bool {
	modified, err := http.ParseTime(h.Get("Last-Modified"))
	if err != nil {
		return false
	}
	date, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		if date = time.Now(); modified.After(date) {
			return true // the clocks differ, so ours can tell nothing
		}
	}
	return date.Sub(modified) >= time.Second+roundTrip
}
