package fakeserver

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// DefaultLimit is the name of a [Limit] that was given none.
const DefaultLimit = "default"

// maxPeriod keeps all arithmetic on times far from overflow.
const maxPeriod = 366 * 24 * time.Hour

type algorithm string

const (
	unenforced     algorithm = "" // a persona's limit that has no published figure
	tokenBucket    algorithm = "token bucket"
	fixedWindow    algorithm = "fixed window"
	anchoredWindow algorithm = "anchored window"
	slidingLog     algorithm = "sliding log"
	slidingCounter algorithm = "sliding counter"
	concurrency    algorithm = "concurrency"
)

// A Limit is an algorithm with its figures. It is an immutable value, checked by [New]:
// counts must be at least 1, and periods positive and at most 366 days.
type Limit struct {
	algorithm algorithm
	n         int
	per       time.Duration
	capacity  int // the most that can be spent at once
	name      string
	prefix    string
}

// TokenBucket holds up to burst units, starts full, and steadily regains n every period.
func TokenBucket(n int, per time.Duration, burst int) Limit {
	return newLimit(tokenBucket, n, per, burst)
}

// FixedWindow admits n units in each period. Windows are aligned to the Unix epoch on the server's clock.
func FixedWindow(n int, per time.Duration) Limit { return newLimit(fixedWindow, n, per, n) }

// AnchoredWindow is a fixed window that opens with the first request it counts, as GitHub's does.
func AnchoredWindow(n int, per time.Duration) Limit { return newLimit(anchoredWindow, n, per, n) }

// SlidingLog admits n units in any span of one period.
func SlidingLog(n int, per time.Duration) Limit { return newLimit(slidingLog, n, per, n) }

// SlidingCounter approximates [SlidingLog]: it counts the current fixed window,
// plus the share of the one before that lies within the last period.
func SlidingCounter(n int, per time.Duration) Limit { return newLimit(slidingCounter, n, per, n) }

// Concurrency admits n requests at a time. A request holds its slot from its arrival until
// its reply is delivered, so the limit needs [WithLatency] or a [Fault] with a delay to bite.
func Concurrency(n int) Limit { return newLimit(concurrency, n, time.Second, n) }

func newLimit(a algorithm, n int, per time.Duration, capacity int) Limit {
	return Limit{algorithm: a, n: n, per: per, capacity: capacity, name: DefaultLimit}
}

// Named returns l under a name, by which options and the record refer to it.
func (l Limit) Named(name string) Limit {
	l.name = cmp.Or(name, DefaultLimit)
	return l
}

// Under returns l confined to the paths that begin with prefix. Only [Generic] heeds it:
// a request draws on the limits with the longest prefix that matches.
func (l Limit) Under(prefix string) Limit {
	l.prefix = prefix
	return l
}

// String describes the algorithm and its figures.
func (l Limit) String() string {
	switch l.algorithm {
	case unenforced:
		return "no limit"
	case concurrency:
		return fmt.Sprintf("%d at a time", l.n)
	case tokenBucket:
		return fmt.Sprintf("%s of %d per %v, burst %d", l.algorithm, l.n, l.per, l.capacity)
	default:
		return fmt.Sprintf("%s of %d per %v", l.algorithm, l.n, l.per)
	}
}

func (l Limit) validate() error {
	var fault string
	switch {
	case l.algorithm == unenforced:
		fault = "make it with a constructor such as TokenBucket"
	case l.n < 1:
		fault = "the count must be at least 1"
	case l.capacity < 1:
		fault = "the burst must be at least 1"
	case l.per <= 0 || l.per > maxPeriod:
		fault = "the period must be positive and at most 366 days"
	case strings.ContainsFunc(l.name, func(r rune) bool { return r < ' ' || r > '~' }):
		fault = "the name appears in headers, so it must be printable ASCII"
	case l.prefix != "" && l.prefix[0] != '/':
		fault = "the path prefix must begin with a slash"
	default:
		return nil
	}
	return fmt.Errorf("limit %q (%v): %s", l.name, l, fault)
}
