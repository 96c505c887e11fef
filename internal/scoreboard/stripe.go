package scoreboard

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

type stripeEndpoint struct{ method, path string } // the path has a place for an id

var stripeEndpoints = []stripeEndpoint{
	{http.MethodPost, "customers/cus_%s"},
	{http.MethodGet, "charges/ch_%s"},
	{http.MethodPost, "payment_intents/pi_%s/confirm"},
	{http.MethodGet, "customers/cus_%s"},
	{http.MethodGet, "invoices/in_%s"},
	{http.MethodPost, "subscriptions/sub_%s"},
	{http.MethodGet, "checkout/sessions/cs_%s"},
	{http.MethodPost, "products/prod_%s"},
	{http.MethodGet, "prices/price_%s"},
	{http.MethodGet, "customers/cus_%s/payment_methods"},
}

func stripe(d dice, windows bool, mode string, endpoints []stripeEndpoint, rate, calls int) plan {
	algorithm := "token buckets"
	if windows {
		algorithm = "fixed windows"
	}
	return plan{
		persona:    fakeserver.Stripe{FixedWindows: windows},
		upstream:   fmt.Sprintf("%s, %s key, %d of the endpoints", algorithm, mode, len(endpoints)),
		documented: Rate{rate, time.Second}, calls: calls, workers: d.between(16, min(64, calls/50)),
		request: func(ctx context.Context, i int) *http.Request {
			e, id := endpoints[i%len(endpoints)], "Nf3"+strconv.FormatInt(int64(i)*7919, 36)+"Qx8LkdIw"
			url, key := "https://stripe.invalid/v1/"+fmt.Sprintf(e.path, id), "Bearer sk_"+mode+"_scoreboard"
			if e.method == http.MethodGet {
				return newRequest(ctx, e.method, url, "", "Authorization", key)
			}
			return newRequest(ctx, e.method, url, "metadata[batch]=1", "Authorization", key,
				"Content-Type", "application/x-www-form-urlencoded", "Idempotency-Key", id)
		},
	}
}

func stripeOne(windows bool) func(dice) plan {
	return func(d dice) plan {
		endpoint := []stripeEndpoint{pick(d, stripeEndpoints...)}
		return stripe(d, windows, pick(d, "live", "test"), endpoint, 25, d.between(minCalls, 2500))
	}
}

func stripeMany(windows bool) func(dice) plan {
	return func(d dice) plan {
		return stripe(d, windows, "live", stripeEndpoints[:d.between(6, 10)], 100, d.between(4000, 5000))
	}
}

func stripeRival(d dice) plan {
	p := stripe(d, false, "live", stripeEndpoints[:d.between(6, 10)], 100, d.between(2500, 3500))
	p.options = []fakeserver.Option{fakeserver.WithRival(fakeserver.StripeLive, 60, time.Second)}
	p.upstream += ", a rival spending 60 a second"
	return p
}
