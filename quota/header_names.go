package quota

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

// field is the part of a quota that a header gives. When a name has several
// field words, as in X-RateLimit-Bucket-Remaining, the greatest is meant.
type field uint8

const (
	noField field = iota

	// These three are about the whole reply.
	fieldDate
	fieldAge
	fieldFromCache

	fieldBare // the name has no field word, so the value's shape decides
	fieldName
	fieldWindow
	fieldLimit
	fieldPolicy
	fieldUsed
	fieldReset
	fieldResetAfter // a reset that needs no clock, and so is preferred
	fieldRemaining
	fieldRetryAfter
)

var replyFields = map[string]field{"date": fieldDate, "age": fieldAge, "x-from-cache": fieldFromCache}

var fieldWords = map[string]field{
	"name": fieldName, "resource": fieldName, "bucket": fieldName,
	"window": fieldWindow, "period": fieldWindow, "interval": fieldWindow, "renewalperiod": fieldWindow, "duration": fieldWindow,
	"limit": fieldLimit, "max": fieldLimit, "total": fieldLimit,
	"policy": fieldPolicy,
	"used":   fieldUsed, "observed": fieldUsed,
	"reset": fieldReset, "resets": fieldReset, "resettime": fieldReset, "resetat": fieldReset,
	"resetafter": fieldResetAfter, "resetin": fieldResetAfter, "retryafter": fieldResetAfter,
	"remaining": fieldRemaining, "remain": fieldRemaining, "left": fieldRemaining, "available": fieldRemaining,
}

var unitWords = map[string]Unit{
	"request": UnitCalls, "req": UnitCalls, "call": UnitCalls,
	"token": UnitCost, "complexity": UnitCost, "point": UnitCost, "cost": UnitCost, "byte": UnitCost, "image": UnitCost,
	"output":     UnitOutput,
	"concurrent": UnitSlots, "concurrency": UnitSlots,
	"input-image": UnitOwn, "audio-second": UnitOwn, "audio-minute": UnitOwn, "video-second": UnitOwn,
	"page": UnitOwn, "character": UnitOwn,
}

// tickWords say in what a time is counted, as in Interval-Milliseconds.
var tickWords = map[string]time.Duration{
	"seconds": time.Second, "secs": time.Second,
	"milliseconds": time.Millisecond, "millis": time.Millisecond, "msec": time.Millisecond, "ms": time.Millisecond,
}

// meaning is what a header's name says. The grammar, in which every part but
// the anchor is optional, is
//
//	vendor - anchor - qualifier - field - qualifier
//
// as in anthropic-ratelimit-input-tokens-reset and x-rate-limit-remaining-hour.
type meaning struct {
	key    string // as it was spelled
	family string // equal for the headers that describe one quota
	field  field
	tick   time.Duration // what 1 means in a time
	exact  bool          // a wait that is not rounded to seconds

	// What the name alone tells of the quota.
	name   string
	vendor string // the words before the anchor, if they are no part of name
	window time.Duration
	unit   Unit
	refill Refill
	// unitLast marks names like x-ratelimit-reset-tokens, under which a reset
	// written as a duration is the time until a bucket is full.
	unitLast bool
	// callLimit marks names that end in Call-Limit, under which a value like
	// 32/40 is Shopify's leaky bucket.
	callLimit bool
	// renews marks Azure's x-ratelimit-renewalperiod: see readAzureResets.
	renews bool
}

var retryAfterKey = regexp.MustCompile(`^(?:x-(?:[a-z]+-)?)?retry-?(after|after-ms|in)$`)

func parseKey(key string) *meaning {
	m := &meaning{key: key, tick: time.Second}
	words := splitKey(key)
	vendor, after, anchored := cutAnchor(words)
	if !anchored {
		m.field = replyFields[strings.ToLower(key)]
		if match := retryAfterKey.FindStringSubmatch(strings.Join(words, "-")); match != nil {
			m.field = fieldRetryAfter
			m.exact = match[1] != "after"
			if match[1] == "after-ms" {
				m.tick = time.Millisecond
			}
		}
		return m
	}

	qualifier, fieldFirst := m.cutField(after)
	m.family = strings.Join(vendor, "-") + "/" + strings.Join(qualifier, "-")
	if len(vendor) > 0 && vendor[0] == "x" {
		vendor = vendor[1:]
	}
	switch last := len(vendor) - 1; {
	case last >= 0 && slices.Contains(anchorWords, vendor[last]):
		m.callLimit = vendor[last] == "call"
		// X-Daily-RateLimit names a quota, and X-Acme-RateLimit only its vendor.
		if _, counts := unitOf(vendor[:last]); counts || windowOf(vendor) > 0 {
			qualifier = slices.Concat(vendor[:last], qualifier)
		} else if last > 0 {
			m.vendor = cleanName(strings.Join(vendor[:last], "-"))
			m.family = "~" + m.family // sorts after the families without a vendor
		}
	case slices.Equal(qualifier, []string{"info"}):
		qualifier = nil
	default:
		qualifier = slices.Concat(vendor, qualifier) // user-24hour beside app-24hour
	}

	var counts bool
	m.name = cleanName(strings.Join(qualifier, "-"))
	m.window = windowOf(qualifier)
	m.unit, counts = unitOf(qualifier)
	m.unitLast = counts && fieldFirst
	m.renews = slices.Contains(after, "renewalperiod")
	if counts && slices.Contains(vendor, "anthropic") {
		// Nothing in the headers' shape shows that these are buckets.
		m.refill = RefillSteadily
	}
	return m
}

