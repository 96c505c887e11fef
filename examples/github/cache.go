package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/fakeserver"
)

// runTwice reads the same issues in two runs that share only a directory. In between,
// the token changes and so do a few issues.
func runTwice(ctx context.Context, out io.Writer, link demo.Link) error {
	path, err := os.MkdirTemp("", "throttle-example")
	if err != nil {
		return err
	}
	defer os.RemoveAll(path) //nolint:errcheck // it is temporary

	var data fakeserver.GitHubData
	fake, err := fakeserver.New(fakeserver.GitHub{}, append(fakeOptions(), fakeserver.WithHandler(&data))...)
	if err != nil {
		return err
	}
	api, stop := link(fake)
	defer stop()

	issues := make([]string, fakeCalls+1) // so that each page that is read has a next one
	for i := range issues {
		issues[i] = fmt.Sprintf(`{"number":%d,"state":"open"}`, i+1)
	}
	for _, run := range []struct{ title, token string }{
		{"First run, with an empty cache", "first-token"},
		{fmt.Sprintf("Second run, with a new token, after %d issues were closed", closedIssues), "second-token"},
	} {
		data.SetList(issuesPath, issues...)
		cache, err := etag.Dir(path, 64<<20)
		if err != nil {
			return err
		}
		batch := readIssues(fakeCalls, run.token)
		batch.Options = []throttle.Option{throttle.WithCache(cache)}
		fmt.Fprintf(out, "\n%s:\n", run.title)
		if err := batch.Run(ctx, out, api); err != nil {
			return err
		}
		for i := range closedIssues {
			issues[i] = fmt.Sprintf(`{"number":%d,"state":"closed"}`, i+1)
		}
	}
	return nil
}
