package throttle

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
)

// stopped holds the calls of a transport that is paused or shut down. It ends at the
// Horizon and not Never, which would be given up on as a standstill.
var stopped = meter.Hold{Until: meter.Horizon, Reason: meter.ReasonStopped, Guess: true}

// SetLimits replaces the limits that [WithLimits] gave. With none, only the
// provider's remain. What was spent stays spent under a new limit of the same name,
// or under an unnamed one in place of an unnamed one. Waiters are rescheduled at
// once, or refused if they can no longer start in time. After an error nothing has
// changed.
//
// In a store, a limit with another period or algorithm starts afresh.
func (t *Transport) SetLimits(limits ...quota.Limit) error {
	next, err := limit.New(limits, limit.Use{Replies: true})
	if err != nil {
		return fmt.Errorf("throttle: SetLimits: %w", err)
	}
	t.changeLimits(next)
	warnOfMisspelt(t.logger, t.apis)
	t.logSteering("limits changed", slog.String("limits", fmt.Sprint(limits)))
	return nil
}

func (t *Transport) changeLimits(next []*limit.Limit) {
	t.changing.Lock()
	defer t.changing.Unlock()
	applyLimits(t.apis, next, &t.config)
	t.eachScope((*scope).followLimits)
}

// followLimits brings the scope up to date with its API's limits.
func (s *scope) followLimits(now int64) {
	set := s.api.limits.Load()
	s.always = limit.Replace(now, s.always, set.always)
	for _, g := range s.limits.All() {
		if l := set.named[g.Name]; l != g.Limit {
			g.Convert(now, l)
			g.superseded = false
		}
	}
	for waiter := range s.Waiters() {
		waiter.SetLoad(now, callOf(waiter).loadUnder(set))
	}
	s.regateAll(now)
}

// Pause holds every call that has not been sent, until [Transport.Resume]. Calls
// keep their order, and wait however long that takes, within their deadlines and
// [WithMaxQueue]. Requests in flight finish. Only this process is paused.
func (t *Transport) Pause() { t.setPaused(true, "paused") }

// Resume ends a [Transport.Pause]. The calls that waited go as the limits allow.
func (t *Transport) Resume() { t.setPaused(false, "resumed") }

func (t *Transport) setPaused(paused bool, message string) {
	if t.paused.Swap(paused) == paused {
		return
	}
	t.logSteering(message)
	t.eachScope(func(s *scope, _ int64) { s.Reconsider() })
}

// Forget drops all that replies have taught: pauses, reported quotas, and rates and
// caps found from refusals. Calls that they held go on, one first. What was spent of
// configured and preset limits stays spent.
//
// With a store, it also drops what that has learned about the scopes that this
// transport knows. Other processes keep what they remember themselves. An error is
// the store's or the context's; the transport has then forgotten all the same.
func (t *Transport) Forget(ctx context.Context) error {
	// The store comes first, or the calls that wake would learn it all again there.
	err := t.forgetInStore(ctx)
	t.eachScope((*scope).unlearn)
	t.logSteering("forgot what was learned")
	if err != nil {
		return fmt.Errorf("throttle: Forget: %w", err)
	}
	return nil
}

func (t *Transport) forgetInStore(ctx context.Context) error {
	store, ok := t.store.(share.Forgetter)
	if !ok {
		return nil
	}
	var all []share.Learned
	t.eachScope(func(s *scope, _ int64) {
		var names []string
		for _, g := range s.quotas.All() {
			names = append(names, g.storeName())
		}
		for _, ln := range s.lanes.All() {
			names = append(names, ln.storeName)
		}
		slices.Sort(names)
		all = append(all, share.Learned{Scope: s.storeKey, Quotas: slices.Compact(names)})
	})
	for _, learned := range all {
		if err := store.Forget(ctx, learned); err != nil {
			return err
		}
	}
	return nil
}

// unlearn drops the scope's beliefs.
func (s *scope) unlearn(now int64) {
	at := s.whole.time(now)
	if s.whole.learned != nil {
		s.whole.learned.Forget(at)
	}
	for _, g := range s.quotas.All() {
		g.Forget(at)
	}
	if s.routes != nil {
		s.routes.Forget(at)
	}
	for _, g := range s.limits.All() {
		g.superseded = false
	}
	s.aliases = nil
	s.regroup(now)
	s.regateAll(now) // which also drops the store's last refusals
}

func (t *Transport) logSteering(message string, attrs ...slog.Attr) {
	if t.logger != nil {
		t.logger.LogAttrs(context.Background(), slog.LevelInfo, "throttle: "+message, attrs...)
	}
}

// Shutdown refuses the calls that wait and all later ones with an [*Error] that
// matches [ErrShutdown], also those that wait for a retry. It is safe to repeat them
// later. A request in flight finishes, and its caller gets what it gave.
//
// It returns nil once every call has returned from RoundTrip; reading the bodies is
// up to their callers. If the context ends first it returns that error, and cancels
// nothing. It may be called again, and cannot be undone.
func (t *Transport) Shutdown(ctx context.Context) error {
	drained, first := t.calls.close()
	if first {
		t.logSteering("shutting down")
	}
	t.eachScope(func(s *scope, now int64) {
		for waiter := range s.Waiters() {
			waiter.Refuse(now, ErrShutdown, stopped)
		}
	})
	t.eachShard(func(s *engineShard) {
		for sleeper := range s.Sleepers() {
			sleeper.Refuse(t.clock.Now(), ErrShutdown, stopped)
		}
	})
	select {
	case <-drained:
	case <-ctx.Done():
	}
	t.log.flush()
	if t.calls.count.Load() > 0 && ctx.Err() != nil {
		return contextError(ctx)
	}
	return nil
}

// refuseIfShutDown ends a wait that began after Shutdown had looked for waiters.
func (c *call) refuseIfShutDown() {
	if c.transport.calls.closed() {
		c.locked(func(now int64) { c.Refuse(now, ErrShutdown, stopped) })
	}
}

// openCalls counts the calls that Shutdown waits for. A sync.WaitGroup would not do:
// it cannot be waited for with a context, nor be shared by synctest bubbles.
type openCalls struct {
	count   atomic.Int64
	closing atomic.Pointer[closing]
}

type closing struct {
	drained chan struct{}
	once    sync.Once
}

func (o *openCalls) closed() bool { return o.closing.Load() != nil }

// enter reports whether it has counted the call, which must then leave. Late calls
// are not counted, so that a stream of them cannot hold Shutdown up.
func (o *openCalls) enter() bool {
	if o.closed() {
		return false
	}
	o.count.Add(1)
	return true
}

func (o *openCalls) leave() {
	if o.count.Add(-1) == 0 {
		o.closing.Load().finish()
	}
}

// close returns a channel that is closed when no call is left.
func (o *openCalls) close() (drained <-chan struct{}, first bool) {
	first = o.closing.CompareAndSwap(nil, &closing{drained: make(chan struct{})})
	c := o.closing.Load()
	if o.count.Load() == 0 {
		c.finish()
	}
	return c.drained, first
}

func (c *closing) finish() {
	if c != nil {
		c.once.Do(func() { close(c.drained) })
	}
}
