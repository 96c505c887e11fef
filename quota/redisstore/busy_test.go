package redisstore_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/quota"
)

func TestOwnBacklogIsNoOutage(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		var allowed atomic.Int64
		var wg sync.WaitGroup
		for range 2 {
			p := e.switchable()
			p.delay.Store(int64(15 * time.Millisecond)) // a script, not a round trip
			l := p.limiter(quota.SlidingLog(60, time.Hour))
			for range 60 {
				wg.Go(func() {
					if l.AllowContext(e.Context(), "k", 1).OK {
						allowed.Add(1)
					}
				})
			}
		}
		wg.Wait()
		assert.EqualValues(e, 60, allowed.Load())
	})
}
