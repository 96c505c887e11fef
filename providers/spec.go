package providers

import "fmt"

// Spec describes an API as plain data, which reads from and writes to JSON and
// YAML. It needs a Name or an Extends. What it does not say is left to the preset
// that it extends, or else to [Generic].
type Spec struct {
	// Name stands for the API in logs and metrics. The default is that of Extends.
	Name string `json:"name,omitempty" yaml:"name,omitempty"`
	// Extends names a preset, as [ByName] takes it.
	Extends string `json:"extends,omitempty" yaml:"extends,omitempty"`
	// Source says where the facts come from. It is only for readers.
	Source string `json:"source,omitempty" yaml:"source,omitempty"`
	// Hosts pick this API under [ByHost]. A leading dot stands for any subdomain.
	Hosts List[string] `json:"hosts,omitempty" yaml:"hosts,omitempty"`
	// StoreName is [API.StoreName].
	StoreName string `json:"store_name,omitempty" yaml:"store_name,omitempty"`

	// Scope says whose quota a request spends, in place of its credential. A request
	// that lacks one of the values keeps its credential.
	Scope Template `json:"scope,omitempty" yaml:"scope,omitempty"`
	// Limits maps names to limits, as quota.ParseLimit reads them. A limit that no
	// route names holds for every call. One named like a preset's replaces it.
	Limits map[string]string `json:"limits,omitempty" yaml:"limits,omitempty"`
	// Routes tell calls apart. Without any, the transport finds out from replies
	// which paths share a quota.
	Routes []RouteSpec `json:"routes,omitempty" yaml:"routes,omitempty"`
	// Rules say what replies mean. The first that fits applies.
	Rules []RuleSpec `json:"rules,omitempty" yaml:"rules,omitempty"`
	// Readings find quotas that quota.Report.Parse does not. All that fit apply.
	Readings []ReadingSpec `json:"readings,omitempty" yaml:"readings,omitempty"`

	// NoQuotaHeaders is [API.NoQuotaHeaders].
	NoQuotaHeaders bool `json:"no_quota_headers,omitempty" yaml:"no_quota_headers,omitempty"`
	// FreeNotModified is [API.FreeNotModified].
	FreeNotModified bool `json:"free_not_modified,omitempty" yaml:"free_not_modified,omitempty"`
	// PageSizes is [API.PageSizes].
	PageSizes List[int] `json:"page_sizes,omitempty" yaml:"page_sizes,omitempty"`
}

// RouteSpec says what some calls draw on. It adds to what the extended preset says.
type RouteSpec struct {
	// Match lists patterns such as "POST /v1/{base}/**". The method is optional. A
	// {name} or * stands for a segment or a part of one, and ** for any number of
	// segments. A call takes the route with the most exact pattern.
	Match List[string] `json:"match" yaml:"match"`
	// Quota and Key are [Route.Quota] and [Route.QuotaKey]: a refusal pauses the calls
	// for which both are the same. Quota appears in logs, and Key does not.
	Quota Template `json:"quota,omitempty" yaml:"quota,omitempty"`
	Key   Template `json:"key,omitempty" yaml:"key,omitempty"`
	// Limits names the limits that these calls draw on. "posts per {body.chat}"
	// counts each chat apart, and does not count a call that names none.
	Limits List[string] `json:"limits,omitempty" yaml:"limits,omitempty"`
	// Cost is a number, such as 5 or "{body.items.#}". The default, and the least, is 1.
	Cost Template `json:"cost,omitempty" yaml:"cost,omitempty"`
	// Idempotent says that these calls are safe to repeat, whatever their method.
	Idempotent bool `json:"idempotent,omitempty" yaml:"idempotent,omitempty"`
}

