package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// job is workers that call one fake API without end.
type job struct {
	name, url string
	workers   int
	provider  providers.Provider
	persona   fakeserver.Persona
	limits    []fakeserver.Limit
}

func jobs() []job {
	return []job{{
		name: "crawler", url: "https://api.github.com/repos/octo/repo/issues", workers: 120,
		provider: providers.GitHub(), persona: fakeserver.GitHub{},
		limits: []fakeserver.Limit{fakeserver.AnchoredWindow(400, time.Minute).Named(fakeserver.GitHubCore)},
	}, {
		name: "migration", url: "https://api.stripe.com/v1/customers", workers: 80,
		provider: providers.Stripe(), persona: fakeserver.Stripe{},
	}, {
		name: "importer", url: "https://api.example.com/items", workers: 40,
		provider: providers.Generic(),
		persona:  fakeserver.Generic{Dialect: fakeserver.Silent, Limits: []fakeserver.Limit{fakeserver.TokenBucket(8, time.Second, 8)}},
	}}
}

// startJobs runs the jobs until their transports are shut down. The function that it
// returns waits for that, and reports the calls that failed before.
func startJobs(logger *slog.Logger) ([]*throttle.Transport, func() error, error) {
	var transports []*throttle.Transport
	for _, j := range jobs() {
		transport, err := j.transport(logger)
		if err != nil {
			return nil, nil, err
		}
		transports = append(transports, transport)
	}
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		failed  error
	)
	for i, j := range jobs() {
		for range j.workers {
			workers.Go(func() {
				if err := j.work(transports[i].Client()); !errors.Is(err, throttle.ErrShutdown) {
					mu.Lock()
					defer mu.Unlock()
					failed = errors.Join(failed, err)
				}
			})
		}
	}
	return transports, func() error { workers.Wait(); return failed }, nil
}

func (j job) transport(logger *slog.Logger) (*throttle.Transport, error) {
	// The fake is the base transport, so nothing leaves the process.
	fake, err := fakeserver.New(j.persona, fakeserver.WithLimits(j.limits...), fakeserver.WithLatency(150*time.Millisecond))
	if err != nil {
		return nil, err
	}
	return throttle.New(j.provider, throttle.WithBase(fake), throttle.WithLogger(logger),
		throttle.WithScopeName(func(*http.Request) string { return j.name }))
}

// work makes calls until one fails.
func (j job) work(client *http.Client) error {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, j.url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer sk_test_fake")
	for {
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		resp.Body.Close()
		// A call that is in flight at the shutdown is not retried, and may show its 429.
		if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusTooManyRequests {
			return fmt.Errorf("%s: %s", j.name, resp.Status)
		}
	}
}
