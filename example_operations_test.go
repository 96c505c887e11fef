package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// offline returns a transport to a fake API without limits.
func offline(options ...throttle.Option) *throttle.Transport {
	api, err := fakeserver.New(fakeserver.Generic{})
	if err != nil {
		log.Fatal(err)
	}
	transport, err := throttle.New(providers.Generic(), append(options, throttle.WithBase(api))...)
	if err != nil {
		log.Fatal(err)
	}
	return transport
}

func fetchItems(ctx context.Context, transport *throttle.Transport) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.example.com/items", nil)
	if err != nil {
		return err
	}
	req.Header.Set("Tenant", "acme")
	resp, err := transport.Client().Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func ExampleTransport_Snapshot() {
	named := throttle.WithScopeName(func(r *http.Request) string { return r.Header.Get("Tenant") })
	transport := offline(named, throttle.WithLimits(quota.SlidingLog(100, time.Hour).Named("hourly")))
	if err := fetchItems(context.Background(), transport); err != nil {
		log.Fatal(err)
	}

	for _, lane := range transport.Snapshot().Lanes {
		fmt.Println(lane.Scope, "has", lane.Queued, "calls queued for", lane.DrainIn)
		for _, limit := range lane.Limits {
			fmt.Println(limit.Source, limit.Name, "has", limit.Remaining, "of", limit.Limit, "left")
		}
	}
	// Output:
	// api.example.com/acme has 0 calls queued for 0s
	// configured hourly has 99 of 100 left
}

// What was spent under the old limit counts against the new one.
func ExampleTransport_SetLimits() {
	transport := offline(throttle.WithLimits(quota.SlidingLog(100, time.Hour).Named("hourly")))
	if err := fetchItems(context.Background(), transport); err != nil {
		log.Fatal(err)
	}

	err := transport.SetLimits(quota.SlidingLog(500, time.Hour).Named("hourly"))
	fmt.Println(transport.Snapshot().Lanes[0].Limits[0].Remaining, err)
	// Output: 499 <nil>
}

func ExampleTransport_Pause() {
	transport, done := offline(), make(chan error)
	transport.Pause()
	go func() { done <- fetchItems(context.Background(), transport) }()
	fmt.Println(transport.Stats().Sent, "sent")

	transport.Resume()
	err := <-done
	fmt.Println(transport.Stats().Sent, "sent", err)
	// Output:
	// 0 sent
	// 1 sent <nil>
}

func ExampleTransport_Shutdown() {
	transport := offline()

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := transport.Shutdown(ctx); err != nil {
		log.Print("some requests are still in flight: ", err)
	}

	fmt.Println(errors.Is(fetchItems(ctx, transport), throttle.ErrShutdown))
	// Output: true
}

// A batch gets four calls of five, and the fifth is there for whoever is urgent.
func ExampleWithKeepForHigh() {
	transport := offline(throttle.WithKeepForHigh(0.2), throttle.WithLimits(quota.SlidingLog(5, time.Hour)), throttle.WithMaxWait(0))
	batch := 0
	for fetchItems(context.Background(), transport) == nil {
		batch++
	}
	urgent := throttle.ContextWithPriority(context.Background(), throttle.PriorityHigh)
	fmt.Println(batch, fetchItems(urgent, transport))
	// Output: 4 <nil>
}
