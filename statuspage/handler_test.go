package statuspage_test

import (
	"context"
	"encoding/json"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/statuspage"
)

// busy returns a transport on which so many calls have begun.
func busy(t *testing.T, calls int, persona fakeserver.Generic, options ...throttle.Option) *throttle.Transport {
	t.Helper()
	fake, err := fakeserver.New(persona)
	require.NoError(t, err)
	transport, err := throttle.New(providers.Generic(), append(options, throttle.WithBase(fake))...)
	require.NoError(t, err)
	for range calls {
		go func() {
			req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://api.test/?key=secret", nil)
			req.Header.Set("Authorization", "Bearer secret")
			if resp, err := transport.RoundTrip(req); err == nil {
				resp.Body.Close()
			}
		}()
	}
	synctest.Wait()
	return transport
}

func serve(h http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(context.Background(), method, target, nil)
	req.Header.Set("Accept", accept)
	h.ServeHTTP(w, req)
	return w
}

func pageOf(h http.Handler) string { return serve(h, http.MethodGet, "/", "text/html").Body.String() }

func tenAMinute(name string) fakeserver.Generic {
	return fakeserver.Generic{Dialect: fakeserver.IETF8, Limits: []fakeserver.Limit{fakeserver.FixedWindow(10, time.Minute).Named(name)}}
}

func TestPageSaysWhyCallsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := busy(t, 35, tenAMinute("search"))
		configured := busy(t, 5, fakeserver.Generic{}, throttle.WithLimits(quota.SlidingLog(4, 2*time.Hour).Named("mine")), throttle.WithMaxWait(24*time.Hour))
		h := statuspage.Handler(configured, nil, reported)

		page := html.UnescapeString(pageOf(h))
		assert.Regexp(t, `(?s)25 calls wait because the server's quota “search” is spent, for another 1m\ds\. The queue should be empty in 3m\d+s\.`+
			`.*0 of 10 left.*1 call waits because the limit “mine” has no room, for another 2h0m\.`, page)
		assert.NotContains(t, page, "secret")

		reported.Pause()
		assert.Contains(t, pageOf(h), "25 calls wait because the program has paused the transport.")
	})
}

func TestPageAddsUpTheCallsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cached := func() *throttle.Transport {
			fake, err := fakeserver.New(fakeserver.GitHub{})
			require.NoError(t, err)
			transport, err := throttle.New(providers.GitHub(), throttle.WithBase(fake), throttle.WithCache(etag.Memory(1<<20)))
			require.NoError(t, err)
			for _, calls := range []int{1, 3} {
				transport.Pause()
				for range calls {
					go func() {
						if resp, err := transport.RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://api.test/user", nil)); err == nil {
							resp.Body.Close()
						}
					}()
				}
				synctest.Wait()
				transport.Resume()
				synctest.Wait()
			}
			return transport
		}
		assert.Regexp(t, `(?s)saved by a 304</dt><dd>2<.*saved by merging</dt><dd>4<`, pageOf(statuspage.Handler(cached(), cached())))
		assert.NotContains(t, pageOf(statuspage.Handler(busy(t, 1, fakeserver.Generic{}))), "saved by")
	})
}

func TestJSONAddsUpTheTransports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := statuspage.Handler(busy(t, 12, tenAMinute("a")), busy(t, 17, tenAMinute("b")))
		for target, accept := range map[string]string{"/": "application/json", "/x/?format=json": "", "/x/state.json": "*/*"} {
			w := serve(h, http.MethodGet, target, accept)
			assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
			var s throttle.Snapshot
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &s))
			assert.EqualValues(t, 20, s.Sent)
			assert.Equal(t, 9, s.Queued)
			require.Len(t, s.Lanes, 2)
			assert.Equal(t, "b", s.Lanes[0].Limit)
		}
	})
}

func TestTextFromServersStaysText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const markup = "<img src=x onerror=alert(1)>"
		page := pageOf(statuspage.Handler(busy(t, 12, tenAMinute(markup), throttle.WithScopeName(func(*http.Request) string { return markup }))))
		assert.NotContains(t, page, markup)
		assert.Contains(t, html.UnescapeString(page), "quota “"+markup+"” is spent")
	})
}

func TestChartKeepsFiveMinutesWhileNobodyLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := busy(t, 200, tenAMinute("a"))
		time.Sleep(2 * time.Second) // so that no sample falls amid a window's calls
		h := statuspage.Handler(transport)
		bars := func(series string) int {
			return strings.Count(regexp.MustCompile(`<svg class="`+series+`".*`).FindString(pageOf(h)), "M")
		}
		time.Sleep(52 * time.Second)
		assert.Equal(t, 10, bars("queued"))
		time.Sleep(10 * time.Minute)
		assert.Equal(t, 60, bars("queued"))
		assert.Equal(t, 5, bars("sent"))
		assert.Zero(t, bars("refused"))
	})
}

func TestHandlerOnlyReads(t *testing.T) {
	h := statuspage.Handler()
	assert.Contains(t, pageOf(h), "No call has been made lately.")
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
		assert.Equal(t, http.StatusMethodNotAllowed, serve(h, method, "/", "").Code)
	}
}
