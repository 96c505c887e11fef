package proxyserver

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"text/tabwriter"

	"github.com/throttle/throttle/internal/proxyconfig"
)

// URL returns the main listener's address, as a client on this machine would write it.
func (s *Server) URL() string { return s.listeners[mainRole].url() }

// AdminURL returns that of the admin listener, or "" if it is off.
func (s *Server) AdminURL() string { return s.listeners[adminRole].url() }

// OwnURL returns that of an upstream's own listener, or "" if it has none.
func (s *Server) OwnURL(upstream string) string { return s.listeners[ownRole(upstream)].url() }

func (l *listener) url() string {
	if l == nil {
		return ""
	}
	addr, isTCP := l.Addr().(*net.TCPAddr)
	if !isTCP {
		return "unix:" + l.Addr().String()
	}
	d := l.duty.Load()
	host, _, _ := net.SplitHostPort(d.address.Addr) // a certificate may be for the name
	if addr.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	scheme := "http://"
	if d.tls != nil {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(addr.Port))
}

// Describe writes where the server listens, and for each upstream the line to paste.
func (s *Server) Describe(w io.Writer) {
	config, root := s.proxy.Config(), s.URL()
	fmt.Fprintf(w, "Listening on %s\n\n", root)
	if config.Listen.Network == "unix" {
		root = "http://localhost"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, name := range config.Names() {
		u, line := config.Upstreams[name], root+"/"+name
		if variable, ok := proxyconfig.VariableOf(u); ok {
			line = "export " + variable.Name + "=" + line + variable.Suffix(u)
		}
		if own := s.OwnURL(name); own != "" {
			line += "  # or, without a prefix, " + own
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", name, u.URL.Host, line)
	}
	_ = table.Flush()
	if admin := s.AdminURL(); admin != "" {
		fmt.Fprintf(w, "\nStatus and metrics on %s\n", admin)
	}
}
