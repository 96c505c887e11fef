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
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// These tests are about quotas whose readings are late, out of order, stale or incomplete.

// replyingAfter delays the replies to calls that a server has accepted, and dates them as they leave.
func replyingAfter(server http.RoundTripper, delay func() time.Duration) http.RoundTripper {
	var mu sync.Mutex
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := server.RoundTrip(r)
		if err == nil && resp.StatusCode == http.StatusOK {
			mu.Lock()
			d := delay()
			mu.Unlock()
			time.Sleep(d)
			resp.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
		}
		return resp, err
	})
}

func TestSlowRepliesDoNotSlowAShortWindow(t *testing.T) {
	const size, calls = 10, 1000
	limits := []fakeserver.Limit{fakeserver.FixedWindow(size, time.Second), fakeserver.AnchoredWindow(size, time.Second)}
	delays := [][2]time.Duration{{500, 500}, {2000, 2000}, {5000, 5000}, {500, 5000}}
	for _, limit := range limits {
		for _, dialect := range []fakeserver.Dialect{fakeserver.XRateLimit, fakeserver.XRateLimitEpoch, fakeserver.IETF8} {
			for _, ms := range delays {
				runInBubble(t, fmt.Sprintf("%v, %s, %d to %d ms", limit, dialect, ms[0], ms[1]), func(t *testing.T) {
					random := rand.New(rand.NewPCG(1, 2))
					time.Sleep(321 * time.Millisecond)
					server := newFake(t, speaking(dialect, limit))
					base := replyingAfter(server, func() time.Duration {
						return (ms[0] + time.Duration(random.Int64N(int64(ms[1]-ms[0]+1)))) * time.Millisecond
					})
					took := runBatch(t, newTransport(t, providers.Generic(), base).Client(), calls, 100, itemsUnder("/items"))
					ideal := (calls/size-1)*time.Second + ms[1]*time.Millisecond
					t.Logf("pace %.1f %%, %d refused", 100*float64(ideal)/float64(took), server.Counts().Refused)
					assert.Less(t, took, ideal*100/85)
					assert.Less(t, server.Counts().Refused, calls*3/100)
				})
			}
		}
	}
}

func TestAWindowOfOneSecondWithResetsRoundedUp(t *testing.T) {
	for _, workers := range []int{5, 40, 300} {
		runInBubble(t, strconv.Itoa(workers), func(t *testing.T) {
			const size, windows = 20, 40
			time.Sleep(time.Duration(workers) * 3 * time.Millisecond)
			api := newUnknownAPI(t, speaking(fakeserver.XRateLimitEpoch, fakeserver.AnchoredWindow(size, time.Second)), nil)
			took := runBatch(t, api.client, size*windows+size/2, workers, itemsUnder("/items"))
			t.Log(took)
			assert.Less(t, took, windows*time.Second*100/85)
			assert.Less(t, api.Counts().Refused, size*windows*3/100)
		})
	}
}

// hangingOn makes the nth request hang for two hours, once the server has counted it.
func hangingOn(nth int, answer stubAnswer) stubAnswer {
	return func(n int, r *http.Request) (*http.Response, error) {
		resp, err := answer(n, r)
		if n == nth {
			time.Sleep(2 * time.Hour)
		}
		return resp, err
	}
}

// withoutReset admits limit calls in each fixed window, and says only how many are left.
func withoutReset(suffix string, limit int, window time.Duration) stubAnswer {
	counted := faultWindow(limit, window)
	return func(n int, r *http.Request) (*http.Response, error) {
		resp, _ := counted(n, r)
		defer resp.Body.Close()
		return reply(resp.StatusCode, "", "X-RateLimit-Limit"+suffix, strconv.Itoa(limit),
			"X-RateLimit-Remaining"+suffix, resp.Header.Get("X-RateLimit-Remaining")), nil
	}
}

func TestAHungCallHoldsNoOther(t *testing.T) {
	for _, size := range []int{2, 5, 100} {
		runInBubble(t, fmt.Sprint("no reset, limit ", size), func(t *testing.T) {
			s := newStub(t, providers.Generic(), hangingOn(size, withoutReset("", size, 10*time.Second)))
			assert.Zero(t, s.batch(1, size-1, "/"))
			hung := s.begin(t.Context(), "/")
			assert.Zero(t, s.batch(4, 3*size, "/"))
			assert.Less(t, s.elapsed(), 2*time.Minute)
			<-hung
		})
	}
	runInBubble(t, "a bucket of tokens", func(t *testing.T) {
		api := &tokenAPI{size: 30_000, perSecond: 500, charge: 1000}
		s := newStub(t, providers.Generic(), hangingOn(2, api.answer))
		small := throttle.ContextWithCost(t.Context(), 1000)
		s.get(small, "/")
		hung := s.begin(small, "/")
		assert.Equal(t, http.StatusOK, s.get(throttle.ContextWithCost(t.Context(), 26_000), "/").status)
		assert.Less(t, s.elapsed(), 15*time.Second)
		<-hung
	})
}

