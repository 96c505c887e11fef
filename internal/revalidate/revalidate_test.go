package revalidate

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/etag"
)

func list(n int) string { return "[" + strings.TrimSuffix(strings.Repeat("{},", n), ",") + "]" }

func gzipped(t *testing.T, text string) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.Bytes()
}

func TestWhichPagesMayBeFullAndLast(t *testing.T) {
	const next, prev = `<u>; rel="next"`, `<u>; rel="prev"`
	github := []int{30, 100}
	for name, c := range map[string]struct {
		query, link, body string
		sizes             []int
		want              bool
	}{
		"the default size":           {"", "", list(30), github, true},
		"short of it":                {"", "", list(29), github, false},
		"another API's size":         {"", "", list(20), github, false},
		"a round size, none known":   {"", "", list(20), nil, true},
		"an odd size, none known":    {"", "", list(21), nil, false},
		"but after earlier pages":    {"page=2", prev, list(21), nil, true},
		"the size asked for":         {"per_page=7", "", list(7), github, true},
		"under another name":         {"page%5Bsize%5D=7", "", list(7), nil, true},
		"less than was asked for":    {"per_page=100", "", list(30), github, false},
		"cut to the largest size":    {"per_page=500", "", list(100), github, true},
		"empty":                      {"page=3", prev, list(0), nil, false},
		"not the last":               {"", prev + ", " + next, list(30), github, false},
		"next among other relations": {"", `<u>; REL="last next"`, list(30), github, false},
		"next only in the URL":       {"", `</next>; rel=first`, list(30), github, true},
		"inside an object":           {"limit=2", "", `{"items":` + list(2) + `}`, nil, true},
		"with a total":               {"limit=2", "", `{"total_count":2,"items":` + list(2) + `}`, nil, false},
		"an object that is no page":  {"", "", `{"labels":` + list(30) + `}`, github, false},
		"unless the API is unknown":  {"", "", `{"items":` + list(30) + `}`, nil, true},
		"a later page, not JSON":     {"page=2", prev, "<feed/>", nil, true},
		"not JSON":                   {"", "", "text", nil, false},
	} {
		e := &entry{header: http.Header{"Link": {c.link}}, body: []byte(c.body)}
		assert.Equal(t, c.want, mayBeFullLastPage(&url.URL{RawQuery: c.query}, e, c.sizes), name)

		e.header.Set("Content-Encoding", "gzip")
		e.body = gzipped(t, c.body)
		assert.Equal(t, c.want, mayBeFullLastPage(&url.URL{RawQuery: c.query}, e, c.sizes), name+", compressed")
	}
}

func TestGitHubsTagIsOverThePlainBody(t *testing.T) {
	// printf 'text/x:token a:{"id":1}' | sha256sum
	const tag, body = `"28be09e85ebe3c9b64af3938182e3a6a09d84029719d8c52f74ea4ea5e0927dd"`, `{"id":1}`
	request := http.Header{"Authorization": {"token a"}, "Accept": {"text/x"}, "User-Agent": {"test"}}
	assert.Equal(t, tag, githubTag(request, &entry{body: []byte(body)}))
	assert.Equal(t, "W/"+tag, githubTag(request, &entry{
		header: http.Header{"Etag": {`W/"other"`}, "Content-Encoding": {"gzip"}}, body: gzipped(t, body),
	}))
}

func TestAppliesIgnoresTheCaseOfNames(t *testing.T) {
	for _, header := range []http.Header{{"range": {"bytes=0-"}}, {"if-none-match": {"*"}}, {"accept": {"Text/Event-Stream"}}, {"upgrade": {"websocket"}}} {
		assert.False(t, Applies(&http.Request{URL: new(url.URL), Header: header}), header)
	}
	assert.True(t, Applies(&http.Request{URL: new(url.URL)}))
}

func TestAnUnreadableEntryIsReportedOnceAndDropped(t *testing.T) {
	store, failures := etag.Memory(1<<20), 0
	x := New(store).Begin(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), About{Failed: func(error) { failures++ }})
	require.NoError(t, store.Put(x.key, []byte("nonsense")))
	assert.False(t, x.Stored())
	assert.False(t, x.Stored())
	assert.Equal(t, 1, failures)
}

func FuzzEntry(f *testing.F) {
	f.Add("text/plain", []byte("\r\n\r\nbody"))
	f.Add("", []byte{})
	f.Add("a\r\n\r\nb", bytes.Repeat([]byte("long"), 1000))
	f.Fuzz(func(t *testing.T, value string, body []byte) {
		_, _ = decode(body) // it must not panic
		e := &entry{variant: etag.Key{1}, portable: true, header: http.Header{"Etag": {`"1"`}, "X-Any": {value}}, body: body}
		got, err := decode(e.encode())
		if err != nil {
			require.True(t, strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }), "only a header that no server can send is unreadable")
			return
		}
		assert.Equal(t, []any{e.variant, true, `"1"`, string(body)}, []any{got.variant, got.portable, got.header.Get("Etag"), string(got.body)})
	})
}
