package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

const (
	jobVariable = "THROTTLE_FLEET_JOB" // holds the job, in a process that is to do one
	workers     = 8
)

// job tells a process to start calls to URL between Start and End.
type job struct {
	URL           string
	Start, End    time.Time
	Limits        []quota.Limit
	Redis, Prefix string // empty for no store
}

type tally struct{ Done, Lost int }

// work is the life of one process of the fleet.
func work(text string, out io.Writer) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	options := []throttle.Option{throttle.WithLimits(j.Limits...)}
	if j.Redis != "" {
		client := redis.NewClient(&redis.Options{Addr: j.Redis})
		defer func() { _ = client.Close() }()
		// The embedded server is far slower than a real one, so it gets more time.
		store := redisstore.New(client, redisstore.WithPrefix(j.Prefix), redisstore.WithTimeout(5*time.Second))
		options = append(options, throttle.WithStore(store))
	}
	transport, err := throttle.New(providers.Generic(), options...)
	if err != nil {
		return err
	}
	client := transport.Client()

	// A call that has not ended a minute after the run counts as lost.
	ctx, cancel := context.WithDeadline(context.Background(), j.End.Add(time.Minute))
	defer cancel()
	time.Sleep(time.Until(j.Start))
	var t tally
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for time.Now().Before(j.End) {
				ok := call(ctx, client, j.URL)
				mu.Lock()
				if ok {
					t.Done++
				} else {
					t.Lost++
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return json.NewEncoder(out).Encode(t)
}

func call(ctx context.Context, client *http.Client, url string) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
