package throttle

import (
	"context"
	"log/slog"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// loudStall is the stall that is announced even without a logger.
const loudStall = 10 * time.Second

// Event is something that happened to a call. It feeds the log and the hook of
// [WithHook]. No field holds a credential, a key or any part of a URL but its
// host. Fields that do not apply to the Kind are zero.
type Event struct {
	Kind EventKind
	// Provider is the API's name. It is empty for a [Limiter].
	Provider string
	// Scope is whose quota it is: a host, and a fingerprint of the credential, key
	// or result of [WithScope], which is the first 8 hex digits of a SHA-256.
	// [WithScopeName] puts a name in the fingerprint's place.
	Scope string
	// Limit is the name of the limit or quota concerned, or the text of an unnamed limit.
	Limit  string
	Reason Reason
	// Wait is the time that was waited for [EventWaited], and otherwise the time
	// that is expected, as far as it is known.
	Wait time.Duration
	// Queued is the number of waiters in the scope.
	Queued int
	// Attempt counts a transport's attempts at one call, from 1.
	Attempt int
	// Status is the reply's HTTP status, or 0 if there was none.
	Status int
	// Remaining is what is left of a quota, for [EventQuota].
	Remaining int64
	// Err is why a call was refused, a wait was cut short or the store is down.
	Err error
}

// EventKind says what an [Event] is about. Later versions may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventQueued starts a wait, in the queue or before a retry. Exactly one
	// EventWaited ends it, with Err set if the call does not go on.
	EventQueued EventKind = "queued"
	EventWaited EventKind = "waited"
	// EventStalled says, once for all who wait, that a queue will not move for a
	// second or more.
	EventStalled EventKind = "stalled"
	// EventAllowed is a limiter's yes, and EventRefused a no by limiter or transport.
	EventAllowed EventKind = "allowed"
	EventRefused EventKind = "refused"
	// EventReplied, EventThrottled or EventFailed ends each attempt: with a final
	// reply, with the server's refusal, or with an overload or error.
	EventReplied   EventKind = "replied"
	EventThrottled EventKind = "throttled"
	EventFailed    EventKind = "failed"
	// EventRevalidated and EventMerged each tell of a call that [WithCache] saved: with
	// a stored body after a 304, or with the reply to an identical call.
	EventRevalidated EventKind = "revalidated"
	EventMerged      EventKind = "merged"
	// EventQuota tells what a reply says is left of one quota.
	EventQuota EventKind = "quota"
	// EventStoreDown and EventStoreUp mark the switch to the fallback and the
	// return. EventStoreCorrupt reports a foreign value, at most once a minute.
	EventStoreDown    EventKind = "store down"
	EventStoreUp      EventKind = "store up"
	EventStoreCorrupt EventKind = "store corrupt"
)

// Reason says why a call waits. Later versions may add reasons.
type Reason string

// The reasons for a wait.
const (
	ReasonLimit   Reason = "limit"   // a configured or preset limit has no room
	ReasonSlots   Reason = "slots"   // too many calls are in flight
	ReasonQuota   Reason = "quota"   // a quota that replies report is spent
	ReasonPause   Reason = "pause"   // the server refused a call
	ReasonProbe   Reason = "probe"   // another call is finding out the quota
	ReasonPace    Reason = "pace"    // calls are being spaced out
	ReasonTurn    Reason = "turn"    // others that share a limit go first
	ReasonBackoff Reason = "backoff" // the last attempt failed
	ReasonStopped Reason = "stopped" // the program has paused or shut down the transport
)

func (e *engine) observed() bool { return e.hook != nil || e.logger != nil }

// notify hands an event to the hook.
func (e *engine) notify(ctx context.Context, ev Event) {
	if e.hook != nil {
		e.hook(ctx, ev)
	}
}

// report hands an event to the log and the hook.
func (e *engine) report(ctx context.Context, level slog.Level, message string, ev Event) {
	e.log.write(ctx, logLine{level: level, message: message, event: ev})
	e.notify(ctx, ev)
}

