package providers

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/quota"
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

const maxStripeForm = 64 << 10

// Stripe describes Stripe's API. A key that does not show live mode gets a
// sandbox's limits, and calls for connected accounts count against the key's own.
//
// Stripe counts by account, which a key does not show. Use throttle.WithScope if
// one account has several keys.
func Stripe() Provider {
	return API{
		Name:  "stripe",
		Hosts: []string{"api.stripe.com", "files.stripe.com", "connect.stripe.com", "meter-events.stripe.com"},
		// Stripe names neither its algorithm nor its burst. An even pace a little
		// under the rate suits buckets and windows alike.
		Limits: []quota.Limit{
			quota.TokenBucket(96, time.Second, 3).PerCall().Named(StripeLive),
			quota.TokenBucket(24, time.Second, 2).PerCall().Named(StripeSandbox),
			quota.TokenBucket(24, time.Second, 2).PerCall().Named(StripeEndpoint),
			quota.TokenBucket(96, 5*time.Second, 2).PerCall().Named(StripeSearch),
			quota.TokenBucket(96, 5*time.Second, 2).PerCall().Named(StripeFiles),
			quota.TokenBucket(72, 5*time.Second, 2).PerCall().Named(StripePayouts),
			quota.Concurrency(30).Named(StripePayoutsAtOnce),
			quota.TokenBucket(144, 5*time.Second, 2).PerCall().Named(StripeLiveAccounts),
			quota.TokenBucket(24, 5*time.Second, 1).PerCall().Named(StripeSandboxAccounts),
			quota.TokenBucket(960, time.Second, 10).PerCall().Named(StripeMeterEvents),
			quota.TokenBucket(9600, time.Second, 100).PerCall().Named(StripeMeterEventStream),
			quota.Concurrency(1).Named(StripeMeterEventsAtOnce),
			quota.SlidingLog(1000, time.Hour).UntilReply().PerCall().Named(StripePaymentIntentUpdates),
			quota.SlidingLog(200, time.Hour).UntilReply().PerCall().Named(StripeQuantityUpdates),
			quota.SlidingLog(10, time.Minute).UntilReply().PerCall().Named(StripeInvoicesPerMinute),
			quota.SlidingLog(20, 24*time.Hour).UntilReply().PerCall().Named(StripeInvoicesPerDay),
		},
		NoQuotaHeaders: true,
		Scope:          stripeScope,
		Route:          stripeRoute,
		Judge:          stripeJudge,
	}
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

func stripeRoute(r *http.Request) Route {
	method, live := methodOf(r), isStripeLive(stripeKey(r))
	template, id := stripeTemplate(pathOf(r))
	endpoint := method + " " + template

	global, accounts := Draw{Name: StripeSandbox}, Draw{Name: StripeSandboxAccounts}
	if live {
		global, accounts = Draw{Name: StripeLive}, Draw{Name: StripeLiveAccounts}
	}
	route := Route{Quota: endpoint}
	switch {
	case method == http.MethodGet && strings.HasSuffix(template, "/search"):
		route.Quota, route.Limits = "search", []Draw{global, {Name: StripeSearch}}
	case template == "/v1/files" || template == "/v1/files/*":
		route.Limits = []Draw{global, {Name: StripeFiles, Key: method}}
	case endpoint == "POST /v1/payouts":
		route.Limits = []Draw{global, {Name: StripePayouts}, {Name: StripePayoutsAtOnce}}
	case endpoint == "POST /v1/accounts" || endpoint == "POST /v2/core/accounts":
		route.Limits = []Draw{global, accounts}
	case endpoint == "POST /v2/billing/meter_event_stream":
		route.Limits = []Draw{{Name: StripeMeterEventStream}}
	case endpoint == "POST /v1/billing/meter_events" || endpoint == "POST /v2/billing/meter_events":
		route.Limits = []Draw{{Name: StripeMeterEvents}}
		if !live || header(r.Header, "Stripe-Account") != "" || header(r.Header, "Stripe-Context") != "" {
			route.Limits = append(route.Limits, global)
		}
	default:
		route.Limits = []Draw{global, {Name: StripeEndpoint, Key: endpoint}}
	}
	if method == http.MethodPost {
		route.Limits = append(route.Limits, stripeObjectDraws(r, template, id)...)
	}
	return route
}

// stripeObjectDraws returns the limits on the one object that a POST names.
func stripeObjectDraws(r *http.Request, template, id string) []Draw {
	form := func() string { return r.URL.RawQuery + "&" + string(RequestBody(r, maxStripeForm)) }
	switch template {
	case "/v1/payment_intents/*":
		return []Draw{{Name: StripePaymentIntentUpdates, Key: id}}
	case "/v1/subscriptions/*":
		if mentions(form(), "quantity=", "quantity]=", "quantity%5d=") {
			return []Draw{{Name: StripeQuantityUpdates, Key: id}}
		}
	case "/v1/invoices":
		if id := strings.Clone(formValue(form(), "subscription")); id != "" {
			return []Draw{{Name: StripeInvoicesPerMinute, Key: id}, {Name: StripeInvoicesPerDay, Key: id}}
		}
	case "/v1/billing/meter_events":
		form := form()
		if customer := formValue(form, "payload[stripe_customer_id]"); customer != "" {
			return []Draw{{Name: StripeMeterEventsAtOnce, Key: customer + " " + formValue(form, "event_name")}}
		}
	}
	return nil
}

var (
	// stripeNamespaces come before a resource's name.
	stripeNamespaces = strings.Fields(`apple_pay apps billing billing_portal checkout climate core entitlements
		financial_connections forwarding identity issuing radar reporting sigma tax terminal test_helpers treasury`)
	// stripeVerbs stand where an id could.
	stripeVerbs = strings.Fields(`search preview upcoming find delete create_preview create_reversal
		create_from_calculation create_force_capture create_unlinked_refund report_payment`)
)

// stripeTemplate replaces the ids in a path with *, and returns the first. It
// goes by position, because users choose the ids of coupons, plans and products:
// after the version and any namespaces, names and ids alternate.
func stripeTemplate(path string) (template, firstID string) {
	const maxSegments = 8
	if i := max(strings.Index(path, "/v1/"), 0); !strings.HasPrefix(path, "/v2/") {
		path = path[i:] // past a proxy's prefix
	}
	buf := make([]byte, 0, 128)
	opening, atID := true, false
	for i := range maxSegments {
		var segment string
		if segment, path = cutSegment(path); segment == "" {
			break
		}
		switch {
		case i == 0 && (segment == "v1" || segment == "v2"), opening && slices.Contains(stripeNamespaces, segment):
		case atID && !slices.Contains(stripeVerbs, segment), !isLowerName(segment):
			if firstID == "" {
				firstID = segment
			}
			segment, opening, atID = "*", false, false
		default:
			opening, atID = false, !atID
		}
		buf = append(append(buf, '/'), segment...)
	}
	return string(buf), firstID
}

// isLowerName reports whether a segment looks like a name from an API's
// vocabulary, and not like an id.
func isLowerName(segment string) bool {
	return len(segment) <= 40 && !strings.ContainsFunc(segment, func(c rune) bool {
		return (c < 'a' || c > 'z') && c != '_' && c != '-'
	})
}

func stripeJudge(resp *http.Response, report *quota.Report) Verdict {
	shouldRetry := header(resp.Header, "Stripe-Should-Retry")
	if resp.StatusCode < http.StatusBadRequest || shouldRetry == "false" {
		return Verdict{}
	}
	v := Verdict{Wait: serverWait(report)}
	if resp.StatusCode >= http.StatusInternalServerError {
		switch {
		case shouldRetry == "true":
			v.Outcome = Failed
			return v
		case header(resp.Header, "Idempotent-Replayed") == "true":
			return Verdict{} // a stored failure, which every retry would get again
		}
		return DefaultJudge(resp, report)
	}

	if resp.StatusCode == http.StatusTooManyRequests {
		v.Limit = label(header(resp.Header, "Stripe-Rate-Limited-Reason"))
		v.WholeScope = strings.HasPrefix(v.Limit, "global-")
	}
	var body struct{ Error struct{ Code string } }
	if v.Limit == "" {
		_ = json.Unmarshal(ReplyBody(resp), &body) // without a code, the status decides
	}
	switch code := body.Error.Code; {
	case strings.HasSuffix(v.Limit, "-concurrency"):
		v.Outcome = Crowded
	case v.Limit == "resource-specific" && stripeLimitsObject(resp.Request),
		code == "lock_timeout", code == "idempotency_key_in_use":
		v.Outcome = Busy
	case resp.StatusCode == http.StatusTooManyRequests, code == "rate_limit":
		v.Outcome = Throttled
	case shouldRetry == "true":
		v.Outcome = Busy
	default:
		return Verdict{}
	}
	return v
}

// stripeLimitsObject reports whether a "resource-specific" refusal may be about
// one object alone, because the endpoint has a documented limit of that kind.
func stripeLimitsObject(r *http.Request) bool {
	if r == nil || methodOf(r) != http.MethodPost {
		return false
	}
	template, _ := stripeTemplate(pathOf(r))
	return strings.HasPrefix(template, "/v1/payment_intents/*") ||
		slices.Contains([]string{"/v1/subscriptions/*", "/v1/invoices", "/v1/billing/meter_events"}, template)
}
