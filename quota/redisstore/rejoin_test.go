package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

func TestSpentShareDoesNotOutlastTheOutage(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p := e.switchable(redisstore.WithReplicas(4))
		l := p.limiter(quota.SlidingLog(40, time.Hour))
		drain := func() (n int) {
			for l.Allow("k", 1).OK {
				n++
			}
			return n
		}
		p.failing.Store(true)
		require.Equal(e, 10, drain())

		start := time.Now()
		time.AfterFunc(time.Minute, func() { p.failing.Store(false) })
		require.NoError(e, l.Wait(e.Context(), "k", 1))
		require.InDelta(e, 61, time.Since(start).Seconds(), 1.5)
		require.Equal(e, 29, drain())
	})
}

func TestShareOfSlots(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p := e.switchable(redisstore.WithReplicas(4))
		p.failing.Store(true)
		l, start := p.limiter(quota.Concurrency(8)), time.Now()
		for range 6 {
			r, err := l.Reserve(e.Context(), "k", 1)
			require.NoError(e, err)
			require.NoError(e, r.Wait())
			time.AfterFunc(time.Second, r.Cancel)
		}
		require.InDelta(e, 2, time.Since(start).Seconds(), 0.1)
	})
}
