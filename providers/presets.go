package providers

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/throttle/throttle/internal/urlpath"
)

// Limits that have a name but no figure, which replies or the user give.
const (
	reportedCalls = "unlimited per-call"
	reportedCost  = "unlimited"
)

// preset is a built-in spec.
type preset struct {
	Spec
	// code, if set, gives the Scope, Route and Judge that the spec adds to.
	code func() API
}

// presets lists them in the order in which they are tried on a host.
func presets() []preset {
	all := []preset{githubPreset, stripePreset, openAIPreset, anthropicPreset, discordPreset, slackPreset}
	for _, spec := range catalog {
		spec.StoreName = genericPreset.Name // under which their hosts' spending is stored
		all = append(all, preset{Spec: spec})
	}
	return append(all, genericPreset)
}

func (p preset) api() API {
	api, err := p.build(p.code)
	if err != nil {
		panic(err) // a mistake in this package, which any test of Auto finds
	}
	return api
}

// ByName returns the preset of a name such as "shopify", "generic" or "auto", in
// any case and with or without dashes. [Presets] lists them.
func ByName(name string) (Provider, bool) {
	if sameName(name, "auto") {
		return Auto(), true
	}
	p, ok := findPreset(name)
	if !ok {
		return nil, false
	}
	return p.api(), true
}

// Presets returns a copy of every preset's spec, with "generic" last. The first
// of a spec's hosts is its main one. A preset that is partly written in Go, such
// as GitHub's, extends itself, so that its spec still gives the whole preset.
func Presets() []Spec {
	var specs []Spec
	for _, p := range presets() {
		if p.code != nil {
			p.Extends = p.Name
		}
		var spec Spec
		text, _ := json.Marshal(p.Spec) // plain data always encodes, and decodes again
		_ = json.Unmarshal(text, &spec)
		specs = append(specs, spec)
	}
	return specs
}

func findPreset(name string) (preset, bool) {
	all := presets()
	if i := slices.IndexFunc(all, func(p preset) bool { return sameName(p.Name, name) }); i >= 0 {
		return all[i], true
	}
	return preset{}, false
}

func presetNames() string {
	var names []string
	for _, p := range presets() {
		names = append(names, p.Name)
	}
	return strings.Join(names, ", ")
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

func sameName(a, b string) bool {
	return strings.EqualFold(separators.Replace(a), separators.Replace(b))
}

// under returns a pattern for each of the names, which spaces separate.
func under(prefix, names, suffix string) (patterns []string) {
	for name := range strings.FieldsSeq(names) {
		patterns = append(patterns, prefix+name+suffix)
	}
	return patterns
}

// matcherOf returns a matcher whose values are the patterns themselves.
func matcherOf(patterns ...string) *urlpath.Matcher[urlpath.Pattern] {
	m := new(urlpath.Matcher[urlpath.Pattern])
	for _, text := range patterns {
		p := urlpath.MustParse(text)
		m.Add(p, p)
	}
	return m
}
