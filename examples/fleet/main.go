// Command fleet shows several processes sharing one API's quota.
//
// It starts a fake API and copies of itself that call it as fast as they may:
// first each on its own, then with a shared store. Each process is given the
// API's limit, and the API sends no quota headers. With -learn it is the other
// way round.
//
//	go run ./examples/fleet                        # on an embedded miniredis
//	go run ./examples/fleet -redis 127.0.0.1:6379
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/quota"
)

// The API admits this many calls in each window.
const (
	quotaSize = 100
	window    = 2 * time.Second
)

type settings struct {
	redis              string
	processes, windows int
	learn              bool
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func run() error {
	if text := os.Getenv(jobVariable); text != "" {
		return work(text, os.Stdout)
	}
	var s settings
	flag.StringVar(&s.redis, "redis", "", "`address` of a Redis or Valkey server (default: an embedded miniredis)")
	flag.IntVar(&s.processes, "processes", 4, "number of processes, from 1 to 64")
	flag.IntVar(&s.windows, "windows", 4, "length of each run in windows of 2 s, from 1 to 50")
	flag.BoolVar(&s.learn, "learn", false, "learn the quota from headers, in place of a configured limit")
	flag.Parse()
	if s.processes < 1 || s.processes > 64 || s.windows < 1 || s.windows > 50 {
		return errors.New("-processes must be from 1 to 64, and -windows from 1 to 50")
	}
	fmt.Printf("%d processes of %d workers each; the API admits %d calls every %v.\n\n", s.processes, workers, quotaSize, window)
	alone, shared, err := compare(context.Background(), s)
	if err != nil {
		return err
	}
	return report(os.Stdout, alone, shared)
}

// totals is the outcome of one run.
type totals struct {
	done          []int // successful calls, by process
	lost, refused int
	served        int
	used          float64 // share of the quota
}

func compare(ctx context.Context, s settings) (alone, shared totals, err error) {
	if s.redis == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return alone, shared, err
		}
		defer embedded.Close()
		s.redis = embedded.Addr()
	}
	// A store that is down fails open, which would quietly show nothing.
	client := redis.NewClient(&redis.Options{Addr: s.redis})
	if err := errors.Join(client.Ping(ctx).Err(), client.Close()); err != nil {
		return alone, shared, fmt.Errorf("redis at %s: %w", s.redis, err)
	}
	if alone, err = runFleet(ctx, s, job{}); err != nil {
		return alone, shared, err
	}
	shared, err = runFleet(ctx, s, job{Redis: s.redis, Prefix: "fleet-" + rand.Text() + ":"})
	return alone, shared, err
}

// runFleet runs the job in each process, against a fresh API.
func runFleet(ctx context.Context, s settings, j job) (totals, error) {
	dialect := fakeserver.XRateLimit
	if !s.learn {
		dialect, j.Limits = fakeserver.Silent, []quota.Limit{quota.FixedWindow(quotaSize, window)}
	}
	api, err := fakeserver.New(
		fakeserver.Generic{Dialect: dialect, Limits: []fakeserver.Limit{fakeserver.FixedWindow(quotaSize, window)}},
		fakeserver.WithLatency(10*time.Millisecond))
	if err != nil {
		return totals{}, err
	}
	server := httptest.NewServer(api)
	defer server.Close()

	// The run covers whole windows, so that the quota on offer is known.
	j.URL, j.Start = server.URL, time.Now().Add(window+window/4).Truncate(window)
	j.End = j.Start.Add(time.Duration(s.windows) * window)
	tallies, errs := make([]tally, s.processes), make([]error, s.processes)
	var wg sync.WaitGroup
	for i := range tallies {
		wg.Go(func() { tallies[i], errs[i] = spawn(ctx, j) })
	}
	wg.Wait()

	t := totals{served: api.Counts().Served, refused: api.Counts().Refused}
	for _, tally := range tallies {
		t.done, t.lost = append(t.done, tally.Done), t.lost+tally.Lost
	}
	for _, arrival := range api.Record() {
		if arrival.Outcome == fakeserver.Served && arrival.At.Before(j.End) {
			t.used++
		}
	}
	t.used /= float64(quotaSize * s.windows)
	return t, errors.Join(errs...)
}

// spawn does the job in a new process.
func spawn(ctx context.Context, j job) (t tally, err error) {
	self, err := os.Executable()
	if err != nil {
		return t, err
	}
	text, err := json.Marshal(j)
	if err != nil {
		return t, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), jobVariable+"="+string(text)), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return t, err
	}
	err = json.Unmarshal(out, &t)
	return t, err
}

func report(out io.Writer, alone, shared totals) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "\tserved\tlost\trefused\tquota used\tcalls by process")
	row := func(name string, t totals) {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d (%.1f %%)\t%.0f %%\t%v\n",
			name, t.served, t.lost, t.refused, 100*float64(t.refused)/float64(max(t.served, 1)), 100*t.used, t.done)
	}
	row("without a store", alone)
	row("with the store", shared)
	return w.Flush()
}
