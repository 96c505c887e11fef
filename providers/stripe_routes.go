package providers

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/throttle/throttle/internal/urlpath"
)

const (
	maxStripeForm   = 64 << 10
	maxStripeRoutes = 2048 // Stripe has about 600 endpoints, in two modes
)

// stripeRouter makes each endpoint's route once, so that routing allocates nothing.
type stripeRouter struct {
	mu     sync.RWMutex
	routes map[bool]map[string]Route // by live mode, then endpoint
}

func (s *stripeRouter) route(r *http.Request) Route {
	live := isStripeLive(stripeKey(r))
	endpoint := append(append(make([]byte, 0, 128), methodOf(r)...), ' ')
	route := s.find(live, appendStripeTemplate(endpoint, urlpath.Of(r.URL)))

	switch route.Quota {
	case "POST /v1/billing/meter_events", "POST /v2/billing/meter_events":
		if live && (header(r.Header, "Stripe-Account") != "" || header(r.Header, "Stripe-Context") != "") {
			route.Limits = append(route.Limits, Draw{Name: StripeLive})
		}
	case "POST /v1/subscriptions/*":
		if mentions(r.URL.RawQuery+"&"+string(RequestBody(r, maxStripeForm)), "quantity=", "quantity]=", "quantity%5d=") {
			route.Limits = append(route.Limits, Draw{Name: StripeQuantityUpdates, Key: path.Base(urlpath.Of(r.URL))})
		}
	}
	return route
}

func (s *stripeRouter) find(live bool, endpoint []byte) Route {
	s.mu.RLock()
	route, ok := s.routes[live][string(endpoint)]
	s.mu.RUnlock()
	if ok {
		return route
	}
	name := string(endpoint)
	route = stripeRoute(live, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.routes == nil || len(s.routes[true])+len(s.routes[false]) >= maxStripeRoutes {
		s.routes = map[bool]map[string]Route{false: {}, true: {}}
	}
	s.routes[live][name] = route
	return route
}

// stripeRoute returns what every call to an endpoint draws on.
func stripeRoute(live bool, endpoint string) Route {
	global, accounts := Draw{Name: StripeSandbox}, Draw{Name: StripeSandboxAccounts}
	if live {
		global, accounts = Draw{Name: StripeLive}, Draw{Name: StripeLiveAccounts}
	}
	route := Route{Quota: endpoint}
	switch method, template, _ := strings.Cut(endpoint, " "); {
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
		if route.Limits = []Draw{{Name: StripeMeterEvents}}; !live {
			route.Limits = []Draw{{Name: StripeMeterEvents}, global}
		}
	default:
		route.Limits = []Draw{global, {Name: StripeEndpoint, Key: endpoint}}
	}
	return route
}

var (
	// stripeNamespaces come before a resource's name.
	stripeNamespaces = strings.Fields(`v1 v2 apple_pay apps billing billing_portal checkout climate core entitlements
		financial_connections forwarding identity issuing radar reporting sigma tax terminal test_helpers treasury`)
	// stripeVerbs stand where an id could.
	stripeVerbs = strings.Fields(`search preview upcoming find delete create_preview create_reversal
		create_from_calculation create_force_capture create_unlinked_refund report_payment`)
)

// appendStripeTemplate appends the path with * for its ids. It goes by position,
// because users choose the ids of coupons, plans and products: after the version
// and any namespaces, names and ids alternate.
func appendStripeTemplate(buf []byte, path string) []byte {
	if i := max(strings.Index(path, "/v1/"), 0); !strings.HasPrefix(path, "/v2/") {
		path = path[i:] // past a proxy's prefix
	}
	opening, atID := true, false
	return urlpath.AppendTemplate(buf, path, func(segment string) bool {
		if opening = opening && slices.Contains(stripeNamespaces, segment); opening {
			return false
		}
		isID := atID && !slices.Contains(stripeVerbs, segment) || !urlpath.IsWord(segment)
		atID = !isID && !atID
		return isID
	})
}
