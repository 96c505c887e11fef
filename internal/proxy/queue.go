package proxy

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/proxyconfig"
	"github.com/throttle/throttle/providers"
)

// queue is an upstream's transport, with what the proxy counts about it.
type queue struct {
	name      string
	madeFrom  *proxyconfig.Upstream
	shared    *shared
	transport *throttle.Transport

	calls            atomic.Int64 // now
	arrived, replied atomic.Int64 // ever

	scopes scopeSet
	paused bool // guarded by Proxy.mu
}

func (p *Proxy) newQueue(name string, settings *proxyconfig.Upstream, shared *shared) (*queue, error) {
	record, err := p.metrics.hook(name)
	if err != nil {
		return nil, err
	}
	options := append(settings.Options(),
		throttle.WithBase(p.options.Base),
		throttle.WithLogger(p.options.Logger.With("upstream", name)),
		throttle.WithHook(record),
		throttle.WithRequestBuffer(0), // keptBody has kept all that is to be kept
	)
	if hook := p.options.Hook; hook != nil {
		options = append(options, throttle.WithHook(func(_ context.Context, ev throttle.Event) { hook(name, ev) }))
	}
	q := &queue{name: name, madeFrom: settings, shared: shared, scopes: scopeSet{uses: map[uint64]*scopeUse{}}}
	q.transport, err = throttle.New(settings.API, append(options, shared.options...)...)
	return q, err
}

func (q *queue) scopeOf(r *http.Request) providers.Scope {
	if scope := q.madeFrom.API.Scope; scope != nil {
		return scope(r)
	}
	return providers.DefaultScope(r)
}

func (q *queue) setPaused(paused bool) {
	if q.paused = paused; paused {
		q.transport.Pause()
	} else {
		q.transport.Resume()
	}
}
