package throttle_test

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/providers"
)

// The tests in this file are of servers that refuse calls and report no quota.
// Each is a kind of server, whose figures a seed draws.

var (
	bareSeeds     = flag.Uint64("bare-seeds", 4, "how many servers of each kind without quota headers to draw")
	firstBareSeed = flag.Uint64("first-bare-seed", 1, "the first of them")
)

type bareDice struct{ *rand.Rand }

// scaled draws small values as often as large ones, measured by ratio.
func (d bareDice) scaled(lo, hi float64) float64 { return lo * math.Pow(hi/lo, d.Float64()) }

func (d bareDice) count(lo, hi float64) int { return int(math.Round(d.scaled(lo, hi))) }

func (d bareDice) span(lo, hi time.Duration) time.Duration {
	return time.Duration(d.scaled(float64(lo), float64(hi))).Round(time.Microsecond)
}

// gap draws the time between calls at 3 to 70 a second.
func (d bareDice) gap() time.Duration { return d.span(time.Second/70, time.Second/3) }

// server draws the workers and the network: loopback, or a real one. On both,
// calls leave and arrive up to a millisecond late, as timers make them.
func (d bareDice) server() *bareServer {
	s := &bareServer{
		rule: noRule, method: http.MethodGet, status: http.StatusTooManyRequests, calls: 800, workers: d.count(5, 300), dice: d.Rand,
		trip: d.span(50*time.Microsecond, 500*time.Microsecond), jitter: d.span(100*time.Microsecond, time.Millisecond),
	}
	if d.IntN(3) > 0 {
		s.trip = d.span(2*time.Millisecond, 50*time.Millisecond)
		s.jitter += s.trip / 20
	}
	return s
}

func (d bareDice) eitherStatus() int {
	return []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[d.IntN(2)]
}

// forEachSeed runs f in a bubble for each seed, with dice that the test's name varies too.
func forEachSeed(t *testing.T, f func(t *testing.T, d bareDice)) {
	name := fnv.New64a()
	name.Write([]byte(t.Name()))
	for seed := *firstBareSeed; seed < *firstBareSeed+*bareSeeds; seed++ {
		synctest.Test(t, func(t *testing.T) { f(t, bareDice{rand.New(rand.NewPCG(seed, name.Sum64()))}) })
	}
}

// A bareKind is a kind of limiter, with its targets. draw sets a server up, and returns
// the time between calls that it allows, and the burst.
type bareKind struct {
	name          string
	refused, pace float64
	draw          func(d bareDice, s *bareServer) (gap time.Duration, burst int)
}

func strictBucket(calls int, wait string) func(bareDice, *bareServer) (time.Duration, int) {
	return func(d bareDice, s *bareServer) (time.Duration, int) {
		gap := d.gap()
		s.rule, s.calls, s.wait = bucketRule(gap, 1, 0), calls, wait
		if wait == "" {
			s.status = d.eitherStatus()
		}
		return gap, 1
	}
}

func deepBucket(wait string) func(bareDice, *bareServer) (time.Duration, int) {
	return func(d bareDice, s *bareServer) (time.Duration, int) {
		gap, burst := d.gap(), d.count(3, 60)
		s.rule, s.wait = bucketRule(gap, burst, 0), wait
		if wait == "" {
			s.status = d.eitherStatus()
		}
		return gap, burst
	}
}

func capOf(least, most time.Duration) func(bareDice, *bareServer) (time.Duration, int) {
	return func(d bareDice, s *bareServer) (time.Duration, int) {
		s.slots, s.status, s.work = d.count(1, 100), d.eitherStatus(), d.span(least, most)
		s.spread, s.trip = time.Duration(d.IntN(3))*s.work/4, min(s.trip, s.work/20)
		s.workers, s.calls = max(s.workers, s.slots+5), max(s.calls, 30*s.slots)
		return s.callTime() / time.Duration(s.slots), s.slots
	}
}

