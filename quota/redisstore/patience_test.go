package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

func TestNoTurnIsKeptForACallThatFailed(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		limit := quota.TokenBucket(10, time.Second, 10)
		a, b, c := e.process().limiter(limit), e.process().limiter(limit), e.process().limiter(limit)
		ctx := throttle.ContextWithMaxWait(e.Context(), 400*time.Millisecond)
		require.True(e, a.Allow("k", 10).OK)
		require.ErrorIs(e, b.Wait(ctx, "k", 9), throttle.ErrWaitTooLong)

		start := time.Now()
		require.NoError(e, c.Wait(ctx, "k", 1))
		e.about(100*time.Millisecond, time.Since(start))
	})
}
