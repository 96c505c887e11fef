package providers

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/throttle/throttle/internal/urlpath"
	"github.com/throttle/throttle/quota"
)

// router is the Route function of a spec.
type router struct {
	base   func(*http.Request) Route // of the extended preset, or nil
	always []Draw                    // the limits that no route names
	routes urlpath.Matcher[*route]
}

// route is a [RouteSpec] for one of its patterns.
type route struct {
	quota, key, cost template[request]
	quotaIsEndpoint  bool
	draws            []draw
	idempotent       bool
}

type draw struct {
	name string
	key  template[request]
}

// router returns nil if neither the spec nor the preset that it extends has routes.
func (b *builder) router(specs []RouteSpec, api *API, inherited []quota.Limit) func(*http.Request) Route {
	rt := &router{base: api.Route}
	named := make(map[string]bool)
	for i, spec := range specs {
		field := element("routes", i)
		if len(spec.Match) == 0 {
			b.failf(field+".match", "is missing")
		}
		for j, p := range b.patterns(field, spec.Match) {
			r := b.route(field, spec, &p, api.Limits)
			if !rt.routes.Add(p, r) {
				b.failf(element(field+".match", j), "%q fits the same calls as an earlier pattern", spec.Match[j])
			}
			for _, d := range r.draws {
				named[d.name] = true
			}
		}
	}
	for _, limit := range api.Limits {
		routedByBase := rt.base != nil && indexOfLimit(inherited, limit.Name()) >= 0
		if !named[limit.Name()] && !routedByBase {
			rt.always = append(rt.always, Draw{Name: limit.Name()})
		}
	}
	if len(specs) == 0 && (rt.base == nil || len(rt.always) == 0) {
		return rt.base
	}
	return rt.route
}

// foreignSyntax is how other routers write patterns. As plain text it would fit no call.
var foreignSyntax = regexp.MustCompile(`/:|/<|/\.\*|,/|^(ANY|ALL) `)

func (b *builder) patterns(field string, texts []string) []urlpath.Pattern {
	patterns := make([]urlpath.Pattern, len(texts))
	for i, text := range texts {
		var err error
		patterns[i], err = urlpath.Parse(text)
		if found := foreignSyntax.FindString(text); found != "" {
			err = fmt.Errorf(`%q has no meaning here: write {id} or * for a segment, ** for many, and no method for any`, found)
		}
		b.check(element(field+".match", i), err)
	}
	return patterns
}

func (b *builder) route(field string, spec RouteSpec, p *urlpath.Pattern, limits []quota.Limit) *route {
	r := &route{
		quota:           b.requestTemplate(field+".quota", spec.Quota, p),
		key:             b.keyTemplate(field+".key", spec.Key, p),
		cost:            b.requestTemplate(field+".cost", spec.Cost, p),
		quotaIsEndpoint: spec.Quota == "{endpoint}" && !slices.Contains(p.Names, "endpoint"),
		idempotent:      spec.Idempotent,
	}
	b.checkNumber(field+".cost", spec.Cost)
	b.checkLabel(field+".quota", spec.Quota)
	for i, text := range spec.Limits {
		field := element(field+".limits", i)
		name, key, _ := strings.Cut(text, " per ")
		if indexOfLimit(limits, name) < 0 {
			b.failf(field, `no limit is named %q: want a name from limits, or "NAME per {value}"`, name)
		}
		if Template(key).isConstant() {
			b.failf(field, "want a value in braces after per, such as {credential}, not %q", key)
		}
		r.draws = append(r.draws, draw{name, b.keyTemplate(field, Template(key), p)})
	}
	return r
}

// checkLabel makes sure that a template is fit for logs, as far as its text shows.
func (b *builder) checkLabel(field string, text Template) {
	if text != "" && label(text.with("a")) == "" {
		b.failf(field, "want a name of up to 64 letters, digits, dashes and dots, not %q", text)
	}
	if strings.Contains(string(text), "{credential}") {
		b.failf(field, "appears in logs, so it must not hold the credential")
	}
}

func (rt *router) route(r *http.Request) (result Route) {
	if rt.base != nil {
		result = rt.base(r)
	}
	if len(result.Limits) == 0 {
		result.Limits = rt.always
	} else if len(rt.always) > 0 {
		result.Limits = slices.Concat(result.Limits, rt.always)
	}
	var match urlpath.Match
	if found, ok := rt.routes.Find(cmp.Or(r.Method, http.MethodGet), urlpath.Of(r.URL), &match); ok {
		found.addTo(&result, &request{Request: r, match: match})
	}
	return result
}

func (r *route) addTo(result *Route, req *request) {
	if r.quota != nil {
		result.Quota, _ = r.quota.fill(req)
		if !r.quotaIsEndpoint {
			result.Quota = cmp.Or(label(result.Quota), "other")
		}
		result.Endpoint = "" // no reply is to correct it
	}
	req.quota = result.Quota
	if r.key != nil {
		result.QuotaKey, _ = r.key.fill(req)
	}
	if cost, ok := r.cost.number(req); ok {
		result.Cost = int(min(math.Ceil(cost), math.MaxInt32))
	}
	result.Idempotent = result.Idempotent || r.idempotent

	result.Limits = slices.Clip(result.Limits) // it may be shared
	for _, d := range r.draws {
		if key, complete := d.key.fill(req); complete && !slices.Contains(result.Limits, Draw{d.name, key}) {
			result.Limits = append(result.Limits, Draw{d.name, key})
		}
	}
}
