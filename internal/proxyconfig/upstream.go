package proxyconfig

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// Upstream is one API that the proxy serves, under /NAME.
type Upstream struct {
	URL URL `yaml:"url"`
	// Listen, if set, serves this upstream alone, without a prefix.
	Listen  Address   `yaml:"listen"`
	Limits  Limits    `yaml:"limits"`
	MaxWait *Duration `yaml:"max_wait"`
	// A transport keeps Provider and Fixed for life.
	Provider Provider `yaml:"provider"`
	Fixed    `yaml:",inline"`

	// API is what Provider names, or what the host picks.
	API providers.API `yaml:"-"`
	// Preset names the preset that API is or extends.
	Preset string `yaml:"-"`
	// InFile and DefaultURL say what the file left to the presets.
	InFile, DefaultURL bool `yaml:"-"`
}

// Fixed holds the options of a transport that cannot be changed.
type Fixed struct {
	GlobalLimits Limits  `yaml:"global_limits"`
	MaxQueue     *int    `yaml:"max_queue"`
	MaxAttempts  *int    `yaml:"max_attempts"`
	Headroom     float64 `yaml:"headroom"`
	KeepForHigh  float64 `yaml:"keep_for_high"`
	Spread       bool    `yaml:"spread"`
}

// Provider is a preset's name, or a spec in place.
type Provider struct {
	Name string
	Spec *providers.Spec
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (p *Provider) UnmarshalYAML(n *yaml.Node) error {
	switch n.Kind {
	case yaml.ScalarNode:
		return n.Decode(&p.Name)
	case yaml.MappingNode:
		return n.Decode(&p.Spec)
	}
	return errors.New("want a preset's name or a spec")
}

// Names returns the names of the upstreams, sorted.
func (c *Config) Names() []string { return slices.Sorted(maps.Keys(c.Upstreams)) }

// Options returns the options of the upstream's transport.
func (u *Upstream) Options() []throttle.Option { return slices.Collect(maps.Values(u.options())) }

// options returns them by their keys in the file.
func (u *Upstream) options() map[string]throttle.Option {
	options := map[string]throttle.Option{
		"limits":        throttle.WithLimits(u.Limits...),
		"global_limits": throttle.WithGlobalLimits(u.GlobalLimits...),
		"headroom":      throttle.WithHeadroom(u.Headroom),
		"keep_for_high": throttle.WithKeepForHigh(u.KeepForHigh),
	}
	if u.MaxQueue != nil {
		options["max_queue"] = throttle.WithMaxQueue(*u.MaxQueue)
	}
	if u.MaxAttempts != nil {
		options["max_attempts"] = throttle.WithMaxAttempts(*u.MaxAttempts)
	}
	if u.Spread {
		options["spread"] = throttle.WithSpread()
	}
	return options
}

// MainHost returns the host at which a preset is served by default. It is empty if
// each customer has a host of their own.
func MainHost(hosts []string) string {
	if len(hosts) == 0 || strings.HasPrefix(hosts[0], ".") {
		return ""
	}
	return hosts[0]
}

func (c *Config) resolveUpstreams(doc *document) {
	if c.Upstreams == nil {
		c.Upstreams = map[string]*Upstream{}
	}
	for name, u := range c.Upstreams {
		if u == nil {
			u = new(Upstream)
			c.Upstreams[name] = u
		}
		u.InFile = true
	}
	for _, spec := range providers.Presets() {
		if c.Presets && c.Upstreams[spec.Name] == nil && MainHost(spec.Hosts) != "" {
			c.Upstreams[spec.Name] = new(Upstream)
		}
	}
	if len(c.Upstreams) == 0 {
		doc.failf("presets", "is false, and there are no upstreams")
	}
	auto := providers.Auto().APIs()
	for _, name := range c.Names() {
		u := c.Upstreams[name]
		u.resolve(doc, name, auto)
		c.Warnings = slices.Concat(c.Warnings, u.presetWarnings(doc, name, auto), u.tokenWarnings(doc, name))
		if c.Redis != nil && u.URL.URL != nil {
			u.nameGlobalLimits()
		}
	}
}

var upstreamName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func (u *Upstream) resolve(doc *document, name string, auto []providers.API) {
	key := "upstreams." + name
	if !upstreamName.MatchString(name) {
		doc.failf(key, "want a name of up to 64 letters, digits, dashes, dots and underscores")
		return
	}
	if err := u.pickAPI(name, auto); err != nil {
		if mistake, ok := errors.AsType[*providers.SpecError](err); ok {
			doc.check(key+".provider."+mistake.Field, mistake.Err)
		} else {
			doc.check(key+".provider", err)
		}
		return
	}
	if u.URL.URL == nil {
		host := MainHost(u.API.Hosts)
		if host == "" {
			doc.failf(key, "needs a url")
			return
		}
		u.URL.URL, u.DefaultURL = &url.URL{Scheme: "https", Host: host}, true
	}
	if !u.InFile {
		return
	}
	// The library knows best what it takes. One option at a time tells which line is wrong.
	quiet := throttle.WithLogger(slog.New(slog.DiscardHandler))
	if _, err := throttle.New(u.API, quiet); err != nil {
		doc.check(key+".provider", err)
		return
	}
	for field, option := range u.options() {
		_, err := throttle.New(u.API, quiet, option)
		doc.check(key+"."+field, err)
	}
}

// pickAPI goes by the provider, or else by the URL's host, or without a URL by the upstream's name.
func (u *Upstream) pickAPI(name string, auto []providers.API) error {
	if spec := u.Provider.Spec; spec != nil {
		if spec.Name == "" && spec.Extends == "" {
			spec.Name = name
		}
		provider, err := spec.Provider()
		if err != nil {
			return err
		}
		u.API = provider.APIs()[0]
		if base, ok := providers.ByName(spec.Extends); ok {
			u.Preset = base.APIs()[0].Name
		}
		return nil
	}

	u.API = auto[len(auto)-1]
	provider, known := providers.ByName(u.Provider.Name)
	switch {
	case !known && u.Provider.Name != "":
		return fmt.Errorf(`no preset is named %+.100q: see "throttle providers"`, u.Provider.Name)
	case known && len(provider.APIs()) == 1: // not "auto"
		u.API = provider.APIs()[0]
	default:
		if i := slices.IndexFunc(auto, func(api providers.API) bool { return u.picks(api, name) }); i >= 0 {
			u.API = auto[i]
		}
	}
	u.Preset = u.API.Name
	return nil
}

// presetWarnings finds an upstream that has a preset's name, but lost the preset when it
// was given the URL of a gateway or an enterprise server.
func (u *Upstream) presetWarnings(doc *document, name string, auto []providers.API) []string {
	fallback := auto[len(auto)-1].Name
	isPreset := slices.ContainsFunc(providers.Presets(), func(spec providers.Spec) bool { return spec.Name == name })
	if !isPreset || name == fallback || u.Provider != (Provider{}) || u.Preset != fallback {
		return nil
	}
	return []string{fmt.Sprintf("%s: upstreams.%s: no preset has the URL's host; add 'provider: %s' for that preset, or 'provider: %s' for none",
		doc.path, name, name, fallback)}
}

func (u *Upstream) picks(api providers.API, name string) bool {
	if u.URL.URL == nil {
		return api.Name == name
	}
	host := strings.TrimSuffix(u.URL.Hostname(), ".")
	return slices.ContainsFunc(api.Hosts, func(h string) bool {
		return h == host || strings.HasPrefix(h, ".") && strings.HasSuffix(host, h)
	})
}
