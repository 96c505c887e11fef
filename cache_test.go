package throttle_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

var stubTagged = stubHandler(func(w http.ResponseWriter, r *http.Request) { serveTagged(w, r, "1", "hello") })

func TestWithCacheNamesWhatIsWrong(t *testing.T) {
	_, err := throttle.New(providers.Generic(), throttle.WithCache(nil))
	require.ErrorContains(t, err, "WithCache: the cache is nil")
	_, err = throttle.New(providers.Generic(), throttle.WithCache(etag.Memory(0)))
	require.ErrorContains(t, err, "0 bytes, is not positive")
}

func TestA304BecomesTheStored200WithFreshHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kinds []throttle.EventKind
		s := newStub(t, providers.Generic(), stubScript(
			stubAlways(200, "hello", "ETag", `"1"`, "Content-Type", "text/x", "Cache-Control", "max-age=60", "X-Kind", "a",
				"X-RateLimit-Remaining", "9", "X-RateLimit-Used", "1", "Set-Cookie", "a=b"),
			stubRefusal("1"),
			stubAlways(304, "", "X-RateLimit-Remaining", "8", "Content-Length", "0", "Content-Type", "text/plain"),
		), withMemoryCache(), throttle.WithHook(func(_ context.Context, ev throttle.Event) { kinds = append(kinds, ev.Kind) }))
		s.get(t.Context(), "/")
		req := stubRequest(t.Context(), http.MethodGet, "/", nil)

		r := s.do(req)
		assert.Equal(t, []any{200, "hello"}, []any{r.status, r.body})
		assert.Equal(t, http.Header{
			"Etag": {`"1"`}, "Content-Type": {"text/x"}, "Content-Length": {"5"}, "Cache-Control": {"max-age=60"}, "X-Kind": {"a"},
			"X-Ratelimit-Remaining": {"8"},
		}, r.header)
		assert.Equal(t, []string{"", `"1"`, `"1"`}, s.conditions())
		assert.Empty(t, req.Header, "the caller's request is left alone")
		assert.Equal(t, throttle.EventRevalidated, kinds[len(kinds)-1])
		assert.EqualValues(t, 1, s.Stats().Revalidated)
		assert.EqualValues(t, 1, s.Snapshot().Revalidated)
	})
}

func TestAStoredBodyIsNeverServedWithoutA304(t *testing.T) {
	for _, status := range []int{200, 401, 404, 410, 500} {
		runInBubble(t, strconv.Itoa(status), func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(stubTagged, stubAlways(status, "other")), withMemoryCache(), throttle.WithMaxAttempts(1))
			s.get(t.Context(), "/")
			r := s.get(t.Context(), "/")
			assert.Equal(t, []any{status, "other"}, []any{r.status, r.body})
			s.get(t.Context(), "/")
			assert.Equal(t, status == 401 || status == 500, s.conditions()[2] != "", "whether it is still stored")
		})
	}
}

func TestRequestsThatPassUntouched(t *testing.T) {
	for name, c := range map[string]struct {
		method  string
		headers []string
		status  int
	}{
		"own tag":   {"GET", []string{"If-None-Match", `"1"`}, 304},
		"other tag": {"GET", []string{"If-None-Match", `"0"`}, 200},
		"own date":  {"GET", []string{"If-Modified-Since", "Sat, 01 Jan 2000 00:00:00 GMT"}, 200},
		"range":     {"GET", []string{"Range", "bytes=1-2"}, 206},
		"no-store":  {"GET", []string{"Cache-Control", "max-age=0, No-Store"}, 200},
		"HEAD":      {"HEAD", nil, 200},
		"PUT":       {"PUT", nil, 200},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubTagged, withMemoryCache())
			s.get(t.Context(), "/")
			req := stubRequest(t.Context(), c.method, "/", nil, c.headers...)
			assert.Equal(t, c.status, s.do(req).status)
			assert.Equal(t, req.Header, s.seen()[1].Header)
			assert.Equal(t, "hello", s.get(t.Context(), "/").body)
		})
	}
}

