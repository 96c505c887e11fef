package throttle_test

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

func TestShimHasEveryMethod(t *testing.T) {
	for theirs, ours := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[*rate.Limiter]():     reflect.TypeFor[*throttle.RateLimiter](),
		reflect.TypeFor[*rate.Reservation](): reflect.TypeFor[*throttle.RateReservation](),
	} {
		for m := range theirs.Methods() {
			_, ok := ours.MethodByName(m.Name)
			assert.True(t, ok, "%v lacks %s", ours, m.Name)
		}
	}
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// shimTwins is a shim and an x/time/rate limiter that are told the same things.
type shimTwins struct {
	ours   *throttle.RateLimiter
	theirs *rate.Limiter
	open   []reservationTwins
}

type reservationTwins struct {
	ours   *throttle.RateReservation
	theirs *rate.Reservation
}

func (p *shimTwins) each(f func(throttle.TokenLimiter)) { f(p.ours); f(p.theirs) }

func (p *shimTwins) reserved(t *testing.T, at time.Time, ours *throttle.RateReservation, theirs *rate.Reservation) {
	require.Equal(t, theirs.OK(), ours.OK())
	require.Equal(t, theirs.DelayFrom(at), ours.DelayFrom(at))
	require.Equal(t, theirs.Delay(), ours.Delay())
	p.open = append(p.open, reservationTwins{ours, theirs})
}

func (p *shimTwins) step(t *testing.T, rng *rand.Rand, at time.Time) {
	n, limit, burst := oneOf(rng, 1, 1, 1, 2, 3, 5, 0, -1, 11), someRate(rng), someBurst(rng)
	switch op := rng.IntN(24); {
	case op < 6:
		require.Equal(t, p.theirs.AllowN(at, n), p.ours.AllowN(at, n))
	case op < 12:
		p.reserved(t, at, p.ours.ReserveN(at, n), p.theirs.ReserveN(at, n))
	case op < 17 && len(p.open) > 0:
		i := len(p.open) - 1 - rng.IntN(min(len(p.open), 3))
		if r := p.open[i]; op == 12 {
			r.ours.Cancel()
			r.theirs.Cancel()
		} else {
			r.ours.CancelAt(at)
			r.theirs.CancelAt(at)
		}
		p.open = append(p.open[:i], p.open[i+1:]...)
	case op == 17:
		require.Equal(t, p.theirs.Allow(), p.ours.Allow())
	case op == 18:
		p.reserved(t, at, p.ours.Reserve(), p.theirs.Reserve())
	case op == 19:
		p.each(func(l throttle.TokenLimiter) { l.SetLimitAt(at, limit) })
	case op == 20:
		p.each(func(l throttle.TokenLimiter) { l.SetBurstAt(at, burst) })
	case op == 21:
		p.each(func(l throttle.TokenLimiter) { l.SetLimit(limit); l.SetBurst(burst) })
	}
	require.InDelta(t, float64(p.theirs.Limit()), float64(p.ours.Limit()), 0)
	require.Equal(t, p.theirs.Burst(), p.ours.Burst())
	require.InDelta(t, p.theirs.TokensAt(at), p.ours.TokensAt(at), 0)
	require.InDelta(t, p.theirs.Tokens(), p.ours.Tokens(), 0)
}

func someRate(rng *rand.Rand) rate.Limit {
	return oneOf(rng, 1, 10, 3, 0.1, rate.Limit(rng.Float64()*20), rate.Every(7*time.Millisecond), 1e-12, 1e12, 0, -1, rate.Inf)
}

func someBurst(rng *rand.Rand) int { return oneOf(rng, 1, 2, 5, 5, 10, 10, 0, -1, math.MaxInt) }

