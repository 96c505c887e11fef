package throttle_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// These servers' validators cannot be taken at their word.

func TestA304ForAnotherVersionIsAskedAgain(t *testing.T) {
	for tag, same := range map[string]bool{`"1"`: true, `W/"1"`: true, `1`: true, `"1-gzip"`: true, `"2"`: false, `"1-2"`: false} {
		runInBubble(t, tag, func(t *testing.T) {
			s := newBusyStub(t, stubScript(stubTagged, stubAlways(304, "", "ETag", tag)), throttle.WithMaxAttempts(1))
			s.get(t.Context(), "/")
			if results := s.beginMany(3, "/"); same {
				assertAllGet(t, "hello", 2*time.Minute, results...)
			} else {
				assertAllGet(t, "ok", 3*time.Minute, results...)
				assert.Equal(t, []string{`"1"`, ""}, s.conditions()[2:])
			}
		})
	}
	runInBubble(t, "a caller with no time for that gets no 304", func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubScript(
			stubTagged, stubAlways(304, "", "ETag", `"2"`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"),
		), withMemoryCache())
		s.get(t.Context(), "/")
		require.ErrorIs(t, s.get(withinTime(t, time.Second), "/").err, throttle.ErrWaitTooLong)
	})
}

func TestAFileThatIsReplacedByAnOlderOneIsNotStale(t *testing.T) {
	root := t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(root)))
	defer server.Close()
	transport := newTransport(t, providers.Generic(), server.Client().Transport, withMemoryCache())
	for i, content := range []string{"release", "backup"} {
		name := filepath.Join(root, "file")
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
		require.NoError(t, os.Chtimes(name, time.Time{}, time.Now().Add(-time.Duration(i+1)*time.Hour)))
		for range 2 {
			_, body := fetch(t, transport, server.URL+"/file")
			assert.Equal(t, content, body)
		}
	}
	assert.EqualValues(t, 2, transport.Stats().Revalidated)
}

func TestADateThatCouldHideAChangeIsNotUsed(t *testing.T) {
	for name, c := range map[string]struct {
		age, takes time.Duration
		used       bool
	}{
		"the second before":             {time.Second, 0, true},
		"in the future":                 {-time.Hour, 0, false},
		"the second of a slow read":     {0, 3 * time.Second, false},
		"well before that read started": {time.Second, 3 * time.Second, true},
	} {
		runInBubble(t, name, func(t *testing.T) {
			modified := time.Now().Add(-c.age).UTC().Format(http.TimeFormat)
			s := newStub(t, providers.Generic(), func(int, *http.Request) (*http.Response, error) {
				time.Sleep(c.takes)
				return reply(200, "a", "Last-Modified", modified, "Date", time.Now().UTC().Format(http.TimeFormat)), nil
			}, withMemoryCache())
			s.get(t.Context(), "/")
			s.get(t.Context(), "/")
			assert.Equal(t, c.used, s.seen()[1].Header.Get("If-Modified-Since") != "")
		})
	}
}

// A body that ends with its connection looks whole even if that broke.
func TestABodyWithoutAMarkedEndIsNotKept(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > 1 {
			serveTagged(w, r, "1", "hello")
		} else if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nETag: \"1\"\r\n\r\nhel")
			assert.NoError(t, conn.Close())
		}
	}))
	defer server.Close()
	transport := newTransport(t, providers.Generic(), server.Client().Transport, withMemoryCache())
	for _, want := range []string{"hel", "hello", "hello"} {
		_, body := fetch(t, transport, server.URL)
		assert.Equal(t, want, body)
	}
}

func TestAListIsCountedAfreshByItsLastLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGitHub(t, fakeserver.GitHub{})
		transport := g.open(withMemoryCache())
		for n := 2; n < 5; n++ {
			g.SetList("/items", strings.Split(strings.Repeat("1", n), "")...)
			resp, _ := fetch(t, transport, "/items?per_page=1", "Authorization", "a")
			assert.Contains(t, resp.Header.Get("Link"), fmt.Sprintf(`page=%d&per_page=1>; rel="last"`, n))
		}
	})
}

