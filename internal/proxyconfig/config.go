// Package proxyconfig reads and checks the configuration of the throttle command.
//
// The file is a stored format: testdata/version1.yaml must keep its meaning.
package proxyconfig

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

const (
	// version is the newest format that this release reads.
	version = 1
	// maxFileSize keeps a wrong path, such as a device's, from filling the memory.
	maxFileSize = 1 << 20
)

// DefaultAdmin is where the admin listener goes if the file names no place.
var DefaultAdmin = Address{Network: "tcp", Addr: "127.0.0.1:8788"}

// Config is a checked configuration, with its defaults filled in.
type Config struct {
	Version int     `yaml:"version"`
	Listen  Address `yaml:"listen"`
	// Admin is zero unless it was chosen. AdminHosts are the names, besides
	// localhost, by which it may be reached.
	Admin      Address  `yaml:"admin"`
	AdminHosts []string `yaml:"admin_hosts"`
	TLS        *TLS     `yaml:"tls"`

	// Presets adds an upstream for each preset that has a main host.
	Presets   bool                 `yaml:"presets"`
	Upstreams map[string]*Upstream `yaml:"upstreams"`

	Cache  *Cache `yaml:"cache"`
	Redis  *Redis `yaml:"redis"`
	Bounds Bounds `yaml:"bounds"`

	// Warnings tell of what is valid, but probably not what was meant.
	Warnings []string `yaml:"-"`
}

// Bounds are the limits on what callers can make the proxy hold.
type Bounds struct {
	// RetryBody is the largest body that is kept, and so can be retried. A larger
	// one is streamed once, up to MaxBody.
	RetryBody Size `yaml:"retry_body"`
	MaxBody   Size `yaml:"max_body"`
	// MaxBuffered bounds the bodies that are kept, in all.
	MaxBuffered Size `yaml:"max_buffered"`
	// MaxCalls bounds the calls that wait or are in flight, in all.
	MaxCalls int `yaml:"max_calls"`
	// MaxScopes bounds the credentials in use with one upstream.
	MaxScopes int `yaml:"max_scopes"`
	// ClientTimeout is how long a caller may take over each piece of a body.
	ClientTimeout Duration `yaml:"client_timeout"`
	// DrainTimeout is how long a shutdown may take.
	DrainTimeout Duration `yaml:"drain_timeout"`
}

func defaults() *Config {
	return &Config{
		Version: version,
		Listen:  Address{Network: "tcp", Addr: "127.0.0.1:8787"},
		Presets: true,
		Bounds: Bounds{
			RetryBody: 32 << 20, MaxBody: 1 << 30, MaxBuffered: 256 << 20,
			MaxCalls: 20_000, MaxScopes: 10_000,
			ClientTimeout: Duration(30 * time.Second), DrainTimeout: Duration(30 * time.Second),
		},
	}
}

// Load reads a file of YAML or JSON. With an empty path it returns the defaults.
func Load(path string) (*Config, error) {
	if path == "" {
		return Parse("", nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s: the file is larger than %v", path, Size(maxFileSize))
	}
	if len(bytes.Trim(text, "\uFEFF \t\r\n")) == 0 { // a save that failed must not lift every limit
		return nil, fmt.Errorf("%s: the file is empty", path)
	}
	return Parse(path, text)
}

// Parse reads the text of the file at path, beside which relative paths are found.
// The error has a line for each mistake, which names the file, the line and the key.
func Parse(path string, text []byte) (*Config, error) {
	c, doc := defaults(), &document{path: path, lines: map[string]int{}}
	if doc.decode(text, c); doc.err() == nil {
		c.resolve(doc)
	}
	if err := doc.err(); err != nil {
		return nil, err
	}
	return c, nil
}

// resolve checks what no single value shows, and fills in what follows from others.
func (c *Config) resolve(doc *document) {
	if c.Listen.Off() {
		doc.failf("listen", "cannot be off")
	}
	c.Bounds.resolve(doc)
	if c.TLS != nil {
		c.TLS.resolve(doc)
	}
	if c.Cache != nil {
		c.Cache.resolve(doc)
	}
	if c.Redis != nil {
		c.Redis.resolve(doc)
	}
	c.resolveUpstreams(doc)

	taken := map[Address]string{}
	claim := func(key string, a *Address) {
		if a.Network == "unix" {
			a.Addr = doc.beside(a.Addr)
		}
		if other, ok := taken[*a]; ok && a.Fixed() {
			doc.failf(key, "%v is also the address of %s", a, other)
		}
		taken[*a] = key
	}
	claim("listen", &c.Listen)
	claim("admin", &c.Admin)
	for _, name := range c.Names() {
		claim("upstreams."+name+".listen", &c.Upstreams[name].Listen)
	}
}

func (b *Bounds) resolve(doc *document) {
	for key, positive := range map[string]bool{
		"max_body": b.MaxBody > 0, "max_buffered": b.MaxBuffered > 0, "max_calls": b.MaxCalls > 0,
		"max_scopes": b.MaxScopes > 0, "client_timeout": b.ClientTimeout > 0,
	} {
		if !positive {
			doc.failf("bounds."+key, "must be more than 0")
		}
	}
	if most := min(b.MaxBody, b.MaxBuffered); b.RetryBody > most {
		if doc.has("bounds.retry_body") {
			doc.failf("bounds.retry_body", "%v is more than max_body (%v) or max_buffered (%v)", b.RetryBody, b.MaxBody, b.MaxBuffered)
		}
		b.RetryBody = most
	}
}

// beside resolves a path that the file names.
func (d *document) beside(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(d.path), path)
}
