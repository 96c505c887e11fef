package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/throttle/throttle/internal/scoreboard"
)

// A loopbackScale sizes one job for each limiter.
type loopbackScale struct {
	rate    int // calls a second
	slots   int // calls in flight, where that is the limit; each then takes slots/rate seconds
	workers int // more than any burst, so that the limit binds
	calls   int
}

func (s loopbackScale) String() string {
	return fmt.Sprintf("%d a second, %d workers", s.rate, s.workers)
}

func loopbackScales() (scales []loopbackScale) {
	if testing.Short() {
		return []loopbackScale{{rate: 20, slots: 4, workers: 24, calls: 100}}
	}
	if *fresh == 0 {
		return []loopbackScale{{rate: 20, slots: 4, workers: 32, calls: 800}, {rate: 37, slots: 10, workers: 200, calls: 800}}
	}
	for i := range *fresh {
		random := rand.New(rand.NewPCG(*firstSeed+i, 0))
		scales = append(scales, loopbackScale{rate: 8 + random.IntN(43), slots: 2 + random.IntN(19), workers: 30 + random.IntN(271), calls: 800})
	}
	return scales
}

// A loopbackJob is a batch against one rule of one program.
type loopbackJob struct {
	scoreboard.Batch
	program *program
	rate    int
	rule    string        // ROUTE stands for the route's name
	work    time.Duration // what the API behind the limiter takes for a call
}

func (j loopbackJob) route(name string) route {
	return route{Name: name, Rate: j.rate, Rule: strings.ReplaceAll(j.rule, "ROUTE", name)}
}

// A shape is what a rule allows: the work that makes it bind, and the least time that a batch then needs.
type shape struct {
	about       string
	work, ideal time.Duration
}

const quickWork = 10 * time.Millisecond

func (s loopbackScale) bucket(depth int, interval time.Duration) shape {
	return shape{fmt.Sprintf("%d in 1s", s.rate), quickWork, time.Duration(s.calls-depth)*interval + quickWork}
}

func (s loopbackScale) window(seconds int) shape {
	quota := s.rate * seconds
	return shape{fmt.Sprintf("%d in %ds", quota, seconds), quickWork, time.Duration((s.calls-1)/quota*seconds)*time.Second + quickWork}
}

func (s loopbackScale) inFlight() shape {
	work := time.Duration(1000*s.slots/s.rate) * time.Millisecond
	return shape{fmt.Sprintf("%d at once", s.slots), work, time.Duration((s.calls+s.slots-1)/s.slots) * work}
}

func (s loopbackScale) jobs() (jobs []loopbackJob) {
	const maxRefused = 0.03
	add := func(p *program, name, method, rule string, shape shape, target scoreboard.Job) {
		target.Name, target.Row = name+", "+shape.about, name
		jobs = append(jobs, loopbackJob{
			Batch:   scoreboard.Batch{Job: target, Method: method, Calls: s.calls, Workers: s.workers, Ideal: shape.ideal},
			program: p, rate: s.rate, rule: rule, work: shape.work,
		})
	}
	// Where no header tells the limit, each worker may also be refused once before it is known.
	allowance := int(maxRefused*float64(s.calls)) + s.workers
	blind := func(pace float64) scoreboard.Job { return scoreboard.Job{MaxRefusedCalls: allowance, MinPace: pace} }
	// A 503 does not say that nothing was done, so a POST that meets one is not repeated.
	unrepeatable := scoreboard.Job{MaxRefusedCalls: allowance, MaxLost: allowance}
	reported := scoreboard.Job{MaxRefused: maxRefused, MinPace: 0.85}

	const get, post = http.MethodGet, http.MethodPost
	burst, interval := s.rate/2, time.Second/time.Duration(s.rate)
	strict, strictShape := "limit_req zone=rate_ROUTE;", s.bucket(1, (interval+time.Millisecond-1).Truncate(time.Millisecond)) // nginx counts whole milliseconds
	nodelay, nodelayShape := fmt.Sprintf("limit_req zone=rate_ROUTE burst=%d nodelay;", burst), s.bucket(1+burst, interval)
	queue := fmt.Sprintf("limit_req zone=rate_ROUTE burst=%d;", burst)
	slots := fmt.Sprintf("limit_conn slots_ROUTE %d;", s.slots)
	const as429 = " limit_req_status 429; limit_conn_status 429;"

	add(nginx, "nginx limit_req, 503", get, strict, strictShape, blind(0.80))
	add(nginx, "nginx limit_req burst, 503", get, queue, s.bucket(1, interval), blind(0.80))
	add(nginx, "nginx limit_req burst nodelay, 503", get, nodelay, nodelayShape, blind(0.80))
	add(nginx, "nginx limit_conn, 503", get, slots, s.inFlight(), blind(0.80))
	add(nginx, "nginx limit_req, 503, POST", post, strict, strictShape, unrepeatable)
	add(nginx, "nginx limit_req burst nodelay, 503, POST", post, nodelay, nodelayShape, unrepeatable)
	add(nginx, "nginx limit_conn, 503, POST", post, slots, s.inFlight(), unrepeatable)
	add(nginx, "nginx limit_req, 429", get, strict+as429, strictShape, blind(0.75))
	add(nginx, "nginx limit_req burst nodelay, 429, POST", post, nodelay+as429, nodelayShape, blind(0.80))
	add(nginx, "nginx limit_conn, 429", get, slots+as429, s.inFlight(), blind(0.80))
	add(traefik, "Traefik rateLimit", get, fmt.Sprintf("{rateLimit: {average: %d}}", s.rate), s.bucket(1, interval), blind(0.75))
	add(traefik, "Traefik inFlightReq", get, fmt.Sprintf("{inFlightReq: {amount: %d}}", s.slots), s.inFlight(), blind(0.75))
	add(express, "express-rate-limit", get, fmt.Sprintf(`{"limit": %d, "windowMs": 1000}`, s.rate), s.window(1), reported)
	add(express, "express-rate-limit, draft 8", get,
		fmt.Sprintf(`{"limit": %d, "windowMs": 3000, "standardHeaders": "draft-8", "legacyHeaders": false}`, 3*s.rate), s.window(3), reported)
	return jobs
}
