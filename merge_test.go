package throttle_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// newBusyStub admits a request a minute, and has just sent one, which gets a plain 200.
// The answer counts the requests after it.
func newBusyStub(t *testing.T, answer stubAnswer, options ...throttle.Option) *stubAPI {
	s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
		if n == 1 {
			return stubOK(n, r)
		}
		return answer(n-1, r)
	}, append(options, withMemoryCache(), throttle.WithLimits(quota.SlidingLog(1, time.Minute)))...)
	s.get(t.Context(), "/?first")
	return s
}

func stubNumbered(n int, _ *http.Request) (*http.Response, error) {
	return reply(http.StatusOK, "reply "+strconv.Itoa(n), "X-Kind", "numbered"), nil
}

// stubSlowly answers after ten seconds, unless the request is cancelled.
func stubSlowly(n int, r *http.Request) (*http.Response, error) {
	select {
	case <-time.After(10 * time.Second):
		return stubNumbered(n, r)
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func (s *stubAPI) beginMany(n int, path string) (results []<-chan stubResult) {
	for range n {
		results = append(results, s.begin(s.t.Context(), path))
	}
	return results
}

func assertAllGet(t *testing.T, body string, at time.Duration, results ...<-chan stubResult) {
	t.Helper()
	for _, result := range results {
		r := <-result
		require.NoError(t, r.err)
		assertSameText(t, body, r.body)
		assertSpan(t, r.at, at, at+2*time.Second)
	}
}

func TestIdenticalGETsThatWaitLeaveAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyStub(t, stubNumbered, throttle.WithMaxQueue(1))
		var wg sync.WaitGroup
		for range 2000 {
			wg.Go(func() {
				var stats throttle.CallStats
				req := stubRequest(throttle.ContextWithCallStats(withinTime(t, 90*time.Second), &stats), http.MethodGet, "/", nil)
				resp, err := s.RoundTrip(req)
				require.NoError(t, err)
				defer resp.Body.Close()
				body, err := io.ReadAll(resp.Body)
				require.NoError(t, err)
				assert.Equal(t, "reply 1", string(body))
				assert.Same(t, req, resp.Request)
				assert.Equal(t, []string{"numbered"}, resp.Header["X-Kind"])
				resp.Header["X-Kind"][0] = "mine"
				assert.Equal(t, time.Minute, stats.Waited())
				assert.Equal(t, http.StatusOK, stats.LastStatus())
			})
		}
		synctest.Wait()
		lane := s.Snapshot().Lanes[0]
		assert.Equal(t, []int{1, 0}, []int{lane.Queued, lane.BackingOff})
		wg.Wait()
		assert.Len(t, s.seen(), 2)
		assert.EqualValues(t, 1999, s.Stats().Merged)
		assert.EqualValues(t, 1999, s.Snapshot().Merged)
	})
}

func TestCallsThatDifferAreNotMerged(t *testing.T) {
	type tenant struct{}
	for name, other := range map[string]func(context.Context) *http.Request{
		"query":  func(ctx context.Context) *http.Request { return stubRequest(ctx, "GET", "/?a", nil) },
		"method": func(ctx context.Context) *http.Request { return stubRequest(ctx, "DELETE", "/", nil) },
		"header": func(ctx context.Context) *http.Request { return stubRequest(ctx, "GET", "/", nil, "X-Any", "a") },
		"credential": func(ctx context.Context) *http.Request {
			return stubRequest(ctx, "GET", "/", nil, "Authorization", "a")
		},
		"body": func(ctx context.Context) *http.Request { return stubRequest(ctx, "GET", "/", strings.NewReader("a")) },
		"scope": func(ctx context.Context) *http.Request {
			return stubRequest(context.WithValue(ctx, tenant{}, "a"), "GET", "/", nil)
		},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubNumbered, withMemoryCache(), throttle.WithScope(func(r *http.Request) string {
				name, _ := r.Context().Value(tenant{}).(string)
				return name
			}))
			s.Pause()
			first := s.begin(t.Context(), "/")
			time.AfterFunc(time.Second, s.Resume)
			assert.NotEqual(t, s.do(other(t.Context())).body, (<-first).body)
		})
	}
	runInBubble(t, "no-store", func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		a, b := s.begin(t.Context(), "/", "Cache-Control", "no-store"), s.begin(t.Context(), "/", "Cache-Control", "no-store")
		assert.NotEqual(t, (<-a).body, (<-b).body)
	})
}

