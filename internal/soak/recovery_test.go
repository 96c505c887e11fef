package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
)

var (
	servers     = flag.Uint64("servers", 30, "number of servers that TestRecovery draws")
	firstServer = flag.Uint64("first-server", 0, "the seed of the first")
	trace       = flag.Bool("trace", false, "print each reply that TestRecovery's servers give")
)

const (
	longestStall = 65 * time.Minute // a stated wait is obeyed up to this, and tested beyond it
	recoveryTime = 3 * time.Minute  // for what the transport inferred, at rates that are not tiny
)

// TestRecovery draws a server that has one bad spell, and a program that keeps calling it.
func TestRecovery(t *testing.T) {
	for seed := *firstServer; seed < *firstServer+*servers; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			s := drawScenario(seed)
			var store *bubbleStore
			if s.store {
				store = newBubbleStore(t)
			}
			synctest.Test(t, func(t *testing.T) {
				options := []throttle.Option{throttle.WithLogger(slog.New(slog.DiscardHandler))}
				if store != nil {
					options = append(options, throttle.WithStore(store.open(t)))
				}
				r := play(t, s, seed, func(base *run) http.RoundTripper {
					transport, err := throttle.New(s.provider, append(options, throttle.WithBase(base))...)
					require.NoError(t, err)
					return transport
				})
				for _, err := range []error{r.stuck, r.checkNoHammering(), r.checkRetryAfter()} {
					if err != nil {
						t.Errorf("seed %d: %v\n%v\n%s", seed, err, s, r.timeline())
					}
				}
			})
		})
	}
}

func TestRecoveryCatchesBadClients(t *testing.T) {
	s := scenario{api: unlimited(dice{}, 0), latency: 10 * time.Millisecond, workers: 1, think: time.Second}
	s.spell = spell{length: time.Minute, answer: func(r *run, req *http.Request) (*http.Response, error) {
		defer r.states(time.Minute)
		return r.refuse(req, http.StatusTooManyRequests, time.Minute)
	}}
	retryingAfter := func(pause time.Duration) (r *run) {
		synctest.Test(t, func(t *testing.T) {
			r = play(t, s, 0, func(base *run) http.RoundTripper {
				return baseFunc(func(req *http.Request) (*http.Response, error) {
					for {
						if resp, err := base.RoundTrip(req); err != nil || resp.StatusCode == http.StatusOK {
							return resp, err
						}
						base.rest(pause)
					}
				})
			})
		})
		return r
	}
	obedient := retryingAfter(time.Minute)
	require.NoError(t, errors.Join(obedient.stuck, obedient.checkNoHammering(), obedient.checkRetryAfter()))
	require.ErrorContains(t, retryingAfter(10*time.Minute).stuck, "stuck")
	require.ErrorContains(t, retryingAfter(100*time.Millisecond).checkNoHammering(), "hammering")
	require.ErrorContains(t, retryingAfter(59*time.Second).checkRetryAfter(), "undercut")
}

func play(t *testing.T, s scenario, seed uint64, newClient func(base *run) http.RoundTripper) *run {
	random := rand.New(rand.NewPCG(seed, 2))
	time.Sleep(time.Duration(random.Int64N(int64(time.Hour)))) // moves the start against the clock
	ctx, cancel := context.WithCancel(t.Context())
	r := &run{scenario: s, ctx: ctx, start: time.Now(), random: random}

	var err error
	r.server, err = fakeserver.New(s.persona, slices.Concat(s.options, s.spell.options, []fakeserver.Option{
		fakeserver.WithSeed(seed), fakeserver.WithLatency(s.latency), fakeserver.WithClockSkew(s.skew), fakeserver.WithRecordSize(0),
	})...)
	require.NoError(t, err, "%v", s)
	r.client = newClient(r)

	for range s.workers {
		r.callers.Go(r.work)
	}
	for range s.spell.exports {
		r.callers.Go(r.export)
	}
	r.stuck = r.awaitFlow()
	r.ended = r.now()
	cancel()
	r.callers.Wait()
	time.Sleep(time.Minute) // a store's goroutines end soon after its last call
	return r
}

