package proxyserver

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/proxy"
	"github.com/throttle/throttle/internal/proxyconfig"
	"github.com/throttle/throttle/internal/testcert"
)

// rig is a server on real sockets, with one upstream named api.
type rig struct {
	*Server
	t             *testing.T
	dir, upstream string
	transport     *http.Transport
}

func echoPath(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }

func newRig(t *testing.T, h http.HandlerFunc) *rig {
	upstream := httptest.NewServer(h)
	t.Cleanup(upstream.Close)
	dir, err := os.MkdirTemp("", "") // t.TempDir can be too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return &rig{t: t, dir: dir, upstream: upstream.URL, transport: &http.Transport{DisableKeepAlives: true}}
}

// config ends in the upstream's settings, which rest may go on with.
func (r *rig) config(rest string) *proxyconfig.Config {
	text := "listen: 0\nadmin: 0\npresets: false\nupstreams:\n  api:\n    url: " + r.upstream + "\n" + rest
	config, err := proxyconfig.Parse(filepath.Join(r.dir, "throttle.yaml"), []byte(text))
	require.NoError(r.t, err)
	return config
}

func (r *rig) start(rest string) *rig {
	var err error
	r.Server, err = Start(r.config(rest), proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = r.Drain(r.t.Context()) })
	return r
}

// get returns the status and the body, or the error.
func (r *rig) get(url string) string {
	resp, err := (&http.Client{Transport: r.transport}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

func (r *rig) startGet(url string) <-chan string {
	done := make(chan string, 1)
	go func() { done <- r.get(url) }()
	return done
}

func (r *rig) awaitWaiter() {
	require.Eventually(r.t, func() bool { return r.Proxy().Stats().Upstreams["api"].Queued == 1 }, time.Minute, time.Millisecond)
}

func TestAReloadOpensAndClosesListeners(t *testing.T) {
	r := newRig(t, echoPath).start("")
	main := r.URL()
	require.NoError(t, r.Reload(r.config("    listen: 0")))
	assert.Equal(t, main, r.URL())
	assert.Equal(t, "200 /x", r.get(main+"/api/x"))
	assert.Equal(t, "200 /api/x", r.get(r.OwnURL("api")+"/api/x"))

	own := r.listeners[ownRole("api")]
	require.NoError(t, r.Reload(r.config("")))
	r.closing.Wait()
	assert.ErrorIs(t, own.Close(), net.ErrClosed)
}

func TestAPortInUseLeavesTheOldConfiguration(t *testing.T) {
	r := newRig(t, echoPath).start("")
	err := r.Reload(r.config("    limits: 1/h\n    max_wait: 0s\n    listen: " + strings.TrimPrefix(r.upstream, "http://")))
	require.ErrorContains(t, err, "upstreams.api.listen: ")
	for range 2 {
		assert.Equal(t, "200 /", r.get(r.URL()+"/api"))
	}
}

func TestASocketReplacesOnlyAnAbandonedOne(t *testing.T) {
	r := newRig(t, echoPath).start("")
	path, config := filepath.Join(r.dir, "api.sock"), r.config("    listen: unix:api.sock")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.Error(t, r.Reload(config), "a file is in the way")
	require.NoError(t, os.Remove(path))

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	require.Error(t, r.Reload(config), "the socket is in use")
	other.SetUnlinkOnClose(false)
	require.NoError(t, other.Close())
	require.NoError(t, r.Reload(config))

	r.transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", path) }
	assert.Equal(t, "200 /x", r.get("http://localhost/x"))
	require.NoError(t, r.Drain(t.Context()))
	assert.NoFileExists(t, path)
}

func TestTLSAndItsRenewal(t *testing.T) {
	const config = "tls: {cert: cert.pem, key: key.pem}"
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/old" {
			http.Redirect(w, req, "/new", http.StatusFound)
			return
		}
		echoPath(w, req)
	})
	r.transport.TLSClientConfig = &tls.Config{RootCAs: testcert.Write(t, r.dir)}
	r.start(config)
	assert.Contains(t, r.URL(), "https://")
	assert.Equal(t, "200 /new", r.get(r.URL()+"/api/old"))

	r.transport.TLSClientConfig = &tls.Config{RootCAs: testcert.Write(t, r.dir)}
	assert.Contains(t, r.get(r.URL()+"/api/x"), "certificate")
	require.NoError(t, r.Reload(r.config(config)))
	assert.Equal(t, "200 /x", r.get(r.URL()+"/api/x"))
}

