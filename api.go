package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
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

// limitSet is the limits of one API: the provider's, with the user's applied. It
// never changes; SetLimits makes another.
type limitSet struct {
	named  map[string]*limit.Limit // what routes draw on
	always []*limit.Limit          // the user's other limits

	ignoresCost bool // see providers.API.OptionalCost

	// The shares of learned quotas that are kept for high priority.
	keptByName map[string]float64
	keptOfRest float64
}

// applyLimits gives each API its set for the given limits of the user.
func applyLimits(apis []*api, limits []*limit.Limit, c *config) {
	var added []*limit.Limit
	for _, l := range limits {
		if !slices.ContainsFunc(apis, func(a *api) bool { return a.presets[l.Name] != nil }) {
			added = append(added, l.KeepingForHigh(c.keepForHigh))
		}
	}
	for _, a := range apis {
		set := &limitSet{named: maps.Clone(a.presets), always: added, keptOfRest: c.keepForHigh}
		for _, l := range limits {
			if preset := a.presets[l.Name]; preset != nil {
				own := *l.KeepingForHigh(c.keepForHigh)
				own.PerCall = l.PerCall || preset.PerCall || preset.Slots()
				set.named[l.Name] = &own
			}
		}
		others := slices.Concat(c.global, added)
		set.ignoresCost = a.OptionalCost && (slices.ContainsFunc(others, countsCost) || c.rateGate != nil)
		for _, l := range slices.AppendSeq(others, maps.Values(set.named)) {
			set.noteKept(l)
		}
		a.limits.Store(set)
	}
}

func countsCost(l *limit.Limit) bool {
	return !l.PerCall && !l.Slots() && (l.Algorithm != meter.Unlimited || l.Kept == 0)
}

// noteKept takes in a limit that has no figures, and only says what to keep of a
// learned quota: of the one that it names, or else of all.
func (s *limitSet) noteKept(l *limit.Limit) {
	switch {
	case l.Algorithm != meter.Unlimited || l.Kept == 0:
	case l.Name == "":
		s.keptOfRest = l.Kept
	case s.keptByName == nil:
		s.keptByName = map[string]float64{l.Name: l.Kept}
	default:
		s.keptByName[l.Name] = l.Kept
	}
}

// kept is the share of a learned quota that only high priority may use.
func (s *limitSet) kept(quota string) float64 {
	if s.keptByName == nil {
		return s.keptOfRest
	}
	return cmp.Or(s.keptByName[cmp.Or(quota, defaultName)], s.keptOfRest)
}

// warnOfMisspelt tells of limits that were probably meant to replace a preset's, such
// as "stripe_endpoint" or "StripeEndpoint" for "stripe-endpoint". They are not taken
// for that one, because a store may hold spending under the name as it is.
func warnOfMisspelt(logger *slog.Logger, apis []*api) {
	for _, l := range apis[0].limits.Load().always {
		if a, preset := resembling(l.Name, apis); a != nil {
			cmp.Or(logger, slog.Default()).Warn("throttle: a limit is added beside the provider's, as its name is spelt differently",
				"limit", l.Name, "provider", a.Name, "to_replace_use", preset)
		}
	}
}

// resembling finds a preset's limit whose name differs only in case and separators.
func resembling(name string, apis []*api) (*api, string) {
	separators := strings.NewReplacer("-", "", "_", "", " ", "", ".", "")
	resembles := func(other string) bool { return strings.EqualFold(separators.Replace(name), separators.Replace(other)) }
	for _, a := range apis {
		for _, preset := range a.all {
			if resembles(preset.Name) || resembles(a.Name+preset.Name) {
				return a, preset.Name
			}
		}
	}
	return nil, ""
}