var bareKinds = []bareKind{
	{"no burst", 0.03, 0.80, strictBucket(800, "")},
	{"no burst, long", 0.03, 0.88, strictBucket(8000, "")},
	{"no burst, Retry-After", 0.03, 0.72, strictBucket(800, "Retry-After")},
	{"no burst, Retry-After, long", 0.03, 0.80, strictBucket(8000, "Retry-After")},
	{"no burst, slow replies", 0.03, 0.80, func(d bareDice, s *bareServer) (time.Duration, int) {
		s.work = d.span(50*time.Millisecond, 2*time.Second)
		s.spread = time.Duration(d.IntN(3)) * s.work / 4
		return strictBucket(800, "")(d, s)
	}},
	{"a burst that passes at once", 0.03, 0.80, deepBucket("")},
	{"a burst, Retry-After", 0.03, 0.72, deepBucket("Retry-After")},
	{"a burst, slow replies", 0.03, 0.80, func(d bareDice, s *bareServer) (time.Duration, int) {
		s.work = d.span(50*time.Millisecond, 2*time.Second)
		s.spread = time.Duration(d.IntN(3)) * s.work / 4
		return deepBucket("")(d, s)
	}},
	{"a burst that is queued", 0.03, 0.80, func(d bareDice, s *bareServer) (time.Duration, int) {
		gap, burst := d.gap(), d.count(2, 60)
		s.rule, s.status = bucketRule(gap, 1, time.Duration(burst)*gap), d.eitherStatus()
		return gap, burst
	}},
	{"Traefik", 0.03, 0.75, func(d bareDice, s *bareServer) (time.Duration, int) {
		gap := d.gap()
		s.rule, s.wait = bucketRule(gap, 1, gap/2), "X-Retry-In"
		return gap, 1
	}},
	{"a cap", 0.03, 0.85, capOf(250*time.Millisecond, 5*time.Second)},
	{"a cap, quick calls", 0.03, 0.80, capOf(20*time.Millisecond, 250*time.Millisecond)},
	{"a cap, long calls", 0.2, 0.85, capOf(5*time.Second, 2*time.Minute)},
	{"a window", 0.04, 0.80, func(d bareDice, s *bareServer) (time.Duration, int) {
		n, period := d.count(10, 200), d.span(time.Second, time.Minute)
		s.rule, s.calls = windowRule(n, period, time.Duration(d.Float64()*float64(period))), max(800, 30*n)
		return period / time.Duration(n), n
	}},
	{"10 a minute", 3, 0.5, slowLimit(10, time.Minute, 100)},
	{"5 an hour", 3, 0.5, slowLimit(5, time.Hour, 30)},
	{"a block", 1, 0.2, func(d bareDice, s *bareServer) (time.Duration, int) {
		n := d.count(3, 50)
		s.rule, s.calls = blockingRule(windowRule(n, time.Second, 0), d.span(15*time.Second, time.Minute), false), 400*n
		return time.Second / time.Duration(n), n
	}},
	{"a block that refused calls renew", 1, 0.05, func(d bareDice, s *bareServer) (time.Duration, int) {
		n := d.count(3, 50)
		s.rule, s.calls = blockingRule(windowRule(n, time.Second, 0), d.span(15*time.Second, time.Minute), true), 400*n
		return time.Second / time.Duration(n), n
	}},
	{"refused calls count too", 1, 0.5, func(d bareDice, s *bareServer) (time.Duration, int) {
		gap, burst := d.gap(), d.count(1, 30)
		var full time.Duration
		s.rule = func(now time.Duration) (bool, time.Duration) {
			full = max(full, now) + gap
			return full-now <= time.Duration(burst)*gap, 0
		}
		return gap, burst
	}},
}

func slowLimit(n int, period time.Duration, calls int) func(bareDice, *bareServer) (time.Duration, int) {
	return func(d bareDice, s *bareServer) (time.Duration, int) {
		gap := period / time.Duration(n)
		s.calls, s.workers = calls, min(s.workers, calls)
		switch d.IntN(3) {
		case 0:
			s.rule = bucketRule(gap, 1, 0)
			return gap, 1
		case 1:
			s.rule = bucketRule(gap, n, 0)
		default:
			s.rule = windowRule(n, period, time.Duration(d.Float64()*float64(period)))
		}
		return gap, n
	}
}

