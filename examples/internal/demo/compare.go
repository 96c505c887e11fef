package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"text/tabwriter"

	"github.com/throttle/throttle/fakeserver"
)

// A Link makes a fake reachable until stop is called.
type Link func(*fakeserver.Server) (api Endpoint, stop func())

// Loopback serves the fake on a real socket.
func Loopback(fake *fakeserver.Server) (api Endpoint, stop func()) {
	server := httptest.NewServer(fake)
	return Endpoint{server.URL, server.Client().Transport}, server.Close
}

// InMemory needs no socket, and so works in virtual time.
func InMemory(fake *fakeserver.Server) (api Endpoint, stop func()) {
	return Endpoint{"http://fake.invalid", fake}, func() {}
}

// Compare sends the batch with a bare client and then through the throttle, each
// to a fake of its own, and reports on both. It fails if the throttle loses a call.
func (b Batch) Compare(ctx context.Context, out io.Writer, link Link, persona fakeserver.Persona, options ...fakeserver.Option) error {
	against := func(send func(Endpoint) (Result, error)) (Result, error) {
		fake, err := fakeserver.New(persona, options...)
		if err != nil {
			return Result{}, err
		}
		api, stop := link(fake)
		defer stop()
		result, err := send(api)
		result.Refused = fake.Counts().Refused
		return result, err
	}

	fmt.Fprintln(out, "\nWith a bare http.Client:")
	bare, err := against(func(api Endpoint) (Result, error) {
		return b.send(ctx, "bare", &http.Client{Transport: api.Transport}, api.URL), nil
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%6.1fs  lost %d of %d calls\n", bare.Time.Seconds(), bare.Lost, b.Calls)

	fmt.Fprintln(out, "\nWith the throttle, on a fresh quota:")
	ours, err := against(func(api Endpoint) (Result, error) { return b.throttled(ctx, out, api) })
	if err != nil {
		return err
	}
	return report(out, bare, ours)
}

// Run sends the batch through the throttle alone, as befits a real API, and
// reports on it. It fails if a call is lost.
func (b Batch) Run(ctx context.Context, out io.Writer, api Endpoint) error {
	ours, err := b.throttled(ctx, out, api)
	if err != nil {
		return err
	}
	return report(out, ours)
}

// report writes the table, and fails if the last client lost a call.
func report(out io.Writer, results ...Result) error {
	fmt.Fprintln(out)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "client\tsucceeded\tlost\trefused\ttime\t")
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.1fs\t\n", r.Client, r.Succeeded, r.Lost, r.Refused, r.Time.Seconds())
	}
	if err := table.Flush(); err != nil {
		return err
	}
	last := results[len(results)-1]
	if last.Revalidated > 0 {
		fmt.Fprintf(out, "\n%d of these calls got a 304, and their body from the cache.\n", last.Revalidated)
	}
	if last.Lost > 0 {
		return fmt.Errorf("%d calls were lost: %w", last.Lost, last.Err)
	}
	return nil
}