func TestNoCallJoinsARequestThatHasBeenSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyStub(t, stubSlowly)
		early := s.beginMany(2, "/")
		time.Sleep(time.Minute + time.Second)
		late := s.beginMany(2, "/")
		assertAllGet(t, "reply 1", 70*time.Second, early...)
		assertAllGet(t, "reply 2", 130*time.Second, late...)
	})
}

func TestAMergedCallersCancelHarmsNoOther(t *testing.T) {
	for name, after := range map[string]time.Duration{"waiting": 30 * time.Second, "in flight": 65 * time.Second} {
		for quitter := range 3 {
			runInBubble(t, name, func(t *testing.T) {
				s := newBusyStub(t, stubSlowly)
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(after, cancel)
				var quits, behind <-chan stubResult
				var stay []<-chan stubResult
				for i := range 3 {
					if i == quitter {
						quits = s.begin(ctx, "/")
					} else {
						stay = append(stay, s.begin(t.Context(), "/"))
					}
					if i == 0 {
						behind = s.begin(t.Context(), "/?behind")
					}
				}
				r := <-quits
				require.ErrorIs(t, r.err, context.Canceled)
				assert.Equal(t, after, r.at)
				assertAllGet(t, "reply 1", 70*time.Second, stay...)
				assertAllGet(t, "reply 2", 130*time.Second, behind)
			})
		}
	}
}

func TestAMergedRequestEndsWithItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyStub(t, stubSlowly)
		a, b := s.begin(withinTime(t, 62*time.Second), "/"), s.begin(withinTime(t, 64*time.Second), "/")
		require.ErrorIs(t, (<-a).err, context.DeadlineExceeded)
		synctest.Wait()
		require.NoError(t, s.seen()[1].Context().Err())
		require.ErrorIs(t, (<-b).err, context.DeadlineExceeded)
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Equal(t, 64*time.Second, s.elapsed())
	})
}

func TestEachMergedCallKeepsItsOwnBounds(t *testing.T) {
	runInBubble(t, "one that cannot start in time is told at once", func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		first := s.begin(t.Context(), "/")
		for _, ctx := range []context.Context{
			withinTime(t, time.Second), throttle.ContextWithMaxWait(t.Context(), time.Second), throttle.ContextWithMaxWait(t.Context(), 0),
		} {
			r := s.get(ctx, "/")
			assert.GreaterOrEqual(t, requireThrottleError(t, r.err, throttle.ErrWaitTooLong).RetryAt.Sub(s.start), time.Minute)
			assert.Zero(t, r.at)
		}
		assertAllGet(t, "reply 1", time.Minute, first, s.begin(t.Context(), "/"))
		assert.EqualValues(t, 3, s.Stats().Refused)
	})
	runInBubble(t, "or when its time is up", func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		s.Pause()
		leader, patient := s.begin(throttle.ContextWithMaxWait(t.Context(), 2*time.Minute), "/"), s.begin(t.Context(), "/")
		byMaxWait, byContext := s.begin(throttle.ContextWithMaxWait(t.Context(), 3*time.Minute), "/"), s.begin(withinTime(t, 4*time.Minute), "/")
		for i, result := range []<-chan stubResult{leader, byMaxWait, byContext} {
			r := <-result
			require.ErrorIs(t, r.err, throttle.ErrWaitTooLong)
			assert.Equal(t, time.Duration(i+2)*time.Minute, r.at)
		}
		s.Resume()
		assertAllGet(t, "reply 1", 4*time.Minute, patient)
	})
}

func TestTheHighestPriorityAmongMergedCallsCounts(t *testing.T) {
	for _, stays := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s := newBusyStub(t, stubNumbered)
			normal, low := s.begin(t.Context(), "/?normal"), s.begin(throttle.ContextWithPriority(t.Context(), throttle.PriorityLow), "/")
			ctx, cancel := context.WithCancel(throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh))
			defer cancel()
			if high := s.begin(ctx, "/"); stays {
				assertAllGet(t, "reply 1", time.Minute, low, high)
				assertAllGet(t, "reply 2", 2*time.Minute, normal)
			} else {
				cancel()
				assertAllGet(t, "reply 1", time.Minute, normal)
				assertAllGet(t, "reply 2", 2*time.Minute, low)
			}
		})
	}
	runInBubble(t, "also for the next leader", func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		ctx, cancel := context.WithCancel(t.Context())
		normal, _ := s.begin(t.Context(), "/?normal"), s.begin(ctx, "/")
		heir, high := s.begin(t.Context(), "/"), s.begin(throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh), "/")
		cancel()
		assertAllGet(t, "reply 1", time.Minute, heir, high)
		<-normal
	})
}

