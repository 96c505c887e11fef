package quota

import (
	"strings"
	"sync"
	"testing"
)

// BenchmarkMeaningOf looks up the names in one reply from GitHub, in the table
// and in the standard library's map for concurrent use.
func BenchmarkMeaningOf(b *testing.B) {
	names := strings.Fields(`Access-Control-Allow-Origin Access-Control-Expose-Headers Cache-Control
		Content-Security-Policy Content-Type Date Etag Last-Modified Referrer-Policy Server Strict-Transport-Security
		Vary X-Accepted-Oauth-Scopes X-Content-Type-Options X-Frame-Options X-Github-Api-Version-Selected
		X-Github-Media-Type X-Github-Request-Id X-Oauth-Scopes X-Ratelimit-Limit X-Ratelimit-Remaining
		X-Ratelimit-Reset X-Ratelimit-Resource X-Ratelimit-Used X-Xss-Protection`)
	b.Run("table", func(b *testing.B) {
		for b.Loop() {
			for _, name := range names {
				meaningOf(name)
			}
		}
	})
	b.Run("sync.Map", func(b *testing.B) {
		var known sync.Map
		for _, name := range names {
			known.Store(strings.Clone(name), parseKey(name))
		}
		for b.Loop() {
			for _, name := range names {
				known.Load(name)
			}
		}
	})
}
