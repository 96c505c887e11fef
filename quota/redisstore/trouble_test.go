package redisstore_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/internal/share"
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

func TestFallbackKnowsWhatWasSpentOfEachLimit(t *testing.T) {
	t.Parallel()
	long, tighter := quota.SlidingLog(100, time.Hour), quota.TokenBucket(5, time.Second, 1)
	for name, limits := range map[string][]throttle.Option{
		"beside a rate":  {throttle.WithLimits(long, tighter)},
		"beside slots":   {throttle.WithLimits(quota.Concurrency(1), long)},
		"a global limit": {throttle.WithGlobalLimits(long), throttle.WithLimits(tighter)},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(e *env) {
				api := e.api(fakeserver.Generic{})
				p := e.switchable(redisstore.WithReplicas(2))
				busy, quiet := e.process().httpClient(api, limits...), p.httpClient(api, append(limits, throttle.WithMaxWait(time.Second))...)
				e.job(89, 1, busy)
				e.job(1, 1, quiet)
				p.failing.Store(true)
				for range 50 {
					_, _ = get(e.Context(), quiet)
				}
				assert.Equal(e, 95, api.Counts().Served, "half of what was left")
			})
		})
	}
}

func TestAnAnswerSaysWhatEachLimitHasLeft(t *testing.T) {
	everywhere(t, func(e *env) {
		c := claim(quota.SlidingLog(9, time.Hour), quota.SlidingLog(20, time.Hour), quota.SlidingLog(1, time.Hour))
		c.Draws[1].Global = true
		p := e.process()
		assert.Equal(e, []int64{8, 19, 0}, p.granted(c).Left)
		assert.EqualValues(e, 8, p.refused(c, share.ByLimit).Left[0])
	})
}

func TestForecastCountsWhatOthersHaveSpent(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		api, limit := e.api(fakeserver.Generic{}), throttle.WithLimits(quota.SlidingLog(10, time.Minute))
		e.job(10, 1, e.process().httpClient(api, limit))
		client, start := e.process().httpClient(api, limit), time.Now()
		var forecast atomic.Int64
		time.AfterFunc(time.Second, func() {
			forecast.Store(int64(client.Transport.(*throttle.Transport).Snapshot().Lanes[0].DrainIn))
		})
		e.job(25, 25, client)
		assert.InEpsilon(e, float64(time.Since(start)), float64(forecast.Load()), 0.05)
	})
}

// loseReply returns a client whose nth script reaches the server, and whose connection
// then breaks before the reply.
func loseReply(e *env, n int64) redis.UniversalClient {
	var scripts atomic.Int64
	options := e.admin().(*redis.Client).Options()
	client := redis.NewClient(&redis.Options{Addr: options.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &lossyConn{Conn: conn, loses: func() bool { return scripts.Add(1) == n }}, err
	}})
	e.Cleanup(func() { _ = client.Close() })
	return client
}

type lossyConn struct {
	net.Conn
	loses func() bool
	lost  bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	c.lost = bytes.Contains(p, []byte("eval")) && c.loses()
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.lost {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func TestACallCountsOnceWhicheverReplyIsLost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit    quota.Limit
		reported []fakeserver.Limit
	}{
		"charged at the start": {limit: quota.SlidingLog(3, time.Hour)},
		"charged at the end":   {limit: quota.SlidingLog(3, time.Hour).UntilReply()},
		"reported":             {quota.Unlimited(), []fakeserver.Limit{fakeserver.AnchoredWindow(3, time.Hour)}},
	} {
		t.Run(name, func(t *testing.T) {
			server := newMini(t)
			for n := range int64(7) {
				e := newEnv(t, server)
				p, api := e.processOn(loseReply(e, n)), e.api(fakeserver.Generic{Limits: c.reported})
				for range 4 {
					_, _ = get(e.Context(), p.httpClient(api, throttle.WithLimits(c.limit), throttle.WithMaxWait(0)))
				}
				assert.Equal(e, fakeserver.Counts{Arrived: 3, Served: 3}, api.Counts(), "reply %d", n)
			}
		})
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
