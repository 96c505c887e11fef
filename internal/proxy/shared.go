package proxy

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/proxyconfig"
)

// shared is what all upstreams use: the cache and the store.
type shared struct {
	options []throttle.Option
	redis   redis.UniversalClient // or nil
}

func newShared(config *proxyconfig.Config) (s *shared, err error) {
	s = new(shared)
	if config.Cache != nil {
		cache, err := config.Cache.Open()
		if err != nil {
			return nil, fmt.Errorf("cache: %w", err)
		}
		s.options = append(s.options, throttle.WithCache(cache))
	}
	if config.Redis != nil {
		if s.redis, err = config.Redis.Client(); err != nil {
			return nil, fmt.Errorf("redis: %w", err)
		}
		s.options = append(s.options, throttle.WithStore(config.Redis.Store(s.redis)))
	}
	return s, nil
}

// close may be called more than once.
func (s *shared) close() {
	if s.redis != nil {
		_ = s.redis.Close()
	}
}