// No run may lose a call. Jitter makes the other figures vary from run to run, so
// they must meet their targets on average. Refusals leave out the first burst, which
// is at most as many calls again as the server takes at once.
func TestLimitersWithoutHeaders(t *testing.T) {
	for _, kind := range bareKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			var refused, pace []float64
			misses := 0
			forEachSeed(t, func(t *testing.T, d bareDice) {
				s := d.server()
				gap, burst := kind.draw(d, s)
				lost, took := s.play(t)
				ideal := max(time.Duration(s.calls-burst)*gap+s.callTime(), time.Duration(s.calls)*s.callTime()/time.Duration(s.workers))
				r, p := float64(max(s.refused-min(burst+1, s.workers), 0))/float64(s.calls), float64(ideal)/float64(took)
				refused, pace = append(refused, r), append(pace, p)
				about := fmt.Sprintf("refused %.1f %%, pace %.1f %%: a call in %v, %d at once; %v", 100*r, 100*p, gap, burst, s)
				assert.Zero(t, lost, about)
				if r > kind.refused || p < kind.pace {
					misses++
					t.Log("miss:", about)
				}
			})
			t.Logf("%-33s refused %.1f %% (worst %.1f), pace %.1f %% (worst %.1f), missed %d of %d", kind.name+":",
				100*meanOf(refused), 100*slices.Max(refused), 100*meanOf(pace), 100*slices.Min(pace), misses, len(pace))
			assert.LessOrEqual(t, meanOf(refused), kind.refused)
			assert.GreaterOrEqual(t, meanOf(pace), kind.pace)
		})
	}
}

func meanOf(values []float64) (mean float64) {
	for _, v := range values {
		mean += v / float64(len(values))
	}
	return mean
}

// fullPace reports how many calls the workers make in a time when nothing holds them.
func (s *bareServer) fullPace(d time.Duration) int {
	return s.workers * int(d) / int(s.callTime())
}

// unhurried draws a server whose calls take long enough that a test of many minutes stays quick.
func (d bareDice) unhurried() *bareServer {
	s := d.server()
	s.workers = d.count(5, 30)
	s.work = d.span(time.Duration(s.workers)*20*time.Millisecond, 2*time.Second)
	s.calls = math.MaxInt32
	return s
}

// assertRecovers plays a server that is healthy from the given time on, and wants
// over half its pace within the given time of that.
func (s *bareServer) assertRecovers(t *testing.T, healthy, within time.Duration) {
	t.Helper()
	const watched = 10 * time.Second
	s.stop = healthy + within + watched
	lost, _ := s.play(t)
	assert.Zero(t, lost, s)
	assert.Greater(t, s.servedBetween(healthy+within, s.stop), s.fullPace(watched)/2, "%v; healthy from %v", s, healthy)
}

func TestPaceReturnsAfterRandomRefusals(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s, from := d.unhurried(), d.span(time.Millisecond, 20*time.Second)
		to := from + d.span(30*time.Second, 10*time.Minute)
		s.rule = during(from, to, chanceRule(d.Rand, d.scaled(0.2, 0.5)))
		s.assertRecovers(t, to, 3*time.Minute)
	})
}

func TestPaceReturnsWhenALimitIsLifted(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s, gap, lifted := d.unhurried(), d.span(time.Second, 2*time.Minute), d.span(25*time.Minute, 35*time.Minute)
		rule := bucketRule(gap, 1, 0)
		if n := int(time.Minute / gap); n > 0 && d.IntN(2) == 0 {
			rule = windowRule(n, time.Minute, 0)
		}
		s.rule = during(0, lifted, rule)
		s.assertRecovers(t, lifted, max(3*time.Minute, 5*gap))
	})
}

