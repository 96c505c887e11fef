// Package demo is what the GitHub and Stripe examples share: it sends a batch of
// calls with and without the throttle, and reports on both.
package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// Batch is a number of calls to one API. Each is made once: only the throttle retries.
type Batch struct {
	Provider       providers.Provider
	Options        []throttle.Option
	Calls, Workers int
	// Request makes the nth call, from 1, to the API at url.
	Request func(ctx context.Context, url string, n int) (*http.Request, error)
}

// Endpoint is where an API is, and how requests get there.
type Endpoint struct {
	URL       string
	Transport http.RoundTripper
}

// Result is how a batch went with one client.
type Result struct {
	Client          string
	Succeeded, Lost int // calls
	Refused         int // requests that the API turned away for their rate
	Revalidated     int // calls that got a stored body after a 304
	Time            time.Duration
	Err             error // why the first lost call was lost
}

// throttled sends the batch through the throttle, and writes its waits to out.
func (b Batch) throttled(ctx context.Context, out io.Writer, api Endpoint) (Result, error) {
	waits := newWaitLog(out)
	defer waits.flush()

	// This is all that a program needs; the base and the hook are only for the demonstration.
	transport, err := throttle.New(b.Provider, append(b.Options, throttle.WithBase(api.Transport), throttle.WithHook(waits.note))...)
	if err != nil {
		return Result{}, err
	}
	result := b.send(ctx, "throttle", transport.Client(), api.URL)
	stats := transport.Stats()
	result.Refused, result.Revalidated = int(stats.Throttled), int(stats.Revalidated)
	return result, nil
}

func (b Batch) send(ctx context.Context, name string, client *http.Client, url string) Result {
	numbers := make(chan int, b.Calls)
	for n := range b.Calls {
		numbers <- n + 1
	}
	close(numbers)

	start, errs := time.Now(), make([]error, b.Calls)
	var workers sync.WaitGroup
	for range b.Workers {
		workers.Go(func() {
			for n := range numbers {
				errs[n-1] = b.call(ctx, client, url, n)
			}
		})
	}
	workers.Wait()

	result := Result{Client: name, Time: time.Since(start)}
	for _, err := range errs {
		if err == nil {
			result.Succeeded++
		} else if result.Lost++; result.Err == nil {
			result.Err = err
		}
	}
	return result
}

func (b Batch) call(ctx context.Context, client *http.Client, url string, n int) error {
	req, err := b.Request(ctx, url, n)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("call %d got status %d", n, resp.StatusCode)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
