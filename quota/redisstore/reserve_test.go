package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

func TestReservationsWaitedForInTurn(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		limit := quota.TokenBucket(20, time.Second, 5)
		a, b := e.process().limiter(limit), e.process().limiter(limit)
		require.True(e, a.Allow("k", 5).OK)
		var reservations []*throttle.Reservation
		for range 5 {
			r, err := b.Reserve(e.Context(), "k", 1)
			require.NoError(e, err)
			reservations = append(reservations, r)
		}
		start := time.Now()
		for i, r := range reservations {
			require.NoError(e, r.Wait())
			require.InDelta(e, 50*(i+1), time.Since(start).Milliseconds(), 5)
		}
	})
}
