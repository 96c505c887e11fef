// Package label makes outside text fit for logs, metrics and pages.
package label

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode"
)

// longest bounds a label, in bytes.
const longest = 128

// Fingerprint stands for a text that may be secret.
func Fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// ASCII returns a bounded copy of a server's text, with "?" for all but printable ASCII.
func ASCII(text string) string {
	return keep(text, func(r rune) bool { return r >= ' ' && r <= '~' })
}

// Printable is [ASCII] for the program's own text, which may be in any script.
func Printable(text string) string { return keep(text, unicode.IsPrint) }

// keep clones, so that a label does not hold a whole reply in memory.
func keep(text string, fit func(rune) bool) string {
	return strings.Clone(strings.Map(func(r rune) rune {
		if !fit(r) || r == unicode.ReplacementChar {
			return '?'
		}
		return r
	}, text[:min(len(text), longest)]))
}
