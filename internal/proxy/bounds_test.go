package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/proxy"
)

func (r *rig) post(size int) *http.Request {
	return r.request(http.MethodPost, "/api", strings.NewReader(strings.Repeat("x", size)))
}

func TestABodyBeyondTheBoundIsRefused(t *testing.T) {
	for _, bounds := range []string{"{max_body: 1000}", "{max_body: 1000, retry_body: 10}"} {
		bubble(t, bounds, func(t *testing.T) {
			r := newRig(t, api+"bounds: "+bounds, nil)
			refused(t, r.do(r.post(1001)), http.StatusRequestEntityTooLarge, "body_too_large")
			refused(t, r.do(r.request(http.MethodPost, "/api", unsized(strings.Repeat("x", 1001)))), http.StatusRequestEntityTooLarge, "body_too_large")
			assert.Empty(t, r.seen())
			assert.Equal(t, http.StatusOK, r.do(r.post(1000)).status)
		})
	}
}

func TestBufferedBytesAreBoundedInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 1/m\nbounds: {max_buffered: 3000}", nil)
		r.get("/api")
		waiting := r.start(r.post(2000))
		for _, req := range []*http.Request{r.post(1001), r.request(http.MethodPost, "/api", unsized(strings.Repeat("x", 1001)))} {
			got := r.do(req)
			refused(t, got, http.StatusServiceUnavailable, "buffer_full")
			assert.Equal(t, "1", got.header.Get("Retry-After"))
			assert.Zero(t, got.took)
		}
		assert.Equal(t, http.StatusOK, (<-waiting).status)
		synctest.Wait()
		assert.Equal(t, http.StatusOK, r.do(r.post(3000)).status, "all the room has come back")
	})
}

func TestWaitersAreBounded(t *testing.T) {
	for _, c := range []struct {
		setting, code string
		status        int
	}{
		{"bounds: {max_calls: 2}", "too_many_calls", http.StatusServiceUnavailable},
		{"    max_queue: 2", "queue_full", http.StatusTooManyRequests},
	} {
		bubble(t, c.code, func(t *testing.T) {
			r := newRig(t, api+"    limits: 1/m\n"+c.setting, nil)
			r.get("/api")
			r.startGet("/api")
			second := r.startGet("/api")
			got := r.get("/api")
			refused(t, got, c.status, c.code)
			assert.Zero(t, got.took)
			assert.NotEmpty(t, got.header.Get("Retry-After"))
			assert.Equal(t, http.StatusOK, (<-second).status)
			assert.Equal(t, http.StatusOK, r.get("/api").status)
		})
	}
}

func TestScopesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 1/h\nbounds: {max_scopes: 2}", nil)
		r.get("/api", "Authorization", "a")
		r.get("/api", "Authorization", "b")
		waiting := r.startGet("/api", "Authorization", "a")
		refused(t, r.get("/api", "Authorization", "c"), http.StatusServiceUnavailable, "too_many_scopes")
		time.Sleep(5 * time.Minute)
		assert.Equal(t, http.StatusOK, r.get("/api", "Authorization", "c").status, "b is idle")
		refused(t, r.get("/api", "Authorization", "d"), http.StatusServiceUnavailable, "too_many_scopes")
		assert.Equal(t, http.StatusOK, (<-waiting).status)
	})
}

func TestASlowBodyIsRefusedButASteadyOneIsNot(t *testing.T) {
	for name, c := range map[string]struct {
		piece, status int
		took          time.Duration
	}{
		"a trickle": {1, http.StatusRequestTimeout, 30 * time.Second},
		"steady":    {64 << 10, http.StatusOK, 200 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			r, began := newRig(t, api, nil), time.Now()
			conn, err := r.front.dial(t.Context(), "", "")
			require.NoError(t, err)
			fmt.Fprintf(conn, "POST /api HTTP/1.1\r\nHost: proxy.test\r\nContent-Length: %d\r\n\r\n", 10*c.piece)
			go func() {
				for range 10 {
					time.Sleep(20 * time.Second)
					_, _ = io.WriteString(conn, strings.Repeat("x", c.piece))
				}
			}()
			resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
			require.NoError(t, err)
			assert.Equal(t, c.status, resp.StatusCode)
			assert.Equal(t, c.took, time.Since(began))
			require.NoError(t, conn.Close())
			time.Sleep(time.Hour)
		})
	}
}

func TestTheClientTimeoutDoesNotCountWaiting(t *testing.T) {
	for _, bounds := range []string{"", "bounds: {retry_body: 0}"} {
		bubble(t, bounds, func(t *testing.T) {
			r := newRig(t, api+"    limits: 1/h\n"+bounds, nil)
			r.get("/api")
			assert.Equal(t, http.StatusOK, r.do(r.post(200_000)).status)
		})
	}
}

func TestRunningOutOfFilesIsNotBlamedOnTheUpstream(t *testing.T) {
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: syscall.EMFILE}
	}}
	p, err := proxy.New(parse(t, api+"    max_attempts: 1"), proxy.Options{Base: base, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	got := httptest.NewRecorder()
	p.ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/api", nil))
	refused(t, reply{status: got.Code, header: got.Header(), body: got.Body.String()}, http.StatusServiceUnavailable, "too_many_calls")
}
