package providers

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/throttle/throttle/quota"
)

// Provider checks the spec and returns the [API] that it describes, which later
// changes to the spec do not affect. The error is a [*SpecError].
func (s Spec) Provider() (Provider, error) {
	api, err := s.build(nil)
	if err != nil {
		return nil, err
	}
	return api, nil
}

// build makes the API. A preset may pass functions for what its spec cannot say.
func (s Spec) build(code func() API) (API, error) {
	b := builder{name: cmp.Or(s.Name, s.Extends)}
	api := b.base(s, code)
	if s.Name != "" && s.Name != api.Name {
		api.Name, api.StoreName = s.Name, ""
	}
	api.StoreName = cmp.Or(s.StoreName, api.StoreName)
	api.NoQuotaHeaders = api.NoQuotaHeaders || s.NoQuotaHeaders
	api.FreeNotModified = api.FreeNotModified || s.FreeNotModified
	if len(s.PageSizes) > 0 {
		api.PageSizes = b.pageSizes(s.PageSizes)
	}
	if len(s.Hosts) > 0 {
		api.Hosts = b.hosts(s.Hosts)
	}

	inherited := api.Limits
	api.Limits = b.limits(inherited, s.Limits)
	if code != nil {
		inherited = api.Limits // the code's Route says where they apply
	}
	api.Scope = b.scope(s.Scope, api.Scope)
	api.Partial = api.Partial || api.Route == nil && len(s.Routes) > 0
	api.Route = b.router(s.Routes, &api, inherited)
	api.Judge = b.judge(s.Rules, s.Readings, &api)
	return api, b.err
}

// builder turns a spec into functions. It keeps the first mistake and goes on, so
// that its methods need not return errors.
type builder struct {
	name string
	err  error
}

// check notes err, if any, as a mistake in the field.
func (b *builder) check(field string, err error) {
	if err != nil && b.err == nil {
		b.err = &SpecError{Spec: b.name, Field: field, Err: err}
	}
}

func (b *builder) failf(field, format string, args ...any) {
	b.check(field, fmt.Errorf(format, args...))
}

func element(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

// base returns the API that the spec adds to.
func (b *builder) base(s Spec, code func() API) API {
	switch {
	case code != nil:
		return code()
	case s.Extends != "":
		if p, ok := findPreset(s.Extends); ok {
			return p.api()
		}
		b.failf("extends", "no preset is named %q: want one of %s", s.Extends, presetNames())
	case s.Name == "":
		b.failf("name", "is missing")
	}
	return API{Scope: DefaultScope, Judge: DefaultJudge}
}

func (b *builder) pageSizes(given []int) []int {
	for i, size := range given {
		if size < 1 {
			b.failf(element("page_sizes", i), "%d is less than 1", size)
		}
	}
	return slices.Clone(given)
}

func (b *builder) hosts(given []string) []string {
	hosts := make([]string, len(given))
	for i, host := range given {
		hosts[i] = strings.ToLower(strings.TrimSpace(host))
		if strings.HasPrefix(hosts[i], "*.") {
			hosts[i] = hosts[i][1:]
		}
		hasPort := strings.Count(host, ":") == 1 // an IPv6 address has more
		if hosts[i] == "" || hasPort || strings.ContainsAny(hosts[i], "/*@[, ") {
			b.failf(element("hosts", i), `want a host without a scheme or a port, such as "api.example.com" or ".example.com"`)
		}
	}
	return hosts
}

// limits returns the inherited limits, with the given ones added or in their place.
func (b *builder) limits(inherited []quota.Limit, given map[string]string) []quota.Limit {
	limits := slices.Clone(inherited)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		limit, err := quota.ParseLimit(given[name])
		switch {
		case name == "" || label(name) != name:
			err = errors.New("want a name of up to 64 letters, digits, dashes and dots")
		case limit.Name() != "" && limit.Name() != name:
			err = fmt.Errorf("has a second name, %q", limit.Name())
		}
		if other := misspelt(inherited, name); other != "" {
			err = fmt.Errorf("the preset spells it %q", other)
		}
		b.check("limits."+name, err)

		limit = limit.Named(name)
		i := indexOfLimit(limits, name)
		if i < 0 {
			limits = append(limits, limit)
			continue
		}
		if countsCalls := limits[i] == limits[i].PerCall(); countsCalls {
			limit = limit.PerCall() // as under throttle.WithLimits
		}
		limits[i] = limit
	}
	return limits
}

// misspelt returns the name of the limit that name is another spelling of, or "".
func misspelt(limits []quota.Limit, name string) string {
	i := slices.IndexFunc(limits, func(l quota.Limit) bool { return sameName(l.Name(), name) })
	if i < 0 || indexOfLimit(limits, name) >= 0 {
		return ""
	}
	return limits[i].Name()
}

func indexOfLimit(limits []quota.Limit, name string) int {
	return slices.IndexFunc(limits, func(l quota.Limit) bool { return l.Name() == name })
}

func (b *builder) scope(text Template, base func(*http.Request) Scope) func(*http.Request) Scope {
	if text == "" {
		return base
	}
	owner := b.keyTemplate("scope", text, nil)
	return func(r *http.Request) Scope {
		s := base(r)
		if name, complete := owner.fill(&request{Request: r}); complete {
			s.Credential, s.Account = name, ""
		}
		return s
	}
}
