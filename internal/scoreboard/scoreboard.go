// Package scoreboard plays batches of calls against rate-limited servers, and scores the client
// that made them. It knows no client, so the same jobs serve throttle and its peers. A server is
// one of the project's fakes or a limiter that others wrote.
package scoreboard

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

// A Job is a kind of batch, with the targets that a client must meet on it.
type Job struct {
	Name     string // unique
	Row      string // shared by the jobs that make one row of the scoreboard
	Provider string // all that the client is told: github, stripe, generic, openai, anthropic, discord or slack

	MaxLost         int     // 0, unless a refused call must not be repeated
	MaxRefused      float64 // refusals allowed, as a share of the calls
	MaxRefusedCalls int     // refusals allowed, as a count; the larger allowance holds
	MinPace         float64

	draw func(dice) plan
}

// A Rate is a number of calls in a period.
type Rate struct {
	N   int
	Per time.Duration
}

// String gives the rate as in "30 in 45s".
func (r Rate) String() string { return fmt.Sprintf("%d in %gs", r.N, r.Per.Seconds()) }

// interval is one call's share of the period.
func (r Rate) interval() time.Duration { return r.Per / time.Duration(r.N) }

// A plan is a job with its figures drawn.
type plan struct {
	persona    fakeserver.Persona
	options    []fakeserver.Option
	middleware func() http.Handler // if set, makes the server in place of the two above
	pollEvery  time.Duration       // how often the ideal client asks the middleware
	upstream   string              // describes the server
	documented Rate
	request    func(ctx context.Context, i int) *http.Request

	calls   int
	clients int           // each makes an equal share of the calls
	workers int           // of each client
	latency time.Duration // of one trip
	skew    time.Duration
	lead    time.Duration // how long the server has run when the calls begin
	phase   time.Duration // moves the start against the clock
	seed    uint64
}

func (j Job) plan(seed uint64) plan {
	name := fnv.New64a()
	name.Write([]byte(j.Name))
	d := dice{rand.New(rand.NewPCG(seed, name.Sum64()))}
	p := j.draw(d)
	p.seed, p.clients = seed, max(1, p.clients)
	p.latency = cmp.Or(p.latency, time.Duration(d.between(10, 50))*time.Millisecond)
	p.phase = d.span(0, time.Hour)
	return p
}

// Documented returns the rate that the API's manual would give for this seed's upstream,
// for clients that must be told one. It reports false if the job's API documents none.
func (j Job) Documented(seed uint64) (Rate, bool) {
	rate := j.plan(seed).documented
	return rate, rate.N > 0
}

// Run plays the job, and must be called inside a testing/synctest bubble. The seed draws the
// limits, the workers, the latency and the start's phase against the clock. newClient is called
// once for each independent client, and what it returns must send through base.
//
// Calls carry no deadline. Those unfinished after 20 times the ideal and an hour are cancelled, and lost.
func (j Job) Run(seed uint64, newClient func(base http.RoundTripper) http.RoundTripper) Result {
	p := j.plan(seed)
	if p.middleware != nil {
		return j.runMiddleware(p, newClient)
	}

	// The all-knowing client goes first, against a server whose clock already shows the time
	// of the real run, so that both meet the windows at the same phase.
	const headStart = 48 * time.Hour
	start := time.Now().Add(headStart + p.phase)
	ideal := p.ideal(seed, time.Until(start))
	time.Sleep(time.Until(start))

	server := p.server(seed, 0, fakeserver.WithRecordSize(maxRecord))
	time.Sleep(p.lead)
	result := j.score(p, ideal, virtualPatience(ideal), server, newClient)
	result.Refused, result.Server = server.Counts().Refused, server
	return result
}

func virtualPatience(ideal time.Duration) time.Duration { return 20*ideal + time.Hour }

// score plays p, and leaves it to the caller to count the refusals.
func (j Job) score(p plan, ideal, patience time.Duration, server http.RoundTripper, newClient func(http.RoundTripper) http.RoundTripper) Result {
	began := time.Now()
	succeeded := p.play(server, newClient, patience)
	return Result{
		Job: j, Seed: p.seed, Params: p.String(), Calls: p.calls, Lost: p.calls - succeeded,
		Start: began, Elapsed: time.Since(began), Ideal: ideal,
	}
}

// maxRecord is room for every request of a client that is refused many times a call.
const maxRecord = 500_000

// ideal times a client that knows the server's state, and so has each request arrive at the first
// instant at which it fits. A plain client whose requests the server holds until then is the same thing.
func (p plan) ideal(seed uint64, ahead time.Duration) time.Duration {
	server := p.server(seed, ahead, fakeserver.WithHolding(), fakeserver.WithRecordSize(0))
	time.Sleep(p.lead)
	began := time.Now()
	if n := p.play(server, Bare, 24*time.Hour); n != p.calls {
		panic(fmt.Sprintf("scoreboard: even an all-knowing client finishes only %d calls of: %v", n, p))
	}
	return time.Since(began)
}

// Bare is the client that does nothing about limits.
func Bare(base http.RoundTripper) http.RoundTripper { return base }

func (p plan) server(seed uint64, ahead time.Duration, more ...fakeserver.Option) *fakeserver.Server {
	server, err := fakeserver.New(p.persona, slices.Concat(p.options, more, []fakeserver.Option{
		fakeserver.WithSeed(seed), fakeserver.WithLatency(p.latency), fakeserver.WithClockSkew(p.skew + ahead),
	})...)
	if err != nil {
		panic(err) // the jobs are fixed, so this is a mistake in one of them
	}
	return server
}

// play makes the calls, and returns how many succeeded.
func (p plan) play(server http.RoundTripper, newClient func(http.RoundTripper) http.RoundTripper, patience time.Duration) int {
	// Not a deadline, which a client could see and act on.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(patience, cancel).Stop()

	var wg sync.WaitGroup
	var succeeded atomic.Int64
	for first := range p.clients {
		client := newClient(server)
		var taken atomic.Int64
		next := func() int { return first + int(taken.Add(1)-1)*p.clients }
		for range p.workers {
			wg.Go(func() {
				for i := next(); i < p.calls && ctx.Err() == nil; i = next() {
					if succeeds(client, p.request(ctx, i)) {
						succeeded.Add(1)
					}
				}
			})
		}
	}
	wg.Wait()
	return int(succeeded.Load())
}

func succeeds(client http.RoundTripper, req *http.Request) bool {
	resp, err := client.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode/100 == 2
}

func (p plan) String() string {
	workers := fmt.Sprintf("%d workers", p.workers)
	if p.clients > 1 {
		workers = fmt.Sprintf("%d clients of %s", p.clients, workers)
	}
	return fmt.Sprintf("%d calls, %s, %v a trip; %s", p.calls, workers, p.latency, p.upstream)
}
