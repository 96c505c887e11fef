// Package quota describes limits and reads the ones that servers report.
//
// A [Limit] is what you know in advance; hand it to throttle.WithLimits. A
// [Report] is what one reply says. Nothing here starts a goroutine, does I/O or
// reads the clock.
package quota

import (
	"fmt"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// Limit is one rule about how much may be spent. It is an immutable,
// comparable value: its methods return changed copies. The zero Limit is
// invalid.
//
// Counts and bursts run from 1 to 10^15, and periods up to ten years. Other
// figures are reported by [Limit.Validate], which throttle's constructors call.
type Limit meter.Sealed

// TokenBucket admits n units in each period on average, and at most burst at
// once. It starts full. A burst of 1 spaces calls evenly, as a leaky bucket does.
func TokenBucket(n int, per time.Duration, burst int) Limit {
	return limitOf(meter.Rule{Algorithm: meter.TokenBucket, Count: int64(n), Period: per, Burst: int64(burst)})
}

// FixedWindow admits n units in each window. Windows are aligned to the clock
// (to the Unix epoch), so up to 2n can pass around a boundary.
func FixedWindow(n int, per time.Duration) Limit {
	return limitOf(meter.Rule{Algorithm: meter.FixedWindow, Count: int64(n), Period: per})
}

// SlidingLog admits at most n units in any stretch of time of length per.
// It is exact for n up to 1,024. Above that its memory stays bounded because
// a call may count for up to a thousandth of the period too long.
func SlidingLog(n int, per time.Duration) Limit {
	return limitOf(meter.Rule{Algorithm: meter.SlidingLog, Count: int64(n), Period: per})
}

// SlidingCounter approximates [SlidingLog] with two numbers: the count of the
// current fixed window, and that of the one before, weighted by how much of it
// still lies within the last period.
func SlidingCounter(n int, per time.Duration) Limit {
	return limitOf(meter.Rule{Algorithm: meter.SlidingCounter, Count: int64(n), Period: per})
}

// Concurrency admits n calls at a time, whatever their cost. A transport frees
// a slot when the reply's headers arrive (see [Limit.UntilClose]), and a
// limiter when the reservation is cancelled.
func Concurrency(n int) Limit {
	return limitOf(meter.Rule{Algorithm: meter.Concurrency, Count: int64(n)})
}

// Unlimited admits everything. Named like a preset's limit, it removes that
// limit. In a provider it declares a name for which replies give the figures.
func Unlimited() Limit {
	return limitOf(meter.Rule{Algorithm: meter.Unlimited})
}

// Named gives the limit the name that logs and errors call it by. A limit
// named like one of a preset's replaces it.
func (l Limit) Named(name string) Limit {
	r := l.rule()
	r.Name = name
	return limitOf(r)
}

// PerCall makes the limit charge 1 for each call, whatever its cost.
func (l Limit) PerCall() Limit {
	r := l.rule()
	r.PerCall = true
	return limitOf(r)
}

// KeepForHigh keeps a share of the limit's capacity, from 0 to below 1, for
// calls of high priority. At least one unit stays open to the others.
//
// Given to a transport on [Unlimited], it keeps that share of what replies teach:
// of the quota that the limit is named like, or without a name of all.
func (l Limit) KeepForHigh(share float64) Limit {
	r := l.rule()
	r.Kept = share
	return limitOf(r)
}

// Soft marks a limiter's decision as near the limit once the given share of
// the capacity, from 0 (never) to 1, is spent.
func (l Limit) Soft(share float64) Limit {
	r := l.rule()
	r.Soft = share
	return limitOf(r)
}

// UntilReply makes a transport count each call from its start until one period
// after its reply. The limit then holds at the server, however long trips take.
func (l Limit) UntilReply() Limit {
	r := l.rule()
	r.UntilReply = true
	return limitOf(r)
}

// UntilClose makes a transport hold a [Concurrency] slot until the reply's
// body is read or closed, or the request's context ends.
func (l Limit) UntilClose() Limit {
	r := l.rule()
	r.UntilClose = true
	return limitOf(r)
}

// Name returns the name given by [Limit.Named], or "".
func (l Limit) Name() string { return l.rule().Name }

// Validate returns an error that names the limit and what is wrong with it,
// or nil.
func (l Limit) Validate() error {
	r := l.rule()
	if err := r.Validate(); err != nil {
		return fmt.Errorf("invalid limit %q: %w", l, err)
	}
	return nil
}

func limitOf(r meter.Rule) Limit { return Limit(meter.Seal(r)) }

func (l Limit) rule() meter.Rule { return meter.Sealed(l).Rule() }
