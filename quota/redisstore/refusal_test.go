package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

func TestRefusalHoldsOnlyItsLike(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		limit := quota.SlidingLog(10, time.Hour).KeepForHigh(0.2)
		a, b := e.process().limiter(limit), e.process().limiter(limit)
		ctx := throttle.ContextWithMaxWait(e.Context(), time.Second)
		require.True(e, a.Allow("k", 5).OK)

		require.ErrorIs(e, b.Wait(ctx, "k", 6), throttle.ErrWaitTooLong)
		require.NoError(e, b.Wait(ctx, "k", 3), "a smaller cost fits")
		require.ErrorIs(e, b.Wait(ctx, "k", 1), throttle.ErrWaitTooLong)
		require.NoError(e, b.Wait(throttle.ContextWithPriority(ctx, throttle.PriorityHigh), "k", 1), "the kept share is free")
	})
}
