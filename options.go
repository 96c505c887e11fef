package throttle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/quota"
)

const (
	defaultMaxQueue = 10_000
	noMaxWait       = -1
)

// Option configures a [Transport]. An invalid one is an error from [New].
type Option interface{ apply(*config) error }

// LimiterOption configures a [Limiter] or a [Transport].
type LimiterOption interface {
	Option
	forLimiter()
}

type option func(*config) error

func (o option) apply(c *config) error { return o(c) }

type limiterOption func(*config) error

func (o limiterOption) apply(c *config) error { return o(c) }
func (limiterOption) forLimiter()             {}

type config struct {
	given, givenGlobal []quota.Limit
	limits, global     []*limit.Limit
	maxQueue           int
	maxWait            time.Duration
	logger             *slog.Logger
	hook               func(context.Context, Event)
	store              quota.Store

	// Set by the front door.
	label   func(owner string) string // what logs and errors call an owner
	patient bool                      // sit out any stall, and silently

	// For a transport only.
	base           http.RoundTripper
	scope          func(*http.Request) string
	maxAttempts    int
	attemptTimeout time.Duration
	requestBuffer  int
	backOff        func() backoff.BackOff
	rateGate       *rateGate
	scopeName      func(*http.Request) string
	keepForHigh    float64
	learning       learn.Config
	cache          *cache
}

func newConfig[O Option](options []O, use limit.Use) (c config, err error) {
	c = config{maxQueue: defaultMaxQueue, maxWait: noMaxWait, requestBuffer: defaultRequestBuffer}
	for i, o := range options {
		if Option(o) == nil {
			return c, fmt.Errorf("throttle: option %d is nil", i+1)
		}
		if err := o.apply(&c); err != nil {
			return c, fmt.Errorf("throttle: %w", err)
		}
	}
	if c.limits, err = limit.New(c.given, use); err != nil {
		return c, fmt.Errorf("throttle: WithLimits: %w", err)
	}
	use.Global = true
	if c.global, err = limit.New(c.givenGlobal, use); err != nil {
		return c, fmt.Errorf("throttle: WithGlobalLimits: %w", err)
	}
	for i, l := range c.global {
		c.global[i] = l.KeepingForHigh(c.keepForHigh)
	}
	return c, nil
}

// errorUnless returns an error with the message, or nil if ok.
func errorUnless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// isNil also sees a nil pointer or function inside an interface.
func isNil(x any) bool {
	v := reflect.ValueOf(x)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}

// WithLimits adds limits that hold for each scope or key. They are exact, and
// nothing that is learned lifts them. One named like a limit of the provider
// replaces it, and applies to the requests that it applied to.
func WithLimits(limits ...quota.Limit) LimiterOption {
	return limiterOption(func(c *config) error {
		c.given = append(c.given, limits...)
		return nil
	})
}

// WithGlobalLimits adds limits that hold across all scopes or keys, which take
// turns under them. All calls then share one lock.
func WithGlobalLimits(limits ...quota.Limit) LimiterOption {
	return limiterOption(func(c *config) error {
		c.givenGlobal = append(c.givenGlobal, limits...)
		return nil
	})
}

// WithMaxQueue bounds the waiters of each scope or key. The default is 10,000;
// with 0, no call waits for a limit. Otherwise a retry is let back in even when
// the queue is full.
func WithMaxQueue(n int) LimiterOption {
	return limiterOption(func(c *config) error {
		c.maxQueue = n
		return errorUnless(n >= 0, "WithMaxQueue: %d is negative", n)
	})
}

// WithMaxWait bounds all of one call's waiting, retries included; with 0, no
// call ever waits. Without it or a deadline, a call waits for as long as its
// queue moves, and only a standstill of more than 65 minutes is refused.
func WithMaxWait(d time.Duration) LimiterOption {
	return limiterOption(func(c *config) error {
		c.maxWait = d
		return errorUnless(d >= 0, "WithMaxWait: %v is negative", d)
	})
}

// WithLogger logs waits, the server's refusals and each change of a lane's state at
// level Info, and each [*Error] at Warn. A wait of a second or more is also logged
// beforehand. Of many lines of one kind, the first ten are written and the rest summed up.
//
// Without a logger, or with nil, the only output is one line on slog.Default for a
// stall of ten seconds or more, or for a limit whose name is a misspelling of a preset's.
func WithLogger(logger *slog.Logger) LimiterOption {
	return limiterOption(func(c *config) error {
		c.logger = logger
		return nil
	})
}

// WithHook calls hook with every [Event], on the goroutine and with the context
// of the call concerned, outside all locks. Several hooks run in the order given.
// A hook's panic reaches the caller, after the call has given back what it held.
func WithHook(hook func(context.Context, Event)) LimiterOption {
	return limiterOption(func(c *config) error {
		if earlier := c.hook; earlier != nil {
			c.hook = func(ctx context.Context, ev Event) { earlier(ctx, ev); hook(ctx, ev) }
		} else {
			c.hook = hook
		}
		return errorUnless(hook != nil, "WithHook: the hook is nil")
	})
}