// awaitFlow waits until a whole span after the spell has served half of what was possible in it.
// It returns an error if no such span begins by the deadline.
func (r *run) awaitFlow() error {
	// Long enough for several windows, for each worker to call several times, and for a count that means something.
	span := max(time.Minute, 3*r.period, 3*r.think, time.Duration(20/r.possible())*time.Second)
	want := int(r.possible() * span.Seconds() / 2)
	time.Sleep(r.spell.end() + span)
	for {
		from := r.now() - span
		r.mu.Lock()
		got, deadline := len(r.successes)-countBefore(r.successes, from), r.deadline()
		r.mu.Unlock()
		switch {
		case got >= want:
			return nil
		case from >= deadline:
			return fmt.Errorf("stuck: calls should flow by %v, but in the %v after that only %d succeeded, of %d possible",
				deadline.Round(time.Second), span.Round(time.Second), got, 2*want)
		}
		time.Sleep(min(span/6, deadline-from))
	}
}

// deadline is when calls must flow again. The quota may really be spent when the spell ends,
// and a worker may be resting. A rate of a few calls an hour takes a few calls to disprove.
func (r *run) deadline() time.Duration {
	interval := max(r.spell.interval, time.Duration(float64(time.Second)/r.possible()))
	return max(r.spell.end(), r.statedUntil) + max(recoveryTime, 5*interval) + r.period + r.pauseAfterFailure()
}

// checkNoHammering bounds the requests that fail in any minute. Each worker may be turned away twice,
// each call that is given up once, and each call that the server could serve once; beyond
// those, the transport may try twice a second.
func (r *run) checkNoHammering() error {
	var failed []time.Duration
	for _, q := range r.requests {
		if q.status != http.StatusOK && q.replied < r.ended {
			failed = append(failed, q.replied)
		}
	}
	for i, from := range failed {
		to := from + time.Minute
		givenUp := countBefore(r.failures, to) - countBefore(r.failures, from)
		served := countBefore(r.successes, to) - countBefore(r.successes, from) // a long window serves in bursts
		allowed := 2*(r.workers+r.spell.exports) + givenUp + max(int(60*r.possible()), served) + 120
		if got := countBefore(failed, to) - i; got > allowed {
			return fmt.Errorf("hammering: %d requests failed in the minute from %v, above %d", got, from.Round(time.Second), allowed)
		}
	}
	return nil
}

// checkRetryAfter looks for a request that was sent while its route had been told to wait.
func (r *run) checkRetryAfter() error {
	sent := map[bool][]time.Duration{}
	for _, q := range r.requests {
		sent[q.export] = append(sent[q.export], q.sent)
	}
	for _, times := range sent {
		slices.Sort(times)
	}
	for _, q := range r.requests {
		if q.retryAfter == 0 || q.retryAfter >= longestStall {
			continue
		}
		// A request that leaves in the same instant has not heard of the reply.
		times := sent[q.export]
		if i := countBefore(times, q.replied+1); i < len(times) && times[i] < q.replied+q.retryAfter-r.rounding {
			return fmt.Errorf("undercut: a %d at %v said to wait %v, but its route sent again after %v (to %s: %t)",
				q.status, q.replied, q.retryAfter, times[i]-q.replied, exportPath, q.export)
		}
	}
	return nil
}

func countBefore(sorted []time.Duration, at time.Duration) int {
	n, _ := slices.BinarySearch(sorted, at)
	return n
}

// timeline counts the healthy route's requests, served and not, in twenty equal parts of the run.
func (r *run) timeline() string {
	var served, failed [20]int
	step := r.ended/time.Duration(len(served)) + 1
	for _, q := range r.requests {
		switch {
		case q.export || q.replied >= r.ended:
		case q.status == http.StatusOK:
			served[q.replied/step]++
		default:
			failed[q.replied/step]++
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "every %v, served: %v, failed: %v", step.Round(time.Second), served, failed)
	if r.lastError != nil {
		fmt.Fprintf(&b, "\nlast error: %v", r.lastError)
	}
	return b.String()
}
