package fakeserver_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

func Example() {
	fake, err := fakeserver.New(fakeserver.Generic{
		Dialect: fakeserver.XRateLimit,
		Limits:  []fakeserver.Limit{fakeserver.SlidingLog(2, time.Minute)},
	})
	if err != nil {
		log.Fatal(err)
	}
	client := fake.Client() // or make fake the base of your own transport
	for range 3 {
		resp, err := client.Get("https://api.example/items")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.StatusCode, resp.Header.Get("X-RateLimit-Remaining"))
	}
	fmt.Printf("%+v\n", fake.Counts())
	// Output:
	// 200 1
	// 200 0
	// 429 0
	// {Arrived:3 Served:2 Refused:1 Faulted:0}
}

// A server is also a handler, for clients that need a real socket.
func ExampleGitHub() {
	fake, err := fakeserver.New(fakeserver.GitHub{},
		fakeserver.WithLimits(fakeserver.AnchoredWindow(1, time.Hour).Named(fakeserver.GitHubAnonymousSearch)))
	if err != nil {
		log.Fatal(err)
	}
	server := httptest.NewServer(fake)
	defer server.Close()

	for _, path := range []string{"/search/issues", "/search/issues", "/users/octocat"} {
		resp, err := server.Client().Get(server.URL + path)
		if err != nil {
			fmt.Println(err)
			return
		}
		resp.Body.Close()
		fmt.Println(resp.StatusCode, resp.Header.Get("X-RateLimit-Resource"))
	}
	// Output:
	// 200 search
	// 403 search
	// 200 core
}

func ExampleWithFaults() {
	fake, err := fakeserver.New(fakeserver.Stripe{}, fakeserver.WithFaults(
		fakeserver.StripeLockTimeout(fakeserver.Nth(1)),
		fakeserver.Fault{When: fakeserver.Every(3), Status: http.StatusServiceUnavailable},
	))
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		resp, err := fake.Client().Get("https://api.example/v1/customers/cus_1")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
	}
	for _, a := range fake.Record() {
		fmt.Println(a.Number, a.Outcome, a.Status)
	}
	// Output:
	// 1 faulted 429
	// 2 served 200
	// 3 faulted 503
}

func ExampleGitHubData() {
	var data fakeserver.GitHubData
	data.SetList("/repos/o/r/labels", `{"name":"bug"}`, `{"name":"docs"}`, `{"name":"help"}`)
	fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithHandler(&data))
	if err != nil {
		log.Fatal(err)
	}
	resp, err := fake.Client().Get("https://api.example/repos/o/r/labels?per_page=2&page=2")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(string(body), err)
	// Output: [{"name":"help"}] <nil>
}
