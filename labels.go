package throttle

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode"
)

const (
	// longestLabel bounds, in bytes, outside text that is kept for logs and labels.
	longestLabel = 128
	// defaultName stands for a quota or lane that nobody has named.
	defaultName = "default"
)

// fingerprint stands for a text that may be secret.
func fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// printable makes a copy of a server's text that is fit for logs and labels.
func printable(text string) string {
	return labelOf(text, func(r rune) bool { return r >= ' ' && r <= '~' })
}

// readable is printable for the program's own text, which may be in any script.
func readable(text string) string { return labelOf(text, unicode.IsPrint) }

func labelOf(text string, fit func(rune) bool) string {
	return strings.Clone(strings.Map(func(r rune) rune {
		if !fit(r) || r == unicode.ReplacementChar {
			return '?'
		}
		return r
	}, text[:min(len(text), longestLabel)]))
}
