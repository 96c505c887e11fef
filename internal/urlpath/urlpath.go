// Package urlpath matches the paths of requests against patterns, and tells the
// ids in a path from the names. Looking at a path allocates nothing.
package urlpath

import (
	"net/url"
	"strings"
)

// maxTemplateSegments keeps a template short enough for a log.
const maxTemplateSegments = 8

// Of returns a path in which every slash separates two segments: one that is
// part of a name stays escaped.
func Of(u *url.URL) string {
	if u.RawPath != "" {
		return u.EscapedPath()
	}
	return u.Path
}

// Cut splits off the first segment of a path. It is "" at the end.
func Cut(path string) (segment, rest string) {
	for path != "" && path[0] == '/' {
		path = path[1:]
	}
	if i := strings.IndexByte(path, '/'); i >= 0 {
		return path[:i], path[i:]
	}
	return path, ""
}

// AppendTemplate appends the first eight segments of a path, with * in place of
// each id: "/users/7/posts" gives "/users/*/posts". It calls isID once for each
// segment, in order.
func AppendTemplate(buf []byte, path string, isID func(segment string) bool) []byte {
	for range maxTemplateSegments {
		var segment string
		if segment, path = Cut(path); segment == "" {
			break
		}
		if isID(segment) {
			segment = "*"
		}
		buf = append(append(buf, '/'), segment...)
	}
	return buf
}
