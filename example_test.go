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

// The transport learns a quota that it was not told, and stays within it.
func ExampleNew() {
	api, err := fakeserver.New(fakeserver.Generic{
		Dialect: fakeserver.FullAgain,
		Limits:  []fakeserver.Limit{fakeserver.TokenBucket(100, time.Second, 5)},
	})
	if err != nil {
		log.Fatal(err)
	}
	t, err := throttle.New(providers.Generic(), throttle.WithBase(api))
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: t}

	succeeded := 0
	for range 20 {
		resp, err := client.Get("https://api.example.com/items")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		if resp.StatusCode == http.StatusOK {
			succeeded++
		}
	}
	fmt.Println(succeeded, "succeeded")
	// Output: 20 succeeded
}

// A call that cannot start in time fails at once, and says when to come back.
func ExampleError() {
	api, err := fakeserver.New(fakeserver.Generic{})
	if err != nil {
		log.Fatal(err)
	}
	t, err := throttle.New(providers.Generic(), throttle.WithBase(api),
		throttle.WithLimits(quota.TokenBucket(2000, time.Hour, 2000).Named("tokens")))
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	ctx = throttle.ContextWithPriority(ctx, throttle.PriorityHigh)
	ctx = throttle.ContextWithCost(ctx, 1200) // tokens or points, in place of the provider's estimate
	ctx = throttle.ContextWithMaxWait(ctx, 30*time.Second)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.example.com/items", nil)
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		resp, err := t.Client().Do(req)
		if refusal, ok := errors.AsType[*throttle.Error](err); ok {
			fmt.Println(refusal.Limit, "is free in", time.Until(refusal.RetryAt).Round(time.Minute))
		}
		if err == nil {
			fmt.Println(resp.Status)
			resp.Body.Close()
		}
	}
	// Output:
	// 200 OK
	// tokens is free in 12m0s
}
