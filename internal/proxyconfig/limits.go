package proxyconfig

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/quota"
)

// Limits is one limit or a list of them, as quota.ParseLimit reads them.
type Limits []quota.Limit

// UnmarshalYAML also takes a mapping of names to limits, which is how YAML reads
// "search: 30/m" without quotes.
func (l *Limits) UnmarshalYAML(n *yaml.Node) error {
	switch n = dealias(n); n.Kind {
	case yaml.SequenceNode:
		for _, element := range n.Content {
			if err := l.UnmarshalYAML(element); err != nil {
				return err
			}
		}
	case yaml.MappingNode:
		for name, value := range pairs(n) {
			limit, err := quota.ParseLimit(value.Value)
			if err != nil {
				return err
			}
			*l = append(*l, limit.Named(name.Value))
		}
	default:
		limit, err := quota.ParseLimit(n.Value)
		if err != nil {
			return err
		}
		*l = append(*l, limit)
	}
	return nil
}

// namedLimit checks the value in a mapping of names to limits, so that a mistake has its own line.
type namedLimit struct{}

func (*namedLimit) UnmarshalText(text []byte) error {
	_, err := quota.ParseLimit(string(text))
	return err
}

// says reports whether a limit without a name is written with one of the words.
func says(l quota.Limit, words ...string) bool {
	return slices.ContainsFunc(strings.Fields(l.String()), func(word string) bool { return slices.Contains(words, word) })
}

// nameGlobalLimits names those without a name after the host. Redis knows a global limit
// only by its name, algorithm and period, so unrelated APIs would spend each other's.
func (u *Upstream) nameGlobalLimits() {
	for i, l := range u.GlobalLimits {
		if l.Name() == "" && !says(l, "unlimited") { // which spends nothing, and whose name picks a quota
			u.GlobalLimits[i] = l.Named(fmt.Sprintf("global-%d@%s", i+1, u.URL.Host))
		}
	}
}

// tokenWarnings finds limits such as "500/m" for an LLM's API, which most people mean for calls.
func (u *Upstream) tokenWarnings(doc *document, name string) (warnings []string) {
	if !slices.ContainsFunc(u.API.Limits, func(l quota.Limit) bool { return strings.HasSuffix(l.Name(), "tokens") }) {
		return nil
	}
	for _, l := range slices.Concat(u.Limits, u.GlobalLimits) {
		if l.Name() == "" && !says(l, "per-call", "concurrent", "unlimited") {
			warnings = append(warnings, fmt.Sprintf("%s: upstreams.%s: the limit %v counts tokens; for calls write '%v', or for tokens give it a name",
				doc.path, name, l, l.PerCall()))
		}
	}
	return warnings
}
