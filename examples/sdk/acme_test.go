package sdk_test

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
)

// The API says nothing of its limits, so all that keeps calls from being refused is the provider.
func TestOwnProvider(t *testing.T) {
	open := func(t *testing.T, faults ...fakeserver.Fault) (*fakeserver.Server, *http.Client) {
		fake := newFake(t, fakeserver.Generic{Dialect: fakeserver.Silent, Limits: []fakeserver.Limit{
			fakeserver.SlidingLog(10, time.Second).Named("calls"),
			fakeserver.SlidingLog(5, time.Minute).Named("reports").Under("/reports"),
		}}, fakeserver.WithFaults(faults...))
		client, err := sdk.NewAcme(throttle.WithBase(fake))
		require.NoError(t, err)
		return fake, client
	}
	const acme = "https://api.acme.example"

	run(t, "batch", func(t *testing.T) {
		fake, client := open(t)
		start := time.Now()
		var reports sync.WaitGroup
		for range 12 {
			reports.Go(func() { assert.NoError(t, send(client, http.MethodPost, acme+"/reports")) })
		}
		inParallel(t, 200, func(int) error { return send(client, http.MethodGet, acme+"/orders") })
		assert.Less(t, time.Since(start), 25*time.Second, "waiting reports hold up nothing else")

		reports.Wait()
		assert.InDelta(t, 2, time.Since(start).Minutes(), 0.1)
		assert.Equal(t, fakeserver.Counts{Arrived: 212, Served: 212}, fake.Counts())
	})
	run(t, "only a lock is retried", func(t *testing.T) {
		fake, client := open(t,
			fakeserver.Fault{When: fakeserver.Nth(1), Status: http.StatusConflict, Body: "order is locked"},
			fakeserver.Fault{When: fakeserver.Nth(3), Status: http.StatusConflict, Body: "order exists"})
		require.NoError(t, send(client, http.MethodPost, acme+"/orders"))
		require.ErrorContains(t, send(client, http.MethodPost, acme+"/orders"), "409")
		assert.Equal(t, 3, fake.Counts().Arrived)
	})
}

func TestGeneric(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake(t, fakeserver.Generic{Limits: []fakeserver.Limit{fakeserver.FixedWindow(50, time.Minute)}})
		client, err := sdk.NewGeneric(throttle.WithBase(fake))
		require.NoError(t, err)

		inParallel(t, 200, func(int) error { return send(client, http.MethodGet, "https://api.example/orders") })
		servedOnce(t, fake, 200)
	})
}
