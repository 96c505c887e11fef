package redisstore

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Option configures a [Store]. A bad one is reported by the constructor that
// is given the store.
type Option interface{ apply(*config) }

type optionFunc func(*config)

func (f optionFunc) apply(c *config) { f(c) }

// WithPrefix sets the start of every key. The default is "throttle:". Processes
// share quota only if their prefixes are equal. A prefix has 1 to 256 bytes and
// no braces, which would decide the keys' shard on a cluster.
func WithPrefix(prefix string) Option {
	return optionFunc(func(c *config) { c.prefix = prefix })
}

// WithTimeout sets how long the server may take to answer, connecting included,
// before it counts as down. The default is 250 ms.
func WithTimeout(d time.Duration) Option {
	return optionFunc(func(c *config) { c.timeout = d })
}

// WithReplicas says that n processes share the quota, so that each keeps to 1/n
// of every limit while the server is down. By default each keeps to the whole.
func WithReplicas(n int) Option {
	return optionFunc(func(c *config) { c.replicas = n })
}

// WithFailClosed makes calls fail with throttle.ErrStoreDown while the server is
// down. By default they go on under each process's own limits.
func WithFailClosed() Option {
	return optionFunc(func(c *config) { c.failClosed = true })
}

const maxPrefix = 256

type config struct {
	prefix     string
	timeout    time.Duration
	replicas   int
	failClosed bool
	holdLife   time.Duration // how long a dead process keeps its slots
}

func newConfig(opts []Option) (config, error) {
	c := config{prefix: "throttle:", timeout: 250 * time.Millisecond, replicas: 1, holdLife: 6 * time.Second}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil")
		}
		opt.apply(&c)
	}
	switch {
	case c.prefix == "" || len(c.prefix) > maxPrefix:
		return c, fmt.Errorf("WithPrefix: %d bytes is not between 1 and %d", len(c.prefix), maxPrefix)
	case strings.ContainsAny(c.prefix, "{}"):
		return c, fmt.Errorf("WithPrefix: %q contains a brace", c.prefix)
	case c.timeout <= 0:
		return c, fmt.Errorf("WithTimeout: %v is not positive", c.timeout)
	case c.replicas < 1:
		return c, fmt.Errorf("WithReplicas: %d is less than 1", c.replicas)
	case c.replicas > 1 && c.failClosed:
		return c, errors.New("WithReplicas is for failing open, and cannot go with WithFailClosed")
	}
	return c, nil
}
