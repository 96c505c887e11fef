package redisstore_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

func TestKeysWaitAsOneForAGlobalLimit(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		const keys = 100
		global := throttle.WithGlobalLimits(quota.TokenBucket(10, time.Second, 1))
		a := e.process().limiter(quota.Unlimited(), global)
		b := e.process().limiter(quota.Unlimited(), global)
		start := time.Now()
		var wg sync.WaitGroup
		for i := range keys {
			wg.Go(func() { assert.NoError(e, []*throttle.Limiter{a, b}[i%2].Wait(e.Context(), strconv.Itoa(i), 1)) })
		}
		wg.Wait()
		assert.InDelta(e, keys/10, time.Since(start).Seconds(), 0.5)
		assert.Less(e, e.trips.Load(), int64(4*keys))
	})
}
