package throttle

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/internal/shard"
)

// engine is what the front doors have in common: the options, and the queue.
type engine struct {
	config
	clock clock.Clock
	sweep shard.Schedule
	// shards has the lock for each shard of keys or scopes. A gate that all of them
	// pass makes them share the first.
	shards [shard.Count]*engineShard

	globalLimits []*limit.Gate
	// globalStore holds all lanes when the store refuses a global limit, so that
	// a process waits there once, and not once for each key.
	globalStore *storeGate

	log       *eventLog
	storeDown atomic.Bool
	corruptAt atomic.Int64 // the last report of a corrupt value
}

// engineShard is a lock of the scheduler, with what a front door keeps under it.
// No hook, log or I/O runs under it.
type engineShard struct {
	allowed, refused int64 // a limiter's decisions, on the cache line of the lock
	sched.Shard
	engine *engine
	spare  *claim // for decisions that end before the lock is released

	_ [40]byte // rounds the size up to whole cache lines, so that shards share none
}

// tenant is one owner of quota: a transport's scope or a limiter's key.
type tenant struct {
	sched.Group
	shard    *engineShard
	provider string       // empty for a limiter
	name     string       // for engine.label
	foretold atomic.Int64 // until when the log has said that its calls will wait
}

func (e *engine) start(c config) {
	e.config, e.globalLimits, e.globalStore = c, limit.NewGates(c.global), new(storeGate)
	e.log = newEventLog(c.logger)
	e.clock.Start()
	oneLock := len(c.global) > 0 || c.rateGate != nil
	for i := range e.shards {
		if i > 0 && oneLock {
			e.shards[i] = e.shards[0]
		} else {
			e.shards[i] = new(engineShard)
			e.shards[i].start(e)
		}
	}
}

func (s *engineShard) start(e *engine) {
	s.engine = e
	s.Init(sched.Config{Clock: &e.clock, MaxQueue: e.maxQueue, Patient: e.patient})
}

func (s *engineShard) newTenant() tenant { return tenant{Group: sched.NewGroup(&s.Shard), shard: s} }

// eachShard calls f under each lock in turn.
func (e *engine) eachShard(f func(*engineShard)) {
	for i, s := range e.shards {
		if i == 0 || s != e.shards[0] {
			s.Do(func() { f(s) })
		}
	}
}

// acquire blocks until an admitted claim is granted, by the store too if there
// is one. After an error the claim holds nothing.
func (c *claim) acquire(ctx context.Context) (err error) {
	w := wait{claim: c}
	ok := false
	defer func() {
		if !ok { // a hook may have panicked
			c.end(ctx, sched.Unused)
		}
	}()
	for confirmed := false; err == nil && !confirmed; {
		c.Wait(ctx, &w.status, func() { w.progress(ctx) })
		if err = w.result(ctx); err == nil {
			confirmed, err = c.confirm(ctx)
		}
	}
	w.finish(ctx, err)
	ok = err == nil
	return err
}

// sleep waits outside the queue until h ends, within the claim's bounds.
func (c *claim) sleep(ctx context.Context, h meter.Hold) error {
	w := wait{claim: c}
	c.Sleep(ctx, h, &w.status, func() { w.progress(ctx) })
	err := w.result(ctx)
	w.finish(ctx, err)
	return err
}

// standBy blocks until a claim that stands by is stood down, or its bounds end.
func (c *claim) standBy(ctx context.Context) error {
	w := wait{claim: c}
	c.Wait(ctx, &w.status, func() { w.progress(ctx) })
	err := w.result(ctx)
	w.finish(ctx, err)
	return err
}

// wait is one wait of a claim, as its caller, the log and the hook learn of it.
type wait struct {
	claim    *claim
	status   sched.Status
	began    int64 // 0 until it has had to wait
	promised int64 // the end that the log has foretold
}

func (w *wait) progress(ctx context.Context) {
	s := &w.status
	if s.Waiting {
		w.claim.claimant().willWait()
	}
	if w.began == 0 && s.Began != 0 {
		w.began = s.Began
		w.reportQueued(ctx)
	}
	if s.Waiting && s.Stall.Holds() && ctx.Err() == nil {
		w.reportStall(ctx)
	}
	if s.Waiting && w.claim.engine().log.enabled(ctx, slog.LevelInfo) {
		s.RemindAt = w.reportOverdue(ctx)
	}
}

// result is why the claim may not go, if it may not.
func (w *wait) result(ctx context.Context) error {
	_, byContext := w.claim.Deadline()
	switch err := ctx.Err(); {
	case w.began != 0 && byContext && errors.Is(err, context.DeadlineExceeded):
		return w.claim.refusal(ErrWaitTooLong, w.status.Hold)
	case err != nil:
		return contextError(ctx)
	case w.status.Refusal != nil:
		return w.claim.refusal(w.status.Refusal, w.status.Hold)
	default:
		return nil
	}
}

// finish adds the wait to the caller's CallStats, and reports how it ended.
func (w *wait) finish(ctx context.Context, err error) {
	if w.began != 0 {
		ended := w.status.Ended
		if ended == 0 {
			ended = w.claim.engine().clock.Now()
		}
		if stats := settingsOf(ctx).stats; stats != nil {
			stats.waited.Add(ended - w.began)
		}
		w.reportWaited(ctx, ended, err)
	}
	w.reportRefusal(ctx, err)
}

// refusal is the error for a claim that was refused or cancelled while h held it.
func (c *claim) refusal(cause error, h meter.Hold) error {
	switch {
	case errors.Is(cause, context.Canceled):
		return cause
	case errors.Is(cause, sched.ErrFull):
		cause = ErrQueueFull
	case errors.Is(cause, sched.ErrTooLong):
		cause = ErrWaitTooLong
	}
	e := c.engine()
	err := &Error{Provider: c.tenant.provider, Scope: e.label(c.tenant.name), Limit: h.Limit, Reason: reasonOf(h), cause: cause}
	if errors.Is(cause, ErrCostTooHigh) || errors.Is(cause, ErrShutdown) {
		return err
	}
	if now := e.clock.Now(); h.Until > now && h.Until < meter.Horizon {
		err.RetryAt = e.clock.Time(h.Until)
	} else {
		err.RetryAt = e.clock.Time(now)
	}
	if _, byContext := c.Deadline(); byContext && errors.Is(cause, ErrWaitTooLong) {
		err.detail = context.DeadlineExceeded
	}
	return err
}
