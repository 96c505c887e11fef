package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/statuspage"
)

// Admin returns the handler of the second listener: the status page, metrics, health
// and steering. The proxy is healthy until draining says otherwise.
func (p *Proxy) Admin(draining func() bool) http.Handler {
	guarded := http.NewServeMux()
	status := func(w http.ResponseWriter, r *http.Request) { p.current.Load().status.ServeHTTP(w, r) }
	guarded.HandleFunc("GET /{$}", status)
	guarded.HandleFunc("GET /status.json", status)
	guarded.Handle("GET /metrics", promhttp.HandlerFor(p.metrics.registry, promhttp.HandlerOpts{}))
	guarded.Handle("POST /pause", p.steer("paused", func(_ context.Context, name string) error { return p.setPaused(name, true) }))
	guarded.Handle("POST /resume", p.steer("resumed", func(_ context.Context, name string) error { return p.setPaused(name, false) }))
	guarded.Handle("POST /forget", p.steer("forgotten", p.forget))

	mux := http.NewServeMux()
	mux.Handle("/", p.onlyKnownHosts(http.NewCrossOriginProtection().Handler(guarded)))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if draining() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

func statusPage(queues []*queue) http.Handler {
	transports := make([]*throttle.Transport, len(queues))
	for i, q := range queues {
		transports[i] = q.transport
	}
	return statuspage.Handler(transports...)
}

// onlyKnownHosts stops DNS rebinding, by which a web page gives its own host name our
// address, and so passes for the same origin.
func (p *Proxy) onlyKnownHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		config := p.Config()
		is := func(name string) bool {
			return strings.EqualFold((&url.URL{Host: name}).Hostname(), (&url.URL{Host: r.Host}).Hostname())
		}
		isIP := net.ParseIP((&url.URL{Host: r.Host}).Hostname()) != nil
		if !isIP && !onSocket(r) && !is("localhost") && !is(config.Admin.Addr) && !slices.ContainsFunc(config.AdminHosts, is) {
			http.Error(w, "throttle: use an IP address or localhost, or add this host to admin_hosts", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

var errNoUpstream = errors.New("no upstream has that name")

// steer applies an action to the upstream that the request names, or else to all.
func (p *Proxy) steer(done string, action func(ctx context.Context, name string) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A misspelt parameter must not turn an action on one upstream into one on all.
		err := r.ParseForm()
		name := r.Form.Get("upstream")
		if err != nil || len(r.Form) > 1 || len(r.Form) == 1 && (name == "" || len(r.Form["upstream"]) > 1) {
			http.Error(w, "throttle: want no parameter, or one: upstream=NAME", http.StatusBadRequest)
			return
		}
		switch err := action(r.Context(), name); {
		case errors.Is(err, errNoUpstream):
			http.Error(w, "throttle: "+err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadGateway)
		default:
			fmt.Fprintln(w, done)
		}
	})
}

// queuesLocked returns the queues of one upstream, or of all if the name is empty.
func (p *Proxy) queuesLocked(name string) ([]*queue, error) {
	queues := slices.DeleteFunc(slices.Clone(p.queues), func(q *queue) bool { return name != "" && q.name != name })
	if len(queues) == 0 {
		return nil, errNoUpstream
	}
	return queues, nil
}

func (p *Proxy) setPaused(name string, paused bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	queues, err := p.queuesLocked(name)
	for _, q := range queues {
		q.setPaused(paused)
	}
	if name == "" {
		p.pausedAll = paused
	}
	return err
}

func (p *Proxy) forget(ctx context.Context, name string) error {
	p.mu.Lock()
	queues, err := p.queuesLocked(name)
	p.mu.Unlock()
	for _, q := range queues {
		err = errors.Join(err, q.transport.Forget(ctx))
	}
	return err
}