func TestANewLeaderIsAdmittedAtTheHighestPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		high := throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh)
		ctx, cancel := context.WithCancel(high)
		normal, _ := s.begin(t.Context(), "/?normal"), s.begin(ctx, "/")
		hurried, urgent := s.begin(withinTime(t, 90*time.Second), "/"), s.begin(high, "/")
		cancel()
		assertAllGet(t, "reply 1", time.Minute, hurried, urgent)
		<-normal
	})
}

// slowStoreForHigh takes a second to answer, and for a minute has room only for high priority.
type slowStoreForHigh struct{ start time.Time }

func (slowStoreForHigh) Validate() error { return nil }

func (s slowStoreForHigh) Take(_ context.Context, c *share.Claim) share.Answer {
	time.Sleep(time.Second)
	if wait := time.Minute - time.Since(s.start); wait > 0 && !c.High {
		return share.Answer{Cause: share.ByLimit, RetryAfter: wait, Certain: true}
	}
	return share.Answer{OK: true, Draw: -1}
}

func (slowStoreForHigh) Settle(context.Context, *share.Claim, *share.Settlement) share.Health {
	return share.Health{}
}

func TestThePriorityOfACallThatJoinsWhileTheStoreIsAskedCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), stubNumbered, withMemoryCache(),
			throttle.WithLimits(quota.SlidingLog(10, time.Minute)), throttle.WithStore(slowStoreForHigh{time.Now()}))
		leader, high := s.begin(t.Context(), "/"), s.begin(throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh), "/")
		assertAllGet(t, "reply 1", 2*time.Second, leader, high)
	})
}

func TestFollowersAreToldWhenTheWaitGrowsTooLongForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		leave := func(ctx context.Context, after time.Duration) context.Context {
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(after, cancel)
			return ctx
		}
		high := throttle.ContextWithPriority(t.Context(), throttle.PriorityHigh)
		other := s.begin(t.Context(), "/?other")
		s.begin(leave(high, time.Second), "/")
		s.begin(leave(high, 2*time.Second), "/")
		patient, hurried := s.begin(t.Context(), "/"), s.begin(withinTime(t, 90*time.Second), "/")
		r := <-hurried
		require.ErrorIs(t, r.err, throttle.ErrWaitTooLong)
		assert.Equal(t, 2*time.Second, r.at)
		assertAllGet(t, "reply 2", 2*time.Minute, patient)
		<-other
	})
}

func TestPauseAndShutdownHoldForMergedCalls(t *testing.T) {
	runInBubble(t, "pause", func(t *testing.T) {
		s := newBusyStub(t, stubNumbered)
		results := s.beginMany(3, "/")
		s.Pause()
		time.AfterFunc(100*time.Hour, s.Resume)
		assertAllGet(t, "reply 1", 100*time.Hour, results...)
	})
	runInBubble(t, "shutdown", func(t *testing.T) {
		s := newBusyStub(t, stubSlowly)
		sent, waiting := s.beginMany(3, "/?sent"), s.beginMany(3, "/")
		time.Sleep(61 * time.Second)
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Equal(t, 70*time.Second, s.elapsed())
		assertAllGet(t, "reply 1", 70*time.Second, sent...)
		for _, result := range waiting {
			r := <-result
			require.ErrorIs(t, r.err, throttle.ErrShutdown)
			assert.Equal(t, 61*time.Second, r.at)
		}
		require.ErrorIs(t, s.get(t.Context(), "/").err, throttle.ErrShutdown)
	})
}

