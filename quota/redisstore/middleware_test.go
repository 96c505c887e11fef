package redisstore_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

func TestMiddlewareResetAfterOthersSpent(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		time.Sleep(59 * time.Minute)
		for want, limit := range map[string]quota.Limit{
			"1":  quota.TokenBucket(3600, time.Hour, 5),
			"60": quota.FixedWindow(5, time.Hour),
		} {
			require.True(e, e.process().limiter(limit).Allow("", 4).OK)
			w, guard := httptest.NewRecorder(), e.process().limiter(limit).Middleware(nil)
			guard(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequestWithContext(e.Context(), http.MethodGet, "/", nil))
			assert.Equal(e, "0", w.Header().Get("X-RateLimit-Remaining"))
			assert.Equal(e, want, w.Header().Get("X-RateLimit-Reset"))
		}
	})
}
