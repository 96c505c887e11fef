package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/providers"
)

// api is a providers.API with its defaults filled in and the user's limits applied.
type api struct {
	providers.API
	index  int
	named  map[string]*limit.Limit // what routes draw on
	always []*limit.Limit          // the user's other limits
	all    []providers.Draw        // for an API without Route

	ignoresCost bool // see providers.API.OptionalCost

	learning learn.Config
}

// learningConfig adds what the provider knows to what the user wants.
func (a *api) learningConfig(c *config) learn.Config {
	config := c.learning
	config.FirstAlone = !a.NoQuotaHeaders
	config.Trusted = a.Route != nil && !a.Partial
	unknownLimits := a.Partial || a.Route == nil && len(a.Limits) == 0
	config.SlowStart = config.FirstAlone && unknownLimits && len(c.limits)+len(c.global) == 0 && c.rateGate == nil
	return config
}

func newAPIs(given []providers.API, c *config) ([]*api, error) {
	if len(given) == 0 {
		return nil, errors.New("throttle: the provider has no API")
	}
	apis := make([]*api, len(given))
	for i := range given {
		a, err := newAPI(given[i])
		if err != nil {
			return nil, fmt.Errorf("throttle: provider %q: %w", given[i].Name, err)
		}
		a.index, a.learning, apis[i] = i, a.learningConfig(c), a
	}
	for _, l := range c.limits {
		replaced := false
		for _, a := range apis {
			if preset, ok := a.named[l.Name]; ok {
				own := *l
				own.PerCall = l.PerCall || preset.PerCall || preset.Slots()
				a.named[l.Name], replaced = &own, true
			}
		}
		for _, a := range apis {
			if !replaced {
				a.always = append(a.always, l)
			}
		}
		if !replaced {
			warnIfMisspelt(c.logger, l.Name, apis)
		}
	}
	for _, a := range apis {
		a.ignoresCost = a.OptionalCost && (slices.ContainsFunc(slices.Concat(a.always, c.global), countsCost) || c.rateGate != nil)
	}
	return apis, nil
}

func countsCost(l *limit.Limit) bool { return !l.PerCall && !l.Slots() }

// warnIfMisspelt tells of a limit that was probably meant to replace a preset's, such
// as "stripe_endpoint" or "StripeEndpoint" for "stripe-endpoint". It is not taken for
// that one, because a store may hold spending under the name as it is.
func warnIfMisspelt(logger *slog.Logger, name string, apis []*api) {
	separators := strings.NewReplacer("-", "", "_", "", " ", "", ".", "")
	resembles := func(other string) bool { return strings.EqualFold(separators.Replace(name), separators.Replace(other)) }
	for _, a := range apis {
		for _, preset := range a.all {
			if resembles(preset.Name) || resembles(a.Name+preset.Name) {
				cmp.Or(logger, slog.Default()).Warn("throttle: a limit is added beside the provider's, as its name is spelt differently",
					"limit", name, "provider", a.Name, "to_replace_use", preset.Name)
				return
			}
		}
	}
}

func newAPI(given providers.API) (*api, error) {
	if given.Name == "" {
		return nil, errors.New("the API is nil or has no Name")
	}
	presets, err := limit.New(given.Limits, limit.Use{Preset: true, Replies: true})
	if err != nil {
		return nil, err
	}
	a := &api{API: given, named: make(map[string]*limit.Limit, len(presets))}
	for _, l := range presets {
		if l.Name == "" {
			return nil, fmt.Errorf("limit %q has no name", l.Label)
		}
		a.named[l.Name] = l
		a.all = append(a.all, providers.Draw{Name: l.Name})
	}
	if a.Scope == nil {
		a.Scope = providers.DefaultScope
	}
	if a.Judge == nil {
		a.Judge = providers.DefaultJudge
	}
	return a, nil
}

// apiFor picks the first API that serves the request's host, or else the last.
func (t *Transport) apiFor(req *http.Request) *api {
	last := len(t.apis) - 1
	if last == 0 {
		return t.apis[0]
	}
	host := strings.TrimSuffix(strings.ToLower(req.URL.Hostname()), ".")
	for _, a := range t.apis[:last] {
		if slices.ContainsFunc(a.Hosts, func(h string) bool {
			return h == host || strings.HasPrefix(h, ".") && strings.HasSuffix(host, h)
		}) {
			return a
		}
	}
	return t.apis[last]
}