func TestRepliesThatAreNotKept(t *testing.T) {
	const tag, date = `"1"`, "Sat, 01 Jan 2000 00:00:00 GMT"
	for name, answer := range map[string]stubAnswer{
		"no validator":         stubAlways(200, "a"),
		"no-store":             stubAlways(200, "a", "ETag", tag, "Cache-Control", "private, no-store"),
		"Vary on all":          stubAlways(200, "a", "ETag", tag, "Vary", "*"),
		"stream":               stubAlways(200, "a", "ETag", tag, "Content-Type", "text/event-stream"),
		"not a 200":            stubAlways(202, "a", "ETag", tag),
		"above 8 MiB":          stubAlways(200, strings.Repeat("a", 8<<20+1), "ETag", tag),
		"modified this second": stubAlways(200, "a", "Last-Modified", date, "Date", date),
		"cut short": func(int, *http.Request) (*http.Response, error) {
			resp := reply(200, "", "ETag", tag)
			resp.Body = io.NopCloser(io.MultiReader(strings.NewReader("a"), stubReader(func([]byte) (int, error) { return 0, io.ErrUnexpectedEOF })))
			return resp, nil
		},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), answer, withMemoryCache())
			direct, _ := answer(1, nil)
			want, wantErr := io.ReadAll(direct.Body)
			for range 2 {
				r := s.get(t.Context(), "/")
				assert.Equal(t, []any{len(want), wantErr}, []any{len(r.body), r.err})
			}
			assert.Empty(t, s.seen()[1].Header)
		})
	}
	runInBubble(t, "GitHub's rate_limit", func(t *testing.T) {
		s := newStub(t, providers.GitHub(), stubTagged, withMemoryCache())
		s.get(t.Context(), "/rate_limit")
		s.get(t.Context(), "/rate_limit")
		assert.Equal(t, []string{"", ""}, s.conditions())
	})
}

func TestABodyIsKeptIfADecoderStopsBeforeItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubHandler(func(w http.ResponseWriter, r *http.Request) { serveTagged(w, r, "1", "{}\n") }), withMemoryCache())
		resp, err := s.RoundTrip(stubRequest(t.Context(), http.MethodGet, "/", nil))
		require.NoError(t, err)
		require.NoError(t, json.NewDecoder(resp.Body).Decode(new(any)))
		resp.Body.Close()
		assert.Equal(t, "{}\n", s.get(t.Context(), "/").body)
		assert.EqualValues(t, 1, s.Stats().Revalidated)
	})
}

// The server gives every form the same tag, so only the key tells them apart.
func TestEachFormOfAResourceIsKeptApart(t *testing.T) {
	for _, header := range []string{"Accept", "X-GitHub-Api-Version", "Stripe-Version", "Accept-Language", "Authorization", "Cookie", "X-Api-Key", "Private-Token"} {
		runInBubble(t, header, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubHandler(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Vary", "Origin, accept-language")
				serveTagged(w, r, "1", "for "+r.Header.Get(header))
			}), withMemoryCache())
			for i := range 9 {
				value := strconv.Itoa(i % 3)
				assert.Equal(t, "for "+value, s.get(t.Context(), "/", header, value, "X-Request-Id", strconv.Itoa(i)).body)
			}
			assert.EqualValues(t, 6, s.Stats().Revalidated)
		})
	}
}

func TestANewTokenFindsTheCacheWarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, path := newFakeGitHub(t, fakeserver.GitHub{}), t.TempDir()
		g.edit(100, 1, 1)
		for i, want := range []int{100, 10, 10} {
			readIssues(t, g.open(dirCache(t, path)), fmt.Sprint("Bearer token-number-", i), 100, 5)
			assert.Len(t, g.spent(), want)
			g.edit(100, 10, i+2)
		}
	})
}

