package throttle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The causes of a refusal. Match them with [errors.Is]; [*Error] has the details.
var (
	// ErrQueueFull means that the queue had no room for the call, or that it was
	// shed for one of higher priority.
	ErrQueueFull = errors.New("throttle: queue is full")
	// ErrWaitTooLong means that the call could not start within its deadline or
	// maximum wait.
	ErrWaitTooLong = errors.New("throttle: wait is too long")
	// ErrCostTooHigh means that the call costs more than a limit ever admits.
	ErrCostTooHigh = errors.New("throttle: cost is too high")
	// ErrStoreDown means that the store could not decide, and is set to fail closed.
	ErrStoreDown = errors.New("throttle: store is down")
	// ErrShutdown means that [Transport.Shutdown] was called.
	ErrShutdown = errors.New("throttle: transport is shut down")
)

// Error is a refusal to start a call. It matches one of [ErrQueueFull],
// [ErrWaitTooLong], [ErrCostTooHigh], [ErrStoreDown] and [ErrShutdown], and also
// context.DeadlineExceeded when the context's deadline is the cause.
type Error struct {
	// RetryAt is the earliest time at which the call could start. If that is not
	// known, as for a concurrency limit, it is the time of the refusal. It is zero
	// for a cost that never fits, and after a shutdown.
	RetryAt time.Time
	// Provider, Scope, Limit and Reason are as in [Event].
	Provider, Scope, Limit string
	Reason                 Reason

	cause  error
	detail error // context.DeadlineExceeded, or the store's error
}

// Error describes the refusal. The text holds no credential, key or URL.
func (e *Error) Error() string {
	var b strings.Builder
	if e.cause == nil {
		return "throttle: refused"
	}
	b.WriteString(e.cause.Error())
	if e.Provider != "" {
		fmt.Fprintf(&b, " for %s", e.Provider)
	}
	if e.Limit != "" {
		fmt.Fprintf(&b, ": limit %q", e.Limit)
	} else if e.Reason != "" && !errors.Is(e.cause, ErrShutdown) {
		fmt.Fprintf(&b, ": %s", e.Reason)
	}
	if !e.RetryAt.IsZero() {
		fmt.Fprintf(&b, ": retry at %s", e.RetryAt.UTC().Format("2006-01-02T15:04:05.999Z"))
	}
	if e.detail != nil {
		fmt.Fprintf(&b, ": %v", e.detail)
	}
	return b.String()
}

// Unwrap returns the errors that e matches.
func (e *Error) Unwrap() []error {
	return slices.DeleteFunc([]error{e.cause, e.detail}, func(err error) bool { return err == nil })
}

// Timeout reports whether the context's deadline is the cause, as net.Error does.
func (e *Error) Timeout() bool {
	return errors.Is(e.cause, ErrWaitTooLong) && errors.Is(e.detail, context.DeadlineExceeded)
}

// contextError matches both the error of an ended context and its cause.
func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return ctx.Err()
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}
