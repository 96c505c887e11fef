package redisstore_test

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

func TestHotKeySavesRoundTrips(t *testing.T) {
	everywhere(t, func(e *env) {
		hot := quota.TokenBucket(1e7, time.Second, 1e7)
		for _, c := range []*share.Claim{claim(hot), learning(hot, hot.PerCall())} {
			p, before := e.process(), e.trips.Load()
			for range 20_000 {
				a := p.Take(e.Context(), c)
				if h := p.Settle(e.Context(), c, &share.Settlement{Ticket: a.Ticket}); !a.OK || h.Down != nil {
					e.Fatalf("%+v, %+v", a, h)
				}
			}
			assert.Less(e, e.trips.Load()-before, int64(2000))
		}
	})
}

func TestRefusedKeyIsNotAskedAbout(t *testing.T) {
	everywhere(t, func(e *env) {
		for _, limit := range timed(1, long) {
			p, c := e.process(), claim(limit)
			p.drain(c)
			before := e.trips.Load()
			for range 100 {
				assert.True(e, p.refused(c, share.ByLimit).Certain)
			}
			assert.Equal(e, before, e.trips.Load(), limit)
		}
	})
}

// Processes take a lease, sit on it while the bucket refills, and then spend all
// they can at once.
func TestLeasesKeepTheBucketsBound(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		const rate, burst = 4000, 160
		c := claim(quota.TokenBucket(rate, time.Second, burst))
		var mu sync.Mutex
		var grants []time.Time
		var wg sync.WaitGroup
		for i := range 3 {
			p, rng := e.process(), rand.New(rand.NewPCG(7, uint64(i)))
			wg.Go(func() {
				for range 12 {
					for n := []int{45, 300}[rng.IntN(2)]; n > 0 && p.Take(e.Context(), c).OK; n-- {
						mu.Lock()
						grants = append(grants, time.Now())
						mu.Unlock()
					}
					time.Sleep(time.Duration(1+rng.IntN(2)) * 40 * time.Millisecond)
				}
			})
		}
		wg.Wait()
		require.Less(e, e.trips.Load(), int64(len(grants)/2), "leases were in use")

		spent := 0.0
		for i, at := range grants {
			spent = max(spent-rate*at.Sub(grants[max(i-1, 0)]).Seconds(), 0) + 1
			require.LessOrEqual(e, spent, burst+1e-6, "grant %d", i)
		}
	})
}

func TestBusyFleetUsesTheWholeRate(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		const rate, burst = 50_000, 2000
		c, end := claim(quota.TokenBucket(rate, time.Second, burst)), time.Now().Add(200*time.Millisecond)
		var wg sync.WaitGroup
		var counts [2]int
		for i := range counts {
			p := e.process()
			wg.Go(func() {
				for ; time.Now().Before(end); time.Sleep(10 * time.Microsecond) {
					if p.Take(e.Context(), c).OK {
						counts[i]++
					}
				}
			})
		}
		wg.Wait()
		assert.InDelta(e, 0.98, float64(counts[0]+counts[1])/(burst+rate/5), 0.02)
		assert.Less(e, e.trips.Load(), int64(1000))
	})
}

func TestSlowQuotaIsNeverLeased(t *testing.T) {
	everywhere(t, func(e *env) {
		busy, c := e.process(), claim(quota.TokenBucket(1, time.Hour, 120))
		for range 100 {
			busy.granted(c)
		}
		assert.Len(e, e.process().drain(c), 20)
	})
}

func TestLeaseEnds(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.process(), learning(quota.TokenBucket(1e6, time.Second, 1e6))
		p.call(c, share.Settlement{})
		for range 200 {
			p.granted(c)
		}
		before := e.trips.Load()
		call := p.granted(c)
		p.settle(c, call, share.Settlement{Unsent: true})
		assert.Equal(e, call, p.granted(c), "an unsent call goes back into the lease")
		require.Equal(e, before, e.trips.Load())

		e.process().call(c, share.Settlement{Pause: time.Hour})
		time.Sleep(redisstore.LeaseLife)
		p.refused(c, share.ByPause)
	})
}

func TestMemoIsBoundedAndSwept(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		client := redis.NewClient(&redis.Options{Addr: e.server.(bubbled).addr})
		defer func() { _ = client.Close() }()
		client.AddHook(hook{instead: func(cmd redis.Cmder) error {
			cmd.(*redis.Cmd).SetVal([]any{time.Minute.Microseconds(), int64(0)}) // far quicker than a script
			return nil
		}})
		p, c := e.processOn(client), claim(quota.TokenBucket(1, time.Minute, 1))
		ask := func(n int) {
			for i := range n {
				c.Scope = strconv.Itoa(i)
				p.Take(e.Context(), c)
			}
		}
		ask(redisstore.MemoSize * 5 / 4)
		assert.InDelta(e, redisstore.MemoSize*3/4, p.MemoLen(), redisstore.MemoSize/4)
		time.Sleep(time.Minute)
		ask(500)
		assert.Equal(e, 500, p.MemoLen())
	})
}
