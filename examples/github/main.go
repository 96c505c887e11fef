// Command github sends a batch of reads to GitHub's API, without the throttle and
// with it.
//
// By default the API is a fake on a loopback socket, whose hour lasts 3 seconds.
// With -cache, the batch runs twice with a cache, and the second run spends almost no
// quota. With -real, ten reads go to api.github.com, through the throttle alone.
//
//	go run ./examples/github
//	go run ./examples/github -cache
//	GITHUB_TOKEN=... go run ./examples/github -real
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

const (
	fakeCalls, realCalls, workers = 200, 10, 20

	closedIssues = 4 // between the runs of -cache
	issuesPath   = "/repos/golang/go/issues"

	// The fake's primary limit.
	quotaSize, window = 50, 3 * time.Second
)

func main() {
	useReal := flag.Bool("real", false, "send ten reads to api.github.com, with the token in GITHUB_TOKEN")
	useCache := flag.Bool("cache", false, "read from the fake twice, with a cache")
	flag.Parse()

	var err error
	switch ctx := context.Background(); {
	case *useReal && *useCache:
		err = errors.New("-cache works only with the fake")
	case *useCache:
		err = runTwice(ctx, os.Stdout, demo.Loopback)
	case *useReal:
		api := demo.Endpoint{URL: "https://api.github.com", Transport: http.DefaultTransport}
		err = runReal(ctx, os.Stdout, api, os.Getenv("GITHUB_TOKEN"))
	default:
		err = runFake(ctx, os.Stdout, demo.Loopback)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "github:", err)
		os.Exit(1)
	}
}

func runFake(ctx context.Context, out io.Writer, link demo.Link) error {
	fmt.Fprintf(out, "%d workers read %d issues from a fake GitHub that admits %d calls every %v.\n", workers, fakeCalls, quotaSize, window)
	return readIssues(fakeCalls, "fake-token").Compare(ctx, out, link, fakeserver.GitHub{}, fakeOptions()...)
}

func fakeOptions() []fakeserver.Option {
	return []fakeserver.Option{
		fakeserver.WithLimits(fakeserver.AnchoredWindow(quotaSize, window).Named(fakeserver.GitHubCore)),
		fakeserver.WithLatency(20 * time.Millisecond),
	}
}

func runReal(ctx context.Context, out io.Writer, api demo.Endpoint, token string) error {
	if token == "" {
		return errors.New("-real needs a token in GITHUB_TOKEN")
	}
	fmt.Fprintf(out, "Reading %d issues from %s.\n", realCalls, api.URL)
	return readIssues(realCalls, token).Run(ctx, out, api)
}

// readIssues pages through a repository's issues, one at a time.
func readIssues(calls int, token string) demo.Batch {
	return demo.Batch{
		Provider: providers.GitHub(), Calls: calls, Workers: workers,
		Request: func(ctx context.Context, url string, n int) (*http.Request, error) {
			url = fmt.Sprintf("%s%s?per_page=1&page=%d", url, issuesPath, n)
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			if err != nil {
				return nil, err
			}
			req.Header.Set("Authorization", "Bearer "+token)
			req.Header.Set("Accept", "application/vnd.github+json")
			return req, nil
		},
	}
}
