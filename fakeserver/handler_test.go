package fakeserver_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

func ExampleWithHandler() {
	app := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "you asked for ", r.URL.Path) })
	fake, err := fakeserver.New(fakeserver.Generic{
		Dialect: fakeserver.Silent, // no Retry-After
		Limits:  []fakeserver.Limit{fakeserver.SlidingLog(1, time.Minute)},
		Refusal: fakeserver.Refusal{Status: http.StatusForbidden, Body: `{"retry_after":{wait}}`},
	}, fakeserver.WithHandler(app))
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		resp, err := fake.Client().Get("https://api.example/orders")
		if err != nil {
			log.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		fmt.Println(resp.StatusCode, string(body))
	}
	// Output:
	// 200 you asked for /orders
	// 403 {"retry_after":60}
}

func TestAHandlerServesWhatThePersonaAdmits(t *testing.T) {
	var handled int
	app := http.NewServeMux()
	app.HandleFunc("POST /repos/{owner}/r/issues", func(w http.ResponseWriter, r *http.Request) {
		handled++
		size, _ := io.Copy(io.Discard, r.Body)
		assert.Equal(t, r.RequestURI, r.URL.String())
		_, _, err := net.SplitHostPort(r.RemoteAddr)
		assert.NoError(t, err)
		w.Header().Set("Location", r.Host+r.RequestURI)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, r.PathValue("owner"), " ", size)
	})
	options := with(fakeserver.WithHandler(app), fakeserver.WithLimits(fakeserver.AnchoredWindow(2, time.Hour).Named(fakeserver.GitHubCore)))
	play(t, fakeserver.GitHub{}, options, func(t *testing.T, h harness) {
		token := []string{"Authorization", "Bearer a"}
		h.do("POST /repos/o/r/issues?a=b "+strings.Repeat("x", 9<<20), token...).
			has(t, 201, "Location", "api.invalid/repos/o/r/issues?a=b", "X-Ratelimit-Remaining", "1").says(t, "o 9437184")
		h.do("GET /unknown", token...).has(t, 404, "X-Ratelimit-Remaining", "0")
		h.do("POST /repos/o/r/issues", token...).has(t, 403).says(t, "rate limit exceeded")
		assert.Equal(t, 1, handled)
	})
}

func TestGenericRefusesAsItIsTold(t *testing.T) {
	persona := generic(fakeserver.SlidingLog(1, 7*time.Second))
	persona.Refusal = fakeserver.Refusal{
		Status: 503, Header: http.Header{"content-type": {"text/xml"}, "X-Wait": {"{wait}s"}}, Body: "<Code>SlowDown</Code>",
	}
	play(t, persona, nil, func(t *testing.T, h harness) {
		h.do("GET /").has(t, 200, "X-Wait", "")
		h.do("GET /").has(t, 503, "Content-Type", "text/xml", "X-Wait", "7s", "Retry-After", "7").says(t, "SlowDown")
		assert.Equal(t, 1, h.Counts().Refused)
	})

	persona.Refusal.Status = 99
	_, err := fakeserver.New(persona)
	require.ErrorContains(t, err, "status, 99")
	_, err = fakeserver.New(fakeserver.Generic{}, fakeserver.WithHandler(nil))
	require.ErrorContains(t, err, "handler is nil")
}
