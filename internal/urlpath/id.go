package urlpath

import "strings"

const (
	maxWord  = 40 // the longest names in APIs' vocabularies are a little shorter
	maxModel = 64 // "gemini-2.5-flash-native-audio-preview-09-2025" has 45 bytes
)

// IsWord reports whether a segment is a short word in lower case, such as
// "line_items". This is the strict test, for segments that are to be logged.
func IsWord(segment string) bool {
	for _, c := range []byte(segment) {
		if !isLower(c) && c != '_' && c != '-' {
			return false
		}
	}
	return segment != "" && len(segment) <= maxWord
}

// IsID guesses whether a segment of an unknown API's path names one object among
// many: a number, a UUID, a hash, an address, "cus_Nf3x9" or "user-17". Words,
// versions ("v1beta") and models ("a-2.5-pro") are not ids. A custom method, as
// in "17:cancel", makes no difference.
//
// In doubt a segment with a digit is an id. That mistake only merges two routes,
// while the opposite one makes a route of every object.
func IsID(segment string) bool {
	var digits, capitals int
	for i, c := range []byte(segment) {
		switch {
		case isLower(c), c == '-', c == '_', c == '.', c == '$', c == '@' && i == 0:
		case isDigit(c):
			digits++
		case isUpper(c):
			capitals++
		case c == ':' && isCustomMethod(segment[i+1:]):
			return IsID(segment[:i])
		default:
			return true
		}
	}
	if digits > 0 {
		return !IsVersion(segment) && !isModel(segment)
	}
	// Half of a random token's letters are capitals, and far fewer of camelCase's.
	const shortestToken = 12
	random := len(segment) >= shortestToken && 3*capitals > len(segment)
	return random || len(segment) > maxWord
}

// IsVersion reports whether a segment is an API's version: "v2", "v1.0", "v1beta1".
func IsVersion(segment string) bool {
	rest, ok := strings.CutPrefix(segment, "v")
	if !ok || rest == "" || !isDigit(rest[0]) {
		return false
	}
	if len(rest) == 1 { // as most are
		return true
	}
	const longestNumber = len("62.0")
	stage := strings.TrimLeft(rest, "0123456789.")
	if len(rest)-len(stage) > longestNumber {
		return false
	}
	stage = strings.TrimRight(stage, "0123456789")
	return stage == "" || stage == "alpha" || stage == "beta"
}

// isCustomMethod reports whether what follows a colon is a verb such as
// "generateContent", or a revision such as the 0 of "claude-v2:0".
func isCustomMethod(s string) bool {
	if len(s) == 1 && isDigit(s[0]) {
		return true
	}
	return s != "" && isLower(s[0]) && len(s) <= maxWord &&
		!strings.ContainsFunc(s, func(c rune) bool { return c > 'z' || !isLower(byte(c)) && !isUpper(byte(c)) && c != '_' && c != '-' })
}

// isModel reports whether a segment is a name with a version inside it: the
// version has a dot ("gpt-4.1") or a word after it ("gpt-4o-mini"). A name that
// just ends in a number, such as "my-repo-17", is one of a series.
func isModel(segment string) bool {
	if len(segment) > maxModel || !isLower(segment[0]) {
		return false
	}
	var afterNumber, versioned bool
	for part := range strings.SplitSeq(segment, "-") {
		const longestVersion, date = len("8x22b"), len("20250514")
		numeric := strings.Trim(part, "0123456789.") == ""
		switch {
		case !strings.ContainsAny(part, "0123456789"):
			versioned = versioned || afterNumber && IsWord(part)
		case len(part) <= longestVersion:
			afterNumber, versioned = true, versioned || numeric && strings.Contains(part, ".")
		case len(part) != date || !numeric:
			return false
		}
	}
	return versioned
}

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool { return '0' <= c && c <= '9' }
