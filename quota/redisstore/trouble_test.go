package redisstore_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

func hourly(n int) map[string]quota.Limit {
	return map[string]quota.Limit{
		"log": quota.SlidingLog(n, time.Hour), "window": quota.FixedWindow(n, time.Hour),
		"counter": quota.SlidingCounter(n, time.Hour), "bucket": quota.TokenBucket(n, time.Hour, n),
	}
}

func TestFallbackStartsFromWhatWasSpent(t *testing.T) {
	t.Parallel()
	for name, limit := range hourly(100) {
		for spender, pick := range map[string]func(call int) int{
			"in turn": func(call int) int { return call % 4 },
			"in runs": func(call int) int { return call / 25 },
		} {
			t.Run(name+" "+spender, func(t *testing.T) {
				virtually(t, func(e *env) {
					api := e.api(fakeserver.Generic{})
					var fleet []*switchable
					var clients []*http.Client
					for range 4 {
						p := e.switchable(redisstore.WithReplicas(4))
						fleet, clients = append(fleet, p), append(clients, p.httpClient(api, throttle.WithLimits(limit), throttle.WithMaxWait(10*time.Millisecond)))
					}
					for call := range 99 {
						require.True(e, e.succeeds(clients[pick(call)]))
					}
					for i, p := range fleet {
						p.failing.Store(true)
						for range 30 {
							_, _ = get(e.Context(), clients[i])
						}
					}
					assert.LessOrEqual(e, api.Counts().Served, 100)
				})
			})
		}
	}
}

func TestATakeThatRunsTwiceCountsOnce(t *testing.T) {
	limits := hourly(3)
	limits["slots"] = quota.Concurrency(3)
	for name, limit := range limits {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(e *env) {
				// As go-redis does when the connection breaks before the reply.
				other := e.admin()
				p := e.processOn(e.connect(func(cmd redis.Cmder) { other.Do(context.Background(), cmd.Args()...) }))
				assert.Len(e, p.drain(claim(limit)), 3)
			})
		})
	}
}

func TestForgetReachesTheStore(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		api := e.api(fakeserver.Generic{}, fakeserver.WithFaults(fakeserver.Fault{
			When: fakeserver.Nth(1), Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3000"}},
		}))
		join := func() *http.Client {
			return e.process().httpClient(api, throttle.WithLimits(quota.SlidingLog(3, time.Hour)), throttle.WithMaxWait(5*time.Second))
		}
		first := join()
		_, _ = get(e.Context(), first)
		_, err := get(e.Context(), join())
		require.ErrorIs(e, err, throttle.ErrWaitTooLong)

		require.NoError(e, first.Transport.(*throttle.Transport).Forget(e.Context()))
		late := join()
		e.succeeds(late)
		e.succeeds(late)
		_, err = get(e.Context(), late)
		require.ErrorIs(e, err, throttle.ErrWaitTooLong, "what was spent stays spent")
	})
}
