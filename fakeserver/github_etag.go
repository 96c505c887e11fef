package fakeserver

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
)

func (g GitHub) tag(c *call, rep reply) reply {
	if c.writes() || rep.status != http.StatusOK || githubPath(c) == "/rate_limit" {
		return rep
	}
	if rep.header.Get("Etag") == "" {
		rep.header.Set("Etag", githubETag(c.Header, rep.body))
		rep.header.Add("Vary", "Accept, Authorization, Cookie, X-GitHub-OTP")
		if rep.header.Get("Cache-Control") == "" {
			rep.header.Set("Cache-Control", "private, max-age=60, s-maxage=60")
		}
	}
	if !listsTag(c.Header.Get("If-None-Match"), rep.header.Get("Etag")) {
		return rep
	}
	rep.header.Del("Content-Type")
	rep.header.Del("Content-Length")
	if !g.LinkOn304 {
		rep.header.Del("Link")
	}
	return reply{status: http.StatusNotModified, header: rep.header}
}

// githubETag follows what others have observed of GitHub, which does not document it.
func githubETag(request http.Header, body string) string {
	var prefix string
	for _, name := range []string{"Accept", "Authorization", "Cookie"} {
		if v := request.Get(name); v != "" {
			prefix += v + ":"
		}
	}
	return fmt.Sprintf(`W/"%x"`, sha256.Sum256([]byte(prefix+body)))
}

// listsTag compares weakly, as If-None-Match asks.
func listsTag(list, tag string) bool {
	for listed := range strings.SplitSeq(list, ",") {
		if strings.TrimPrefix(strings.TrimSpace(listed), "W/") == strings.TrimPrefix(tag, "W/") {
			return true
		}
	}
	return false
}
