package proxy

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/throttle/throttle/internal/proxyconfig"
	"github.com/throttle/throttle/quota"
)

// generation is one configuration and what serves it. It never changes, so a call
// needs no lock to read it.
type generation struct {
	config    *proxyconfig.Config
	upstreams map[string]*upstream
	shared    *shared
	status    http.Handler
}

// upstream is an upstream's present settings, and the queue that outlives them.
type upstream struct {
	*proxyconfig.Upstream
	*queue
	limits []quota.Limit // for the queue's SetLimits
}

// Reload puts a new configuration in force. After an error nothing has changed.
//
// An upstream keeps its queue, with its waiters and all that was spent and learned,
// unless a setting has changed that a transport keeps for life. Then later calls go
// to a new queue, and those that wait finish in the old one.
func (p *Proxy) Reload(config *proxyconfig.Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.current.Load()
	next, err := p.prepare(config, old)
	if err != nil {
		return err
	}
	shown := slices.Clone(p.queues)
	p.forgetIdleQueues(old)
	for name, u := range next.upstreams {
		p.adopt(u, old.upstreams[name])
	}
	if next.status = old.status; !slices.Equal(p.queues, shown) { // a new page starts its chart afresh
		next.status = statusPage(p.queues)
	}
	p.current.Store(next)
	return nil
}

// prepare does all of a reload that can fail.
func (p *Proxy) prepare(config *proxyconfig.Config, old *generation) (_ *generation, err error) {
	next := &generation{config: config, upstreams: map[string]*upstream{}, shared: old.shared}
	if old.shared == nil || !reflect.DeepEqual(config.Cache, old.config.Cache) || !reflect.DeepEqual(config.Redis, old.config.Redis) {
		if next.shared, err = newShared(config); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				next.shared.close()
			}
		}()
	}
	for name, settings := range config.Upstreams {
		u := &upstream{Upstream: settings, limits: settings.Limits}
		if before := old.upstreams[name]; before != nil && before.shared == next.shared && before.fits(settings) {
			u.queue, u.limits = before.queue, before.limitsFor(settings)
		} else if u.queue, err = p.newQueue(name, settings, next.shared); err != nil {
			return nil, fmt.Errorf("upstream %s: %w", name, err)
		}
		next.upstreams[name] = u
	}
	return next, nil
}

// adopt makes u the successor of before, which is nil for a new upstream.
func (p *Proxy) adopt(u, before *upstream) {
	log := p.options.Logger.With("upstream", u.name)
	if before != nil && u.queue == before.queue {
		if slices.Equal(u.limits, before.limits) {
			return
		}
		if err := u.transport.SetLimits(u.limits...); err != nil { // the configuration has checked them
			log.Error("throttle: the old limits stay in force", "error", err)
		}
		return
	}
	p.queues = append(p.queues, u.queue)
	u.setPaused(before == nil && p.pausedAll || before != nil && before.paused)
	if before != nil && before.transport.Stats().Sent > 0 {
		log.Warn("throttle: this change needs a new queue, which knows of earlier spending only from Redis and from replies")
	}
}

// forgetIdleQueues drops the queues that an earlier reload replaced, once their calls are over.
func (p *Proxy) forgetIdleQueues(current *generation) {
	before := slices.Clone(p.queues)
	p.queues = slices.DeleteFunc(p.queues, func(q *queue) bool {
		u := current.upstreams[q.name]
		return (u == nil || u.queue != q) && q.calls.Load() == 0
	})
	for _, gone := range before {
		if !slices.ContainsFunc(p.queues, func(q *queue) bool { return q.shared == gone.shared }) {
			gone.shared.close()
		}
	}
}

// fits reports whether the queue can serve the settings, given limitsFor.
func (q *queue) fits(next *proxyconfig.Upstream) bool {
	first := q.madeFrom
	if first.API.Name != next.API.Name || first.API.OptionalCost != next.API.OptionalCost || !reflect.DeepEqual(first.Fixed, next.Fixed) {
		return false
	}
	if first.Provider.Spec == nil || next.Provider.Spec == nil {
		return first.Provider.Spec == next.Provider.Spec
	}
	a, b := *first.Provider.Spec, *next.Provider.Spec
	sameNames := maps.EqualFunc(a.Limits, b.Limits, func(_, _ string) bool { return true })
	a.Limits, b.Limits = nil, nil
	return sameNames && reflect.DeepEqual(a, b)
}

// limitsFor returns the upstream's limits, and those of its spec whose figures have
// changed: a limit replaces the provider's of the same name.
func (q *queue) limitsFor(next *proxyconfig.Upstream) []quota.Limit {
	limits := slices.Clone(next.Limits)
	for _, l := range next.API.Limits {
		overridden := slices.ContainsFunc(next.Limits, func(own quota.Limit) bool { return own.Name() == l.Name() })
		if !overridden && !slices.Contains(q.madeFrom.API.Limits, l) {
			limits = append(limits, l)
		}
	}
	return limits
}