func TestAnotherCredentialGetsABodyOnlyAfterItsOwn304(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.Header.Get("Authorization") {
			case "owner", "colleague":
				fmt.Fprint(w, "private")
			case "guest":
				fmt.Fprint(w, "public")
			default:
				http.Error(w, "missing", http.StatusNotFound)
			}
		})))
		require.NoError(t, err)
		transport := newTransport(t, providers.GitHub(), fake, withMemoryCache())
		for _, c := range []struct {
			token, body string
			sent        int
		}{
			{"owner", "private", 200}, {"stranger", "missing\n", 404}, {"", "missing\n", 404}, {"colleague", "private", 304},
			{"guest", "public", 200}, {"owner", "private", 304}, {"guest", "public", 304},
		} {
			_, body := fetch(t, transport, "/repos/o/r", "Authorization", c.token)
			record := fake.Record()
			assert.Equal(t, []any{c.body, c.sent}, []any{body, record[len(record)-1].Status}, c.token)
		}
	})
}

var nextPage = regexp.MustCompile(`<([^>]*)>; rel="next"`)

func TestNoPageIsLostAsAListGrowsAndShrinks(t *testing.T) {
	for _, provider := range []providers.Provider{providers.GitHub(), providers.Generic()} {
		for query, size := range map[string]int{"": 30, "?per_page=1": 1, "?per_page=7": 7, "?per_page=100": 100, "?per_page=500": 100} {
			for _, linkOn304 := range []bool{false, true} {
				synctest.Test(t, func(t *testing.T) {
					g := newFakeGitHub(t, fakeserver.GitHub{LinkOn304: linkOn304})
					transport := newTransport(t, provider, g, withMemoryCache())
					for _, n := range []int{0, size - 1, size, size + 1, 2 * size, 2 * size, 2*size + 1, 3 * size, size, 3 * size, 5 * size} {
						want, got := []string{}, []string{}
						for i := range n {
							want = append(want, strconv.Itoa(i))
						}
						g.SetList("/items", want...)
						for link := []string{"", "/items" + query}; link != nil; {
							resp, body := fetch(t, transport, link[1], "Authorization", "a")
							got = append(got, strings.FieldsFunc(body, func(r rune) bool { return strings.ContainsRune("[,]", r) })...)
							link = nextPage.FindStringSubmatch(resp.Header.Get("Link"))
						}
						require.Equal(t, want, got, query)
					}
					assert.Positive(t, transport.Stats().Revalidated)
				})
			}
		}
	}
}

func TestAFileServerIsRevalidatedByDate(t *testing.T) {
	root := t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(root)))
	defer server.Close()
	transport := newTransport(t, providers.Generic(), server.Client().Transport, dirCache(t, t.TempDir()))
	for i, size := range []int{0, 1, 70_000, 8 << 20} {
		content, name := strings.Repeat(strconv.Itoa(i), size), filepath.Join(root, "file.txt")
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
		require.NoError(t, os.Chtimes(name, time.Time{}, time.Now().Add(time.Duration(i-10)*time.Hour)))
		for range 2 {
			resp, body := fetch(t, transport, server.URL+"/file.txt")
			assertSameText(t, content, body)
			assert.Equal(t, []any{"200 OK", int64(size), "text/plain; charset=utf-8"}, []any{resp.Status, resp.ContentLength, resp.Header.Get("Content-Type")})
		}
		assert.EqualValues(t, i+1, transport.Stats().Revalidated)
	}
}

