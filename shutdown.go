package throttle

import (
	"context"
	"sync"
	"sync/atomic"
)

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