func TestMergedCallsAreRetriedAsOne(t *testing.T) {
	for name, failure := range map[string]stubAnswer{
		"refusal": stubRefusal("5"), "failure": stubAlways(http.StatusBadGateway, "down"), "error": stubError(io.ErrUnexpectedEOF),
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(failure, failure), withMemoryCache())
			s.Pause()
			results := s.beginMany(20, "/")
			s.Resume()
			for _, result := range results {
				assert.Equal(t, "ok", (<-result).body)
			}
			assert.Len(t, s.seen(), 3)
		})
	}
	runInBubble(t, "and each gets the last reply", func(t *testing.T) {
		s := newBusyStub(t, stubAlways(http.StatusBadGateway, "down"), throttle.WithMaxAttempts(2))
		assertAllGet(t, "down", 2*time.Minute, s.beginMany(3, "/")...)
		assert.Len(t, s.seen(), 3)
	})
	runInBubble(t, "at once if it cannot wait", func(t *testing.T) {
		s := newBusyStub(t, stubScript(stubRefusal("600")))
		hurried := throttle.ContextWithMaxWait(t.Context(), 2*time.Minute)
		a, patient, b := s.begin(hurried, "/"), s.begin(t.Context(), "/"), s.begin(hurried, "/")
		assertAllGet(t, "slow down", time.Minute, a, b)
		assert.Equal(t, "ok", (<-patient).body)
	})
	runInBubble(t, "but one that joined late has attempts left", func(t *testing.T) {
		down := stubAlways(http.StatusBadGateway, "down")
		s := newBusyStub(t, stubScript(down, down), throttle.WithMaxAttempts(2))
		early := s.begin(t.Context(), "/")
		time.Sleep(90 * time.Second)
		late := s.begin(t.Context(), "/")
		assertAllGet(t, "down", 2*time.Minute, early)
		assertAllGet(t, "ok", 3*time.Minute, late)
	})
}

func TestCallsThatWereRefusedApartAreRetriedAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.API{Name: "api", NoQuotaHeaders: true}, stubScript(stubRefusal("5"), stubRefusal("5"), stubRefusal("5")), withMemoryCache())
		s.latency = time.Second
		for _, result := range s.beginMany(3, "/") {
			assert.Equal(t, "ok", (<-result).body)
		}
		assert.Len(t, s.seen(), 4)
	})
}

func TestAReplyThatCannotBeSharedIsFetchedForEach(t *testing.T) {
	large := strings.Repeat("x", 8<<20+1)
	for name, c := range map[string]struct {
		answer stubAnswer
		body   string
	}{
		"large":  {stubAlways(http.StatusOK, large), large},
		"stream": {stubAlways(http.StatusOK, "data: 1", "Content-Type", "text/event-stream"), "data: 1"},
		"trailers": {func(int, *http.Request) (*http.Response, error) {
			resp := reply(http.StatusOK, "ok")
			resp.Trailer = http.Header{"Checksum": nil}
			return resp, nil
		}, "ok"},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newBusyStub(t, c.answer)
			results, behind := s.beginMany(3, "/"), s.begin(t.Context(), "/?behind")
			for i, result := range results {
				assertAllGet(t, c.body, time.Duration(i+1)*time.Minute, result)
			}
			<-behind
		})
	}
}

func TestAMergedBodyThatComesSlowly(t *testing.T) {
	begin := func(t *testing.T) (leader *http.Response, server *io.PipeWriter, follower <-chan stubResult) {
		body, server := io.Pipe()
		s := newBusyStub(t, stubScript(func(int, *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: body}, nil
		}))
		followers := make(chan (<-chan stubResult), 1)
		time.AfterFunc(time.Second, func() { followers <- s.begin(t.Context(), "/") })
		leader, err := s.RoundTrip(stubRequest(t.Context(), http.MethodGet, "/", nil))
		require.NoError(t, err)
		_, _ = io.WriteString(server, "a")
		_, err = leader.Body.Read(make([]byte, 1))
		require.NoError(t, err)
		assert.Equal(t, time.Minute, s.elapsed(), "the first caller waits for no byte")
		return leader, server, <-followers
	}
	runInBubble(t, "outlives the first caller", func(t *testing.T) {
		leader, server, follower := begin(t)
		leader.Body.Close()
		time.Sleep(5 * time.Second)
		_, _ = io.WriteString(server, "b")
		require.NoError(t, server.Close())
		assertAllGet(t, "ab", 65*time.Second, follower)
	})
	runInBubble(t, "does not hold a Read of the first caller, once that has left", func(t *testing.T) {
		leader, server, follower := begin(t)
		start := time.Now()
		time.AfterFunc(time.Second, func() { leader.Body.Close() })
		_, err := io.ReadAll(leader.Body)
		require.Error(t, err)
		assert.Equal(t, time.Second, time.Since(start))
		require.NoError(t, server.Close())
		assertAllGet(t, "a", 61*time.Second, follower)
	})
	runInBubble(t, "is fetched again if it is cut short", func(t *testing.T) {
		leader, server, follower := begin(t)
		defer leader.Body.Close()
		server.CloseWithError(io.ErrUnexpectedEOF)
		_, err := io.ReadAll(leader.Body)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assertAllGet(t, "ok", 2*time.Minute, follower)
	})
	runInBubble(t, "or if it does not end", func(t *testing.T) {
		leader, _, follower := begin(t)
		defer leader.Body.Close()
		assertAllGet(t, "ok", 2*time.Minute, follower)
	})
}

