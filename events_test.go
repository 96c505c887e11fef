package throttle_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// stubLog collects a logger's output.
type stubLog struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

type stubLine struct {
	Level, Msg, Provider, Scope, Limit, Reason, Error, Cause, Of string
	Wait                                                         time.Duration
	Until                                                        time.Time
	Queued, Attempt, Count                                       int
}

func (l *stubLog) logger() *slog.Logger { return slog.New(slog.NewJSONHandler(l, nil)) }

func (l *stubLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *stubLog) text() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

// lines returns those with the given messages, or all.
func (l *stubLog) lines(t *testing.T, messages ...string) (lines []stubLine) {
	for text := range strings.Lines(l.text()) {
		var line stubLine
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		if messages == nil || slices.Contains(messages, strings.TrimPrefix(line.Msg, "throttle: ")) {
			lines = append(lines, line)
		}
	}
	return lines
}

// stubDefaultLog collects what goes to slog.Default until the test ends.
func stubDefaultLog(t *testing.T) *stubLog {
	l, old, writer, flags := new(stubLog), slog.Default(), log.Writer(), log.Flags()
	slog.SetDefault(l.logger())
	t.Cleanup(func() {
		slog.SetDefault(old)
		log.SetOutput(writer)
		log.SetFlags(flags)
	})
	return l
}

// stubEvents collects what a hook is told.
type stubEvents struct {
	mu     sync.Mutex
	events []throttle.Event
}

func (e *stubEvents) add(_ context.Context, ev throttle.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = append(e.events, ev)
}

func (e *stubEvents) all() []throttle.Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.events)
}

func (e *stubEvents) of(kinds ...throttle.EventKind) []throttle.Event {
	return slices.DeleteFunc(e.all(), func(ev throttle.Event) bool { return !slices.Contains(kinds, ev.Kind) })
}

func TestLogHasALineForEachWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubOK, throttle.WithLogger(log.logger()),
			throttle.WithLimits(quota.TokenBucket(10, time.Second, 1).Named("mine")))
		s.get(t.Context(), "/")
		assert.Empty(t, log.text(), "a call that does not wait")
		first := s.begin(t.Context(), "/")
		s.get(t.Context(), "/")
		<-first
		want := stubLine{Level: "INFO", Msg: "throttle: waited", Provider: "generic", Scope: "api.test", Limit: "mine", Reason: "limit", Attempt: 1}
		one, two := want, want
		one.Wait, one.Queued, two.Wait = 100*time.Millisecond, 1, 200*time.Millisecond
		assert.Equal(t, []stubLine{one, two}, log.lines(t))
	})
}

func TestLogAnnouncesLongWaits(t *testing.T) {
	for reason, answer := range map[string]stubAnswer{"pause": stubRefusal("30"), "backoff": stubAlways(500, "")} {
		runInBubble(t, reason, func(t *testing.T) {
			var log stubLog
			s := newStub(t, providers.Generic(), stubScript(answer), throttle.WithLogger(log.logger()), stubConstantBackOff(30*time.Second))
			result := s.begin(t.Context(), "/")
			assert.Len(t, log.lines(t, "waiting", "waited"), 1)
			got, lines := <-result, log.lines(t, "waiting", "waited")
			require.Len(t, lines, 2)
			assert.Equal(t, "throttle: waiting", lines[0].Msg)
			assert.Equal(t, reason, lines[0].Reason)
			assert.Equal(t, got.at, lines[0].Until.Sub(s.start))
			assert.InDelta(t, got.at, lines[1].Wait, 1000)
		})
	}
	runInBubble(t, "news to a waiter", func(t *testing.T) {
		var log stubLog
		s := newStub(t, providers.Generic(), stubScript(stubAlways(200, "", "RateLimit", `"hourly";r=0;t=1800`)), throttle.WithLogger(log.logger()))
		s.latency = 100 * time.Millisecond
		s.begin(t.Context(), "/")
		waiter := s.begin(t.Context(), "/")
		time.Sleep(time.Second)
		lines := log.lines(t, "waiting")
		<-waiter
		require.Len(t, lines, 1)
		assert.Equal(t, "hourly", lines[0].Limit)
		assertSpan(t, lines[0].Wait, 30*time.Minute, 31*time.Minute)
	})
}

func TestWithoutALoggerOnlyAStallIsHeard(t *testing.T) {
	for name, c := range map[string]struct {
		answer  stubAnswer
		options []throttle.Option
		lines   int
	}{
		"short pause":       {stubRefusal("8"), nil, 0},
		"failure":           {stubAlways(500, ""), nil, 0},
		"long pause":        {stubRefusal("60"), nil, 1},
		"long 503":          {stubAlways(503, "", "Retry-After", "60"), nil, 1},
		"long 503, backoff": {stubAlways(503, "", "Retry-After", "60"), []throttle.Option{stubConstantBackOff(time.Second)}, 1},
		"long queue":        {stubOK, []throttle.Option{throttle.WithLimits(quota.TokenBucket(1, time.Second, 1))}, 0},
		"own logger":        {stubRefusal("60"), []throttle.Option{throttle.WithLogger(slog.New(slog.DiscardHandler))}, 0},
	} {
		for _, workers := range []int{1, 20} {
			runInBubble(t, name, func(t *testing.T) {
				log := stubDefaultLog(t)
				s := newStub(t, providers.Generic(), stubScript(c.answer), c.options...)
				assert.Zero(t, s.batch(workers, 20, "/"))
				assert.Len(t, log.lines(t), c.lines)
			})
		}
	}
}

func TestHookFollowsACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stubEvents
		s := newStub(t, providers.Generic(), stubScript(stubRefusal("2"), stubAlways(502, ""), stubError(io.EOF),
			stubAlways(200, "", "RateLimit", `"daily";r=7;t=60`)), throttle.WithHook(events.add))
		var stats throttle.CallStats
		got := s.get(throttle.ContextWithCallStats(t.Context(), &stats), "/")

		type step struct {
			kind   throttle.EventKind
			status int
			reason throttle.Reason
		}
		var steps []step
		var waited time.Duration
		for _, ev := range events.all() {
			assert.Equal(t, "generic api.test", ev.Provider+" "+ev.Scope)
			if ev.Kind != throttle.EventStalled {
				steps = append(steps, step{ev.Kind, ev.Status, ev.Reason})
			}
			if ev.Kind == throttle.EventWaited {
				waited += ev.Wait
			}
		}
		assert.Equal(t, []step{
			{throttle.EventThrottled, 429, ""}, {throttle.EventQueued, 0, throttle.ReasonPause}, {throttle.EventWaited, 0, throttle.ReasonPause},
			{throttle.EventFailed, 502, ""}, {throttle.EventQueued, 0, throttle.ReasonBackoff}, {throttle.EventWaited, 0, throttle.ReasonBackoff},
			{throttle.EventFailed, 0, ""}, {throttle.EventQueued, 0, throttle.ReasonBackoff}, {throttle.EventWaited, 0, throttle.ReasonBackoff},
			{throttle.EventReplied, 200, ""}, {throttle.EventQuota, 0, ""},
		}, steps)
		assert.Equal(t, []throttle.Event{{Kind: throttle.EventQuota, Provider: "generic", Scope: "api.test", Limit: "daily", Attempt: 4, Remaining: 7}},
			events.of(throttle.EventQuota))
		assert.Equal(t, got.at, waited)
		assert.Equal(t, got.at, stats.Waited())
		assert.Equal(t, got.at, s.Stats().Waited)
		assert.Equal(t, 4, stats.Attempts())
	})
}

func TestHookHearsTheEndOfEveryWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stubEvents
		s := newStub(t, providers.Generic(), stubOK, throttle.WithHook(events.add), throttle.WithLimits(quota.Concurrency(1)), throttle.WithMaxQueue(4))
		s.latency = time.Minute
		cancelled, cancel := context.WithCancel(t.Context())
		s.begin(t.Context(), "/")
		s.begin(throttle.ContextWithPriority(t.Context(), throttle.PriorityLow), "/")
		s.begin(cancelled, "/")
		s.begin(throttle.ContextWithMaxWait(t.Context(), time.Second), "/")
		s.begin(withinTime(t, 2*time.Second), "/")
		last := s.begin(t.Context(), "/")
		cancel()
		<-last

		ends := events.of(throttle.EventWaited)
		assert.Len(t, events.of(throttle.EventQueued), 5)
		require.Len(t, ends, 5)
		for i, want := range []error{throttle.ErrQueueFull, context.Canceled, throttle.ErrWaitTooLong, context.DeadlineExceeded, nil} {
			require.ErrorIs(t, ends[i].Err, want)
		}
		assert.Len(t, events.of(throttle.EventRefused), 3)
		assert.EqualValues(t, 3, s.Stats().Refused)
	})
}

func TestHooksRunInOrderOutsideLocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		var s *stubAPI
		var order []any
		s = newStub(t, providers.Generic(), stubScript(stubRefusal("2")),
			throttle.WithHook(func(ctx context.Context, _ throttle.Event) { order = append(order, ctx.Value(key{})) }),
			throttle.WithHook(func(context.Context, throttle.Event) { order = append(order, s.Stats().Throttled) }))
		s.get(context.WithValue(t.Context(), key{}, "mine"), "/")
		require.NotEmpty(t, order)
		assert.Equal(t, slices.Repeat([]any{"mine", int64(1)}, len(order)/2), order)
	})
}

func TestTransportStatsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStub(t, providers.GitHub(), stubScript(stubRefusal("5"), stubAlways(200, "", faultQuota("core", 41, time.Now().Add(time.Hour))...)))
		assert.Zero(t, s.Stats())
		first := s.begin(t.Context(), "/user")
		require.ErrorIs(t, s.get(withinTime(t, time.Second), "/user").err, throttle.ErrWaitTooLong)
		assert.Equal(t, throttle.Stats{Sent: 1, Throttled: 1, Refused: 1, Queued: 1}, s.Stats())

		got, stats := <-first, s.Stats()
		require.Len(t, stats.Quotas, 1)
		resetAt := stats.Quotas[0].ResetAt
		assertSpan(t, resetAt.Sub(s.start), time.Hour, time.Hour+3*time.Second)
		assert.Equal(t, throttle.Stats{Sent: 2, Throttled: 1, Retried: 1, Refused: 1, Waited: got.at, Quotas: []throttle.QuotaStats{
			{Provider: "github", Scope: "api.test", Name: "core", Limit: 5000, Remaining: 41, ResetAt: resetAt},
		}}, stats)
	})
}

func TestServerTextStaysTextInEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stubEvents
		name := "a\n\x1b[31m" + strings.Repeat("b", 5000)
		s := newStub(t, providers.Generic(), stubAlways(http.StatusTooManyRequests, "", faultQuota(name, 0, time.Now().Add(5*time.Second))...),
			throttle.WithHook(events.add), throttle.WithMaxAttempts(2))
		s.get(t.Context(), "/")
		require.NotEmpty(t, events.of(throttle.EventQuota))
		for _, ev := range events.all() {
			assert.Regexp(t, `^[ -~]{0,128}$`, ev.Limit)
		}
	})
}

func stubConstantBackOff(d time.Duration) throttle.Option {
	return throttle.WithBackOff(func() backoff.BackOff { return backoff.NewConstantBackOff(d) })
}
