package launch

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/throttle/throttle/internal/proxyconfig"
)

// redirects holds, for each variable to be set, what follows the proxy's address in its value.
type redirects map[string]string

// planRedirects picks the upstream for each variable. A variable that is already set
// says where the command's key belongs, perhaps a gateway or an enterprise server. So
// it becomes the upstream's URL, unless the file gives one.
func planRedirects(config *proxyconfig.Config) (redirects, error) {
	plan := redirects{}
	for _, variable := range proxyconfig.Variables {
		name := upstreamFor(config, variable)
		u := config.Upstreams[name]
		if u == nil {
			continue
		}
		suffix := variable.Suffix(u)
		if value := os.Getenv(variable.Name); value != "" && u.DefaultURL {
			if err := u.URL.UnmarshalText([]byte(value)); err != nil {
				return nil, fmt.Errorf("%s: %w", variable.Name, err)
			}
			suffix = ""
		}
		plan[variable.Name] = "/" + name + suffix
		if variable.Preset == "github" {
			plan["GITHUB_GRAPHQL_URL"] = "/" + name + "/graphql"
		}
	}
	return plan, nil
}

// upstreamFor prefers the upstream that is named after the variable's API, and one
// from the file to one that is there by default.
func upstreamFor(config *proxyconfig.Config, variable proxyconfig.Variable) string {
	for _, name := range append([]string{variable.Preset}, config.Names()...) {
		if u := config.Upstreams[name]; u != nil && u.InFile && (name == variable.Preset || u.Preset == variable.Preset) {
			return name
		}
	}
	return variable.Preset
}

// environment returns the command's. Of two entries with one name, the later counts.
func (r redirects) environment(proxyURL string) []string {
	env := append(os.Environ(), "THROTTLE_URL="+proxyURL)
	for name, path := range r {
		env = append(env, name+"="+proxyURL+path)
	}
	// Many clients would send even a call for 127.0.0.1 to the company's proxy.
	if cmp.Or(os.Getenv("http_proxy"), os.Getenv("HTTP_PROXY"), os.Getenv("all_proxy"), os.Getenv("ALL_PROXY")) != "" {
		if direct := cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY")); direct != "*" {
			direct = strings.TrimPrefix(direct+",127.0.0.1", ",")
			env = append(env, "no_proxy="+direct, "NO_PROXY="+direct)
		}
	}
	return env
}
