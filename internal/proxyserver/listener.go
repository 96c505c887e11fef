package proxyserver

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/throttle/throttle/internal/proxyconfig"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	// idleTimeout is longer than clients' pools wait, so that they close first and
	// never send a request into a connection that is being closed.
	idleTimeout = 2 * time.Minute
)

// listener is an open socket. A reload can give it another duty without closing it.
type listener struct {
	net.Listener
	duty   atomic.Pointer[duty]
	server *http.Server
}

// duty is what a configuration asks of a listener.
type duty struct {
	address      proxyconfig.Address
	anyPort      bool // take a free port if that of the address is in use
	handler      http.Handler
	tls          *tls.Config // or nil
	writeTimeout time.Duration
}

func listen(d *duty) (*listener, error) {
	network, addr := d.address.Network, d.address.Addr
	if network == "unix" && abandoned(addr) {
		_ = os.Remove(addr) // if this fails, Listen says so
	}
	socket, err := net.Listen(network, addr)
	if err != nil && d.anyPort {
		socket, err = net.Listen(network, "127.0.0.1:0")
	}
	if err != nil {
		return nil, err
	}
	return &listener{Listener: socket}, nil
}

// abandoned reports whether path is a socket that a process left behind when it died.
func abandoned(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// private reports whether only this machine can connect.
func (l *listener) private() bool {
	addr, isTCP := l.Addr().(*net.TCPAddr)
	return !isTCP || addr.IP.IsLoopback()
}

// newHTTPServer has no timeout for a whole request, since a call may wait for an hour.
func newHTTPServer(life context.Context, l *listener, logger *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.duty.Load().handler.ServeHTTP(w, r) }),
		BaseContext:       func(net.Listener) context.Context { return life },
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	d := l.duty.Load()
	conn = &impatientConn{conn, d.writeTimeout}
	if d.tls != nil {
		conn = tls.Server(conn, d.tls)
	}
	return conn, nil
}

// impatientConn gives each write a timeout, so that a caller who stops reading cannot
// hold a connection to the upstream, while a quiet stream can last for ever.
type impatientConn struct {
	net.Conn
	timeout time.Duration
}

func (c *impatientConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// CloseWrite lets net/http deliver a refusal to a caller who is still sending.
func (c *impatientConn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite() // both TCP and Unix connections have it
}
