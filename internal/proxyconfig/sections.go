package proxyconfig

import (
	"crypto/tls"
	"errors"
	"net/url"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/quota/redisstore"
)

// TLS names the PEM files with which the proxy's ports speak HTTPS.
type TLS struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`

	Certificate tls.Certificate `yaml:"-"`
}

func (t *TLS) resolve(doc *document) {
	if t.Cert == "" || t.Key == "" {
		doc.failf("tls", "needs both cert and key")
		return
	}
	var err error
	t.Certificate, err = tls.LoadX509KeyPair(doc.beside(t.Cert), doc.beside(t.Key))
	doc.check("tls", err)
}

// Cache is the ETag cache that all upstreams share: in Dir, or else in memory.
type Cache struct {
	Dir  string `yaml:"dir"`
	Size Size   `yaml:"size"`
}

func (c *Cache) resolve(doc *document) {
	if c.Size <= 0 {
		doc.failf("cache.size", "want a size such as 64MiB")
	}
	if c.Dir != "" {
		c.Dir = doc.beside(c.Dir)
	}
}

// Open makes the cache, and its directory if need be.
func (c *Cache) Open() (*etag.Cache, error) {
	if c.Dir == "" {
		return etag.Memory(int64(c.Size)), nil
	}
	return etag.Dir(c.Dir, int64(c.Size))
}

// Redis is the server through which several proxies keep to one quota.
type Redis struct {
	URL        string   `yaml:"url"`
	Cluster    bool     `yaml:"cluster"`
	Prefix     string   `yaml:"prefix"`
	Timeout    Duration `yaml:"timeout"`
	Replicas   int      `yaml:"replicas"`
	FailClosed bool     `yaml:"fail_closed"`
}

// passwordVariable keeps Redis's password out of the file.
const passwordVariable = "THROTTLE_REDIS_PASSWORD"

func (r *Redis) resolve(doc *document) {
	client, err := r.Client()
	if err != nil {
		doc.check("redis.url", err)
		return
	}
	defer func() { _ = client.Close() }()
	for key, option := range r.options() {
		doc.check("redis."+key, redisstore.New(client, option).Validate())
	}
}

// Client returns a client that has not connected yet.
func (r *Redis) Client() (redis.UniversalClient, error) {
	// An error of url.Parse would repeat the password.
	if u, err := url.Parse(r.URL); err != nil || u.Scheme != "redis" && u.Scheme != "rediss" && u.Scheme != "unix" {
		return nil, errors.New("want a URL such as redis://localhost:6379")
	}
	password, hasPassword := os.LookupEnv(passwordVariable)
	if r.Cluster {
		options, err := redis.ParseClusterURL(r.URL)
		if err != nil {
			return nil, err
		}
		if hasPassword {
			options.Password = password
		}
		return redis.NewClusterClient(options), nil
	}
	options, err := redis.ParseURL(r.URL)
	if err != nil {
		return nil, err
	}
	if hasPassword {
		options.Password = password
	}
	return redis.NewClient(options), nil
}

// Store returns the store that uses client.
func (r *Redis) Store(client redis.UniversalClient) *redisstore.Store {
	var options []redisstore.Option
	for _, option := range r.options() {
		options = append(options, option)
	}
	return redisstore.New(client, options...)
}

// options returns the store's options by their keys in the file.
func (r *Redis) options() map[string]redisstore.Option {
	options := map[string]redisstore.Option{}
	if r.Prefix != "" {
		options["prefix"] = redisstore.WithPrefix(r.Prefix)
	}
	if r.Timeout != 0 {
		options["timeout"] = redisstore.WithTimeout(time.Duration(r.Timeout))
	}
	if r.Replicas != 0 {
		options["replicas"] = redisstore.WithReplicas(r.Replicas)
	}
	if r.FailClosed {
		options["fail_closed"] = redisstore.WithFailClosed()
	}
	return options
}
