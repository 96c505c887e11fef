package quota

import (
	"net/http"
	"regexp"
	"strings"
)

var (
	// cacheStatusKey matches the headers in which caches say what they did.
	cacheStatusKey = regexp.MustCompile(`(?i)^(x-cache|(x-|cf-)?cache-status)$`)
	// cacheMiss matches MISS, TCP_MISS, "Miss from cloudfront", Cloudflare's
	// DYNAMIC, nginx's BYPASS and EXPIRED, and RFC 9211's fwd=uri-miss.
	cacheMiss = regexp.MustCompile(`(?i)miss|pass|dynamic|expired|fwd=(method|request)`)
)

// missedCaches reports whether every cache on the way says that it asked the
// origin. Such a reply is fresh even with an Age: Fastly gives one to a reply
// that took the origin a second or more.
func missedCaches(h http.Header) bool {
	missed := false
	for key, lines := range h {
		if !cacheStatusKey.MatchString(key) {
			continue
		}
		if !usable(lines) {
			return false
		}
		for status := range items(lines) {
			if missed = cacheMiss.MatchString(status); !missed {
				return false
			}
		}
	}
	return missed
}

func isPositive(s string) bool {
	s = strings.TrimLeft(strings.TrimSpace(s), "0")
	return s != "" && isDigit(s[0])
}

func isTrue(s string) bool {
	s = strings.TrimSpace(s)
	return s != "" && s != "0" && !strings.EqualFold(s, "false")
}