// splitKey returns the words of a name in lower case, spelled one way whether
// or not they were run together: RateLimit is two words, and Reset-After one.
// So is Audio-Seconds, whose second half must not be taken for a period.
func splitKey(key string) []string {
	var words []string
	for word := range strings.FieldsFuncSeq(strings.ToLower(key), func(r rune) bool { return r == '-' || r == '_' }) {
		switch last := len(words) - 1; {
		case last >= 0 && fieldWords[words[last]+word] != noField:
			words[last] += word
		case last >= 0 && unitWords[words[last]+"-"+strings.TrimSuffix(word, "s")] == UnitOwn:
			words[last] += "-" + word
		default:
			words = append(words, splitWord(word)...)
		}
	}
	return words
}

func splitWord(word string) []string {
	if stem, ok := strings.CutSuffix(word, "ratelimit"); ok && stem != "" {
		return []string{stem, "rate", "limit"} // MediaRateLimit
	}
	for _, suffix := range []string{"limit", "remaining", "reset"} {
		if stem, ok := strings.CutSuffix(word, suffix); ok {
			parts := []string{stem, suffix}
			if _, counts := unitOf(parts); counts || stem == "rate" || windowOf(parts) > 0 {
				return parts
			}
		}
	}
	return []string{word}
}

// anchorWords, before "limit", show that it is a limit on calls.
var anchorWords = []string{"rate", "call", "request"}

// cutAnchor splits a name around the "limit" that makes it a quota's. Limits on
// pages, uploads and the like are not anchors.
func cutAnchor(words []string) (before, after []string, found bool) {
	i := slices.Index(words, "limit")
	if last := len(words) - 1; i < 0 && last > 0 && (words[last] == "remaining" || words[last] == "reset") {
		// X-Call-Remaining belongs with X-Call-Limit.
		return words[:last], words[last:], slices.Contains(anchorWords, words[last-1])
	}
	if i < 1 {
		return nil, nil, false
	}
	before, after = words[:i], words[i+1:]
	found = slices.Contains(anchorWords, words[i-1]) ||
		slices.Equal(after, []string{"info"}) ||
		len(after) > 0 && windowOf(words) > 0
	return before, after, found
}

// cutField sets m's field and tick from the words after the anchor. It returns
// the other words, and whether the field came before them all.
func (m *meaning) cutField(words []string) (qualifier []string, first bool) {
	if len(words) > 1 && words[0] == "limit" && fieldWords[words[1]] != noField {
		words = words[1:] // X-RateLimit-Limit-Window
	}
	m.field = fieldBare
	at := -1
	for i, word := range words {
		if f := fieldWords[word]; f > m.field {
			m.field, at = f, i
		}
	}
	timed := m.field == fieldWindow || m.field == fieldReset || m.field == fieldResetAfter
	for i, word := range words {
		if tick, ok := tickWords[word]; ok && timed && i > at {
			m.tick = tick
		} else if i != at {
			qualifier = append(qualifier, word)
		}
	}
	return qualifier, at == 0
}

// unitOf returns the most particular unit among the words: output-tokens are
// output, and concurrent-requests are slots. A unit of its own counts only
// alone, since page-requests are calls.
func unitOf(words []string) (unit Unit, found bool) {
	own := false
	for _, word := range words {
		if u, ok := unitWords[strings.TrimSuffix(word, "s")]; u == UnitOwn {
			own = true
		} else if ok {
			unit, found = max(unit, u), true
		}
	}
	if own && !found {
		return UnitOwn, true
	}
	return unit, found
}

// windowOf returns the period that the words name, as "daily", "24hour" and
// "10", "second" do, or Unknown.
func windowOf(words []string) time.Duration {
	for i, word := range words {
		unit := strings.TrimLeft(word, digits)
		count := word[:len(word)-len(unit)]
		if count == "" && i > 0 && strings.Trim(words[i-1], digits) == "" {
			count = words[i-1]
		}
		// On their own, "ms" and "us" are more likely a vendor and a region.
		if length, ok := periodWord(unit); ok && (count != "" || len(unit) > 2) {
			return scaled(cmp.Or(count, "1"), length)
		}
	}
	return Unknown
}
