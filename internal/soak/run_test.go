package soak

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

const exportPath = "/v1/export"

// A run plays a scenario. It is the transport's base and its callers, and keeps what both saw.
type run struct {
	scenario
	ctx     context.Context
	start   time.Time
	server  *fakeserver.Server
	client  http.RoundTripper
	callers sync.WaitGroup
	calls   atomic.Int64
	ended   time.Duration
	stuck   error // nil if calls flowed again in time

	mu          sync.Mutex
	random      *rand.Rand
	requests    []request       // in the order of their replies
	successes   []time.Duration // when calls to the healthy route succeeded
	failures    []time.Duration // when any call was given up
	lastError   error
	statedUntil time.Duration // the end of what the spell's replies said to wait for, each cut to the longest stall
}

// A request is one attempt, timed where the transport's base sees it.
type request struct {
	sent, replied time.Duration
	export        bool
	status        int // 0 without a reply
	retryAfter    time.Duration
}

func (r *run) now() time.Duration { return time.Since(r.start) }

func (r *run) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	seen := request{sent: r.now(), export: req.URL.Path == exportPath}
	switch {
	case seen.export:
		resp, err = r.refuse(req, http.StatusTooManyRequests, r.spell.exportWait)
	case r.spell.answer != nil && seen.sent >= r.spell.from && seen.sent < r.spell.end():
		resp, err = r.spell.answer(r, req)
	default:
		resp, err = r.healthy(req)
	}
	if seen.replied = r.now(); err == nil {
		wait, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // 0 if there is none
		seen.status, seen.retryAfter = resp.StatusCode, time.Duration(wait)*time.Second
	}
	if *trace && err == nil {
		fmt.Printf("%9.3f to %9.3f %s %d %s\n", seen.sent.Seconds(), seen.replied.Seconds(), req.URL.Path, seen.status, quotaHeaders(resp.Header))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, seen)
	return resp, err
}

func quotaHeaders(h http.Header) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		if strings.Contains(name, "Ratelimit") || name == "Retry-After" {
			all = append(all, name+": "+h.Get(name))
		}
	}
	return all
}

func (r *run) healthy(req *http.Request) (*http.Response, error) {
	resp, err := r.server.RoundTrip(req)
	if err == nil && r.rewrite != nil {
		r.rewrite(resp)
	}
	return resp, err
}

// refuse answers as a gateway in front of the limiter would: without quota headers, and spending nothing.
func (r *run) refuse(req *http.Request, status int, wait time.Duration) (*http.Response, error) {
	r.rest(2 * r.latency)
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("no")), Request: req}
	if wait > 0 {
		resp.Header.Set("Retry-After", seconds(wait))
	}
	return resp, nil
}

func (r *run) chance(percent int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.random.IntN(100) < percent
}

// states notes that a reply has just told the transport to wait.
func (r *run) states(wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.statedUntil = max(r.statedUntil, r.now()+min(wait, longestStall))
}

// work calls the healthy route until the run ends, whatever happens.
func (r *run) work() {
	for r.ctx.Err() == nil {
		if r.call(r.request(r.ctx, r.calls.Add(1))) {
			r.rest(r.think)
		} else {
			r.rest(r.pauseAfterFailure())
		}
	}
}

func (r *run) export() {
	for r.rest(r.spell.from); r.ctx.Err() == nil; r.rest(time.Minute) {
		r.call(newCall(r.ctx, http.MethodGet, "https://api.invalid"+exportPath, ""))
	}
}

// pauseAfterFailure is long enough that the workers together make at most three failing calls a second.
func (r *run) pauseAfterFailure() time.Duration {
	return max(time.Second, time.Duration(r.workers)*time.Second/3)
}

func (r *run) call(req *http.Request) (succeeded bool) {
	resp, err := r.client.RoundTrip(req)
	if err == nil {
		resp.Body.Close()
		succeeded = resp.StatusCode == http.StatusOK
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if succeeded {
		r.successes = append(r.successes, r.now())
	} else {
		r.failures = append(r.failures, r.now())
	}
	if err != nil && r.ctx.Err() == nil {
		r.lastError = err
	}
	return succeeded
}

func (r *run) rest(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.ctx.Done():
	}
}
