package quota

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// Bounds on what a server can make us read and keep.
const (
	maxReadings = 16
	maxName     = 64   // bytes in the name of a reading
	maxKey      = 128  // bytes in the name of a header
	maxValue    = 4096 // bytes in all the lines of one header
)

// Parse replaces r with what a reply's headers say, reusing the memory of
// r.Readings. It reads Retry-After and its exact forms, the X-RateLimit
// family in any vendor's spelling, and every draft of the IETF RateLimit
// fields. The keys of h need not be canonical. Absolute times are measured from
// the Date header if it parses, and otherwise from now.
//
// A value that makes no sense leaves its field [Unknown], as does a count above
// 10^15 or a time too far off for a [time.Duration]. No other result is
// negative. A header is ignored if its name exceeds 128 bytes or its value 4,096.
//
// Readings have distinct names and are sorted by them. A name is printable
// lower-case text of at most 64 bytes. Of more than 16 quotas, the 16 with the
// least remaining are kept.
func (r *Report) Parse(h http.Header, now time.Time) {
	r.read(h, search(make([]header, 0, usualHeaders), h), now)
}

// usualHeaders is room, on the stack, for the headers that matter in most replies.
const usualHeaders = 16

// search appends the headers of h that matter, in the order of compareNames.
func search(headers []header, h http.Header) []header {
	for key, lines := range h {
		if key == "" || len(key) > maxKey {
			continue
		}
		if m := meaningOf(key); m.field != noField && usable(lines) {
			headers = append(headers, header{m, lines})
		}
	}
	slices.SortFunc(headers, func(a, b header) int { return compareNames(a.meaning, b.meaning) })
	return headers
}

// read replaces r with what the sorted headers of h say.
func (r *Report) read(h http.Header, headers []header, now time.Time) {
	*r = Report{RetryAfter: Unknown, Readings: r.Readings[:0]}
	clock, azure := clock{report: r, now: now}, false
	for ; len(headers) > 0 && headers[0].field < fieldBare; headers = headers[1:] {
		switch lines := headers[0].lines; headers[0].field {
		case fieldDate:
			clock.date = max(clock.date, lines[0])
		case fieldAge:
			r.Cached = r.Cached || slices.ContainsFunc(lines, isPositive) && !missedCaches(h)
		case fieldFromCache:
			r.Cached = r.Cached || slices.ContainsFunc(lines, isTrue)
		}
	}
	if r.Cached {
		return
	}

	for len(headers) > 0 {
		n := 1
		for n < len(headers) && headers[n].family == headers[0].family {
			n++
		}
		if headers[0].field == fieldRetryAfter {
			r.RetryAfter = retryAfter(headers[:n], &clock)
		} else {
			r.Readings = appendFamily(r.Readings, headers[:n], &clock)
		}
		azure = azure || slices.ContainsFunc(headers[:n], func(h header) bool { return h.renews })
		headers = headers[n:]
	}
	r.Readings = settle(r.Readings)
	if azure {
		r.readAzureResets()
	}
}

// header is one header that matters.
type header struct {
	*meaning
	lines []string
}

// compareNames brings each family together, in an order that owes nothing to
// the map they came from. The headers about the whole reply come first.
func compareNames(a, b *meaning) int {
	if a.family != b.family {
		return cmp.Compare(a.family, b.family)
	}
	if a.field != b.field {
		return cmp.Compare(a.field, b.field)
	}
	return cmp.Compare(a.key, b.key)
}

// retryAfter returns the longest wait asked for, preferring one that is not rounded.
func retryAfter(headers []header, clock *clock) time.Duration {
	var coarse, fine time.Duration = Unknown, Unknown
	for _, h := range headers {
		for item := range items(h.lines) {
			if wait := clock.read(item, h.tick).wait; !h.exact {
				coarse = max(coarse, wait)
			} else {
				fine = max(fine, wait)
			}
		}
	}
	if fine > 0 {
		return fine
	}
	return coarse
}

// usable reports whether a header has a value, and not too long a one.
func usable(lines []string) bool {
	size := 0
	for _, line := range lines {
		size += len(line)
	}
	return len(lines) > 0 && size <= maxValue
}