// RuleSpec says what some replies mean. It fits a reply if Match, Status and When
// all do. Without an Outcome, it only adjusts what would be a refusal anyway.
type RuleSpec struct {
	// Match lists patterns for the request, as in a route. The default is any.
	Match List[string] `json:"match,omitempty" yaml:"match,omitempty"`
	// Status lists statuses. The default is those that When asks for, as in
	// status: "5..", or else any from 400 up.
	Status List[int] `json:"status,omitempty" yaml:"status,omitempty"`
	// When maps values of the reply, such as "body.error.code" or "header.X-Reason",
	// to regular expressions. Each must match all of its value, in any case. Of a
	// list of values one is enough, and a missing value matches nothing.
	When map[string]Template `json:"when,omitempty" yaml:"when,omitempty"`

	// Outcome is "throttled", "crowded", "busy", "failed" or "final": see [Outcome].
	// A refusal that no wait cures is "final".
	Outcome string `json:"outcome,omitempty" yaml:"outcome,omitempty"`
	// Wait takes the place of Retry-After: seconds, a duration or an instant, as in
	// "30s" or "{body.wait}ms".
	Wait Template `json:"wait,omitempty" yaml:"wait,omitempty"`
	// Backoff is [Verdict.Backoff], as a duration such as "30s".
	Backoff string `json:"backoff,omitempty" yaml:"backoff,omitempty"`
	// Reach says who waits: only this "call", the calls of its "route" (the default),
	// or its whole "scope". "model" is a route whose key is a model.
	Reach string `json:"reach,omitempty" yaml:"reach,omitempty"`
	// Limit names, for logs, the limit that refused.
	Limit Template `json:"limit,omitempty" yaml:"limit,omitempty"`
}

// ReadingSpec finds the state of a quota in some replies.
type ReadingSpec struct {
	// Match, Status and When are as in a rule, but any status fits by default.
	Match  List[string]        `json:"match,omitempty" yaml:"match,omitempty"`
	Status List[int]           `json:"status,omitempty" yaml:"status,omitempty"`
	When   map[string]Template `json:"when,omitempty" yaml:"when,omitempty"`

	// Ignore drops what the headers of these replies say about quotas.
	Ignore bool `json:"ignore,omitempty" yaml:"ignore,omitempty"`

	// Name names the quota. It replaces a limit of the same name.
	Name string `json:"name,omitempty" yaml:"name,omitempty"`
	// Unit is "calls" (the default) or "cost".
	Unit string `json:"unit,omitempty" yaml:"unit,omitempty"`
	// Limit is the size of the quota. Give Remaining, or else Limit and Used.
	Limit     Template `json:"limit,omitempty" yaml:"limit,omitempty"`
	Remaining Template `json:"remaining,omitempty" yaml:"remaining,omitempty"`
	Used      Template `json:"used,omitempty" yaml:"used,omitempty"`
	// Reset is when the quota comes back, written like a rule's Wait.
	Reset Template `json:"reset,omitempty" yaml:"reset,omitempty"`
	// Rate is what comes back each second, if the quota refills steadily.
	Rate Template `json:"rate,omitempty" yaml:"rate,omitempty"`
	// Needed and Spent are for a quota whose costs only the replies tell: what had
	// to be left for this call to be served, and what it was charged in the end.
	Needed Template `json:"needed,omitempty" yaml:"needed,omitempty"`
	Spent  Template `json:"spent,omitempty" yaml:"spent,omitempty"`
}

// Template is text with values in braces, such as "{header.X-Tenant}". In a scope
// or a route, the values are those of the request:
//
//	{base}          a wildcard of the route's pattern
//	{path.2}        the second segment of the path
//	{header.Name}   a header
//	{query.name}    a parameter of the query
//	{body.a.b}      a field of a JSON, XML or form body, within its first 32 MiB
//	{param.name}    from the query, or else from the body
//	{credential}    the credential, as [DefaultScope] finds it
//	{tokens}        an estimate of the tokens in a prompt
//	{endpoint}      the method and the path, with * for wildcards and ids
//	{quota}         the route's quota, for its key and its limits
//
// In a rule or a reading, they are those of the reply:
//
//	{status}        the status
//	{header.Name}   a header
//	{body.a.b}      a field of a JSON or XML body; {body} is all of it
//	{code}          the error's code, in any of the places where APIs put one
//
// A path into JSON is that of github.com/tidwall/gjson, so "errors.#.code" is
// the code of each error. A path into XML names the innermost elements, as in
// "Error.Code". An error's body is read as by [ReplyBody], and that of a success
// up to 8 MiB and for up to 30 seconds. One that is cut short has no fields, except
// for an error in JSON that is only longer than the bound.
type Template string

// List is a list that JSON and YAML may also give as its only element.
type List[T string | int] []T

// SpecError is a mistake in a [Spec].
type SpecError struct {
	// Spec is the spec's name.
	Spec string
	// Field is spelt as in JSON and YAML, such as "rules[0].outcome".
	Field string
	Err   error
}

// Error names the spec, the field and the mistake.
func (e *SpecError) Error() string {
	return fmt.Sprintf("providers: spec %q: %s: %v", e.Spec, e.Field, e.Err)
}

// Unwrap returns Err.
func (e *SpecError) Unwrap() error { return e.Err }
