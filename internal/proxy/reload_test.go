package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// room spends and counts the calls that can start at once.
func (r *rig) room() (n int) {
	for n < 100 && r.get("/api", "Throttle-Max-Wait", "0").status == http.StatusOK {
		n++
	}
	return n
}

func TestAReloadKeepsWhatWasSpent(t *testing.T) {
	const five, inSpec = "    limits: 5/h\n", "    provider: {limits: {calls: %d/h}}\n"
	for name, c := range map[string]struct {
		before, after string
		room          int
	}{
		"no change":        {five, five, 2},
		"a higher limit":   {five, "    limits: 8/h\n", 5},
		"a lower limit":    {five, "    limits: 2/h\n", 0},
		"no limit":         {five, "", 100},
		"another upstream": {five, five + "  more: {url: 'https://more.test'}\n", 2},
		"other settings":   {five, five + "    max_wait: 1m\nbounds: {max_calls: 7}\n", 2},
		"a spec's limit":   {fmt.Sprintf(inSpec, 5), fmt.Sprintf(inSpec, 8), 5},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, api+c.before, nil)
			for range 3 {
				r.get("/api")
			}
			r.reload(api + c.after)
			r.reload(api + c.after)
			assert.Equal(t, c.room, r.room())
		})
	}
}

func TestAReloadKeepsWhatWasLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, refuseFirst())
		waiting := r.startGet("/api")
		r.reload(api + "    limits: 100/s\n")
		assert.GreaterOrEqual(t, r.get("/api").took, 2*time.Second)
		assert.Equal(t, http.StatusOK, (<-waiting).status)
	})
}

func TestAReloadMovesWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 1/h\n", nil)
		r.get("/api")
		waiting := r.startGet("/api")
		r.reload(api + "    limits: 2/h\n")
		assert.Zero(t, (<-waiting).took)
	})
}

func TestASettingThatATransportKeepsForLifeBringsANewQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, nil)
		r.get("/api")
		r.admin(http.MethodPost, "/pause?upstream=api")
		old := r.startGet("/api")
		r.reload(api + "    global_limits: 3/h\n")
		assert.Contains(t, r.logged(), "needs a new queue")
		assert.Zero(t, r.room(), "it is still paused")
		r.admin(http.MethodPost, "/resume?upstream=api")
		assert.Equal(t, http.StatusOK, (<-old).status)
		assert.Equal(t, 3, r.room())
	})
}

func TestWaitersOutliveTheirUpstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 1/h\n", nil)
		r.get("/api")
		waiting := r.startGet("/api")
		r.reload("")
		r.reload("")
		refused(t, r.get("/api"), http.StatusNotFound, "unknown_upstream")
		assert.Equal(t, 1, r.snapshot().Queued)
		assert.Equal(t, http.StatusOK, (<-waiting).status)
	})
}

func TestAReloadThatFailsChangesNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 2/h\n", nil)
		require.ErrorContains(t, r.Reload(parse(t, api+fmt.Sprintf("cache: {size: 1MiB, dir: %q}", file))), "cache: ")
		assert.Equal(t, 2, r.room())
	})
}

func TestShutdownRefusesWaitersAndFinishesCallsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 1/h\n", func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })
		sent, waiting := r.startGet("/api"), r.startGet("/api")
		require.NoError(t, r.Shutdown(t.Context()))
		assert.Equal(t, http.StatusOK, (<-sent).status)
		refused(t, <-waiting, http.StatusServiceUnavailable, "shutting_down")
	})
}

func TestProxiesShareAQuotaThroughRedis(t *testing.T) {
	config := api + "    limits: 5/h\nredis: {url: 'redis://" + miniredis.RunT(t).Addr() + "', fail_closed: true, timeout: 1m}"
	a, b := newRig(t, config, nil), newRig(t, config, nil)
	for range 3 {
		require.Equal(t, http.StatusOK, a.get("/api").status)
	}
	assert.Equal(t, 2, b.room())
}

func TestAGlobalLimitInRedisIsSharedOnlyForItsHost(t *testing.T) {
	rest := "    global_limits: 5/h\n  other: {url: 'https://other.test', global_limits: 5/h}\n"
	config := api + rest + "redis: {url: 'redis://" + miniredis.RunT(t).Addr() + "', fail_closed: true, timeout: 1m}"
	a, b := newRig(t, config, nil), newRig(t, config, nil)
	for _, path := range []string{"/api", "/other", "/other"} {
		require.Equal(t, http.StatusOK, a.get(path).status)
	}
	assert.Equal(t, 4, b.room())
}

func TestASlowRedisCountsAsDownOnlyAfterItsTimeout(t *testing.T) {
	redis := miniredis.RunT(t)
	var slow sync.Once
	redis.Server().SetPreHook(func(*server.Peer, string, ...string) bool {
		slow.Do(func() { time.Sleep(500 * time.Millisecond) })
		return false
	})
	r := newRig(t, api+"    limits: 5/h\nredis: {url: 'redis://"+redis.Addr()+"', fail_closed: true, timeout: 1m}", nil)
	assert.Equal(t, http.StatusOK, r.get("/api").status)
}
