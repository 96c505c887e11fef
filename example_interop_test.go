package throttle_test

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// Code written for go-retryablehttp keeps its client.
func ExampleTransport_Attach() {
	api, err := fakeserver.New(fakeserver.Generic{},
		fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Status: http.StatusTooManyRequests}))
	if err != nil {
		log.Fatal(err)
	}
	transport, err := throttle.New(providers.Generic(), throttle.WithBase(api))
	if err != nil {
		log.Fatal(err)
	}

	client := retryablehttp.NewClient()
	client.Logger = nil // it would print every URL, with its query
	transport.Attach(client)

	resp, err := client.Post("https://api.example/orders", "application/json", []byte(`{"item":7}`))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	for _, arrival := range api.Record() {
		fmt.Println(arrival.Status, arrival.Body)
	}
	// Output:
	// 429 {"item":7}
	// 200 {"item":7}
}

// Any strategy of backoff/v4 can give the delays between attempts.
func ExampleWithBackOff() {
	api, err := fakeserver.New(fakeserver.Generic{}, fakeserver.WithFaults(fakeserver.Fault{Status: http.StatusBadGateway}))
	if err != nil {
		log.Fatal(err)
	}

	delays := throttle.WithBackOff(func() backoff.BackOff {
		return backoff.WithMaxRetries(backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(10*time.Millisecond),
			backoff.WithMaxElapsedTime(0), // its default of 15 minutes would count time in the queue
		), 2)
	})

	transport, err := throttle.New(providers.Generic(), delays, throttle.WithBase(api))
	if err != nil {
		log.Fatal(err)
	}
	resp, err := transport.Client().Get("https://api.example/orders")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.StatusCode, "after", transport.Stats().Sent, "attempts")
	// Output: 502 after 3 attempts
}
