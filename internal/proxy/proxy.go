// Package proxy is the handler of the throttle command: a reverse proxy that sends
// each call through its upstream's throttle.Transport.
//
// A call is routed (route.go), admitted within the bounds (bounds.go, body.go), given
// what its headers ask for (headers.go) and forwarded (forward.go). Addresses in the
// reply are led back through the proxy (links.go).
package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/proxyconfig"
)

// Options are what a [Proxy] keeps across reloads.
type Options struct {
	// Base sends the requests. The default is a pool of connections that suits a proxy.
	Base http.RoundTripper
	// OpenFiles is how many files the process may have open, or 0 if that is not bounded.
	OpenFiles int
	// Logger is required.
	Logger *slog.Logger
	// Hook, if set, sees the events of every upstream.
	Hook func(upstream string, ev throttle.Event)
}

// Proxy is an http.Handler that serves each upstream under its name.
type Proxy struct {
	options Options
	reverse httputil.ReverseProxy
	metrics *metrics

	calls, buffered gauge
	strays          atomic.Int64
	current         atomic.Pointer[generation]

	mu        sync.Mutex // orders reloads and steering, and guards:
	queues    []*queue   // of the upstreams, and earlier ones that may still have calls
	pausedAll bool
}

// New returns a proxy for the configuration. It connects to nothing yet.
func New(config *proxyconfig.Config, options Options) (*Proxy, error) {
	if options.Base == nil {
		base := NewBase()
		base.MaxConnsPerHost = options.OpenFiles * hostPercent / 100
		options.Base = base
	}
	p := &Proxy{options: options}
	p.reverse = p.newReverseProxy()
	var err error
	if p.metrics, err = newMetrics(p); err != nil {
		return nil, err
	}
	p.current.Store(&generation{config: new(proxyconfig.Config)})
	if err := p.Reload(config); err != nil {
		return nil, err
	}
	return p, nil
}

// Config returns the configuration in force.
func (p *Proxy) Config() *proxyconfig.Config { return p.current.Load().config }

// Stats is what a proxy has done so far.
type Stats struct {
	Upstreams map[string]UpstreamStats
	Strays    int64 // requests that led to no upstream
}

// UpstreamStats adds to a transport's counts what only the proxy sees.
type UpstreamStats struct {
	throttle.Stats
	Calls   int64 // that came, whatever became of them
	Replied int64 // calls that got a reply of the upstream
}

// Stats returns the counts of the upstreams in force.
func (p *Proxy) Stats() Stats {
	stats := Stats{Upstreams: map[string]UpstreamStats{}, Strays: p.strays.Load()}
	for name, u := range p.current.Load().upstreams {
		stats.Upstreams[name] = UpstreamStats{Stats: u.transport.Stats(), Replied: u.replied.Load(), Calls: u.arrived.Load()}
	}
	return stats
}

// Busy reports whether any call waits or is in flight, upgraded connections included.
func (p *Proxy) Busy() bool { return p.calls.Load() > 0 }

// Shutdown refuses the calls that wait and all later ones, and returns when those
// that were sent have a reply or ctx ends.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	queues := slices.Clone(p.queues)
	p.mu.Unlock()
	errs := make([]error, len(queues))
	var wg sync.WaitGroup
	for i, q := range queues {
		wg.Go(func() { errs[i] = q.transport.Shutdown(ctx) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

// Close frees the connections to upstreams and to Redis.
func (p *Proxy) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		q.transport.CloseIdleConnections()
		q.shared.close()
	}
}