func (e *engine) allowedEvent(ctx context.Context, key string) {
	if e.hook != nil {
		e.hook(ctx, Event{Kind: EventAllowed, Scope: e.label(key)})
	}
}

func reasonOf(h meter.Hold) Reason { return Reason(h.Reason.String()) }

func (c *claim) event(kind EventKind) Event {
	return Event{Kind: kind, Provider: c.tenant.provider, Scope: c.engine().label(c.tenant.name), Attempt: c.attempt}
}

func (w *wait) event(kind EventKind, now int64, h meter.Hold) Event {
	ev := w.claim.event(kind)
	ev.Limit, ev.Reason, ev.Queued = h.Limit, reasonOf(h), w.status.Queued
	if h.Until > now && (!h.Guess || h.Reason == meter.ReasonPace) {
		ev.Wait = time.Duration(h.Until - now)
	}
	return ev
}

// reportQueued tells of a wait that starts, in the log only if it will be long.
func (w *wait) reportQueued(ctx context.Context) {
	e := w.claim.engine()
	if !e.observed() {
		return
	}
	ev := w.event(EventQueued, w.status.Now, w.status.Hold)
	if int64(ev.Wait) >= sched.LongWait {
		w.foretell(ctx, w.status.Hold.Until, ev)
	}
	e.notify(ctx, ev)
}

// reportStall tells of a stall, in the log only if that has not foretold it.
func (w *wait) reportStall(ctx context.Context) {
	e, stall := w.claim.engine(), w.status.Stall
	ev := w.event(EventStalled, w.status.Now, stall)
	switch {
	case e.logger != nil && stall.Until > w.promised+sched.LongWait:
		w.foretell(ctx, stall.Until, ev)
	case e.logger == nil && !e.patient && ev.Wait >= loudStall:
		logLine{level: slog.LevelWarn, message: "waiting", event: ev}.writeTo(ctx, slog.Default())
	}
	e.notify(ctx, ev)
}

// foretell logs that the wait will last until the given time.
func (w *wait) foretell(ctx context.Context, until int64, ev Event) {
	w.promised = until
	w.claim.tenant.foretold.Store(until)
	w.claim.engine().log.write(ctx, logLine{level: slog.LevelInfo, message: "waiting", event: ev})
}

// reportOverdue logs a wait that has grown long without anything certain to hold it,
// as behind an inferred rate. One waiter does so for its scope, with a guess at when
// its queue will be empty. It returns when to look again.
func (w *wait) reportOverdue(ctx context.Context) int64 {
	c, now := w.claim, w.status.Now
	foretold := c.tenant.foretold.Load()
	if due := max(w.began, w.promised, foretold) + sched.LongWait; now < due {
		return due
	}
	// Where there is no telling, each line doubles the time to the next.
	quietUntil := now + max(now-w.began, int64(calmAfter))
	if !c.tenant.foretold.CompareAndSwap(foretold, quietUntil) {
		return quietUntil
	}
	h := w.status.Hold
	h.Until, h.Guess = now, false
	c.locked(func(now int64) {
		if c.Waiting() {
			h.Until = c.claimant().forecast(now)
		}
	})
	w.foretell(ctx, max(h.Until, quietUntil), w.event(EventQueued, now, h))
	return w.promised + sched.LongWait
}

func (w *wait) reportWaited(ctx context.Context, ended int64, err error) {
	if e := w.claim.engine(); e.observed() {
		ev := w.event(EventWaited, ended, w.status.Hold)
		ev.Wait, ev.Err = time.Duration(ended-w.began), err
		e.report(ctx, slog.LevelInfo, "waited", ev)
	}
}

// reportRefusal tells of err if it is an [*Error].
func (w *wait) reportRefusal(ctx context.Context, err error) {
	if e := w.claim.engine(); e.observed() && isRefusal(err) {
		ev := w.event(EventRefused, e.clock.Now(), w.status.Hold)
		ev.Err = err
		e.report(ctx, slog.LevelWarn, "refused", ev)
	}
}
