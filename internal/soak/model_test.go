package soak

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

var seeds = flag.Int("seeds", 100, "number of seeds for each simulation")

const (
	callsPerSeed = 150
	maxCost      = 4
)

func eachSeed(t *testing.T, simulate func(*testing.T, *world)) {
	for seed := range *seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			// The bubble fails the test if a call never ends or a goroutine stays.
			synctest.Test(t, func(t *testing.T) { simulate(t, newWorld(seed)) })
		})
	}
}

// world is one seed's limits and calls.
type world struct {
	*rand.Rand
	seed     int
	start    time.Time
	keys     int
	maxQueue int
	gap      time.Duration // the most between two arrivals
	rules    []*rule
	calls    []*call
}

func newWorld(seed int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), seed: seed, start: time.Now()}
	w.keys, w.maxQueue = 1+w.IntN(3), []int{3, 20, 10_000}[w.IntN(3)]
	w.gap = []time.Duration{20 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second}[w.IntN(3)]
	for _, k := range w.Perm(int(kinds))[:1+w.IntN(3)] {
		w.rules = append(w.rules, &rule{
			kind: kind(k), per: time.Duration(1+w.IntN(3)) * time.Second, global: len(w.rules) > 0 && w.IntN(4) == 0,
			sizes: []size{{n: w.size()}},
		})
	}
	return w
}

func (w *world) now() time.Duration { return time.Since(w.start) }

// size is sometimes less than a call's cost.
func (w *world) size() int { return maxCost - 1 + w.IntN(8) }

// upTo draws from a coarse grid, so that events often share an instant.
func (w *world) upTo(d time.Duration) time.Duration { return d / 10 * time.Duration(w.IntN(11)) }

func (w *world) limits(global bool) (limits []quota.Limit) {
	for _, r := range w.rules {
		if r.global == global {
			limits = append(limits, r.limit())
		}
	}
	return limits
}

// call is what a caller asks for, and what became of it.
type call struct {
	id, cost    int
	key         string
	priority    throttle.Priority
	cancelAfter time.Duration // like the next two, 0 for none
	timeout     time.Duration
	maxWait     time.Duration
	hold        time.Duration // how long it keeps what it was granted

	arrived, left time.Duration // left is the end of its first stay in the queue
	granted       bool
	err           error
}

// arrive lets some time pass and returns the next call, with its context.
func (w *world) arrive(t *testing.T) (context.Context, *call) {
	time.Sleep(w.upTo(w.gap))
	c := &call{
		id: len(w.calls), cost: 1 + w.IntN(maxCost), key: strconv.Itoa(w.IntN(w.keys)),
		priority: throttle.Priority(w.IntN(3) - 1), hold: w.upTo(time.Second), arrived: w.now(),
	}
	w.calls = append(w.calls, c)
	ctx, cancel := context.WithCancel(throttle.ContextWithPriority(t.Context(), c.priority))
	switch bound := 100*time.Millisecond + w.upTo(10*time.Second); w.IntN(6) {
	case 0:
		c.cancelAfter = bound
		time.AfterFunc(bound, cancel)
	case 1:
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, bound)
		c.timeout = bound
		t.Cleanup(stop)
	case 2:
		c.maxWait, ctx = bound, throttle.ContextWithMaxWait(ctx, bound)
	}
	t.Cleanup(cancel)
	return ctx, c
}

// checkQueueing checks that each call left the queue in time, in its turn, and
// for a reason of its own making. Calls compete if sameLane says so.
func (w *world) checkQueueing(t *testing.T, sameLane func(a, b *call) bool) {
	for _, c := range w.calls {
		waited := c.left - c.arrived
		if bound := max(c.cancelAfter, c.timeout, c.maxWait); bound > 0 {
			require.LessOrEqual(t, waited, bound, "%+v", c)
		}
		if !c.granted {
			require.True(t, w.explains(c), "refused without cause: %+v", c)
			continue
		}
		for _, other := range w.calls {
			if sameLane(c, other) && other.precedes(c) && other.arrived < c.left && other.left > c.left {
				require.Failf(t, "order broken", "%+v\novertook\n%+v", c, other)
			}
		}
	}
}