func TestShimAgreesWithXTime(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			}()
			rng := rand.New(rand.NewPCG(seed, 0))
			limit, burst := someRate(rng), someBurst(rng)
			p := shimTwins{ours: throttle.NewRateLimiter(limit, burst), theirs: rate.NewLimiter(limit, burst)}
			if seed%10 == 0 {
				p = shimTwins{ours: new(throttle.RateLimiter), theirs: new(rate.Limiter)}
			}
			at := oneOf(rng, time.Now(), time.Now(), time.Time{}, time.Unix(0, 0), time.Now().AddDate(500, 0, 0))
			for range 150 {
				d := oneOf(rng, 0, 0, 1, 100*time.Millisecond, time.Duration(rng.Int64N(2e9)), -time.Duration(rng.Int64N(1e9)))
				time.Sleep(d)
				at = at.Add(d)
				p.step(t, rng, at)
			}
		})
	}
}

func TestShimWaitsAsLongAsXTime(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 1))
			limit, burst := oneOf(rng, 1, 3, 0.7, 10, rate.Limit(1+rng.Float64()*20), rate.Inf), 1+rng.IntN(5)
			ours, theirs := throttle.NewRateLimiter(limit, burst), rate.NewLimiter(limit, burst)
			var pairs [][2]*pendingCall
			for range 40 {
				passTime(oneOf(rng, 0, time.Duration(rng.Int64N(1e9))))
				n, ctx := rng.IntN(burst+2), t.Context()
				switch rng.IntN(6) {
				case 0:
					require.Equal(t, theirs.AllowN(time.Now(), n), ours.AllowN(time.Now(), n), "seed %d", seed)
					continue
				case 1:
					require.InDelta(t, theirs.ReserveN(time.Now(), n).Delay(), ours.ReserveN(time.Now(), n).Delay(), 100, "seed %d", seed)
					continue
				case 2:
					ctx = withinTime(t, time.Duration(rng.Int64N(3e9)))
				}
				pairs = append(pairs, [2]*pendingCall{
					startCall(ctx, func(ctx context.Context) error { return theirs.WaitN(ctx, n) }),
					startCall(ctx, func(ctx context.Context) error { return ours.WaitN(ctx, n) }),
				})
				require.InDelta(t, theirs.Tokens(), ours.Tokens(), 1e-6, "seed %d", seed)
			}
			for _, pair := range pairs {
				<-pair[0].done
				<-pair[1].done
				require.Equal(t, pair[0].err == nil, pair[1].err == nil, "seed %d: %v, %v", seed, pair[0].err, pair[1].err)
				require.InDelta(t, pair[0].took, pair[1].took, 100, "seed %d", seed)
			}
		})
	}
}

func TestShimImprovements(t *testing.T) {
	// Each script gets three waiters, due in 1, 2 and 3 seconds.
	for name, script := range map[string]func(*testing.T, *throttle.RateLimiter, []*pendingCall){
		"a cancel moves waiters up": func(t *testing.T, _ *throttle.RateLimiter, calls []*pendingCall) {
			calls[0].cancel()
			calls[0].failedAfter(t, 0, context.Canceled)
			calls[2].passedAfter(t, 2*time.Second)
		},
		"SetLimit wakes them": func(t *testing.T, l *throttle.RateLimiter, calls []*pendingCall) {
			l.SetLimit(0)
			time.Sleep(24 * time.Hour)
			l.SetLimit(10)
			calls[1].passedAfter(t, 24*time.Hour+200*time.Millisecond)
			l.SetLimit(rate.Inf)
			calls[2].passedAfter(t, 24*time.Hour+200*time.Millisecond)
		},
		"a smaller burst strands nobody": func(t *testing.T, l *throttle.RateLimiter, calls []*pendingCall) {
			l.SetBurst(0)
			calls[2].passedAfter(t, 2*time.Second)
		},
		"refusals are typed": func(t *testing.T, l *throttle.RateLimiter, _ []*pendingCall) {
			refusal := startCall(withinTime(t, 3*time.Second), l.Wait).failedAfter(t, 0, context.DeadlineExceeded)
			require.ErrorIs(t, &refusal, throttle.ErrWaitTooLong)
			assert.Equal(t, 4*time.Second, time.Until(refusal.RetryAt))
			require.ErrorIs(t, l.WaitN(t.Context(), 2), throttle.ErrCostTooHigh)

			later := startCall(withinTime(t, 5*time.Second), l.Wait)
			l.SetLimit(0.5)
			later.failedAfter(t, 0, context.DeadlineExceeded)
		},
		"a second cancel refunds nothing": func(t *testing.T, l *throttle.RateLimiter, _ []*pendingCall) {
			for range 2 { // behind waiters, and then alone
				before, r := l.Tokens(), l.Reserve()
				r.Cancel()
				r.Cancel()
				assert.InDelta(t, before, l.Tokens(), 0)
				passTime(3 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := throttle.NewRateLimiter(1, 1)
				require.True(t, l.Allow())
				script(t, l, []*pendingCall{startCall(t.Context(), l.Wait), startCall(t.Context(), l.Wait), startCall(t.Context(), l.Wait)})
			})
		})
	}
}

func TestZeroShimWaitsLikeAZeroLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l throttle.RateLimiter
		require.ErrorIs(t, l.Wait(t.Context()), throttle.ErrCostTooHigh)
		l.SetBurst(1)
		l.SetLimit(2)
		startCall(t.Context(), l.Wait).passedAfter(t, time.Second/2)

		var r throttle.RateReservation
		r.Cancel()
		assert.Equal(t, rate.InfDuration, r.Delay())
	})
}

func TestKeyLimiterIsOneKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, "1/s")
		var key interface {
			Allow() bool
			Wait(context.Context) error
		} = l.Key("k")
		assert.True(t, key.Allow())
		assert.False(t, key.Allow())
		assert.False(t, l.Allow("k", 1).OK)
		assert.True(t, l.Key("other").Allow())
		startCall(t.Context(), key.Wait).passedAfter(t, time.Second)
	})
}

func TestTransportSharesAnExistingRateLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := rate.NewLimiter(1, 1)
		get := obeying(t, shared, func() *http.Response { return reply(http.StatusOK, "") })
		require.True(t, shared.Allow())
		startCall(withinTime(t, time.Second/2), get).failedAfter(t, 0, throttle.ErrWaitTooLong)
		cancelled := startCall(t.Context(), get)
		cancelled.cancel()
		cancelled.failedAfter(t, 0, context.Canceled)
		startCall(t.Context(), get).passedAfter(t, time.Second)
		assert.False(t, shared.Allow())

		shared.SetBurst(0)
		startCall(t.Context(), get).failedAfter(t, 0, throttle.ErrCostTooHigh)
	})
}

// obeying returns a call through a transport that waits on the limiter.
func obeying(t *testing.T, l *rate.Limiter, answer func() *http.Response) func(context.Context) error {
	transport := newTransport(t, providers.Generic(), roundTripFunc(func(*http.Request) (*http.Response, error) {
		return answer(), nil
	}), throttle.WithRateLimiter(l))
	return func(ctx context.Context) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/", nil)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
}

func TestCallsWaitForAnExistingRateLimiterInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, refused := time.Now(), 0
		get := obeying(t, rate.NewLimiter(1, 1), func() *http.Response {
			if at := time.Since(start); at >= 3*time.Second && at < time.Minute {
				refused++
				return reply(http.StatusTooManyRequests, "", "Retry-After", "60")
			}
			return reply(http.StatusOK, "")
		})
		var last *pendingCall
		for range 10 {
			last = startCall(t.Context(), get)
		}
		startCall(withinTime(t, 5*time.Second), get).failedAfter(t, 0, throttle.ErrWaitTooLong)
		startCall(atPriority(t, throttle.PriorityHigh), get).passedAfter(t, time.Second)
		<-last.done
		require.NoError(t, last.err)
		assert.Equal(t, 1, refused, "nothing goes during the pause")
	})
}

func TestOtherUsersOfARateLimiterDoNotStarveTheTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := rate.NewLimiter(1, 1)
		get := obeying(t, shared, func() *http.Response { return reply(http.StatusOK, "") })
		startCall(t.Context(), func(ctx context.Context) (err error) {
			for err == nil {
				err = shared.Wait(ctx)
			}
			return err
		})
		first, second := startCall(t.Context(), get), startCall(t.Context(), get)
		first.passedAfter(t, 2*time.Second)
		<-second.done
		require.NoError(t, second.err)
		assert.InDelta(t, 4*time.Second, second.took, 100) // x/time/rate rounds
	})
}
