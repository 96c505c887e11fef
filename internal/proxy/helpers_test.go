package proxy_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/proxy"
	"github.com/throttle/throttle/internal/proxyconfig"
)

// pipes is a listener in memory, so that net/http runs whole in virtual time and
// no host name, however real, is ever dialled.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	addr   net.Addr
}

type pipeConn struct {
	net.Conn
	local net.Addr
}

func (c pipeConn) LocalAddr() net.Addr { return c.local }

func (l *pipes) Addr() net.Addr { return l.addr }
func (l *pipes) Close() error   { close(l.closed); return nil }

func (l *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- pipeConn{far, l.addr}:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func serve(t *testing.T, h http.Handler, addr net.Addr) *pipes {
	l := &pipes{make(chan net.Conn), make(chan struct{}), addr}
	server := &http.Server{Handler: h}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() {
		_ = server.Close()
		time.Sleep(time.Second) // net/http lingers over some connections
	})
	return l
}

func (l *pipes) transport(t *testing.T) *http.Transport {
	base := proxy.NewBase()
	base.Proxy, base.DialContext, base.DialTLSContext = nil, l.dial, l.dial
	t.Cleanup(base.CloseIdleConnections)
	return base
}

// arrival is a request as the upstream saw it.
type arrival struct {
	*http.Request
	body string
	at   time.Duration
}

// rig is a proxy between a client and one handler that stands for every upstream.
type rig struct {
	*proxy.Proxy
	t      *testing.T
	front  *pipes
	client *http.Transport

	mu       sync.Mutex
	arrivals []arrival
	log      strings.Builder
}

// api is the start of a configuration with one upstream, whose settings may follow.
const api = "presets: false\nupstreams:\n  api:\n    url: https://api.test\n"

func parse(t *testing.T, text string) *proxyconfig.Config {
	t.Helper()
	config, err := proxyconfig.Parse("throttle.yaml", []byte(text))
	require.NoError(t, err)
	return config
}

// newRig starts one. A nil upstream answers 200.
func newRig(t *testing.T, config string, upstream http.HandlerFunc) *rig {
	t.Helper()
	r, began := &rig{t: t}, time.Now()
	back := serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return
		}
		r.mu.Lock()
		r.arrivals = append(r.arrivals, arrival{req.Clone(context.Background()), string(body), time.Since(began)})
		r.mu.Unlock()
		if req.Body = io.NopCloser(strings.NewReader(string(body))); upstream != nil {
			upstream(w, req)
		}
	}), new(net.TCPAddr))
	var err error
	r.Proxy, err = proxy.New(parse(t, config), proxy.Options{Base: back.transport(t), Logger: slog.New(slog.NewTextHandler(r, nil))})
	require.NoError(t, err)
	t.Cleanup(r.Close)
	r.listen(r.Proxy, new(net.TCPAddr))
	return r
}

// listen makes later calls go to h.
func (r *rig) listen(h http.Handler, addr net.Addr) {
	r.front = serve(r.t, h, addr)
	r.client = r.front.transport(r.t)
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) seen() []arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.arrivals)
}

func (r *rig) paths() (paths []string) {
	for _, a := range r.seen() {
		paths = append(paths, a.URL.Path)
	}
	return paths
}

func (r *rig) reload(config string) {
	r.t.Helper()
	require.NoError(r.t, r.Reload(parse(r.t, config)))
}

// reply is a response that has been read.
type reply struct {
	status int
	header http.Header
	body   string
	took   time.Duration
}

// request takes headers as names and values in turn.
func (r *rig) request(method, path string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(r.t.Context(), method, "http://proxy.test"+path, body)
	require.NoError(r.t, err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	return req
}

func (r *rig) do(req *http.Request) reply {
	r.t.Helper()
	began := time.Now()
	resp, err := r.client.RoundTrip(req)
	if err != nil {
		r.t.Error(err) // not Fatal, since calls also run on other goroutines
		return reply{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		r.t.Error(err)
	}
	return reply{resp.StatusCode, resp.Header, string(body), time.Since(began)}
}

func (r *rig) get(path string, headers ...string) reply {
	r.t.Helper()
	return r.do(r.request(http.MethodGet, path, nil, headers...))
}

// start returns once the call is answered or waits.
func (r *rig) start(req *http.Request) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- r.do(req) }()
	synctest.Wait()
	return done
}

func (r *rig) startGet(path string, headers ...string) <-chan reply {
	return r.start(r.request(http.MethodGet, path, nil, headers...))
}

// refused checks that the reply is the proxy's own.
func refused(t *testing.T, got reply, status int, code string) {
	t.Helper()
	assert.Equal(t, status, got.status, got.body)
	assert.Equal(t, code, got.header.Get("Throttle-Error"))
	assert.Contains(t, got.body, `"code":"`+code+`"`)
}

// unsized hides a body's length.
func unsized(body string) io.Reader { return struct{ io.Reader }{strings.NewReader(body)} }

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}
