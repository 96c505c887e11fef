package urlpath_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/urlpath"
)

func TestIsID(t *testing.T) {
	for id := range strings.FieldsSeq(`7 1234567890123 1.2.3 2026-01-31 17:cancel 3f2504e0-4f89-41d3-9a0c-0305e82c3301
		abcdefab-1234-abcd-abcd-0305e82c3301 a1b2c3d da39a3ee5e6b4b0d3255bfef95601890afd80709 sha256:9f86d081 cus_Nf3x9
		cus_NffrFeUfNVHib C024BE91L PROJ-123 user-17 my-repo-17 u17 v12345 report-2026.pdf ann@example.com a%2Fb größe
		bot123:AAH-x file-abc123 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa`) {
		assert.True(t, urlpath.IsID(id), id)
	}
	for name := range strings.FieldsSeq(`users line_items audit-log chat.postMessage batchGetDocuments Users @me $batch
		v1 v10 v1.0 v62.0 v1beta v2alpha1 a-2.5-pro:generate a-2.5-flash:generate gpt-4.1 gpt-4o-mini documents:runQuery
		gemini-2.5-flash-preview-05-20:streamGenerateContent anthropic.claude-3-5-sonnet-20241022-v2:0 mixtral-8x22b-instruct`) {
		assert.False(t, urlpath.IsID(name), name)
	}
}

func TestTemplate(t *testing.T) {
	for target, want := range map[string]string{
		"/v1//users/7/posts/":    "/v1/users/*/posts",
		"/files/a%2Fb/raw":       "/files/*/raw",
		"/":                      "",
		strings.Repeat("/a", 20): strings.Repeat("/a", 8),
	} {
		u, err := url.Parse(target)
		require.NoError(t, err)
		assert.Equal(t, want, string(urlpath.AppendTemplate(nil, urlpath.Of(u), urlpath.IsID)))
	}
}

func matcherOf(t *testing.T, patterns ...string) *urlpath.Matcher[string] {
	t.Helper()
	var m urlpath.Matcher[string]
	for _, p := range patterns {
		require.True(t, m.Add(urlpath.MustParse(p), p), p)
	}
	return &m
}

func TestTheMostExactPatternWins(t *testing.T) {
	m := matcherOf(t, "/", "/a/**", "/a/{x}", "POST /a/{x}", "/a/b", "/a/b/c", "/a/*/d", "/a/bot{x}", "/a/{x}:run",
		"GET /**/tags/{x}", "/**/repos/*/**")
	for _, c := range []struct{ request, pattern, value, rest string }{
		{"GET ", "/", "", ""},
		{"GET /a", "/a/**", "", ""},
		{"POST //a/b/", "/a/b", "", ""},
		{"GET /a/z", "/a/{x}", "z", ""},
		{"POST /a/z", "POST /a/{x}", "z", ""},
		{"GET /a/b/d", "/a/*/d", "b", ""},
		{"GET /a/b/e", "/a/**", "", "/b/e"},
		{"GET /a/bot12", "/a/bot{x}", "12", ""},
		{"GET /a/bot", "/a/{x}", "bot", ""},
		{"GET /a/m:run", "/a/{x}:run", "m", ""},
		{"GET /v2/tags/b/tags/new", "GET /**/tags/{x}", "new", ""},
		{"GET /api/repos/repos/x/y", "/**/repos/*/**", "repos", "/x/y"},
		{"HEAD /v2/tags/new", "", "", ""},
		{"GET /b", "", "", ""},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		var match urlpath.Match
		pattern, ok := m.Find(method, path, &match)
		assert.Equal(t, c.pattern != "", ok, c.request)
		assert.Equal(t, []string{c.pattern, c.value, c.rest}, []string{pattern, match.Values[0], match.Rest}, c.request)
	}
	assert.False(t, m.Add(urlpath.MustParse("/a/*"), "again"))
}

func TestParse(t *testing.T) {
	p := urlpath.MustParse(" PUT  /**/bot{token}/*/x/**")
	assert.Equal(t, "PUT /bot*/*/x", p.Method+" "+p.Template)
	assert.Equal(t, []string{"token", ""}, p.Names)

	for _, bad := range []string{
		"", "a/b", "get /a", "GET /a b", "/{", "/{}", "/{a", "/a}", "/{a}{b}", "/***", "/{a}/{a}", "/a?b=c", "/**/a/**/b", "/*/*/*/*/*/*/*",
	} {
		_, err := urlpath.Parse(bad)
		assert.Error(t, err, bad)
	}
}

func TestLookingAllocatesNothing(t *testing.T) {
	m := matcherOf(t, "/**/models/{model}:generate")
	const path = "/v1/users/cus_1/models/a-2.5-pro:generate"
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		m.Find("GET", path, new(urlpath.Match))
		urlpath.AppendTemplate(make([]byte, 0, 64), path, urlpath.IsID)
	}))
}
