// Package httpdate reads the Date of a reply quickly.
package httpdate

import (
	"net/http"
	"strings"
	"time"
)

// Parse reads [http.TimeFormat], which nearly every reply's Date has,
// several times faster than time.Parse does.
func Parse(s string) (time.Time, bool) {
	// Mon, 02 Jan 2006 15:04:05 GMT
	// 0    5  8   12   17 20 23
	if len(s) != len(http.TimeFormat) || !IsWeekday(s[:3]) || s[3:5] != ", " || s[25:] != " GMT" ||
		s[7] != ' ' || s[11] != ' ' || s[16] != ' ' || s[19] != ':' || s[22] != ':' {
		return time.Time{}, false
	}
	ok := true
	pair := func(i, most int) int {
		n := int(s[i]-'0')*10 + int(s[i+1]-'0')
		ok = ok && isDigit(s[i]) && isDigit(s[i+1]) && n <= most
		return n
	}
	at := strings.Index("JanFebMarAprMayJunJulAugSepOctNovDec", s[8:11])
	d := pair(5, 31)
	t := time.Date(pair(12, 99)*100+pair(14, 99), time.Month(at/3+1), d, pair(17, 23), pair(20, 59), pair(23, 59), 0, time.UTC)
	return t, ok && at%3 == 0 && d > 0 && (d <= 28 || t.Day() == d)
}

// IsWeekday reports whether s is the short name of a day.
func IsWeekday(s string) bool {
	switch s {
	case "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun":
		return true
	}
	return false
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
