package scoreboard

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

// A Middleware is a rate limiter that others wrote for Go servers.
type Middleware struct {
	Name string
	Wrap func(limit Rate, next http.Handler) http.Handler
}

// A Scale is a limit to set on a Middleware, and the length of the batch.
type Scale struct {
	Rate
	Periods int // the batch is this many periods' quota, and a part of one more
}

// Scales returns the scales that every Middleware plays.
func Scales() []Scale {
	return []Scale{
		{Rate{10, time.Minute}, 30},
		{Rate{60, time.Minute}, 10},
		{Rate{100, time.Minute}, 4},
		{Rate{30, 45 * time.Second}, 15},
		{Rate{13, 7 * time.Second}, 30},
		{Rate{50, 10 * time.Second}, 15},
		{Rate{5, time.Second}, 80},
		{Rate{20, time.Second}, 40},
		{Rate{100, 15 * time.Minute}, 8},
		{Rate{1000, time.Hour}, 3},
	}
}

// DrawScale returns a random scale, from 10 a minute to 20 a second over periods of a second to an hour.
// It shows whether a client that does well on Scales was merely tuned to them.
func DrawScale(seed uint64) Scale {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	seconds := d.scaled(1, 3600)
	n := d.scaled(max(3, (seconds+5)/6), min(20*seconds, 1000))
	periods := max(3, d.between(400, 1200)/n)
	return Scale{Rate{n, time.Duration(seconds) * time.Second}, periods}
}

// Job returns the job of calling a server that m guards at the given scale.
func (m Middleware) Job(s Scale) Job {
	job := Job{Name: fmt.Sprintf("%s, %v", m.Name, s.Rate), Row: m.Name, Provider: "generic", MaxRefused: 0.02, MinPace: 0.90}
	if s.N < 20 { // one refusal is a large part of a small quota
		job.MaxRefused = 0.03
	}
	if s.Per == time.Second || s.Periods < 6 { // rounding to seconds, or the first period, weighs more
		job.MinPace = 0.87
	}
	job.draw = func(d dice) plan {
		workers := d.scaled(5, 300)
		// The ideal time leaves latency out, so the workers must be able to go at four times the limit.
		slowest := min(150*time.Millisecond, time.Duration(workers)*s.interval()/8)
		return plan{
			middleware: func() http.Handler { return m.Wrap(s.Rate, http.HandlerFunc(serveItem)) },
			upstream:   job.Name, request: getItem,
			calls: s.N*s.Periods + s.N*d.between(30, 70)/100, workers: workers,
			latency: time.Duration(d.scaled(2, int(slowest.Milliseconds()))) * time.Millisecond,
			lead:    d.span(0, s.Per), pollEvery: s.interval()/pollsPerCall + time.Microsecond,
		}
	}
	return job
}

func serveItem(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }

// pollsPerCall is how often the ideal client asks, in each call's share of the period. Each
// step is a microsecond longer, so that rounding does not make it just miss an opening.
const pollsPerCall = 20

func (j Job) runMiddleware(p plan, newClient func(http.RoundTripper) http.RoundTripper) Result {
	ideal := p.polledIdeal()
	time.Sleep(p.phase)
	server := &refusalCounter{next: &inMemory{handler: p.middleware(), latency: p.latency, rand: rand.New(rand.NewPCG(p.seed, 1))}}
	time.Sleep(p.lead)
	result := j.score(p, ideal, virtualPatience(ideal), server, newClient)
	result.Refused = int(server.refused.Load())
	return result
}

// polledIdeal times a client that keeps asking a fresh copy of the limiter, without latency, and takes
// every opening. That needs no model of the limiter, but only holds for one whose refusals are free.
func (p plan) polledIdeal() time.Duration {
	handler, req := p.middleware(), p.request(context.Background(), 0)
	time.Sleep(p.lead)
	began := time.Now()
	for served := 0; served < p.calls; {
		if serve(handler, req).StatusCode == http.StatusOK {
			served++
		} else {
			time.Sleep(p.pollEvery)
		}
	}
	return time.Since(began)
}

// inMemory reaches a handler without a socket. Each trip takes a random time within 50 % of latency.
type inMemory struct {
	handler http.Handler
	latency time.Duration

	mu   sync.Mutex
	rand *rand.Rand
}

func (s *inMemory) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(s.trip())
	resp := serve(s.handler, req)
	time.Sleep(s.trip())
	return resp, nil
}

func (s *inMemory) trip() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latency/2 + time.Duration(s.rand.Int64N(int64(s.latency)))
}

// serve adds what an http.Server would: the client's address, and a Date.
func serve(handler http.Handler, req *http.Request) *http.Response {
	arrived := req.WithContext(context.Background())
	arrived.RemoteAddr = "192.0.2.1:1234"
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	handler.ServeHTTP(recorder, arrived)
	resp := recorder.Result()
	resp.Request = req
	return resp
}

// A refusalCounter counts the refusals of a server that keeps no record, and fails in no other way.
type refusalCounter struct {
	next    http.RoundTripper
	refused atomic.Int64
}

func (c *refusalCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(req)
	if err == nil && (resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable) {
		c.refused.Add(1)
	}
	return resp, err
}
