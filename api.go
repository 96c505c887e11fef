package throttle

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/providers"
)

// api is a providers.API with its defaults filled in and the user's limits applied.
type api struct {
	providers.API
	index   int
	presets map[string]*limit.Limit
	all     []providers.Draw // for an API without Route
	limits  atomic.Pointer[limitSet]

	learning learn.Config
}

// learningConfig adds what the provider knows to what the user wants.
func (a *api) learningConfig(c *config) learn.Config {
	config := c.learning
	config.Keep = func(quota string) float64 { return a.limits.Load().kept(quota) }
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
		a, err := newAPI(given[i], c)
		if err != nil {
			return nil, fmt.Errorf("throttle: provider %q: %w", given[i].Name, err)
		}
		a.index, a.learning, apis[i] = i, a.learningConfig(c), a
	}
	applyLimits(apis, c.limits, c)
	warnOfMisspelt(c.logger, apis)
	return apis, nil
}

func newAPI(given providers.API, c *config) (*api, error) {
	if given.Name == "" {
		return nil, errors.New("the API is nil or has no Name")
	}
	presets, err := limit.New(given.Limits, limit.Use{Preset: true, Replies: true})
	if err != nil {
		return nil, err
	}
	a := &api{API: given, presets: make(map[string]*limit.Limit, len(presets))}
	for _, l := range presets {
		if l.Name == "" {
			return nil, fmt.Errorf("limit %q has no name", l.Label)
		}
		a.presets[l.Name] = l.Leaving(c.learning.Headroom).KeepingForHigh(c.keepForHigh)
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
