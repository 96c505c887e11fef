package throttle_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

func TestLogTellsEachChangeOfStateOnce(t *testing.T) {
	runInBubble(t, "held", func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), func(n int, r *http.Request) (*http.Response, error) {
			if since := time.Since(time.Now().Truncate(time.Hour)); n > 20 && since < time.Minute {
				return reply(429, "", "Retry-After", "60"), nil
			}
			return stubOK(n, r)
		}, throttle.WithLogger(log.logger()))
		s.latency = 100 * time.Millisecond
		require.Zero(t, s.batch(50, 300, "/"))
		lines := log.lines(t, "held", "slowed", "recovered")
		require.Len(t, lines, 2, log.text())
		assert.Equal(t, "throttle: held pause", lines[0].Msg+" "+lines[0].Reason)
		assertSpan(t, lines[0].Wait, time.Minute, 70*time.Second)
		assert.Equal(t, "throttle: recovered", lines[1].Msg)
	})
	runInBubble(t, "slowed", func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.Silent, fakeserver.TokenBucket(10, time.Second, 5)),
			fakeserver.WithChange(2*time.Minute, fakeserver.TokenBucket(9000, time.Second, 9000))), throttle.WithLogger(log.logger()))
		s.latency = 50 * time.Millisecond
		require.Zero(t, s.batch(20, 1000, "/"))
		lines := log.lines(t, "held", "slowed", "recovered")
		require.Len(t, lines, 1, log.text())
		assert.Equal(t, "throttle: slowed", lines[0].Msg)
		assert.NotEmpty(t, lines[0].Cause)

		for range 40 {
			require.Zero(t, s.batch(20, 200, "/"))
			rest(time.Minute)
		}
		lines = log.lines(t, "held", "slowed", "recovered")
		require.Len(t, lines, 2, log.text())
		assert.Equal(t, "throttle: recovered", lines[1].Msg)
	})
	runInBubble(t, "slowed, with one worker", func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.Silent, fakeserver.TokenBucket(3, time.Second, 3))), throttle.WithLogger(log.logger()))
		s.latency = 20 * time.Millisecond
		require.Zero(t, s.batch(1, 1000, "/"))
		assert.Len(t, log.lines(t, "slowed"), 1, log.text())
		assert.LessOrEqual(t, len(log.lines(t, "held", "recovered")), 2, log.text())
	})
	for name, c := range map[string]struct {
		server         fakeserver.Limit
		workers, lines int
	}{
		"a backlog of many windows": {fakeserver.FixedWindow(30, time.Minute), 200, 2},
		"a few workers":             {fakeserver.AnchoredWindow(30, time.Hour), 5, 2},
		"one worker":                {fakeserver.FixedWindow(6, 3*time.Second), 1, 3},
	} {
		runInBubble(t, name, func(t *testing.T) {
			var log stubLog
			s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.IETF8, c.server)), throttle.WithLogger(log.logger()))
			s.latency = 50 * time.Millisecond
			require.Zero(t, s.batch(c.workers, 200, "/"))
			assert.Len(t, log.lines(t, "held", "slowed", "recovered"), c.lines)
		})
	}
	runInBubble(t, "a short pause", func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("3")), throttle.WithLogger(log.logger()))
		s.latency = 50 * time.Millisecond
		require.Zero(t, s.crowd(t.Context(), 20, "/")())
		assert.Len(t, log.lines(t, "held"), 1)
		assert.Len(t, log.lines(t, "recovered"), 1)
	})
	runInBubble(t, "a quota that renews often", func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubFake(t, limited(fakeserver.XRateLimit, fakeserver.FixedWindow(5, 2*time.Second))), throttle.WithLogger(log.logger()))
		require.Zero(t, s.batch(20, 500, "/"))
		assert.LessOrEqual(t, len(log.lines(t, "held", "slowed", "recovered")), 2, log.text())
	})
}

func TestLogIsShortUnderLoadAndCountsEverything(t *testing.T) {
	for name, server := range map[string]fakeserver.Generic{
		"silent":   limited(fakeserver.Silent, fakeserver.TokenBucket(20, time.Second, 20)),
		"reported": limited(fakeserver.XRateLimit, fakeserver.FixedWindow(200, 10*time.Second)),
	} {
		runInBubble(t, name, func(t *testing.T) {
			var log stubLog
			var events stubEvents
			s := newStub(t, providers.Generic(), stubFake(t, server), throttle.WithLogger(log.logger()), throttle.WithHook(events.add))
			s.latency = 50 * time.Millisecond
			wait := s.crowd(t.Context(), 1000, "/")
			rest(15 * time.Second)
			assert.NotEmpty(t, log.lines(t, "waiting"), "long waits are told while they last")
			require.Zero(t, wait())
			require.NoError(t, s.Shutdown(t.Context()))

			assert.Less(t, len(log.lines(t)), 80)
			told := len(log.lines(t, "waited"))
			for _, line := range log.lines(t, "summary") {
				if line.Of == "waited" {
					told += line.Count
				}
			}
			assert.Len(t, events.of(throttle.EventWaited), told)
			assert.Equal(t, s.Stats().Throttled > 0, len(log.lines(t, "throttled", "slowed")) > 0)
		})
	}
}