func TestABodyThatCannotBeReadIsKeptOnlyIfItCanHideNothing(t *testing.T) {
	for name, c := range map[string]struct {
		mediaType, link, token string
		files                  int
	}{
		"a full last page": {mediaType: "application/json"},
		"a credential":     {mediaType: "text/html", token: "a long secret0123"},
		"an earlier page":  {mediaType: "application/json", link: `</?page=2>; rel="next"`, files: 1},
		"no list":          {mediaType: "text/html", files: 1},
	} {
		runInBubble(t, name, func(t *testing.T) {
			path := t.TempDir()
			s := newStub(t, providers.Generic(), stubAlways(http.StatusOK, "packed",
				"ETag", `"1"`, "Content-Encoding", "br", "Content-Type", c.mediaType, "Link", c.link), dirCache(t, path))
			s.get(t.Context(), "/", "Accept-Encoding", "br", "Authorization", c.token)
			assert.Len(t, filesUnder(t, path), c.files)
		})
	}
}

func basicAuth(user, password string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
}

func TestAReplyThatRepeatsACredentialIsNotWritten(t *testing.T) {
	const secret = "s3cret/of+the-user"
	escaped := url.QueryEscape(secret)
	for name, c := range map[string]struct {
		path, echo string
		headers    []string
		added      string // to the query, by the base transport
	}{
		"a signature":         {path: "/?sig=" + escaped, echo: escaped},
		"a presigned URL":     {path: "/?X-Amz-Signature=" + escaped, echo: escaped},
		"a JWT":               {path: "/?jwt=" + escaped, echo: escaped},
		"a second value":      {path: "/?token=&token=" + escaped, echo: escaped},
		"after a semicolon":   {path: "/?a=1;token=" + escaped, echo: escaped},
		"escaped its own way": {path: "/?token=" + strings.ToLower(escaped), echo: strings.ToLower(escaped)},
		"a header, in a link": {path: "/", headers: []string{"X-Api-Key", secret}, echo: escaped},
		"a header, in JSON":   {path: "/", headers: []string{"X-Api-Key", secret}, echo: strings.ReplaceAll(secret, "/", `\/`)},
		"a Basic password":    {path: "/", headers: basicAuth("user", secret), echo: secret},
		"a key as Basic user": {path: "/", headers: basicAuth(secret, "X"), echo: secret},
		"a token as the user": {path: "/", headers: basicAuth(secret, "x-oauth-basic"), echo: secret},
		"an authorization":    {path: "/?authorization=" + escaped, echo: escaped},
		"added by the base":   {path: "/", added: "access_token=" + escaped, echo: escaped},
	} {
		runInBubble(t, name, func(t *testing.T) {
			for echo, files := range map[string]int{c.echo: 0, "hello": 1} {
				path := t.TempDir()
				transport := newTransport(t, providers.Generic(), roundTripFunc(func(r *http.Request) (*http.Response, error) {
					resp := reply(200, "<"+echo+">", "ETag", `"1"`)
					resp.Request = r.Clone(r.Context())
					resp.Request.URL.RawQuery += c.added
					return resp, nil
				}), dirCache(t, path))
				fetch(t, transport, c.path, c.headers...)
				assert.Len(t, filesUnder(t, path), files, echo)
			}
		})
	}
}

func TestACallThatWaitsToBeRetriedHoldsNoStoredBody(t *testing.T) {
	const calls, size = 30, 2 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.API{Name: "api", NoQuotaHeaders: true}, func(n int, _ *http.Request) (*http.Response, error) {
			if n == 1 {
				return reply(200, strings.Repeat("a", size), "ETag", `"1"`), nil
			}
			return reply(http.StatusBadGateway, "down", "Retry-After", "600"), nil
		}, dirCache(t, t.TempDir()), throttle.WithMaxAttempts(2))
		s.latency = time.Second
		s.get(t.Context(), "/")
		before := heap()
		for range calls { // one after the other, or they might be merged
			defer s.crowd(t.Context(), 1, "/")()
		}
		rest(time.Minute)
		require.Len(t, s.seen(), 1+calls)
		assert.Less(t, heap()-before, int64(2*size))
	})
}