func (c *call) precedes(d *call) bool {
	return c.priority > d.priority || c.priority == d.priority && c.id < d.id
}

func (w *world) explains(c *call) bool {
	switch {
	case errors.Is(c.err, context.Canceled):
		return c.cancelAfter > 0 && c.left == c.arrived+c.cancelAfter
	case errors.Is(c.err, context.DeadlineExceeded):
		return c.timeout > 0
	case errors.Is(c.err, throttle.ErrWaitTooLong):
		return c.maxWait > 0
	case errors.Is(c.err, throttle.ErrQueueFull):
		return w.maxQueue < callsPerSeed
	case errors.Is(c.err, throttle.ErrCostTooHigh):
		return slices.ContainsFunc(w.rules, func(r *rule) bool {
			least, _ := r.sizesIn(c.left, c.left)
			return r.kind != slots && c.cost > least
		})
	}
	return false
}

// checkLimits checks every use against every rule.
func (w *world) checkLimits(t *testing.T, uses []use) {
	require.NotEmpty(t, uses)
	slices.SortStableFunc(uses, func(a, b use) int { return int(a.at - b.at) })
	for _, r := range w.rules {
		for i, u := range uses {
			if _, most := r.sizesIn(u.at, u.at); r.spent(uses[:i+1], u.key, u.at) > float64(most)+1e-6 {
				require.Failf(t, "limit exceeded", "%v %+v by %+v", r.limit(), r, u)
			}
		}
	}
}

// use is one grant that was acted on.
type use struct {
	key     string
	cost    int
	at, end time.Duration
}

type kind int

const (
	bucket kind = iota
	window
	log
	slots
	kinds
)

// rule is a limit with its history, reckoned apart from the library's arithmetic.
type rule struct {
	kind   kind
	per    time.Duration
	global bool
	sizes  []size
}

type size struct {
	from time.Duration
	n    int
}

func (r *rule) limit() quota.Limit {
	n := r.sizes[len(r.sizes)-1].n
	return [kinds]quota.Limit{
		bucket: quota.TokenBucket(n, r.per, n), window: quota.FixedWindow(n, r.per), log: quota.SlidingLog(n, r.per), slots: quota.Concurrency(n),
	}[r.kind].Named(strconv.Itoa(int(r.kind)))
}

// sizesIn returns the extremes of the sizes in force between two times, both included.
func (r *rule) sizesIn(from, to time.Duration) (least, most int) {
	least = 1 << 30
	for i, s := range r.sizes {
		if s.from <= to && (i == len(r.sizes)-1 || r.sizes[i+1].from >= from) {
			least, most = min(least, s.n), max(most, s.n)
		}
	}
	return least, most
}

// spent is how much of the rule the uses, in order of time, take up at the given time.
func (r *rule) spent(uses []use, key string, at time.Duration) (sum float64) {
	var last time.Duration
	refill := func(until time.Duration) {
		_, most := r.sizesIn(last, until)
		sum, last = max(sum-float64(most)*float64(until-last)/float64(r.per), 0), until
	}
	for _, u := range uses {
		switch {
		case u.at > at || u.key != key && !r.global:
		case r.kind == bucket:
			// A bucket that shrinks owes no more than its new size.
			least, _ := r.sizesIn(last, u.at)
			sum = min(sum, float64(least))
			refill(u.at)
			sum += float64(u.cost)
		case r.kind == slots && u.end > at:
			sum++
		case r.kind == window && u.at/r.per == at/r.per, r.kind == log && u.at > at-r.per:
			sum += float64(u.cost)
		}
	}
	if r.kind == bucket {
		refill(at)
	}
	return sum
}
