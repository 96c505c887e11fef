package throttle_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

func withMemoryCache() throttle.Option { return throttle.WithCache(etag.Memory(64 << 20)) }

func dirCache(t *testing.T, path string) throttle.Option {
	t.Helper()
	cache, err := etag.Dir(path, 64<<20)
	require.NoError(t, err)
	return throttle.WithCache(cache)
}

// stubHandler answers as a handler does.
func stubHandler(h http.HandlerFunc) stubAnswer {
	return func(_ int, r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h(w, r)
		return w.Result(), nil
	}
}

// serveTagged has the standard library judge the request's conditions.
func serveTagged(w http.ResponseWriter, r *http.Request, tag, body string) {
	w.Header().Set("ETag", strconv.Quote(tag))
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
}

// assertSameText does not print megabytes when it fails.
func assertSameText(t *testing.T, want, got string) {
	t.Helper()
	if got != want {
		t.Errorf("got %d bytes, %.40q; want %d, %.40q", len(got), got, len(want), want)
	}
}

// conditions lists the If-None-Match of each request.
func (s *stubAPI) conditions() (tags []string) {
	for _, h := range s.seen() {
		tags = append(tags, h.Header.Get("If-None-Match"))
	}
	return tags
}

// fakeGitHub is a fake GitHub with data, whose charged replies are counted.
type fakeGitHub struct {
	fakeserver.GitHubData
	*fakeserver.Server
	t *testing.T

	mu      sync.Mutex
	charged []time.Time
}

func newFakeGitHub(t *testing.T, persona fakeserver.GitHub, options ...fakeserver.Option) *fakeGitHub {
	g := &fakeGitHub{t: t}
	var err error
	g.Server, err = fakeserver.New(persona, append(options, fakeserver.WithHandler(&g.GitHubData))...)
	require.NoError(t, err)
	return g
}

func (g *fakeGitHub) RoundTrip(r *http.Request) (*http.Response, error) {
	sent := time.Now()
	resp, err := g.Server.RoundTrip(r)
	if err == nil && resp.StatusCode == http.StatusOK {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.charged = append(g.charged, sent)
	}
	return resp, err
}

// spent returns when the requests were sent that were charged since it was last called.
func (g *fakeGitHub) spent() (times []time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	times, g.charged = g.charged, nil
	return times
}

func (g *fakeGitHub) open(options ...throttle.Option) *throttle.Transport {
	return newTransport(g.t, providers.GitHub(), g, options...)
}

func issuePath(n int) string { return "/repos/o/r/issues/" + strconv.Itoa(n) }

// edit gives every step-th of n issues a new version.
func (g *fakeGitHub) edit(n, step, version int) {
	for i := 0; i < n; i += step {
		g.Set(issuePath(i), fmt.Sprintf(`{"number":%d,"version":%d}`, i, version))
	}
}

func fetch(t *testing.T, client http.RoundTripper, url string, headers ...string) (*http.Response, string) {
	t.Helper()
	req := stubRequest(t.Context(), http.MethodGet, "", nil, headers...)
	var err error
	req.URL, err = req.URL.Parse(url)
	require.NoError(t, err)
	req.Host = ""
	resp, err := client.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp, string(body)
}

// readIssues reads n issues with several workers, and returns how long that took.
func readIssues(t *testing.T, client http.RoundTripper, token string, n, workers int) time.Duration {
	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range cmp.Or(workers, 1) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				resp, body := fetch(t, client, issuePath(i), "Authorization", token)
				assert.Equal(t, http.StatusOK, resp.StatusCode)
				assert.Contains(t, body, fmt.Sprintf(`"number":%d,`, i))
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}
