package throttle

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
)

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