func TestPaceReturnsAfterEveryCallWasRefused(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s, from := d.unhurried(), d.span(3*time.Second, 20*time.Second)
		to := from + d.span(time.Second, 10*time.Minute)
		s.rule = during(from, to, chanceRule(d.Rand, 1))
		s.assertRecovers(t, to, 3*time.Minute)
	})
}

func TestAWindowOfManyMinutesIsServedWhenItOpens(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s, n, period := d.server(), d.count(20, 500), d.span(5*time.Minute, time.Hour)
		s.rule, s.calls = windowRule(n, period, 0), n+n/2
		lost, took := s.play(t)
		assert.Zero(t, lost, s)
		assertSpan(t, took, period, period+min(period/4, 4*time.Minute)+time.Minute)
		assert.Less(t, s.refused, s.workers+35, s)
	})
}

func TestRareRefusalsCostLittle(t *testing.T) {
	var pace []float64
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s, share := d.unhurried(), d.scaled(0.002, 0.05)
		s.rule, s.status, s.calls = chanceRule(d.Rand, share), d.eitherStatus(), 2000
		lost, took := s.play(t)
		assert.Zero(t, lost, s)
		pace = append(pace, float64(s.calls)/float64(s.fullPace(took)))
	})
	t.Logf("pace %.1f %% (worst %.1f)", 100*meanOf(pace), 100*slices.Min(pace))
	assert.Greater(t, meanOf(pace), 0.8)
}

func TestPOSTsLoseNoMoreThanAreRefused(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s, burst := d.server(), d.count(1, 20)
		s.method, s.status, s.rule = http.MethodPost, http.StatusServiceUnavailable, bucketRule(d.gap(), burst, 0)
		if d.IntN(3) == 0 {
			s.rule, s.slots, s.work = noRule, burst, d.span(250*time.Millisecond, time.Second)
		}
		lost, _ := s.play(t)
		assert.Equal(t, s.calls, s.requests, "a POST was repeated")
		assert.LessOrEqual(t, lost, s.calls*3/100+2*burst+2, s)
	})
}

func TestAnOutageInMidRunIsNotMultiplied(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s := d.server()
		s.status, s.calls, s.work = http.StatusServiceUnavailable, 3000, d.span(time.Millisecond, time.Second)
		healthy := d.count(1, 1000)
		s.rule = func(time.Duration) (bool, time.Duration) { return s.requests <= healthy, 0 }
		lost, took := s.play(t)
		assert.Equal(t, s.calls-healthy, lost)
		assert.LessOrEqual(t, s.requests-healthy, lost*12/10, s)
		assert.Less(t, took, 10*time.Minute, s)
	})
}

func TestABurstAfterAQuietTimeIsNotTakenForAnOutage(t *testing.T) {
	forEachSeed(t, func(t *testing.T, d bareDice) {
		s := d.server()
		s.status, s.calls, s.work = http.StatusServiceUnavailable, 300, d.span(time.Millisecond, 100*time.Millisecond)
		transport := newTransport(t, providers.Generic(), s)
		for range 3 {
			lost, _ := s.playThrough(t, transport)
			assert.Zero(t, lost, s)
			time.Sleep(d.span(20*time.Second, 5*time.Minute))
			s.rule = bucketRule(d.gap(), 1, 0)
		}
	})
}

func TestTheSlowStartIsShortAndHappensOnce(t *testing.T) {
	for _, work := range []time.Duration{time.Millisecond, 100 * time.Millisecond, 900 * time.Millisecond, 5 * time.Second, 2 * time.Minute} {
		runInBubble(t, work.String(), func(t *testing.T) {
			s := &bareServer{rule: noRule, dice: rand.New(rand.NewPCG(1, 1)), work: work, calls: 3000, workers: 3000}
			transport := newTransport(t, providers.Generic(), s)
			_, took := s.playThrough(t, transport)
			assertSpan(t, took-work, min(work, time.Second), min(8*work, 8*time.Second))
			time.Sleep(2 * time.Minute)
			_, took = s.playThrough(t, transport)
			assert.Equal(t, work, took)
		})
	}
}
