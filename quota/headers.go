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
	*r = Report{RetryAfter: Unknown, Readings: r.Readings[:0]}

	headers := make([]header, 0, 16)
	clock := clock{report: r, now: now}
	aged, azure := false, false
	for key, lines := range h {
		if key == "" || len(key) > maxKey || len(lines) == 0 {
			continue
		}
		switch m := meaningOf(key); {
		case m.field == noField:
		case m.field == fieldDate:
			// If there are two spellings, the map's order must not choose.
			clock.date = max(clock.date, lines[0])
		case m.field == fieldAge:
			aged = aged || slices.ContainsFunc(lines, isPositive)
		case m.field == fieldFromCache:
			r.Cached = r.Cached || slices.ContainsFunc(lines, isTrue)
		case !tooLong(lines):
			headers = append(headers, header{m, lines})
			azure = azure || m.renews
		}
	}
	r.Cached = r.Cached || aged && !missedCaches(h)
	if r.Cached || len(headers) == 0 {
		return
	}

	slices.SortFunc(headers, compareHeaders)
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
		headers = headers[n:]
	}
	r.Readings = settle(r.Readings)
	if azure {
		r.readAzureResets()
	}
}

// header is one header that concerns quotas.
type header struct {
	*meaning
	lines []string
}

// compareHeaders brings each family together, in an order that owes nothing to
// the map they came from.
func compareHeaders(a, b header) int {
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

func tooLong(lines []string) bool {
	size := 0
	for _, line := range lines {
		size += len(line)
	}
	return size > maxValue
}