func TestAPanicInAMergedRequestReachesOnlyItsSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyStub(t, stubScript(func(int, *http.Request) (*http.Response, error) { panic("bug") }))
		go assert.PanicsWithValue(t, "bug", func() { s.get(t.Context(), "/") })
		synctest.Wait()
		assertAllGet(t, "ok", 2*time.Minute, s.beginMany(2, "/")...)
		require.NoError(t, s.Shutdown(t.Context()))
	})
}

// Callers come and go at random while the data changes and the server fails.
func TestMergedCallsNeverSeeOlderDataThanWhenTheyBegan(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			var version, queued atomic.Int64
			serve := stubHandler(func(w http.ResponseWriter, r *http.Request) {
				v := strconv.FormatInt(version.Load(), 10)
				time.Sleep(300 * time.Millisecond)
				serveTagged(w, r, v, r.URL.Path+" "+v)
			})
			s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
				if n%7 == 0 {
					return []stubAnswer{stubRefusal("1"), stubAlways(http.StatusBadGateway, ""), stubError(io.ErrUnexpectedEOF)}[n%3](n, r)
				}
				return serve(n, r)
			}, withMemoryCache(), throttle.WithLimits(quota.SlidingLog(2, time.Second), quota.Concurrency(2)), throttle.WithHook(func(_ context.Context, ev throttle.Event) {
				queued.Add(map[throttle.EventKind]int64{throttle.EventQueued: 1, throttle.EventWaited: -1}[ev.Kind])
			}))
			var wg sync.WaitGroup
			for worker := range uint64(30) {
				random := rand.New(rand.NewPCG(seed, worker))
				wg.Go(func() {
					for range 15 {
						path, ctx := "/"+strconv.Itoa(random.IntN(3)), throttle.ContextWithPriority(t.Context(), throttle.Priority(random.IntN(3)-1))
						patience, kind := time.Duration(random.IntN(20))*100*time.Millisecond, random.IntN(6)
						ctx, cancel := context.WithCancel(ctx)
						switch kind {
						case 0:
							time.AfterFunc(patience, cancel)
						case 1:
							ctx = throttle.ContextWithMaxWait(ctx, patience)
						case 2:
							version.Add(1)
						}
						least, r := version.Load(), s.get(ctx, path)
						cancel()
						if r.status == http.StatusOK && !errors.Is(r.err, context.Canceled) {
							got, err := strconv.ParseInt(strings.TrimPrefix(r.body, path+" "), 10, 64)
							require.NoError(t, err)
							assert.GreaterOrEqual(t, got, least)
						} else {
							assert.Less(t, kind, 2, "a patient call was lost: %+v", r)
						}
					}
				})
			}
			wg.Wait()
			require.NoError(t, s.Shutdown(t.Context()))
			synctest.Wait()
			assert.Zero(t, queued.Load())
			assert.Zero(t, s.Snapshot().InFlight)
			assert.Positive(t, s.Stats().Merged)
		})
	}
}

func TestMergedCallsOverSockets(t *testing.T) {
	content := strings.Repeat("0123456789", 30_000)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serveTagged(w, r, "1", content) }))
	defer server.Close()
	transport := newTransport(t, providers.Generic(), server.Client().Transport, withMemoryCache(),
		throttle.WithLimits(quota.Concurrency(1).UntilClose()), throttle.WithAttemptTimeout(time.Minute))
	var wg sync.WaitGroup
	for worker := range 40 {
		wg.Go(func() {
			for i := range 10 {
				if url := server.URL + "/" + strconv.Itoa(i); worker%2 == 0 {
					_, body := fetch(t, transport, url)
					assertSameText(t, content, body)
				} else if req, err := http.NewRequestWithContext(withinTime(t, time.Duration(worker)*time.Millisecond), http.MethodGet, url, nil); assert.NoError(t, err) {
					if resp, err := transport.RoundTrip(req); err == nil {
						resp.Body.Close()
					}
				}
			}
		})
	}
	wg.Wait()
	require.NoError(t, transport.Shutdown(t.Context()))
}
