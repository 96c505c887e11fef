package proxyconfig

import "slices"

// Variable is the environment variable in which an API's clients look for its base URL.
type Variable struct {
	Name, Preset string
	path         string // that clients expect the base URL to end in
}

// Variables lists those that are known.
var Variables = []Variable{
	{"OPENAI_BASE_URL", "openai", "/v1"},
	{"ANTHROPIC_BASE_URL", "anthropic", ""},
	{"GITHUB_API_URL", "github", ""},
}

// VariableOf returns the variable of an upstream's clients, if it is known.
func VariableOf(u *Upstream) (Variable, bool) {
	if i := slices.IndexFunc(Variables, func(v Variable) bool { return v.Preset == u.Preset }); i >= 0 {
		return Variables[i], true
	}
	return Variable{}, false
}

// Suffix returns what follows the upstream's name in the variable's value. A URL that
// has a path is taken to be the whole base URL already.
func (v Variable) Suffix(u *Upstream) string {
	if u.URL.Path != "" {
		return ""
	}
	return v.path
}
