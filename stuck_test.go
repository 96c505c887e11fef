package throttle_test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// These tests are about how long a hold lasts, and how long a refused call does.

// wrongReplies would each stop a client that believed them for a day or more.
func wrongReplies() map[string]stubAnswer {
	day := time.Now().Add(24 * time.Hour)
	return map[string]stubAnswer{
		"a reset in 30 days": stubAlways(200, "", faultQuota("core", 0, day.AddDate(0, 0, 29))...),
		"a refusal too":      stubAlways(429, "", faultQuota("core", 0, day.AddDate(0, 0, 29))...),
		"a 503 for a day":    stubAlways(503, "", "Retry-After", "86400"),
		"a 429 for a day":    stubRefusal("86400"),
		"a Date a day behind": stubAlways(200, "", append(faultQuota("core", 0, time.Now().Add(time.Minute)),
			"Date", time.Now().Add(-24*time.Hour).UTC().Format(http.TimeFormat))...),
	}
}

func TestAWrongReplyIsTestedWithinAnHour(t *testing.T) {
	for _, p := range []providers.Provider{providers.Generic(), providers.GitHub(), providers.OpenAI()} {
		for name := range wrongReplies() {
			runInBubble(t, p.APIs()[0].Name+", "+name, func(t *testing.T) {
				s := newStub(t, p, stubScript(wrongReplies()[name]))
				s.get(t.Context(), "/user")
				for range 59 {
					time.Sleep(time.Minute)
					require.ErrorIs(t, s.get(t.Context(), "/user").err, throttle.ErrWaitTooLong)
				}
				time.Sleep(time.Minute)
				assert.Zero(t, s.batch(5, 50, "/user"))
				assert.Less(t, s.elapsed(), 61*time.Minute)
			})
			runInBubble(t, p.APIs()[0].Name+", "+name+", by a call that waits", func(t *testing.T) {
				s := newStub(t, p, stubScript(wrongReplies()[name]), throttle.WithMaxWait(40*24*time.Hour))
				assert.Zero(t, s.batch(1, 3, "/user"))
				assertSpan(t, s.elapsed(), time.Hour, 61*time.Minute)
			})
		}
	}
}

func TestATrueWaitOfADayCostsOneCallAnHourAndLosesNone(t *testing.T) {
	for _, status := range []int{429, 503} {
		runInBubble(t, strconv.Itoa(status), func(t *testing.T) {
			opens := time.Now().Add(24 * time.Hour)
			s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
				if left := time.Until(opens); left > 0 {
					return stubAlways(status, "", "Retry-After", strconv.Itoa(int(left.Seconds())+1))(n, r)
				}
				return stubOK(n, r)
			}, throttle.WithMaxWait(48*time.Hour))
			assert.Zero(t, s.batch(5, 5, "/"))
			assertSpan(t, s.elapsed(), 24*time.Hour, 24*time.Hour+time.Minute)
			assert.InDelta(t, 24, len(s.seen())-5, 1)
		})
	}
}

// closedFor serves one call, and then refuses all for the given time.
func closedFor(d time.Duration, refusal stubAnswer) stubAnswer {
	opens := time.Now().Add(d)
	return func(n int, r *http.Request) (*http.Response, error) {
		if n > 1 && time.Now().Before(opens) {
			return refusal(n, r)
		}
		return stubOK(n, r)
	}
}

func TestARefusedCallKeepsItsPlaceWhereThereIsHope(t *testing.T) {
	for name, refusal := range map[string]stubAnswer{"bare": stubAlways(429, ""), "wait 1": stubRefusal("1")} {
		for _, closed := range []time.Duration{7 * time.Minute, time.Hour} {
			runInBubble(t, fmt.Sprint(name, " for ", closed), func(t *testing.T) {
				s := newStub(t, providers.Generic(), closedFor(closed, refusal))
				s.get(t.Context(), "/")
				var results []<-chan stubResult
				for i := range 5 {
					results = append(results, s.begin(t.Context(), "/?"+strconv.Itoa(i)))
				}
				for _, result := range results {
					assert.Equal(t, 200, (<-result).status)
				}
				queries := s.queries()
				assert.Equal(t, []string{"0", "1", "2", "3", "4"}, queries[len(queries)-5:])
				assert.Less(t, len(queries), 25+int(closed.Minutes()))
			})
		}
	}
}

func TestHopeEndsWithTheLongestStall(t *testing.T) {
	runInBubble(t, "by default", func(t *testing.T) {
		s := newStub(t, providers.Generic(), closedFor(1000*time.Hour, stubAlways(429, "")))
		s.get(t.Context(), "/")
		got := s.get(t.Context(), "/")
		assert.Equal(t, 429, got.status)
		assertSpan(t, got.at, 65*time.Minute, 80*time.Minute)

		sent := len(s.seen())
		assert.Equal(t, 429, s.get(t.Context(), "/").status)
		assert.Len(t, s.seen(), sent+8, "later calls have no such hope")
	})
	runInBubble(t, "WithMaxAttempts is exact", func(t *testing.T) {
		s := newStub(t, providers.Generic(), closedFor(time.Hour, stubAlways(429, "")), throttle.WithMaxAttempts(10))
		s.get(t.Context(), "/")
		assert.Equal(t, 429, s.get(t.Context(), "/").status)
		assert.Len(t, s.seen(), 11)
	})
}
