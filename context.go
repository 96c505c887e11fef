package throttle

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// Priority orders the calls that wait. The zero Priority is [PriorityNormal].
type Priority int8

// The priorities. A waiter is served before all of lower priority, and may take
// the place of one when the queue is full.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
)

// ContextWithPriority gives the calls made with the context a priority. A value
// beyond the three counts as the nearest.
func ContextWithPriority(ctx context.Context, p Priority) context.Context {
	s := settingsOf(ctx)
	s.priority = min(max(p, PriorityLow), PriorityHigh)
	return s.into(ctx)
}

// ContextWithCost gives the requests made with the context a cost, in place of
// the provider's estimate and in its unit (tokens, points). A request with a
// negative cost fails. A [Limiter] takes its costs as arguments instead.
func ContextWithCost(ctx context.Context, cost int) context.Context {
	s := settingsOf(ctx)
	s.cost, s.hasCost = cost, true
	return s.into(ctx)
}

// ContextWithMaxWait bounds all the waiting of each call made with the context,
// in place of [WithMaxWait]. With zero or less, a call does not wait.
func ContextWithMaxWait(ctx context.Context, d time.Duration) context.Context {
	s := settingsOf(ctx)
	s.maxWait, s.hasMaxWait = max(d, 0), true
	return s.into(ctx)
}

// ContextWithCallStats makes the calls made with the context add to stats.
func ContextWithCallStats(ctx context.Context, stats *CallStats) context.Context {
	s := settingsOf(ctx)
	s.stats = stats
	return s.into(ctx)
}

// CallStats tells a caller what throttling cost its own calls: see
// [ContextWithCallStats]. The zero value is ready, and safe for concurrent use.
type CallStats struct{ waited, attempts, status atomic.Int64 }

// Waited returns the time spent in the queue and between attempts.
func (s *CallStats) Waited() time.Duration { return time.Duration(s.waited.Load()) }

// Attempts returns the number of requests that a transport sent.
func (s *CallStats) Attempts() int { return int(s.attempts.Load()) }

// LastStatus returns the HTTP status of the last reply, or 0 if none has come. It
// shows what a call had met before it was cancelled.
func (s *CallStats) LastStatus() int { return int(s.status.Load()) }

// settings is all that a context can say, under one key so that a call looks once.
type settings struct {
	priority            Priority
	hasCost, hasMaxWait bool
	cost                int
	maxWait             time.Duration
	stats               *CallStats
}

type settingsKey struct{}

func settingsOf(ctx context.Context) settings {
	if s, ok := ctx.Value(settingsKey{}).(*settings); ok {
		return *s
	}
	return settings{}
}

func (s settings) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, settingsKey{}, &s)
}

func (s *settings) maxWaitOr(configured time.Duration) time.Duration {
	if s.hasMaxWait {
		return s.maxWait
	}
	return configured
}

// loadOf is the load of one call. A cost beyond any limit stays beyond, but is
// cut so that sums do not overflow.
func loadOf(cost int) (meter.Load, error) {
	if cost < 0 {
		return meter.Load{}, fmt.Errorf("throttle: cost %d is negative", cost)
	}
	return meter.Load{Calls: 1, Cost: min(int64(cost), meter.MaxCount+1)}, nil
}
