package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

func TestACallAndItsReplyPassUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Set-Cookie"], w.Header()["Content-Type"] = []string{"a=1", "b=2"}, nil
			w.Header().Set("Trailer", "Checksum")
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprint(w, "<html>")
			w.Header().Set("Checksum", "7")
		})
		resp, err := r.client.RoundTrip(r.request(http.MethodPatch, "/api/a%2Fb//c/?z=1;2&a=%zz", strings.NewReader("body"),
			"Authorization", "Bearer key", "User-Agent", "app", "X-Two", "1", "X-Two", "2",
			"Throttle-Priority", "high", "Throttle-Max-Wait", "1m", "Throttle-Cost", "2", "throttle-other", "x", "X-Forwarded-User", "ann"))
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)

		got := r.seen()[0]
		assert.Equal(t, "PATCH api.test /a%2Fb//c/?z=1;2&a=%zz body", strings.Join([]string{got.Method, got.Host, got.RequestURI, got.body}, " "))
		assert.Equal(t, http.Header{"Authorization": {"Bearer key"}, "User-Agent": {"app"}, "X-Two": {"1", "2"}, "Content-Length": {"4"}}, got.Header)
		assert.Equal(t, http.StatusTeapot, resp.StatusCode)
		assert.Equal(t, "<html>", string(body))
		resp.Header.Del("Date")
		assert.Equal(t, http.Header{"Set-Cookie": {"a=1", "b=2"}}, resp.Header)
		assert.Equal(t, "7", resp.Trailer.Get("Checksum"))
	})
}

func TestOnlyEncodingsThatProvidersReadAreOffered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, nil)
		for i, c := range [][2]string{{"gzip, deflate, br, zstd", "gzip, deflate"}, {"br;q=1, GZIP;q=0.5", "GZIP;q=0.5"}, {"*", "identity"}} {
			r.get("/api", "Accept-Encoding", c[0])
			assert.Equal(t, c[1], r.seen()[i].Header.Get("Accept-Encoding"))
		}
	})
}

func TestAStreamIsFlushedAsItComes(t *testing.T) {
	for name, c := range map[string]struct{ header, value string }{
		"events":          {"Content-Type", "text/event-stream"},
		"lines of JSON":   {"Content-Type", "application/x-ndjson"},
		"a stated length": {"Content-Length", "6"},
	} {
		for _, cache := range []string{"", "cache: {size: 1MiB}\n"} {
			bubble(t, name+" "+cache, func(t *testing.T) {
				r := newRig(t, api+cache, func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set(c.header, c.value)
					for i := range 3 {
						fmt.Fprintln(w, i)
						w.(http.Flusher).Flush()
						time.Sleep(time.Hour)
					}
				})
				began := time.Now()
				resp, err := r.client.RoundTrip(r.request(http.MethodGet, "/api", nil, "X-Stainless-Timeout", "5"))
				require.NoError(t, err)
				lines, n := bufio.NewScanner(resp.Body), 0
				for ; lines.Scan(); n++ {
					assert.Equal(t, time.Duration(n)*time.Hour, time.Since(began))
				}
				assert.Equal(t, 3, n)
				time.Sleep(time.Hour)
			})
		}
	}
}

func TestAReplyThatIsCutShortDoesNotPassForWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		resp, err := r.client.RoundTrip(r.request(http.MethodGet, "/api", nil))
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestAnUpgradedConnectionCarriesBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, _ := w.(http.Hijacker).Hijack()
			defer func() { _ = conn.Close() }()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			line, _ := buffered.ReadString('\n')
			fmt.Fprint(conn, strings.ToUpper(line))
		})
		resp, err := r.client.RoundTrip(r.request(http.MethodGet, "/api", nil, "Connection", "Upgrade", "Upgrade", "websocket"))
		require.NoError(t, err)
		defer resp.Body.Close()
		require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
		fmt.Fprintln(resp.Body.(io.Writer), "ping")
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "PING\n", line)
	})
}

func refuseFirst() http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
}

func TestABodyIsRetriedUpToItsBound(t *testing.T) {
	const small = "bounds: {retry_body: 300000}\n"
	for _, c := range []struct {
		bounds         string
		size, attempts int
	}{{small, 1, 2}, {small, 1024, 2}, {small, 300_000, 2}, {small, 300_001, 1}, {small, 900_000, 1}, {"", 32 << 20, 2}} {
		body := strings.Repeat("0123456", c.size/7+1)[:c.size]
		for kind, reader := range map[string]io.Reader{"sized": strings.NewReader(body), "chunked": unsized(body)} {
			bubble(t, fmt.Sprint(c.size, kind), func(t *testing.T) {
				r := newRig(t, api+c.bounds, refuseFirst())
				got := r.do(r.request(http.MethodPost, "/api", reader))
				assert.Equal(t, c.attempts == 2, got.status == http.StatusOK)
				assert.Empty(t, got.header.Get("Throttle-Error"))
				require.Len(t, r.seen(), c.attempts)
				for _, a := range r.seen() {
					assert.Zero(t, strings.Compare(body, a.body), "the body has changed")
				}
			})
		}
	}
}

func TestCallersShareOneQuotaAndLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithLimits(fakeserver.AnchoredWindow(50, time.Hour).Named(fakeserver.GitHubCore)))
		require.NoError(t, err)
		r := newRig(t, "", fake.ServeHTTP)
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() { assert.Equal(t, http.StatusOK, r.get("/github/user", "Authorization", "token secret").status) })
		}
		callers.Wait()
		assert.Equal(t, fakeserver.Counts{Arrived: 200, Served: 200}, fake.Counts())
		assert.InDelta(t, 3, r.seen()[199].at.Hours(), 0.01)
		assert.NotContains(t, r.logged(), "secret")
	})
}

func TestACallerWhoHangsUpLeavesTheQueue(t *testing.T) {
	for name, body := range map[string]io.Reader{"no body": nil, "a body": strings.NewReader(strings.Repeat("x", 1<<20)), "chunks": unsized("x")} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, api+"    limits: 1/m\n", nil)
			r.get("/api/first")
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := r.client.RoundTrip(r.request(http.MethodPost, "/api/gone", body).WithContext(ctx))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			synctest.Wait()
			assert.Zero(t, r.Stats().Upstreams["api"].Queued)
			assert.InDelta(t, 59, r.get("/api/next").took.Seconds(), 1)
			assert.Equal(t, []string{"/first", "/next"}, r.paths())
		})
	}
}

func TestWaitersGoByPriorityAndThenInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 1/m\n", nil)
		r.get("/api/first")
		last := r.startGet("/api/low", "Throttle-Priority", "low")
		r.startGet("/api/a")
		r.startGet("/api/b", "Throttle-Priority", "normal")
		r.startGet("/api/high", "Throttle-Priority", "High")
		<-last
		assert.Equal(t, []string{"/first", "/high", "/a", "/b", "/low"}, r.paths())
	})
}

func TestCostIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    limits: 10/m\n", nil)
		refused(t, r.get("/api", "Throttle-Cost", "11"), http.StatusBadRequest, "cost_too_high")
		assert.Zero(t, r.get("/api", "Throttle-Cost", "10").took)
		assert.GreaterOrEqual(t, r.get("/api").took, 6*time.Second)
	})
}

func TestACallThatCannotStartInTimeIsToldWhenAndWhy(t *testing.T) {
	for name, c := range map[string]struct {
		setting string
		headers []string
		waits   bool
	}{
		"our header":             {headers: []string{"Throttle-Max-Wait", "30s"}},
		"bare seconds":           {headers: []string{"Throttle-Max-Wait", "0"}},
		"Python's SDKs":          {headers: []string{"X-Stainless-Read-Timeout", "30.0"}},
		"Node's SDKs":            {headers: []string{"X-Stainless-Timeout", "60"}},
		"the shorter of two":     {headers: []string{"Throttle-Max-Wait", "1h", "X-Stainless-Timeout", "30"}},
		"the file":               {setting: "max_wait: 30s"},
		"time enough":            {headers: []string{"X-Stainless-Timeout", "600"}, waits: true},
		"no timeout":             {headers: []string{"X-Stainless-Read-Timeout", "NOT_GIVEN"}, waits: true},
		"the header over a file": {setting: "max_wait: 30s", headers: []string{"Throttle-Max-Wait", "2m"}, waits: true},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, api+"    limits: {exports: 1/m}\n    "+c.setting, nil)
			r.get("/api")
			got := r.get("/api", c.headers...)
			if c.waits {
				assert.Equal(t, http.StatusOK, got.status)
				return
			}
			refused(t, got, http.StatusTooManyRequests, "wait_too_long")
			assert.Zero(t, got.took)
			assert.Equal(t, "60", got.header.Get("Retry-After"))
			assert.Contains(t, got.body, `for api: limit \"exports\"`)
		})
	}
}

func TestABadHeaderIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, nil)
		for _, h := range [][]string{
			{"Throttle-Priority", "urgent"}, {"Throttle-Max-Wait", "soon"}, {"Throttle-Max-Wait", "-1s"},
			{"Throttle-Cost", "-1"}, {"Throttle-Cost", "1.5"}, {"Throttle-Cost", "99999999999999999999"},
		} {
			got := r.get("/api", h...)
			refused(t, got, http.StatusBadRequest, "bad_header")
			assert.Contains(t, got.body, h[0])
		}
		assert.Empty(t, r.seen())
	})
}

func TestAnUpstreamThatFailsIsA502WithoutSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		got := r.get("/api/bot1:secret/send?key=secret", "Authorization", "secret")
		refused(t, got, http.StatusBadGateway, "upstream_failed")
		assert.Contains(t, r.logged(), "the upstream failed")
		assert.NotContains(t, got.body+r.logged(), "secret")
	})
}

func TestTheCacheMakesARepeatFree(t *testing.T) {
	for name, cache := range map[string]string{"memory": "{size: 1MiB}", "directory": fmt.Sprintf("{size: 1MiB, dir: %q}", t.TempDir())} {
		bubble(t, name, func(t *testing.T) {
			var data fakeserver.GitHubData
			data.SetList("/items", "1", "2", "3")
			fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithHandler(&data))
			require.NoError(t, err)
			r := newRig(t, "cache: "+cache, fake.ServeHTTP)
			first, again := r.get("/github/items", "Authorization", "token a"), r.get("/github/items", "Authorization", "token a")
			assert.Equal(t, http.StatusNotModified, fake.Record()[1].Status)
			assert.Equal(t, http.StatusOK, again.status)
			assert.Equal(t, first.body, again.body)
			assert.Equal(t, "4999", again.header.Get("X-Ratelimit-Remaining"))
		})
	}
}
