package routes

import (
	"net/http"

	"github.com/throttle/throttle/internal/urlpath"
)

// Path identifies a route: a method, and a path without its ids. Its family is the
// path up to the first segment that is not a prefix like /api/v2. The hashes are the
// same in every process, and neither is 0.
type Path struct{ ID, Family uint64 }

// familyMark keeps a family's hash from that of the route with the same path.
const familyMark = 1 << 63

// PathOf returns the route of a request.
func PathOf(method, path string) Path {
	const offset = 14695981039346656037
	p := Path{ID: offset}
	for segment, rest := urlpath.Cut(path); segment != ""; segment, rest = urlpath.Cut(rest) {
		if urlpath.IsVersion(segment) || urlpath.IsID(segment) {
			p.ID = hash(p.ID, "*")
		} else if p.ID = hash(p.ID, segment); p.Family == 0 && segment != "api" && segment != "rest" {
			p.Family = p.ID
		}
	}
	if method != http.MethodGet {
		p.ID = hash(p.ID, method)
	}
	return Path{ID: p.ID | 1, Family: p.Family ^ familyMark | 1}
}

// hash adds a segment to an FNV-1a hash. Package hash/fnv would allocate.
func hash(sum uint64, segment string) uint64 {
	const prime = 1099511628211
	for i := range len(segment) {
		sum = (sum ^ uint64(segment[i])) * prime
	}
	return sum * prime
}
