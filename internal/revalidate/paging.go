package revalidate

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	nextLink    = regexp.MustCompile(`(?i);\s*rel\s*=\s*("[^"]*)?\bnext\b`)
	lastLink    = regexp.MustCompile(`(?i);\s*rel\s*=\s*("[^"]*)?\blast\b`)
	earlierLink = regexp.MustCompile(`(?i);\s*rel\s*=\s*("[^"]*)?\b(prev|previous|first)\b`)
	sizeParam   = regexp.MustCompile(`(?i)^(per[-_]?page|page[-_]?(size|len)|page\[size]|max[-_]?results|limit|size|count|\$top)$`)

	// usualPageSizes are the defaults and maximums of APIs that do not say theirs.
	usualPageSizes = []int{10, 15, 20, 25, 30, 40, 50, 100, 200, 250, 500, 1000}
)

// leastMaximum is the lowest that an API is taken to cut a requested page size to.
const leastMaximum = 50

// mayBeFullLastPage reports whether a reply could gain a next page while its body
// stays the same. A tag does not cover the Link header, so the server would answer
// 304, and the stored headers would end the caller's loop too soon.
//
// pageSizes are the API's, or nil if they are not known.
func mayBeFullLastPage(u *url.URL, e *entry, pageSizes []int) bool {
	links := strings.Join(e.header["Link"], ",")
	if nextLink.MatchString(links) {
		return false
	}
	query := u.Query()
	asked, later := requestedSize(query), earlierLink.MatchString(links)
	paged := later || asked > 0 || query.Has("page")
	body, readable := e.plainBody()
	n, counted := countItems(body, paged || pageSizes == nil)
	switch {
	case !readable:
		return paged || containsAny(e.header.Get("Content-Type"), "json")
	case !counted:
		return later
	case n == 0:
		return false
	case pageSizes == nil && asked == 0 && later:
		return true // nothing says how long the earlier pages were
	case pageSizes == nil:
		pageSizes = usualPageSizes
	}
	if asked > 0 {
		return n >= asked || n >= leastMaximum && slices.Contains(pageSizes, n)
	}
	return slices.Contains(pageSizes, n)
}

// asksForLength reports whether a reply is a first page of one item with a link to the
// last. That is the usual way to ask how long a list is, which the tag does not cover.
func asksForLength(u *url.URL, e *entry) bool {
	links := strings.Join(e.header["Link"], ",")
	return requestedSize(u.Query()) == 1 && lastLink.MatchString(links) && !earlierLink.MatchString(links)
}

// requestedSize returns the least page size that a query names, or 0.
func requestedSize(query url.Values) (size int) {
	for name := range query {
		if n, _ := strconv.Atoi(query.Get(name)); n > 0 && (size == 0 || n < size) && sizeParam.MatchString(name) {
			size = n
		}
	}
	return size
}

// countItems counts the items of a JSON list. In a reply that may be paged,
// the list may also be the longest field of an object.
func countItems(body []byte, paged bool) (n int, counted bool) {
	switch doc := gjson.ParseBytes(body); {
	case doc.IsArray():
		return int(doc.Get("#").Int()), true
	case !doc.IsObject():
		return 0, false
	case paged && !doc.Get("total_count").Exists(): // with a total, a new item changes the body
		for _, field := range doc.ForEach {
			if field.IsArray() {
				n = max(n, int(field.Get("#").Int()))
			}
		}
	}
	return n, true
}