func TestACallerWhoStopsReadingIsCutOff(t *testing.T) {
	cutOff := make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		defer close(cutOff)
		for piece := make([]byte, 64<<10); ; {
			if _, err := w.Write(piece); err != nil {
				return
			}
		}
	}).start("bounds: {client_timeout: 200ms}")
	resp, err := (&http.Client{Transport: r.transport}).Get(r.URL() + "/api")
	require.NoError(t, err)
	defer resp.Body.Close()
	select {
	case <-cutOff:
	case <-time.After(time.Minute):
		t.Fatal("the upstream's connection is still held")
	}
}

func TestOversizedHeadersAreRefused(t *testing.T) {
	r := newRig(t, echoPath).start("")
	assert.Regexp(t, "^431 ", r.get(r.URL()+"/api?"+strings.Repeat("x", 2*maxHeaderBytes)))
}

func TestADrainFinishesCallsAndRefusesLongWaits(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		close(arrived)
		<-release
		echoPath(w, req)
	}).start("    limits: 1/h\nbounds: {drain_timeout: 6s}")
	sent := r.startGet(r.URL() + "/api/sent")
	<-arrived
	waiting, health := r.startGet(r.URL()+"/api/waiting"), r.AdminURL()+"/healthz"
	r.awaitWaiter()
	assert.Equal(t, "200 ok\n", r.get(health))

	drained := make(chan error)
	go func() { drained <- r.Drain(t.Context()) }()
	assert.Regexp(t, "^503 .*shutting_down", <-waiting)
	assert.Equal(t, "503 draining\n", r.get(health))
	close(release)
	assert.Equal(t, "200 /sent", <-sent)
	assert.NoError(t, <-drained)
}

func TestADrainServesShortWaits(t *testing.T) {
	r := newRig(t, echoPath).start("    limits: 1/s")
	r.get(r.URL() + "/api")
	waiting := r.startGet(r.URL() + "/api/x")
	require.Eventually(t, func() bool {
		stats := r.Proxy().Stats().Upstreams["api"]
		return stats.Queued == 1 || stats.Sent == 2
	}, time.Minute, time.Millisecond)
	require.NoError(t, r.Drain(t.Context()))
	assert.Equal(t, "200 /x", <-waiting)
}

func TestADrainEndsAtItsTimeout(t *testing.T) {
	arrived := make(chan struct{})
	r := newRig(t, func(_ http.ResponseWriter, req *http.Request) {
		close(arrived)
		<-req.Context().Done()
	}).start("bounds: {drain_timeout: 50ms}")
	hung := r.startGet(r.URL() + "/api")
	<-arrived
	require.ErrorContains(t, r.Drain(t.Context()), "cut short")
	assert.NotRegexp(t, "^200 ", <-hung)
}

func (r *rig) dial() net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.URL(), "http://"))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestADrainThatCutsOffNoCallSucceeds(t *testing.T) {
	for _, timeout := range []string{"0s", "50ms"} {
		r := newRig(t, echoPath).start("bounds: {drain_timeout: " + timeout + "}")
		r.dial()
		r.get(r.URL()) // by now the silent connection has been accepted
		assert.NoError(t, r.Drain(t.Context()), timeout)
	}
}

func TestADrainWaitsForAnUpgradedConnection(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}).start("")
	conn := r.dial()
	fmt.Fprint(conn, "GET /api HTTP/1.1\r\nHost: proxy\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	replies := bufio.NewReader(conn)
	_, err := http.ReadResponse(replies, nil)
	require.NoError(t, err)

	drained := make(chan error, 1)
	go func() { drained <- r.Drain(t.Context()) }()
	require.Never(t, func() bool { return len(drained) > 0 }, 200*time.Millisecond, 10*time.Millisecond)
	fmt.Fprintln(conn, "still here")
	line, _ := replies.ReadString('\n')
	assert.Equal(t, "still here\n", line)
	require.NoError(t, conn.Close())
	assert.NoError(t, <-drained)
}

func TestACallerWhoSendsAllBeforeReadingSeesTheRefusal(t *testing.T) {
	conn, body := newRig(t, echoPath).start("bounds: {max_body: 1MiB}").dial(), make([]byte, 32<<20)
	_, err := fmt.Fprintf(conn, "POST /api HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	require.NoError(t, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	assert.Equal(t, "body_too_large", resp.Header.Get("Throttle-Error"))
}
