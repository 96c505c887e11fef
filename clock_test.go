package throttle

import (
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

func TestAPauseDoesNotOversleepWithTheMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, err := fakeserver.New(fakeserver.Generic{}, fakeserver.WithFaults(fakeserver.Fault{
			When: fakeserver.Nth(1), Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}},
		}))
		require.NoError(t, err)
		transport, err := New(providers.Generic(), WithBase(server), WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)

		start := time.Now()
		time.AfterFunc(10*time.Minute+time.Second, func() { transport.clock.Slept.Store(int64(2 * time.Hour)) })
		resp, err := transport.Client().Get("https://api.invalid/items")
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, http.StatusOK, resp.StatusCode)
		assert.Equal(t, 11*time.Minute, time.Since(start), "at the next look at the clock")
	})
}
