package throttle_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// The server sends the body once, and the caller gets it each time.
func ExampleWithCache() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("hello"))
	}))
	transport, err := throttle.New(providers.Generic(), throttle.WithCache(etag.Memory(64<<20)))
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		resp, err := transport.Client().Get(server.URL)
		if err != nil {
			log.Fatal(err)
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		fmt.Println(resp.Status, string(body), err)
	}
	fmt.Println(transport.Stats().Revalidated, "revalidated")
	server.Close()
	// Output:
	// 200 OK hello <nil>
	// 200 OK hello <nil>
	// 200 OK hello <nil>
	// 2 revalidated
}

// A later run of the program spends none of GitHub's quota, even with a new token.
func ExampleWithCache_directory() {
	api, err := fakeserver.New(fakeserver.GitHub{})
	if err != nil {
		log.Fatal(err)
	}
	path, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	for _, token := range []string{"first", "second"} {
		cache, err := etag.Dir(path, 1<<30)
		if err != nil {
			log.Fatal(err)
		}
		transport, err := throttle.New(providers.GitHub(), throttle.WithCache(cache), throttle.WithBase(api))
		if err != nil {
			log.Fatal(err)
		}
		req, err := http.NewRequest(http.MethodGet, "https://api.github.com/repos/octo/repo", nil)
		if err != nil {
			log.Fatal(err)
		}
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := transport.Client().Do(req)
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(token, "token:", resp.Status, "with", resp.Header.Get("X-RateLimit-Remaining"), "left")
	}
	_ = os.RemoveAll(path)
	// Output:
	// first token: 200 OK with 4999 left
	// second token: 200 OK with 5000 left
}
