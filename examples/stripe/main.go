// Command stripe sends a batch of writes to Stripe's API, without the throttle and
// with it.
//
// By default the API is a fake on a loopback socket, with a sandbox's limits. With
// -real, ten customers are created in a sandbox at api.stripe.com, through the
// throttle alone, and stay there. Any key but a sandbox's is refused.
//
//	go run ./examples/stripe
//	STRIPE_API_KEY=sk_test_... go run ./examples/stripe -real
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

const fakeCalls, realCalls, workers = 300, 10, 20

func main() {
	useReal := flag.Bool("real", false, "create ten customers at api.stripe.com, with the sandbox key in STRIPE_API_KEY")
	flag.Parse()

	var err error
	if ctx := context.Background(); *useReal {
		api := demo.Endpoint{URL: "https://api.stripe.com", Transport: http.DefaultTransport}
		err = runReal(ctx, os.Stdout, api, os.Getenv("STRIPE_API_KEY"))
	} else {
		err = runFake(ctx, os.Stdout, demo.Loopback)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "stripe:", err)
		os.Exit(1)
	}
}

func runFake(ctx context.Context, out io.Writer, link demo.Link) error {
	fmt.Fprintf(out, "%d workers create %d customers in a fake Stripe sandbox that admits 25 calls a second.\n", workers, fakeCalls)
	return createCustomers(fakeCalls, "sk_test_fake").Compare(ctx, out, link, fakeserver.Stripe{},
		fakeserver.WithLatency(20*time.Millisecond))
}

func runReal(ctx context.Context, out io.Writer, api demo.Endpoint, key string) error {
	// Not every live key says "live", so only those that say "test" pass.
	if !strings.HasPrefix(key, "sk_test_") && !strings.HasPrefix(key, "rk_test_") {
		return errors.New("-real writes, so STRIPE_API_KEY must be a sandbox key, which starts with sk_test_ or rk_test_")
	}
	fmt.Fprintf(out, "Creating %d customers in a sandbox at %s.\n", realCalls, api.URL)
	return createCustomers(realCalls, key).Run(ctx, out, api)
}

func createCustomers(calls int, key string) demo.Batch {
	return demo.Batch{
		Provider: providers.Stripe(), Calls: calls, Workers: workers,
		Request: func(ctx context.Context, url string, n int) (*http.Request, error) {
			form := strings.NewReader(fmt.Sprintf("description=throttle+example+%d", n))
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/customers", form)
			if err != nil {
				return nil, err
			}
			req.Header.Set("Authorization", "Bearer "+key)
			req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			// With a key, the write is also retried after a lost connection or a 5xx.
			req.Header.Set("Idempotency-Key", rand.Text())
			return req, nil
		},
	}
}
