package quota

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// String returns the limit in short form, such as "5000/h" or "10/s burst 20".
// [ParseLimit] turns the text of a valid limit back into an equal one. An
// invalid limit shows the figures it was given, and the zero Limit is "unset".
func (l Limit) String() string {
	r := l.rule()
	words := make([]string, 0, 8)
	if r.Name != "" {
		words = append(words, formatName(r.Name)+":")
	}
	switch rate := strconv.FormatInt(r.Count, 10) + "/" + formatPeriod(r.Period); r.Algorithm {
	case meter.SlidingLog:
		words = append(words, rate)
	case meter.TokenBucket:
		words = append(words, rate, "burst", strconv.FormatInt(r.Burst, 10))
	case meter.FixedWindow:
		words = append(words, rate, "fixed")
	case meter.SlidingCounter:
		words = append(words, rate, "sliding-counter")
	case meter.Concurrency:
		words = append(words, strconv.FormatInt(r.Count, 10), "concurrent")
	case meter.Unlimited:
		words = append(words, "unlimited")
	default:
		words = append(words, "unset")
	}
	if r.PerCall {
		words = append(words, "per-call")
	}
	if r.UntilReply {
		words = append(words, "until-reply")
	}
	if r.UntilClose {
		words = append(words, "until-close")
	}
	if r.Kept != 0 {
		words = append(words, "keep", formatShare(r.Kept))
	}
	if r.Soft != 0 {
		words = append(words, "soft", formatShare(r.Soft))
	}
	return strings.Join(words, " ")
}

// Set replaces l with the limit that [ParseLimit] reads from text, which makes
// *Limit a [flag.Value]. On an error l is unchanged.
func (l *Limit) Set(text string) error {
	parsed, err := ParseLimit(text)
	if err != nil {
		return err
	}
	*l = parsed
	return nil
}

// IsZero reports whether l is the zero Limit. Encoders ask this before they
// omit an empty field.
func (l Limit) IsZero() bool { return l == Limit{} }

// MarshalText returns the text of [Limit.String], or empty text for the zero
// Limit. Any other invalid limit is an error, since it could not be read back.
func (l Limit) MarshalText() ([]byte, error) {
	if l.IsZero() {
		return []byte{}, nil
	}
	if err := l.Validate(); err != nil {
		return nil, err
	}
	return []byte(l.String()), nil
}

// UnmarshalText is like [Limit.Set], but empty text gives the zero Limit.
func (l *Limit) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*l = Limit{}
		return nil
	}
	return l.Set(string(text))
}

var plainName = regexp.MustCompile(`^[\pL_](?:[\pL\pN_./ -]*[\pL\pN_./-])?$`)

func formatName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return strconv.Quote(name)
}

func formatPeriod(d time.Duration) string {
	text := d.String()
	switch {
	case d == 0:
	case d%day == 0:
		text = fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		text = strings.TrimSuffix(text, "0m0s")
	case d%time.Minute == 0:
		text = strings.TrimSuffix(text, "0s")
	}
	if unit, ok := strings.CutPrefix(text, "1"); ok && periodWords[unit] != 0 {
		return unit
	}
	return text
}

// formatShare writes a percentage, unless that would lose digits.
func formatShare(share float64) string {
	percent := strconv.FormatFloat(share*100, 'g', 6, 64) + "%"
	if back, err := parseShare(percent); err == nil && back == share {
		return percent
	}
	return strconv.FormatFloat(share, 'g', -1, 64)
}
