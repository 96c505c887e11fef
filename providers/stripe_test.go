package providers_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

const liveKey = "Authorization: Bearer sk_live_1"

func TestStripeScope(t *testing.T) {
	scope := apiOf(providers.Stripe()).Scope
	want := providers.Scope{Host: "api.stripe.com", Credential: "sk_live_1"}
	basic := request(t, "POST https://files.stripe.com/v1/files", "")
	basic.SetBasicAuth("sk_live_1", "")
	assert.Equal(t, want, scope(basic))
	assert.Equal(t, want, scope(request(t, "GET https://api.stripe.com/v1/charges", "", liveKey, "Stripe-Account: acct_1")))
}

func TestStripeMode(t *testing.T) {
	for key, want := range map[string]string{
		"sk_live_1": providers.StripeLive, "rk_live_1": providers.StripeLive, "sk_org_live_1": providers.StripeLive,
		"sk_test_live_1": providers.StripeSandbox, "sk_org_1": providers.StripeSandbox, "": providers.StripeSandbox,
	} {
		bearer, basic := request(t, "GET /v1/charges", "", "Authorization: Bearer "+key), request(t, "GET /v1/charges", "")
		basic.SetBasicAuth(key, "")
		assert.Equal(t, want, names(routeOf(t, providers.Stripe(), bearer))[0], key)
		assert.Equal(t, want, names(routeOf(t, providers.Stripe(), basic))[0], key)
	}
}

func TestStripeEndpoints(t *testing.T) {
	for line, endpoint := range map[string]string{
		"GET /v1/customers?email=a":                         "GET /v1/customers",
		"POST /v1/customers/cus_1/sources/card_1/verify":    "POST /v1/customers/*/sources/*/verify",
		"GET /v1/coupons/summer":                            "GET /v1/coupons/*",
		"GET /v1/products/tax/features":                     "GET /v1/products/*/features",
		"DELETE /v1/plans/gold%2Fyearly":                    "DELETE /v1/plans/*",
		"GET /v1/checkout/sessions/cs_1/line_items":         "GET /v1/checkout/sessions/*/line_items",
		"POST /v1/invoices/create_preview":                  "POST /v1/invoices/create_preview",
		"GET /v1/credit_notes/preview/lines":                "GET /v1/credit_notes/preview/lines",
		"POST /v1/test_helpers/issuing/cards/ic_1/shipping": "POST /v1/test_helpers/issuing/cards/*/shipping",
		"GET /v2/core/events/evt_1":                         "GET /v2/core/events/*",
		"GET /v1/unheard/of/obj_1A":                         "GET /v1/unheard/*/*",
		"GET /proxy/stripe/v1/charges/ch_1":                 "GET /v1/charges/*",
	} {
		want := providers.Route{Quota: endpoint, Limits: []providers.Draw{
			{Name: providers.StripeLive}, {Name: providers.StripeEndpoint, Key: endpoint},
		}}
		assert.Equal(t, want, routeOf(t, providers.Stripe(), request(t, line, "", liveKey)), line)
	}
}

