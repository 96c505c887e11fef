package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

// call is one row of the log.
type call struct {
	line int
	at   time.Time
	key  string
	cost int
}

// comparison puts the same calls to every algorithm.
type comparison struct {
	limits      []quota.Limit
	trials      []*trial
	calls       int
	first, last time.Time
}

// trial is one algorithm, used in both ways: to refuse, and to make wait.
type trial struct {
	name  string
	rules []meter.Rule

	limiter                   *throttle.Limiter
	allowed, refused, tooHigh int

	// A limiter waits in real time, so waits are worked out with its arithmetic.
	queues  map[string]*queue
	sweepAt int // the number of queues at which idle ones are dropped
	waited  int
	total   float64 // in nanoseconds; a Duration could overflow
	longest time.Duration
}

// queue is one key, whose calls start in order of arrival.
type queue struct {
	meters []meter.Meter
	start  int64 // of its latest call
}

func newComparison(limits []quota.Limit) (*comparison, error) {
	c := &comparison{limits: limits}
	for _, a := range []struct {
		name      string
		algorithm meter.Algorithm
	}{
		{"token bucket", meter.TokenBucket}, {"fixed window", meter.FixedWindow},
		{"sliding log", meter.SlidingLog}, {"sliding counter", meter.SlidingCounter},
	} {
		t, err := newTrial(a.name, a.algorithm, limits)
		if err != nil {
			return nil, err
		}
		c.trials = append(c.trials, t)
	}
	return c, nil
}

// newTrial recasts the limits as the given algorithm.
func newTrial(name string, algorithm meter.Algorithm, limits []quota.Limit) (t *trial, err error) {
	t = &trial{name: name, queues: make(map[string]*queue)}
	var recast []quota.Limit
	for _, limit := range limits {
		r := meter.Sealed(limit).Rule()
		if r.Period == 0 {
			return nil, fmt.Errorf("limit %q has no period, and a log of start times can test only rates", limit)
		}
		if r.Algorithm = algorithm; r.Burst == 0 {
			r.Burst = r.Count
		}
		t.rules, recast = append(t.rules, r), append(recast, quota.Limit(meter.Seal(r)))
	}
	t.limiter, err = throttle.NewLimiter(throttle.WithLimits(recast...))
	return t, err
}

func (c *comparison) add(next call) error {
	if c.calls++; c.calls == 1 {
		c.first = next.at
	}
	c.last = next.at
	for _, t := range c.trials {
		if err := t.add(next); err != nil {
			return fmt.Errorf("line %d: %w", next.line, err)
		}
	}
	return nil
}

func (t *trial) add(c call) error {
	switch d := t.limiter.AllowAt(c.at, c.key, c.cost); {
	case errors.Is(d.Err, throttle.ErrCostTooHigh):
		t.refused++
		t.tooHigh++
		return nil
	case d.Err != nil:
		return d.Err
	case c.cost == 0: // it needs no room
		t.allowed++
		return nil
	case d.OK:
		t.allowed++
	default:
		t.refused++
	}
	if wait := t.wait(c); wait > 0 {
		t.waited, t.total, t.longest = t.waited+1, t.total+float64(wait), max(t.longest, wait)
	}
	return nil
}

// wait returns how long the call would stand in its key's queue.
func (t *trial) wait(c call) time.Duration {
	now := c.at.UnixNano()
	q := t.queues[c.key]
	if q == nil {
		t.sweep(now)
		q = &queue{meters: make([]meter.Meter, len(t.rules))}
		t.queues[c.key] = q
	}
	q.start = max(q.start, now)
	for i := range t.rules {
		r := &t.rules[i]
		q.start = q.meters[i].ReadyAt(r, q.start, 0, r.Charge(int64(c.cost))+r.Headroom())
	}
	for i := range t.rules {
		r := &t.rules[i]
		q.meters[i].Take(r, q.start, r.Charge(int64(c.cost)))
	}
	return time.Duration(q.start - now)
}

// sweep drops the queues at rest, each time that their number has doubled.
func (t *trial) sweep(now int64) {
	if len(t.queues) < t.sweepAt {
		return
	}
	maps.DeleteFunc(t.queues, func(_ string, q *queue) bool {
		for i := range t.rules {
			if !q.meters[i].Rested(&t.rules[i], now) {
				return false
			}
		}
		return true
	})
	t.sweepAt = max(2*len(t.queues), 1024)
}

func (c *comparison) print(out io.Writer) error {
	var limits []string
	for _, limit := range c.limits {
		limits = append(limits, limit.String())
	}
	fmt.Fprintf(out, "%d calls in %v, from %s, at %s for each key\n\n", c.calls, rounded(c.last.Sub(c.first)),
		c.first.UTC().Format("2006-01-02 15:04:05 MST"), strings.Join(limits, " and "))

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	row := func(label string, cell func(*trial) any) {
		fmt.Fprintf(table, "%-22s\t", label)
		for _, t := range c.trials {
			fmt.Fprintf(table, "%v\t", cell(t))
		}
		fmt.Fprintln(table)
	}
	row("", func(t *trial) any { return t.name })
	row("Allow: allowed", func(t *trial) any { return t.allowed })
	row("       refused", func(t *trial) any { return t.refused })
	row("Wait:  waited", func(t *trial) any { return t.waited })
	row("       their mean wait", func(t *trial) any { return rounded(time.Duration(t.total / float64(max(t.waited, 1)))) })
	row("       longest wait", func(t *trial) any { return rounded(t.longest) })
	row("Cost never fits", func(t *trial) any { return t.tooHigh })
	return table.Flush()
}

func rounded(d time.Duration) time.Duration {
	if d < time.Millisecond {
		return d
	}
	return d.Round(time.Millisecond)
}
