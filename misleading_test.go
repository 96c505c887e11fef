package throttle_test

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// These tests are about readings that are rounded, late or at odds with our estimates.

func newFake(t *testing.T, persona fakeserver.Persona, options ...fakeserver.Option) *fakeserver.Server {
	t.Helper()
	server, err := fakeserver.New(persona, append([]fakeserver.Option{fakeserver.WithLatency(25 * time.Millisecond)}, options...)...)
	require.NoError(t, err)
	return server
}

// withReset makes a server state its resets another way, and no Retry-After.
func withReset(server http.RoundTripper, restate func(seconds int) int) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := server.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		seconds, _ := strconv.Atoi(resp.Header.Get("X-Ratelimit-Reset"))
		resp.Header.Set("X-Ratelimit-Reset", strconv.Itoa(restate(seconds)))
		resp.Header.Del("Retry-After")
		return resp, nil
	})
}

func TestAResetThatFollowsTheNewestCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, windows, period = 100, 20, 10 * time.Second
		server := newFake(t, speaking(fakeserver.XRateLimit, fakeserver.SlidingLog(size, period)))
		base := withReset(server, func(int) int { return int(period.Seconds()) })
		took := runBatch(t, newTransport(t, providers.Generic(), base).Client(), size*windows+1, 2, itemsUnder("/items"))
		assert.Zero(t, server.Counts().Refused)
		assert.Less(t, took, period*windows*100/95)
	})
}

func TestResetsThatAreRoundedDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, windows, period = 50, 30, 10 * time.Second
		server := newFake(t, speaking(fakeserver.XRateLimit, fakeserver.FixedWindow(size, period)))
		base := withReset(server, func(seconds int) int { return seconds - 1 })
		took := runBatch(t, newTransport(t, providers.Generic(), base).Client(), size*(windows+1), 20, itemsUnder("/items"))
		assert.Less(t, server.Counts().Refused, 5)
		assert.Less(t, took, period*windows*100/95)
	})
}

func TestMoreClientsThanQuotaLoseNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFake(t, speaking(fakeserver.XRateLimit, fakeserver.FixedWindow(10, 10*time.Second)))
		clients := make([]*http.Client, 24)
		for i := range clients {
			clients[i] = newTransport(t, providers.Generic(), server).Client()
			runBatch(t, clients[i], 1, 1, itemsUnder("/items")) // one that never got through gives up after 8 attempts
		}
		var wg sync.WaitGroup
		for _, client := range clients {
			wg.Go(func() { runBatch(t, client, 40, 4, itemsUnder("/items")) })
		}
		wg.Wait()
	})
}

// tokenAPI is a bucket of tokens that charges every call the same, whatever it claims.
type tokenAPI struct {
	size, perSecond, charge float64

	mu      sync.Mutex
	spent   float64
	at      time.Time
	refused int
}

func (a *tokenAPI) answer(int, *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spent, a.at = max(a.spent-time.Since(a.at).Seconds()*a.perSecond, 0), time.Now()
	status := http.StatusOK
	if a.spent+a.charge > a.size {
		status = http.StatusTooManyRequests
		a.refused++
	} else {
		a.spent += a.charge
	}
	return reply(status, "{}",
		"X-Ratelimit-Limit-Tokens", fmt.Sprint(a.size), "X-Ratelimit-Remaining-Tokens", fmt.Sprint(int(a.size-a.spent)),
		"X-Ratelimit-Reset-Tokens", time.Duration(a.spent/a.perSecond*1e9).Round(time.Millisecond).String()), nil
}

func TestTheFirstReadingCorrectsALowEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &tokenAPI{size: 30_000, perSecond: 500, charge: 900}
		s := newStub(t, providers.Generic(), api.answer)
		s.latency = 50 * time.Millisecond
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { assert.Equal(t, http.StatusOK, s.get(throttle.ContextWithCost(t.Context(), 300), "/").status) })
		}
		wg.Wait()
		assert.Zero(t, api.refused)
	})
}

func TestABucketThatHasRefusedKeepsASmallReserve(t *testing.T) {
	for _, period := range []time.Duration{time.Minute, 24 * time.Hour} {
		runInBubble(t, period.String(), func(t *testing.T) {
			const size, calls = 600, 1800
			api := newUnknownAPI(t, speaking(fakeserver.FullAgain, fakeserver.TokenBucket(size, period, size)),
				[]fakeserver.Option{fakeserver.WithRival(fakeserver.DefaultLimit, size/3, period)})
			took := runBatch(t, api.client, calls, 20, itemsUnder("/items"))
			assert.Less(t, api.Counts().Refused, calls/100)
			assert.Less(t, took, 3*period*100/95)
		})
	}
}

func TestChannelsThatAreProbedWhileTheirBucketGetsItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFake(t, fakeserver.Discord{}, fakeserver.WithLimits(fakeserver.AnchoredWindow(1, time.Second).Named(fakeserver.DiscordRoute)))
		client := newTransport(t, providers.Discord(), server).Client()
		runBatch(t, client, 400, 80, func(i int) string { return fmt.Sprintf("/api/v10/channels/%d/messages", 1000+i%20) })
		assert.Zero(t, server.Counts().Refused)
	})
}
