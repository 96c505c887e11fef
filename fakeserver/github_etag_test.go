package fakeserver_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/fakeserver"
)

const ifNoneMatch, used = "If-None-Match", "X-RateLimit-Used"

func TestGitHubTagsFollowTheTokenAndTheData(t *testing.T) {
	var data fakeserver.GitHubData
	data.Set("/user", `{"id":1}`)
	play(t, fakeserver.GitHub{}, with(fakeserver.WithHandler(&data)), func(t *testing.T, h harness) {
		// printf 'text/x:token a:{"id":1}' | sha256sum
		const tag = `W/"28be09e85ebe3c9b64af3938182e3a6a09d84029719d8c52f74ea4ea5e0927dd"`
		h.do("GET /user", "Accept", "text/x", auth, "token a").has(t, 200, "ETag", tag, used, "1")
		unchanged := h.do("GET /user", "Accept", "text/x", auth, "token a", ifNoneMatch, `"x", `+tag[2:]).has(t, 304, "ETag", tag, used, "1")
		assert.Empty(t, unchanged.body)
		h.do("GET /user", "Accept", "text/x", auth, "token b", ifNoneMatch, tag).has(t, 200, used, "1")

		data.Set("/user", `{"id":2}`)
		h.do("GET /user", "Accept", "text/x", auth, "token a", ifNoneMatch, tag).has(t, 200, used, "2").says(t, `{"id":2}`)

		anonymous := h.do("GET /user").has(t, 200, used, "1").header.Get("ETag")
		h.do("GET /user", ifNoneMatch, anonymous).has(t, 304, used, "2")
		h.do("GET /nothing").has(t, 404, "ETag", "")
	})
}

func TestGitHubCountsA304AsAPoint(t *testing.T) {
	play(t, fakeserver.GitHub{}, nil, func(t *testing.T, h harness) {
		tag := h.do("GET /user", auth, "a").header.Get("ETag")
		assert.Equal(t, 899, h.served(910, "GET /user", auth, "a", ifNoneMatch, tag))
		h.do("GET /users/u", auth, "a").has(t, 200, used, "2")
	})
}

func TestGitHubKeepsAHandlersOwnTag(t *testing.T) {
	app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("ETag", `"v1"`) })
	play(t, fakeserver.GitHub{}, with(fakeserver.WithHandler(app)), func(t *testing.T, h harness) {
		h.do("GET /user", auth, "a").has(t, 200, "ETag", `"v1"`)
		h.do("GET /user", auth, "a", ifNoneMatch, `"v1"`).has(t, 304, used, "1")
	})
}

func TestAFullLastPageGainsASuccessorAndAnswers304(t *testing.T) {
	const first, second = "<https://api.invalid/items?page=1&per_page=2>", "<https://api.invalid/items?page=2&per_page=2>"
	for linkOn304, link := range map[bool]string{false: "", true: second + `; rel="next", ` + second + `; rel="last"`} {
		var data fakeserver.GitHubData
		data.SetList("/items", "1", "2")
		play(t, fakeserver.GitHub{LinkOn304: linkOn304}, with(fakeserver.WithHandler(&data)), func(t *testing.T, h harness) {
			tag := h.do("GET /items?per_page=2").has(t, 200, "Link", "").header.Get("ETag")
			data.SetList("/items", "1", "2", "3")
			h.do("GET /items?per_page=2", ifNoneMatch, tag).has(t, 304, "Link", link)
			h.do("GET /items?per_page=2&page=2").has(t, 200, "Link", first+`; rel="prev", `+first+`; rel="first"`).says(t, "[3]")
			h.do("GET /items?page=9223372036854775807").says(t, "[]")
			h.do("GET /items?per_page=-1&page=x").says(t, "[1,2,3]")
		})
	}
}