// WithStore shares limits, pauses and reported quotas with every process that
// uses the same store. See package redisstore.
func WithStore(store quota.Store) LimiterOption {
	return limiterOption(func(c *config) error {
		if isNil(store) {
			return errors.New("WithStore: the store is nil")
		}
		c.store, c.learning.Coordinated = store, true
		if err := store.Validate(); err != nil {
			return fmt.Errorf("WithStore: %w", err)
		}
		return nil
	})
}

// WithBase sets what sends the requests. The default is http.DefaultTransport.
func WithBase(base http.RoundTripper) Option {
	return option(func(c *config) error {
		c.base = base
		return errorUnless(!isNil(base), "WithBase: the RoundTripper is nil")
	})
}

// WithScope says whose quota a request spends, in place of its host and
// credential: requests with equal results share limits. Use it for tokens that
// rotate, or that are added beneath the transport. Only a hash of a result is kept.
func WithScope(scope func(*http.Request) string) Option {
	return option(func(c *config) error {
		c.scope = scope
		return errorUnless(scope != nil, "WithScope: the function is nil")
	})
}

// WithScopeName gives scopes names that people can read, in place of the hash in
// snapshots, logs, events and errors. It does not change whose quota a request
// spends. A scope keeps the name of its first request, cut to 128 bytes; with an
// empty one it keeps the hash. The name must hold no secret.
func WithScopeName(name func(*http.Request) string) Option {
	return option(func(c *config) error {
		c.scopeName = name
		return errorUnless(name != nil, "WithScopeName: the function is nil")
	})
}

// WithMaxAttempts bounds the requests sent for one call. The default is 8, of
// which at most 4 may be failures; but where the quota has served before, or a
// reply names a reset, a refused call goes on for up to 65 minutes. A number that
// is given is exact. With 1 the transport paces and learns, but never retries.
func WithMaxAttempts(n int) Option {
	return option(func(c *config) error {
		c.maxAttempts = n
		return errorUnless(n >= 1, "WithMaxAttempts: %d is less than 1", n)
	})
}

// WithAttemptTimeout bounds each attempt, from its grant to the end of the
// reply's body. Unlike http.Client.Timeout, it does not count waiting. The
// default, 0, is no bound.
func WithAttemptTimeout(d time.Duration) Option {
	return option(func(c *config) error {
		c.attemptTimeout = d
		return errorUnless(d >= 0, "WithAttemptTimeout: %v is negative", d)
	})
}

// WithRequestBuffer sets how many bytes of a request's body are kept in memory, so
// that it can be sent again although the request has no GetBody. A larger body is
// streamed once and not retried. The default is 256 KiB, and the most is 1 GiB. The
// bound is for each call, and a call holds its copy while it waits.
func WithRequestBuffer(size int) Option {
	return option(func(c *config) error {
		c.requestBuffer = size
		return errorUnless(size >= 0 && size <= maxRequestBuffer, "WithRequestBuffer: %d is not between 0 and 1 GiB", size)
	})
}

// WithBackOff sets the delays after failures, and after refusals that name no
// time. It is called once for each call that is retried. backoff.Stop ends the
// retries. The default for failures is EqualJitter(500*time.Millisecond, 30*time.Second).
func WithBackOff(newBackOff func() backoff.BackOff) Option {
	return option(func(c *config) error {
		c.backOff = newBackOff
		return errorUnless(newBackOff != nil, "WithBackOff: the function is nil")
	})
}

// WithRateLimiter makes each attempt also wait for a token from a limiter that
// the program already has. Calls wait for it in the queue, as for a global limit,
// but for one that has reserved its token; all of them then share one lock.
func WithRateLimiter(l *rate.Limiter) Option {
	return option(func(c *config) error {
		c.rateGate = &rateGate{limiter: l}
		return errorUnless(l != nil, "WithRateLimiter: the limiter is nil")
	})
}

// WithSpread spaces calls so that a quota that replies report lasts until its
// reset, rather than being used as fast as calls come. To space a limit of your
// own, make it a token bucket with a burst of 1. Conditional requests are
// not spaced while they get 304s that the API does not charge.
func WithSpread() Option {
	return option(func(c *config) error {
		c.learning.Spread = true
		return nil
	})
}

// WithHeadroom leaves a share, from 0 to below 1, of each quota that replies
// report to other programs: calls wait while no more than that remains. The rates
// of the provider's limits are lowered by the same share; the program's own are not.
func WithHeadroom(share float64) Option {
	return option(func(c *config) error {
		c.learning.Headroom = share
		return errorUnless(share >= 0 && share < 1, "WithHeadroom: %v must be at least 0 and below 1", share)
	})
}

// WithKeepForHigh keeps a share, from 0 to below 1, of every quota and limit for
// calls of [PriorityHigh], so that they need not wait behind a batch. Other calls
// cannot use that share, and one that costs more than the rest of a limit fails. A
// limit with a [quota.Limit.KeepForHigh] of its own keeps that. Nothing is kept of a
// limit with room for one call only, nor of the limiter of [WithRateLimiter].
func WithKeepForHigh(share float64) Option {
	return option(func(c *config) error {
		c.keepForHigh = share
		return errorUnless(share >= 0 && share < 1, "WithKeepForHigh: %v must be at least 0 and below 1", share)
	})
}
