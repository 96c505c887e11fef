// Package providers tells a transport how an API counts: whose quota a request
// spends, which limits it draws on at what cost, and what a reply means.
//
// Use a preset ([GitHub], [Stripe], [ByName], or [Auto] for all of them), or
// describe an API as data in a [Spec], or in Go as an [API]. A preset applies to
// whatever host it is used with; only [Auto] and [ByHost] look at the host.
package providers

import (
	"net/http"
	"time"

	"github.com/throttle/throttle/quota"
)

// Provider is what throttle.New takes: one [API], or several to be picked by host.
type Provider interface {
	// APIs returns at least one API. A request goes to the first that serves its
	// host, or else to the last.
	APIs() []API
}

// API describes one API. Only Name is required. The functions must be safe for
// concurrent use and must not change the request.
type API struct {
	// Name stands for the API in logs and metrics.
	Name string
	// Hosts lists, in lower case and without ports, the hosts that pick this API
	// from among several. A leading dot stands for any subdomain.
	Hosts []string
	// StoreName, if set, takes the place of Name in a store's keys, so that an API
	// keeps what was spent under an earlier name, such as "generic".
	StoreName string

	// Limits are the limits known in advance, each with a name of its own. A user's
	// limit of the same name replaces one, and so does a quota of the same name
	// that replies report. [quota.Unlimited] declares a name without a figure.
	Limits []quota.Limit
	// NoQuotaHeaders says that successful replies report no quota, so the first
	// call need not go alone to find out.
	NoQuotaHeaders bool
	// Partial says that Route and Limits tell only a part of how the API counts. As for
	// an API without Route, calls then start a few at a time, and what headers
	// suggest is put to the test. A [Spec] with routes is partial.
	Partial bool
	// FreeNotModified says that a 304 to a request with a credential is not charged
	// to the quotas that replies report, nor to a limit that has the name of one. It
	// still counts against all other limits.
	FreeNotModified bool
	// PageSizes are the API's default and largest numbers of items on a page. With
	// them, throttle.WithCache need not take every list of a round length for a full page.
	PageSizes []int
	// OptionalCost has [Route.Cost] ignored if the user adds a limit that counts cost
	// and replaces none of Limits. "60/m" then means 60 calls, as under [Generic].
	OptionalCost bool

	// Scope says whose quota a request spends. The default is [DefaultScope].
	Scope func(*http.Request) Scope
	// Route says what a request draws on. Without it, every request draws on all
	// of Limits, and the transport finds out from replies which paths share a quota.
	Route func(*http.Request) Route
	// Parse reads a reply's headers into the report. The default, which knows
	// every common dialect, is [quota.Report.Parse].
	Parse func(report *quota.Report, h http.Header, now time.Time)
	// Judge says what a reply means. The response has its Request and a Body. The
	// report holds what the headers say, and Judge may correct it before the
	// transport learns from it. The default is [DefaultJudge].
	Judge func(*http.Response, *quota.Report) Verdict
}

// APIs makes an API a [Provider].
func (a API) APIs() []API { return []API{a} }

// Scope identifies one owner of quota. Requests with equal scopes share limits.
type Scope struct {
	// Host appears in logs.
	Host string
	// Credential and Account may be secrets: only a hash of them is kept.
	Credential string
	Account    string
}

// Route is what one request draws on.
type Route struct {
	// Limits lists the limits of [API.Limits] that apply. The transport does not
	// change the slice, so it may be shared.
	Limits []Draw
	// Quota names what replies to this request teach about. Requests of a scope
	// with the same Quota and QuotaKey share reported quotas, pauses and rates
	// found from refusals. Quota appears in logs (a resource, a model, an endpoint
	// without its ids); QuotaKey does not (a channel, a webhook).
	Quota, QuotaKey string
	// Endpoint, if set, lets a reply correct Quota: see [Verdict.Quota].
	Endpoint string

	// Cost is the estimate in the API's own unit (tokens, points); 0 means 1.
	// Output is the estimate for quotas counted in [quota.UnitOutput].
	Cost, Output int
	// Idempotent says that repeating the request is harmless although its method
	// does not promise so, as for a GraphQL query.
	Idempotent bool
	// NoCache has the request pass throttle.WithCache untouched.
	NoCache bool
}

// Draw names a limit that a request draws on.
type Draw struct {
	// Name is the name of one of [API.Limits].
	Name string
	// Key picks one of the limit's instances in the scope, for a limit that holds
	// for each endpoint, model or channel. It appears in no log.
	Key string
}

// Verdict is what a reply means. The zero Verdict hands the reply to the caller.
type Verdict struct {
	Outcome Outcome
	// Wait is the least time before the next attempt, if the server named one.
	// For a Throttled reply without it, the reset of a spent quota is used.
	Wait time.Duration
	// Backoff is the pause after a Throttled reply that gives no time at all. It
	// doubles while refusals go on. The default is a fraction of a second.
	Backoff time.Duration
	// Gap is the least time to leave between calls of the route's Quota from now on,
	// for an API that enforces a reported quota in shorter slices than it reports.
	Gap time.Duration
	// WholeScope says that a Throttled or Crowded reply concerns every request of
	// the scope, not only those that share the route's Quota.
	WholeScope bool
	// Limit names, for logs, the limit that refused.
	Limit string
	// Quota, if set, is the quota that the server really charged. From now on it
	// replaces [Route.Quota] for requests with the same [Route.Endpoint].
	Quota string
}

// Outcome is the kind of a reply.
type Outcome uint8

const (
	// Final is a success or a permanent error. It goes to the caller at once.
	Final Outcome = iota
	// Throttled is a refusal for going too fast. It pauses the calls that share the
	// limit, and is retried whatever the method.
	Throttled
	// Crowded is a refusal for too many calls at once. It lowers the number in
	// flight but not the rate, and is retried whatever the method.
	Crowded
	// Busy says that the request was not processed, for a reason other than quota,
	// such as a locked object. It is retried whatever the method, and slows nothing.
	Busy
	// Failed is an overload or a server error. It is retried only if repeating the
	// request is safe. With a Wait, it pauses the calls that share the route's Quota.
	Failed
)
