package sdk_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// Logs, the hook and a call's own figures all work through an SDK.
func Example_observing() {
	fake, err := fakeserver.New(fakeserver.GitHub{},
		fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Status: http.StatusBadGateway}))
	if err != nil {
		log.Fatal(err)
	}

	logs := throttle.WithLogger(slog.Default())
	hook := throttle.WithHook(func(_ context.Context, ev throttle.Event) {
		if ev.Kind == throttle.EventThrottled || ev.Kind == throttle.EventFailed {
			fmt.Println(ev.Provider, "attempt", ev.Attempt, ev.Kind, "with status", ev.Status)
		}
	})
	client, err := sdk.NewGitHub("token", logs, hook, throttle.WithBase(fake))
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	var call throttle.CallStats
	_, _, err = client.Issues.Get(throttle.ContextWithCallStats(ctx, &call), "octo", "repo", 1)
	slog.Info("got an issue", "waited", call.Waited(), "attempts", call.Attempts(), "error", err)

	fmt.Println(call.Attempts(), "attempts")
	// Output:
	// github attempt 1 failed with status 502
	// 2 attempts
}

func Example_stats() {
	fake, err := fakeserver.New(fakeserver.GitHub{})
	if err != nil {
		log.Fatal(err)
	}
	transport, err := throttle.New(providers.GitHub(), throttle.WithBase(fake))
	if err != nil {
		log.Fatal(err)
	}
	resp, err := transport.Client().Get("https://github.example/meta")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()

	stats := transport.Stats()
	fmt.Println(stats.Sent, "sent,", stats.Throttled, "throttled,", stats.Queued, "waiting")
	for _, q := range stats.Quotas {
		fmt.Println(q.Name, "has", q.Remaining, "of", q.Limit, "left")
	}
	// Output:
	// 1 sent, 0 throttled, 0 waiting
	// core has 59 of 60 left
}
