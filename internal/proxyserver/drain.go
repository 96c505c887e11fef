package proxyserver

import (
	"context"
	"errors"
	"time"
)

const (
	// waitersGrace is how long a drain lets the queues move on before it refuses those who
	// still wait. It leaves half of the 10 s that Docker allows to the calls in flight.
	waitersGrace = 5 * time.Second
	// drainPoll is how often a drain looks for upgraded connections, which net/http does not wait for.
	drainPoll = 20 * time.Millisecond
)

// Drain stops taking calls, gives those that wait a few seconds to start, refuses the
// rest of them, and lets those that were sent finish. When the drain timeout or ctx
// ends, it cuts off what is left, and returns an error if that was any call.
func (s *Server) Drain(ctx context.Context) (err error) {
	timeout := time.Duration(s.proxy.Config().Bounds.DrainTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	s.draining.Store(true)
	for role, l := range s.listeners {
		if role != adminRole { // which tells of the drain
			s.retire(l)
		}
	}
	closed := make(chan struct{})
	go func() {
		s.closing.Wait()
		close(closed)
	}()
	refuseWaiters := time.AfterFunc(min(waitersGrace, timeout/2), func() { _ = s.proxy.Shutdown(ctx) })
	s.awaitCalls(ctx, closed)
	refuseWaiters.Stop()
	if s.proxy.Busy() {
		err = errors.New("the drain was cut short, with calls in flight")
	}
	s.end()
	<-closed

	if admin := s.listeners[adminRole]; admin != nil {
		_ = admin.server.Close()
	}
	s.proxy.Close()
	return err
}

// awaitCalls returns when the retired listeners are closed and no call is left, or ctx ends.
func (s *Server) awaitCalls(ctx context.Context, closed <-chan struct{}) {
	select {
	case <-closed:
	case <-ctx.Done():
	}
	for s.proxy.Busy() && ctx.Err() == nil {
		time.Sleep(drainPoll)
	}
}
