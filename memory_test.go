package throttle_test

import (
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// heapInUse returns the bytes that survive a collection.
func heapInUse() int {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestACredentialCostsAtMost2KB(t *testing.T) {
	const credentials = 5000
	reported := faultQuota("core", 4999, time.Date(2000, 1, 1, 1, 0, 0, 0, time.UTC))
	for name, row := range map[string]struct {
		provider providers.Provider
		headers  []string
	}{
		"Generic":              {providers.Generic(), nil},
		"Generic with a quota": {providers.Generic(), reported},
		"GitHub":               {providers.GitHub(), nil},
		"GitHub with a quota":  {providers.GitHub(), reported},
		"Stripe":               {providers.Stripe(), nil},
		"Stripe with a quota":  {providers.Stripe(), reported},
	} {
		runInBubble(t, name, func(t *testing.T) {
			transport := newTransport(t, row.provider, roundTripFunc(func(*http.Request) (*http.Response, error) {
				return reply(http.StatusOK, "ok", row.headers...), nil
			}))

			before := heapInUse()
			for i := range credentials {
				resp, err := transport.RoundTrip(stubRequest(t.Context(), http.MethodGet, "/v1/user", nil, "Authorization", "Bearer "+strconv.Itoa(i)))
				require.NoError(t, err)
				resp.Body.Close()
			}
			each := (heapInUse() - before) / credentials
			runtime.KeepAlive(transport)
			t.Logf("%d bytes each", each)
			assert.LessOrEqual(t, each, 2000)
		})
	}
}

var megabyteOfText = strings.Repeat("slow down ", 100_000)

// refuseEachOnce answers the first request of each credential with a refusal of
// a megabyte, and counts on the transport to keep a copy of its own.
func refuseEachOnce(retryAfter string) stubAnswer {
	var seen sync.Map
	return func(n int, r *http.Request) (*http.Response, error) {
		if _, again := seen.LoadOrStore(r.Header.Get("Authorization"), true); again {
			return stubOK(n, r)
		}
		return reply(http.StatusTooManyRequests, megabyteOfText, "Retry-After", retryAfter), nil
	}
}

func beginWithCredentials(s *stubAPI, from, to int) (results []<-chan stubResult) {
	for i := from; i < to; i++ {
		results = append(results, s.begin(s.t.Context(), "/", "Authorization", strconv.Itoa(i)))
	}
	return results
}

func TestRepliesKeptForRetriesAreBoundedInTotal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.Generic(), refuseEachOnce("60"))
		for round := range 2 { // the second finds the room that the first gave back
			before := heapInUse()
			results := beginWithCredentials(s, round*200, round*200+200)
			assert.InDelta(t, 32<<20, heapInUse()-before, 3<<20)
			for _, result := range results {
				assert.Equal(t, "ok", (<-result).body)
			}
		}
	})
}

func TestACallWhoseReplyFindsNoRoom(t *testing.T) {
	crowded := func(t *testing.T, answer stubAnswer, options ...throttle.Option) *stubAPI {
		others := refuseEachOnce("3000")
		s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/" {
				return others(n, r)
			}
			return answer(n, r)
		}, options...)
		results := beginWithCredentials(s, 0, 40)
		t.Cleanup(func() {
			for _, result := range results {
				<-result
			}
		})
		return s
	}
	// lateRefusal is the end of a call that is retried, waits, and is then shed.
	lateRefusal := func(t *testing.T, body string) stubResult {
		s := crowded(t, stubAlways(http.StatusTooManyRequests, body, "Retry-After", "5"), throttle.WithMaxQueue(1))
		shed := s.begin(t.Context(), "/own")
		s.get(atPriority(t, throttle.PriorityHigh), "/own")
		return <-shed
	}

	runInBubble(t, "gets it whole if it cannot wait", func(t *testing.T) {
		s := crowded(t, stubAlways(http.StatusTooManyRequests, megabyteOfText, "Retry-After", "60"))
		assert.True(t, s.get(withinTime(t, time.Second), "/own").body == megabyteOfText) //nolint:testifylint // a diff would be a megabyte
	})
	runInBubble(t, "gets the last one whole", func(t *testing.T) {
		s := crowded(t, stubAlways(http.StatusServiceUnavailable, megabyteOfText), throttle.WithMaxAttempts(3))
		assert.Len(t, s.get(t.Context(), "/own").body, len(megabyteOfText))
		assert.EqualValues(t, 2, s.Stats().Retried)
	})
	runInBubble(t, "gets the refusal if it is refused later", func(t *testing.T) {
		require.ErrorIs(t, lateRefusal(t, megabyteOfText).err, throttle.ErrQueueFull)
	})
	runInBubble(t, "keeps a small one all the same", func(t *testing.T) {
		assert.Equal(t, megabyteOfText[:4000], lateRefusal(t, megabyteOfText[:4000]).body)
	})
}