func TestRepliesThatComeBackNewestFirst(t *testing.T) {
	for _, step := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 300 * time.Millisecond} {
		runInBubble(t, step.String(), func(t *testing.T) {
			const size = 100
			counted := faultWindow(size, time.Minute)
			s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
				resp, err := counted(n, r)
				if left, _ := strconv.Atoi(resp.Header.Get("X-RateLimit-Remaining")); left < size-1 {
					time.Sleep(time.Duration(left+1) * step)
				}
				return resp, err
			})
			assert.Zero(t, s.batch(150, 5*size+size/2, "/"))
			assert.Zero(t, s.Stats().Throttled)
			assert.Less(t, s.elapsed(), 6*time.Minute)
		})
	}
}

func TestADailyQuotaThatStatesNoReset(t *testing.T) {
	const size, back = 1000, 6 * time.Hour
	for _, suffix := range []string{"-Day", ""} {
		spend := func(t *testing.T) *stubAPI {
			time.Sleep(24*time.Hour - back)
			s := newStub(t, providers.Generic(), withoutReset(suffix, size, 24*time.Hour), throttle.WithLogger(silentLogger))
			assert.Zero(t, s.batch(10, size, "/"))
			return s
		}
		runInBubble(t, "calls with a deadline"+suffix, func(t *testing.T) {
			s := spend(t)
			var calls, waited int
			for s.elapsed() < 7*time.Hour {
				before := s.elapsed()
				if s.get(withinTime(t, 10*time.Second), "/").status == http.StatusOK {
					break
				}
				if calls++; s.elapsed() > before {
					waited++ // for a test that was due within its deadline
				}
				require.Less(t, s.elapsed()-before, 10*time.Second, "a call sat out its deadline")
				time.Sleep(30 * time.Second)
			}
			assertSpan(t, s.elapsed(), back, back+17*time.Minute)
			assert.Less(t, waited, calls/20)
			assert.LessOrEqual(t, s.Stats().Throttled, int64(6*6))
		})
		runInBubble(t, "calls that may wait"+suffix, func(t *testing.T) {
			s := spend(t)
			for s.get(withinTime(t, 24*time.Hour), "/").status != http.StatusOK {
				require.Less(t, s.elapsed(), 7*time.Hour)
			}
			assertSpan(t, s.elapsed(), back, back+17*time.Minute)
			assert.LessOrEqual(t, s.Stats().Throttled, int64(6*6))
			before := s.elapsed()
			assert.Zero(t, s.batch(10, size/2, "/"))
			assert.Less(t, s.elapsed()-before, time.Minute)
		})
	}
}

func TestARefusalThatStatesOnlyAReset(t *testing.T) {
	for _, p := range []providers.Provider{providers.Generic(), providers.OpenAI()} {
		runInBubble(t, p.APIs()[0].Name, func(t *testing.T) {
			s := newStub(t, p, stubScript(stubAlways(429, "", "X-Ratelimit-Reset-Requests", "1m30s")))
			got := s.get(t.Context(), "/")
			assert.Equal(t, http.StatusOK, got.status)
			assertSpan(t, got.at, 90*time.Second, 96*time.Second)
		})
	}
}

func TestACachedReplyOfAnEarlierWindowIsIgnored(t *testing.T) {
	for name, state := range map[string]func(reset time.Time, at time.Time) string{
		"Unix time": func(reset, _ time.Time) string { return strconv.FormatInt(reset.Unix(), 10) },
		"seconds":   func(reset, at time.Time) string { return fmt.Sprint(math.Ceil(reset.Sub(at).Seconds())) },
	} {
		for _, oldDate := range []bool{false, true} {
			runInBubble(t, fmt.Sprint(name, ", old Date ", oldDate), func(t *testing.T) {
				start := time.Now()
				var left atomic.Int64
				left.Store(3)
				headers := func(remaining int64, reset, at, date time.Time) []string {
					return []string{
						"X-RateLimit-Limit", "5000", "X-RateLimit-Remaining", fmt.Sprint(max(remaining, 0)),
						"X-RateLimit-Reset", state(reset, at), "Date", date.UTC().Format(http.TimeFormat),
					}
				}
				s := newStub(t, providers.Generic(), func(n int, _ *http.Request) (*http.Response, error) {
					now, then, reset := time.Now(), start.Add(-80*time.Minute), start.Add(30*time.Minute)
					switch date := now; {
					case n == 2:
						if oldDate {
							date = then
						}
						return reply(200, "", headers(4999, then.Add(time.Hour), then, date)...), nil
					case !now.Before(reset):
						return stubOK(n, nil)
					case left.Add(-1) < 0:
						return reply(429, "", headers(0, reset, now, now)...), nil
					default:
						return reply(200, "", headers(left.Load(), reset, now, now)...), nil
					}
				})
				s.latency = 50 * time.Millisecond
				assert.Zero(t, s.batch(1, 2, "/"))
				assert.Zero(t, s.batch(20, 20, "/"))
				assert.Zero(t, s.Stats().Throttled)
			})
		}
	}
}

func TestAQuotaThatComesBackEarlyIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reset := time.Now().Add(time.Hour)
		s := newStub(t, providers.Generic(), func(n int, _ *http.Request) (*http.Response, error) {
			if n == 1 {
				return reply(200, "", faultQuota("core", 1, reset)...), nil
			}
			return reply(200, "", faultQuota("core", 5000-n, reset)...), nil
		})
		s.latency = 50 * time.Millisecond
		assert.Zero(t, s.batch(5, 100, "/"))
		assert.Less(t, s.elapsed(), 5*time.Second)
	})
}
