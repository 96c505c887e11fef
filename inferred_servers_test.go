package throttle_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/throttle/throttle/providers"
)

// A bareRule is a limiter that reports no quota. It is asked under the server's
// lock, with the time since the server began. It says whether the call passes, and
// how long it is kept back first or else how long until one would pass.
type bareRule func(now time.Duration) (ok bool, wait time.Duration)

func noRule(time.Duration) (bool, time.Duration) { return true, 0 }

// bucketRule passes a call each gap, and burst at once. It keeps back a call that
// is up to hold early, as Traefik does, and nginx with a burst but without nodelay.
func bucketRule(gap time.Duration, burst int, hold time.Duration) bareRule {
	var full time.Duration
	return func(now time.Duration) (bool, time.Duration) {
		early := max(full-time.Duration(burst-1)*gap-now, 0)
		if early > hold {
			return false, early
		}
		full = max(full, now) + gap
		return true, early
	}
}

// windowRule passes n calls in each period, of which the first has the given age.
func windowRule(n int, period, age time.Duration) bareRule {
	used := map[time.Duration]int{}
	return func(now time.Duration) (bool, time.Duration) {
		end := (now + age).Truncate(period) + period
		if used[end]++; used[end] > n {
			return false, end - now - age
		}
		return true, 0
	}
}

// blockingRule refuses all calls for a time after rule has refused one. With
// renewed, each of those calls starts that time again.
func blockingRule(rule bareRule, block time.Duration, renewed bool) bareRule {
	var until time.Duration
	return func(now time.Duration) (bool, time.Duration) {
		if now < until && !renewed {
			return false, until - now
		}
		if ok, _ := rule(now); ok && now >= until {
			return true, 0
		}
		until = now + block
		return false, block
	}
}

// chanceRule refuses a share of the calls at random.
func chanceRule(d *rand.Rand, share float64) bareRule {
	return func(time.Duration) (bool, time.Duration) { return d.Float64() >= share, 0 }
}

// during applies rule between two times, and lets all other calls pass.
func during(from, to time.Duration, rule bareRule) bareRule {
	return func(now time.Duration) (bool, time.Duration) {
		if now < from || now >= to {
			return true, 0
		}
		return rule(now)
	}
}

// bareServer is an API that reports no quota, and the batch that is sent to it.
type bareServer struct {
	rule   bareRule
	slots  int // its cap on calls in flight, or 0
	status int // of a refusal
	// wait names the headers of a refusal: none, Retry-After, or X-Retry-In too.
	wait string

	trip, jitter time.Duration // each way takes trip and up to jitter more
	work, spread time.Duration // an accepted call takes work, give or take spread

	method         string
	calls, workers int
	stop           time.Duration // no call begins later, unless it is 0

	mu       sync.Mutex
	dice     *rand.Rand
	began    time.Time
	busy     int
	requests int
	refused  int
	served   []time.Duration
}

func (s *bareServer) String() string {
	return fmt.Sprintf("%d calls by %d workers, %d %s, trip %v+%v, work %v±%v",
		s.calls, s.workers, s.status, s.wait, s.trip, s.jitter, s.work, s.spread)
}

func (s *bareServer) sleep(least, more time.Duration) {
	s.mu.Lock()
	d := least + time.Duration(s.dice.Float64()*float64(more))
	s.mu.Unlock()
	time.Sleep(d)
}

func (s *bareServer) RoundTrip(*http.Request) (*http.Response, error) {
	s.sleep(s.trip, s.jitter)
	defer s.sleep(s.trip, s.jitter)
	ok, wait := s.admit()
	if !ok {
		resp := reply(s.status, "")
		if s.wait != "" {
			resp.Header.Set("Retry-After", strconv.Itoa(max(int(math.Ceil(wait.Seconds())), 1)))
		}
		if s.wait == "X-Retry-In" {
			resp.Header.Set(s.wait, wait.String())
		}
		return resp, nil
	}
	s.sleep(wait+s.work-s.spread, 2*s.spread)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy--
	s.served = append(s.served, time.Since(s.began))
	return reply(http.StatusOK, ""), nil
}

func (s *bareServer) admit() (ok bool, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.slots == 0 || s.busy < s.slots {
		ok, wait = s.rule(time.Since(s.began))
	}
	if ok {
		s.busy++
	} else {
		s.refused++
	}
	return ok, wait
}

// callTime is the mean time of an accepted call.
func (s *bareServer) callTime() time.Duration { return 2*s.trip + s.jitter + s.work }

// servedBetween counts the successes in a span of time.
func (s *bareServer) servedBetween(from, to time.Duration) (n int) {
	for _, at := range s.served {
		if from <= at && at < to {
			n++
		}
	}
	return n
}

// play sends the batch through Generic with the default options.
func (s *bareServer) play(t *testing.T) (lost int, took time.Duration) {
	return s.playThrough(t, newTransport(t, providers.Generic(), s))
}

func (s *bareServer) playThrough(t *testing.T, transport http.RoundTripper) (lost int, took time.Duration) {
	s.began = time.Now()
	var next, failed atomic.Int64
	var wg sync.WaitGroup
	for range s.workers {
		wg.Go(func() {
			for next.Add(1) <= int64(s.calls) && (s.stop == 0 || time.Since(s.began) < s.stop) {
				resp, err := transport.RoundTrip(stubRequest(t.Context(), s.method, "/items", nil))
				if err != nil || resp.StatusCode != http.StatusOK {
					failed.Add(1)
				}
				if err == nil {
					resp.Body.Close()
				}
			}
		})
	}
	wg.Wait()
	return int(failed.Load()), time.Since(s.began)
}
