package providers

import (
	"net/http"
	"strings"
)

// The names of Stripe's limits, with the documented figures. The preset keeps to
// 96 % of those that are counted by the second.
const (
	StripeLive     = "stripe-live"     // 100 a second in all
	StripeSandbox  = "stripe-sandbox"  // 25 a second in all
	StripeEndpoint = "stripe-endpoint" // 25 a second for each endpoint without a limit below

	StripeSearch           = "stripe-search"             // 20 a second
	StripeFiles            = "stripe-files"              // 20 reads and 20 writes a second
	StripePayouts          = "stripe-payouts"            // 15 new payouts a second
	StripePayoutsAtOnce    = "stripe-payouts-at-once"    // 30
	StripeLiveAccounts     = "stripe-live-accounts"      // 30 new accounts a second
	StripeSandboxAccounts  = "stripe-sandbox-accounts"   // 5 new accounts a second
	StripeMeterEvents      = "stripe-meter-events"       // 1,000 a second
	StripeMeterEventStream = "stripe-meter-event-stream" // 10,000 a second

	StripeMeterEventsAtOnce    = "stripe-meter-events-at-once"   // 1 for each customer and meter
	StripePaymentIntentUpdates = "stripe-payment-intent-updates" // 1,000 an hour for each PaymentIntent
	StripeQuantityUpdates      = "stripe-quantity-updates"       // 200 an hour for each subscription
	StripeInvoicesPerMinute    = "stripe-invoices-per-minute"    // 10 for each subscription
	StripeInvoicesPerDay       = "stripe-invoices-per-day"       // 20 for each subscription
)

// Stripe describes Stripe's API. A key that does not show live mode gets a
// sandbox's limits, and calls for connected accounts count against the key's own.
//
// Stripe counts by account, which a key does not show. Use throttle.WithScope if
// one account has several keys.
func Stripe() Provider { return stripePreset.api() }

const (
	stripeReason      = "header.Stripe-Rate-Limited-Reason"
	stripeShouldRetry = "header.Stripe-Should-Retry"
	stripeLimit       = "{" + stripeReason + "}"
)

var stripePreset = preset{
	Spec: Spec{
		Name:   "stripe",
		Source: "https://docs.stripe.com/rate-limits",
		Hosts:  []string{"api.stripe.com", "files.stripe.com", "connect.stripe.com", "meter-events.stripe.com"},
		// Stripe names neither its algorithm nor its burst. An even pace a little
		// under the rate suits buckets and windows alike.
		Limits: map[string]string{
			StripeLive:                 "96/s burst 3 per-call",
			StripeSandbox:              "24/s burst 2 per-call",
			StripeEndpoint:             "24/s burst 2 per-call",
			StripeSearch:               "96/5s burst 2 per-call",
			StripeFiles:                "96/5s burst 2 per-call",
			StripePayouts:              "72/5s burst 2 per-call",
			StripePayoutsAtOnce:        "30 concurrent",
			StripeLiveAccounts:         "144/5s burst 2 per-call",
			StripeSandboxAccounts:      "24/5s burst 1 per-call",
			StripeMeterEvents:          "960/s burst 10 per-call",
			StripeMeterEventStream:     "9600/s burst 100 per-call",
			StripeMeterEventsAtOnce:    "1 concurrent",
			StripePaymentIntentUpdates: "1000/h per-call until-reply",
			StripeQuantityUpdates:      "200/h per-call until-reply",
			StripeInvoicesPerMinute:    "10/m per-call until-reply",
			StripeInvoicesPerDay:       "20/d per-call until-reply",
		},
		Routes: []RouteSpec{
			{Match: []string{"POST /**/v1/payment_intents/{id}"}, Limits: []string{StripePaymentIntentUpdates + " per {id}"}},
			{Match: []string{"POST /**/v1/invoices"}, Limits: []string{
				StripeInvoicesPerMinute + " per {param.subscription}", StripeInvoicesPerDay + " per {param.subscription}",
			}},
			{Match: []string{"POST /**/v1/billing/meter_events"}, Limits: []string{
				StripeMeterEventsAtOnce + " per {param.payload[stripe_customer_id]} {param.event_name}",
			}},
		},
		Rules: []RuleSpec{
			{When: when(stripeShouldRetry, "false"), Outcome: "final"},
			{When: map[string]Template{"status": "5..", stripeShouldRetry: "true"}, Outcome: "failed"},
			// A stored failure, which every retry would get again.
			{When: map[string]Template{"status": "5..", "header.Idempotent-Replayed": "true"}, Outcome: "final"},

			{Status: []int{429}, When: when(stripeReason, "global-concurrency"), Outcome: "crowded", Reach: "scope", Limit: stripeLimit},
			{Status: []int{429}, When: when(stripeReason, ".*-concurrency"), Outcome: "crowded", Limit: stripeLimit},
			{Status: []int{429}, When: when(stripeReason, "global-.*"), Reach: "scope", Limit: stripeLimit},
			// These endpoints have a documented limit on one object.
			{
				Match: []string{
					"POST /**/v1/payment_intents/*/**", "POST /**/v1/subscriptions/*", "POST /**/v1/invoices",
					"POST /**/v1/billing/meter_events",
				},
				Status: []int{429}, When: when(stripeReason, "resource-specific"), Reach: "call", Limit: stripeLimit,
			},
			{Status: []int{429}, When: when(stripeReason, ".*"), Limit: stripeLimit},

			{When: when("code", "lock_timeout", "idempotency_key_in_use"), Outcome: "busy"},
			{Status: []int{429}, Reach: "route"},
			{When: when("code", "rate_limit"), Reach: "route"},
			{When: when(stripeShouldRetry, "true"), Outcome: "busy"},
		},
		NoQuotaHeaders: true,
	},
	code: func() API { return API{Scope: stripeScope, Route: new(stripeRouter).route, Judge: DefaultJudge} },
}

func stripeScope(r *http.Request) Scope {
	s := Scope{Host: hostOf(r.URL), Credential: stripeKey(r)}
	if strings.HasSuffix(s.Host, ".stripe.com") {
		s.Host = "api.stripe.com"
	}
	return s
}

func stripeKey(r *http.Request) string {
	if user, _, ok := r.BasicAuth(); ok {
		return user
	}
	if key := authorizationOwner(header(r.Header, "Authorization")); key != "" {
		return key
	}
	return r.URL.User.Username()
}

func isStripeLive(key string) bool {
	_, rest, _ := strings.Cut(key, "_")
	return strings.HasPrefix(strings.TrimPrefix(rest, "org_"), "live_")
}