func TestStripeSpecialLimits(t *testing.T) {
	type draws = []providers.Draw
	live, sandbox := providers.Draw{Name: providers.StripeLive}, providers.Draw{Name: providers.StripeSandbox}
	meter := providers.Draw{Name: providers.StripeMeterEvents}
	endpoint := func(key string) providers.Draw { return providers.Draw{Name: providers.StripeEndpoint, Key: key} }
	for _, c := range []struct {
		request, body string
		headers       []string
		want          draws
	}{
		{"GET /v1/charges/search", "", lines(liveKey), draws{live, {Name: providers.StripeSearch}}},
		{"GET /v1/files/file_1", "", lines(liveKey), draws{live, {Name: providers.StripeFiles, Key: "GET"}}},
		{"POST /v1/files", "", lines(liveKey), draws{live, {Name: providers.StripeFiles, Key: "POST"}}},
		{"POST /v1/payouts", "", lines(liveKey), draws{live, {Name: providers.StripePayouts}, {Name: providers.StripePayoutsAtOnce}}},
		{"POST /v1/accounts", "", lines(liveKey), draws{live, {Name: providers.StripeLiveAccounts}}},
		{"POST /v1/accounts", "", nil, draws{sandbox, {Name: providers.StripeSandboxAccounts}}},
		{"POST /v2/billing/meter_event_stream", "", nil, draws{{Name: providers.StripeMeterEventStream}}},
		{"POST /v2/billing/meter_events", "", nil, draws{meter, sandbox}},
		{"POST /v1/billing/meter_events", "", lines(liveKey, "Stripe-Context: acct_1"), draws{meter, live}},
		{
			"POST /v1/billing/meter_events", "event_name=e&payload%5Bstripe_customer_id%5D=cus_1", lines(liveKey),
			draws{meter, {Name: providers.StripeMeterEventsAtOnce, Key: "cus_1 e"}},
		},
		{
			"POST /v1/payment_intents/pi_1", "", nil,
			draws{sandbox, endpoint("POST /v1/payment_intents/*"), {Name: providers.StripePaymentIntentUpdates, Key: "pi_1"}},
		},
		{
			"POST /v1/subscriptions/sub_1", "items[0][quantity]=2", nil,
			draws{sandbox, endpoint("POST /v1/subscriptions/*"), {Name: providers.StripeQuantityUpdates, Key: "sub_1"}},
		},
		{"POST /v1/subscriptions/sub_1", "description=a", nil, draws{sandbox, endpoint("POST /v1/subscriptions/*")}},
		{"POST /v1/invoices", "customer=cus_1", nil, draws{sandbox, endpoint("POST /v1/invoices")}},
		{"POST /v1/invoices", "customer=cus_1&subscription=sub_1", nil, draws{
			sandbox, endpoint("POST /v1/invoices"),
			{Name: providers.StripeInvoicesPerMinute, Key: "sub_1"}, {Name: providers.StripeInvoicesPerDay, Key: "sub_1"},
		}},
	} {
		assert.Equal(t, c.want, routeOf(t, providers.Stripe(), request(t, c.request, c.body, c.headers...)).Limits, c.request)
	}
}

func TestStripeGETAllocatesNothing(t *testing.T) {
	api, r := apiOf(providers.Stripe()), request(t, "GET https://api.stripe.com/v1/customers/cus_Nf3x9", "", liveKey)
	resp, report := &http.Response{StatusCode: http.StatusOK, Request: r}, new(quota.Report)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		api.Scope(r)
		api.Route(r)
		api.Judge(resp, report)
	}))
}

func TestStripeJudge(t *testing.T) {
	limiter := func(line, reason string, outcome providers.Outcome, wholeScope bool) exchange {
		return exchange{
			name: reason, request: line, status: 429, headers: lines("Stripe-Rate-Limited-Reason: " + reason),
			want: providers.Verdict{Outcome: outcome, Limit: reason, WholeScope: wholeScope},
		}
	}
	code := func(c string) string { return `{"error":{"code":"` + c + `"}}` }
	yes, no := lines("Stripe-Should-Retry: true"), lines("Stripe-Should-Retry: false")
	judgeAll(t, providers.Stripe(), []exchange{
		limiter("GET /v1/charges", "global-rate", providers.Throttled, true),
		limiter("GET /v1/charges", "endpoint-rate", providers.Throttled, false),
		limiter("GET /v1/charges", "global-concurrency", providers.Crowded, true),
		limiter("GET /v1/charges", "endpoint-concurrency", providers.Crowded, false),
		limiter("POST /v1/payment_intents/pi_1", "resource-specific", providers.Busy, false),
		limiter("GET /v1/charges/search", "resource-specific", providers.Throttled, false),
		limiter("GET /v1/subscriptions/sub_1", "resource-specific", providers.Throttled, false),
		limiter("POST /v1/refunds", "resource-specific", providers.Throttled, false),
		limiter("GET /v1/charges", "something-new", providers.Throttled, false),
		{name: "success", status: 200, headers: yes, want: final},
		{name: "lock", status: 429, body: code("lock_timeout"), want: busy},
		{name: "429 without a reason", status: 429, body: "<html>", want: throttled},
		{name: "400 rate_limit", status: 400, body: code("rate_limit"), want: throttled},
		{name: "key in use", status: 409, body: code("idempotency_key_in_use"), want: busy},
		{name: "other conflict", status: 409, body: code("other"), want: final},
		{name: "declined", status: 402, body: code("card_declined"), want: final},
		{name: "told to retry", status: 400, headers: yes, want: busy},
		{name: "told to retry a 501", status: 501, headers: yes, want: failed},
		{name: "told not to retry", status: 500, headers: no, want: final},
		{name: "told not to retry a lock", status: 429, headers: no, body: code("lock_timeout"), want: final},
		{name: "500", status: 500, want: failed},
		{name: "stored 500", status: 500, headers: lines("Idempotent-Replayed: true"), want: final},
	})
}
