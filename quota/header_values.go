package quota

import (
	"iter"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/throttle/throttle/internal/meter"
)

const digits = "0123456789"

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isDigits(s string) bool {
	for i := range len(s) {
		if !isDigit(s[i]) {
			return false
		}
	}
	return true
}

// items yields the values of a header, whether they came on several lines or a
// proxy joined them with commas.
func items(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for line != "" {
				var item string
				if item, line = cutItem(line); !yield(item) {
					return
				}
			}
		}
	}
}

// cutItem cuts at the first comma that is not part of a value. Cutting "1,000"
// would turn plenty into nothing left.
func cutItem(s string) (item, rest string) {
	for i := range len(s) {
		if s[i] == ',' && !endsInWeekday(s[:i]) && !startsWithThousands(s[i+1:]) {
			return strings.TrimSpace(s[:i]), s[i+1:]
		}
	}
	return strings.TrimSpace(s), ""
}

var weekdays = []string{"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"}

func endsInWeekday(s string) bool {
	return slices.Contains(weekdays, s[max(len(s)-3, 0):]) || strings.HasSuffix(s, "day")
}

func startsWithThousands(s string) bool { return len(s)-len(strings.TrimLeft(s, digits)) == 3 }

// parseDecimal reads digits with an optional fraction, up to 10^15. Unlike
// strconv.ParseFloat it is exact, and refuses signs, exponents, NaN and Inf.
func parseDecimal(s string) (whole, billionths int64, ok bool) {
	i := 0
	for ; i < len(s) && isDigit(s[i]); i++ {
		if whole = whole*10 + int64(s[i]-'0'); whole > meter.MaxCount {
			return 0, 0, false
		}
	}
	if i > 0 && i < len(s) && s[i] == '.' {
		i++
		for place := int64(1e8); i < len(s) && isDigit(s[i]); i, place = i+1, place/10 {
			billionths += int64(s[i]-'0') * place
		}
	}
	return whole, billionths, i > 0 && i == len(s)
}

// parseCount reads a count, rounded down, or returns Unknown.
func parseCount(s string) int64 {
	if n, _, ok := parseDecimal(s); ok {
		return n
	}
	return Unknown
}

// scaled reads a number of ticks, or returns Unknown.
func scaled(s string, tick time.Duration) time.Duration {
	whole, billionths, ok := parseDecimal(s)
	if !ok || whole >= int64(math.MaxInt64/tick) {
		return Unknown
	}
	return time.Duration(whole)*tick + time.Duration(math.Round(float64(billionths)*float64(tick)/1e9))
}

// parseDuration reads a Go duration that may begin with days, or returns Unknown.
func parseDuration(s string) time.Duration {
	var days time.Duration
	if count, rest, ok := strings.Cut(s, "d"); ok {
		if days = scaled(count, day); days == Unknown || rest == "" {
			return days
		}
		s = rest
	}
	if s == "" || !isDigit(s[0]) || isDigit(s[len(s)-1]) {
		return Unknown
	}
	d, err := time.ParseDuration(s)
	if err != nil || d > math.MaxInt64-days {
		return Unknown
	}
	return days + d
}

// parseWindow reads a period such as 60, 1m30s, minute or 15 minutes, or
// returns Unknown.
func parseWindow(s string, tick time.Duration) time.Duration {
	window := scaled(s, tick)
	if window == Unknown {
		window = parseDuration(s)
	}
	if window == Unknown {
		if words := strings.Fields(strings.ToLower(s)); len(words) == 1 || len(words) == 2 && parseCount(words[0]) > 0 {
			window = windowOf(words)
		}
	}
	return positive(window)
}

// positive turns 0, which is neither a limit nor a window, into Unknown.
func positive[T ~int64](n T) T {
	if n <= 0 {
		return Unknown
	}
	return n
}

// lowest returns the lesser of two counts, of which either may be Unknown.
func lowest(a, b int64) int64 {
	if a == Unknown || b == Unknown {
		return max(a, b)
	}
	return min(a, b)
}

// cleanName makes a server's text fit to be a key and to be logged.
func cleanName(s string) string {
	if isClean(s) {
		return s
	}
	s = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, s)
	// The copy lets go of a long value, and the cut may have split a rune.
	return strings.Clone(strings.TrimSpace(strings.ToValidUTF8(s[:min(len(s), maxName)], "")))
}

func isClean(s string) bool {
	for i := range len(s) {
		if c := s[i]; c <= ' ' || c > '~' || 'A' <= c && c <= 'Z' {
			return false
		}
	}
	return len(s) <= maxName
}
