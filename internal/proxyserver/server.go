// Package proxyserver gives a proxy its listeners, and keeps them in step with the
// configuration from the start, through reloads, to the drain.
package proxyserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/proxy"
	"github.com/throttle/throttle/internal/proxyconfig"
)

// The roles of listeners are their keys in the configuration.
const mainRole, adminRole = "listen", "admin"

func ownRole(upstream string) string { return "upstreams." + upstream + ".listen" }

// Server is a proxy that listens. Its methods are for one goroutine.
type Server struct {
	proxy  *proxy.Proxy
	admin  http.Handler
	logger *slog.Logger
	failed chan error

	listeners map[string]*listener // by role
	closing   sync.WaitGroup       // listeners that take no more calls, but may still have some
	draining  atomic.Bool
	// life is the context of every call. Its end cuts off what outlasts the drain.
	life context.Context
	end  context.CancelFunc
}

// Start returns once every listener is open.
func Start(config *proxyconfig.Config, options proxy.Options) (*Server, error) {
	options.OpenFiles = openFiles()
	p, err := proxy.New(config, options)
	if err != nil {
		return nil, err
	}
	s := &Server{proxy: p, logger: options.Logger, failed: make(chan error, 1)}
	s.admin = p.Admin(s.draining.Load)
	s.life, s.end = context.WithCancel(context.Background())
	if err := s.Reload(config); err != nil {
		s.end()
		p.Close()
		return nil, err
	}
	return s, nil
}

// Proxy returns the handler.
func (s *Server) Proxy() *proxy.Proxy { return s.proxy }

// Failed yields an error if a listener breaks.
func (s *Server) Failed() <-chan error { return s.failed }

// Reload puts a new configuration in force. After an error nothing has changed.
func (s *Server) Reload(config *proxyconfig.Config) error {
	wanted := s.wanted(config)
	next, err := s.open(wanted)
	if err == nil {
		err = s.proxy.Reload(config)
	}
	if err != nil {
		for _, l := range without(next, s.listeners) {
			_ = l.Close()
		}
		return err
	}
	for role, l := range next {
		l.duty.Store(wanted[role])
	}
	for _, l := range without(next, s.listeners) {
		s.serve(l)
	}
	for _, l := range without(s.listeners, next) {
		s.retire(l)
	}
	s.listeners = next
	for _, warning := range config.Warnings {
		s.logger.Warn("throttle: " + warning)
	}
	return nil
}

// wanted returns the duty of each listener that the configuration asks for, by role.
func (s *Server) wanted(config *proxyconfig.Config) map[string]*duty {
	duties := map[string]*duty{}
	add := func(role string, address proxyconfig.Address, handler http.Handler) {
		if address.Off() {
			return
		}
		d := &duty{address: address, handler: handler, writeTimeout: time.Duration(config.Bounds.ClientTimeout)}
		if config.TLS != nil && address.Network == "tcp" && role != adminRole {
			d.tls = &tls.Config{Certificates: []tls.Certificate{config.TLS.Certificate}}
		}
		duties[role] = d
	}
	add(mainRole, config.Listen, s.proxy)
	for name, u := range config.Upstreams {
		add(ownRole(name), u.Listen, s.proxy.Only(name))
	}
	if config.Admin != (proxyconfig.Address{}) {
		add(adminRole, config.Admin, s.admin)
	} else {
		add(adminRole, proxyconfig.DefaultAdmin, s.admin)
		duties[adminRole].anyPort = true
	}
	return duties
}

// open returns a listener for each role, new or kept. After an error it returns those it has.
func (s *Server) open(wanted map[string]*duty) (map[string]*listener, error) {
	next := map[string]*listener{}
	// The admin listener goes last: its default port must give way to one that was chosen.
	for _, admin := range []bool{false, true} {
		for role, d := range wanted {
			if admin != (role == adminRole) {
				continue
			}
			l, err := s.listenerFor(role, d, next)
			if err != nil {
				return next, fmt.Errorf("%s: %w", role, err)
			}
			next[role] = l
		}
	}
	return next, nil
}

func (s *Server) listenerFor(role string, d *duty, taken map[string]*listener) (*listener, error) {
	for oldRole, l := range s.listeners {
		fits := l.duty.Load().address == d.address && (oldRole == role || d.address.Fixed())
		if fits && !slices.Contains(slices.Collect(maps.Values(taken)), l) {
			return l, nil
		}
	}
	return listen(d)
}

// without returns the listeners of a that are not in b.
func without(a, b map[string]*listener) map[string]*listener {
	rest, others := maps.Clone(a), slices.Collect(maps.Values(b))
	maps.DeleteFunc(rest, func(_ string, l *listener) bool { return slices.Contains(others, l) })
	return rest
}

func (s *Server) serve(l *listener) {
	if !l.private() {
		s.logger.Warn("throttle: listening beyond this machine, and callers are not authenticated", "address", l.Addr().String())
	}
	l.server = newHTTPServer(s.life, l, s.logger)
	go func() {
		if err := l.server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			select {
			case s.failed <- err:
			default:
			}
		}
	}()
}

// retire closes a listener, and lets its calls finish for as long as the server lives.
func (s *Server) retire(l *listener) {
	s.closing.Go(func() {
		if l.server.Shutdown(s.life) != nil {
			_ = l.server.Close()
		}
	})
}