func TestCompressedRepliesAreRestoredAsTheyCame(t *testing.T) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, _ = io.WriteString(zip, "hello")
	require.NoError(t, zip.Close())
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := "hello"
		if w.Header().Set("Vary", "Accept-Encoding"); r.Header.Get("Accept-Encoding") == "gzip" {
			w.Header().Set("Content-Encoding", "gzip")
			body = packed.String()
		}
		serveTagged(w, r, "1", body)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	transport := newTransport(t, providers.Generic(), server.Client().Transport, withMemoryCache())
	for range 2 {
		for accepted, want := range map[string][]string{"": {"hello", ""}, "identity": {"hello", ""}, "gzip": {packed.String(), "gzip"}} {
			var headers []string
			if accepted != "" {
				headers = []string{"Accept-Encoding", accepted}
			}
			resp, body := fetch(t, transport, server.URL, headers...)
			assert.Equal(t, want, []string{body, resp.Header.Get("Content-Encoding")}, accepted)
		}
	}
	assert.EqualValues(t, 3, transport.Stats().Revalidated)
}

func filesUnder(t *testing.T, root string) (names []string) {
	require.NoError(t, filepath.WalkDir(root, func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func TestTheDirectoryHoldsNoCredential(t *testing.T) {
	const secret = "s3cret-of-the-user"
	path := t.TempDir()
	s := newStub(t, providers.Generic(), stubHandler(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "session="+secret)
		body := "hello"
		switch r.URL.Path {
		case "/link":
			w.Header().Set("Link", "<"+r.URL.String()+`&page=2>; rel="next"`)
		case "/echo":
			body = r.Header.Get("Authorization")
		}
		serveTagged(w, r, "1", body)
	}), dirCache(t, path))
	s.get(t.Context(), "/", "Authorization", "Bearer "+secret)
	s.get(t.Context(), "/bot"+secret+"/me?access_token="+secret)
	s.get(t.Context(), "/link?access_token="+secret)
	s.get(t.Context(), "/echo", "Authorization", "Bearer "+secret)

	files := filesUnder(t, path)
	assert.Len(t, files, 2)
	for _, name := range files {
		content, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.NotContains(t, name+string(content), secret)
	}
}

// lineCounter is a log's destination.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("the cache failed")) {
		c.Add(1)
	}
	return len(p), nil
}

func TestABrokenDirectoryIsAMissAndOneLogLine(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, path string){
		"damaged": func(t *testing.T, path string) {
			for _, name := range filesUnder(t, path) {
				require.NoError(t, os.Truncate(name, 30))
			}
		},
		"not writable": func(t *testing.T, path string) {
			require.NoError(t, os.RemoveAll(path))
			require.NoError(t, os.WriteFile(path, nil, 0o600))
		},
	} {
		runInBubble(t, name, func(t *testing.T) {
			var lines lineCounter
			path := filepath.Join(t.TempDir(), "cache")
			s := newStub(t, providers.Generic(), stubTagged, dirCache(t, path), throttle.WithLogger(slog.New(slog.NewTextHandler(&lines, nil))))
			for round := range 2 {
				for i := range 5 {
					assert.Equal(t, "hello", s.get(t.Context(), "/"+strconv.Itoa(i)).body)
				}
				if round == 0 {
					spoil(t, path)
				}
			}
			assert.Zero(t, s.Stats().Revalidated)
			assert.EqualValues(t, 1, lines.Load())
		})
	}
}

// The sample was written by the first release with a cache. It must never be made anew.
func TestADirectoryOfFormat1StillOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := t.TempDir()
		require.NoError(t, os.CopyFS(path, os.DirFS("testdata/cache")))
		g := newFakeGitHub(t, fakeserver.GitHub{})
		transport := g.open(dirCache(t, path))
		for token, login := range map[string]string{"first": "first", "second": "second", "new": "second"} {
			want := `{"login":"` + login + `"}`
			g.Set("/user", want)
			resp, body := fetch(t, transport, "/user", "Authorization", "Bearer "+token, "Accept", "application/json", "X-GitHub-Api-Version", "2022-11-28")
			assert.Equal(t, []string{want, "application/json; charset=utf-8"}, []string{body, resp.Header.Get("Content-Type")})
		}
		assert.Empty(t, g.spent())
	})
}
