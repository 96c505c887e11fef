package sched_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/clock"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

const second, ms = time.Second, time.Millisecond

// spaced is a gate that lets one unit of cost through in each interval.
type spaced struct {
	sched.GateState
	interval time.Duration
	next     int64
	blind    bool // it makes no forecast, like a learned pace
}

func (g *spaced) Check(now int64, _ *sched.Claim) meter.Hold { return g.hold(now, g.next) }

func (g *spaced) Earliest(now int64, _ *sched.Claim, ahead meter.Load) meter.Hold {
	if g.blind {
		return meter.Hold{}
	}
	return g.hold(now, max(g.next, now)+ahead.Cost*int64(g.interval))
}

func (g *spaced) hold(now, until int64) meter.Hold {
	if until <= now {
		return meter.Hold{}
	}
	return meter.Hold{Until: until, Reason: meter.ReasonLimit, Limit: "spaced", Guess: g.blind}
}

func (g *spaced) Take(now int64, c *sched.Claim) int64 {
	before := g.next
	g.next = now + c.Load().Cost*int64(g.interval)
	return before
}

func (g *spaced) Release(_ int64, _ *sched.Claim, before int64, how sched.Ending) {
	if how == sched.Unused {
		g.next = before
	}
}

// slots is a gate that bounds the claims that are granted and not yet released.
type slots struct {
	sched.GateState
	free int64
}

func (g *slots) Check(now int64, c *sched.Claim) meter.Hold { return g.Earliest(now, c, meter.Load{}) }

func (g *slots) Earliest(_ int64, _ *sched.Claim, ahead meter.Load) meter.Hold {
	if g.free > ahead.Calls {
		return meter.Hold{}
	}
	return meter.Hold{Until: meter.Never, Reason: meter.ReasonSlots, Guess: true}
}

func (g *slots) Take(int64, *sched.Claim) int64 {
	g.free--
	return 0
}

func (g *slots) Release(_ int64, _ *sched.Claim, _ int64, how sched.Ending) {
	if how != sched.Open {
		g.free++
	}
}

// paused is a gate that a server has closed until some time.
type paused struct {
	sched.GateState
	until int64
}

func (g *paused) Check(now int64, c *sched.Claim) meter.Hold { return g.Earliest(now, c, meter.Load{}) }

func (g *paused) Earliest(now int64, _ *sched.Claim, _ meter.Load) meter.Hold {
	if g.until <= now {
		return meter.Hold{}
	}
	return meter.Hold{Until: g.until, Reason: meter.ReasonPause}
}

func (*paused) Take(int64, *sched.Claim) int64                   { return 0 }
func (*paused) Release(int64, *sched.Claim, int64, sched.Ending) {}

// world is one group in virtual time.
type world struct {
	*testing.T
	sched.Shard
	clock clock.Clock
	group sched.Group
}

func inWorld(t *testing.T, config sched.Config, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t}
		w.clock.Start()
		config.Clock = &w.clock
		w.Init(config)
		w.group = sched.NewGroup(&w.Shard)
		t.Cleanup(func() { // the end of t.Context has cancelled every waiter
			synctest.Wait()
			w.Do(func() { assert.Zero(t, w.Queued()) })
		})
		test(w)
	})
}

var roomy = sched.Config{MaxQueue: 1000}

func (w *world) lane(gates ...sched.Gate) *sched.Lane { return new(sched.NewLane(&w.group, gates)) }

// at converts a time since the start.
func (w *world) at(d time.Duration) int64 { return w.clock.Started() + int64(d) }

// change calls f under the lock, and lets the waiters see the result.
func (w *world) change(f func(now int64)) {
	w.Do(func() { f(w.clock.Now()) })
	synctest.Wait()
}

// ask is what a call asks for. The zero ask costs 1, and waits for as long as it takes.
type ask struct {
	priority sched.Priority
	cost     int64
	maxWait  time.Duration
}

// call is a claim with a goroutine that waits for it.
type call struct {
	sched.Claim
	w      *world
	ended  chan struct{}
	status sched.Status
	stalls []meter.Hold
}

func (w *world) newCall(ctx context.Context, a ask) *call {
	c := &call{w: w}
	c.Init(&w.group, meter.Load{Calls: 1, Cost: max(a.cost, 1)}, a.priority)
	if a.maxWait == 0 {
		a.maxWait = -1
	}
	c.Bound(ctx, w.clock.Now(), a.maxWait)
	return c
}

func (w *world) start(ln *sched.Lane, a ask) *call { return w.newCall(w.Context(), a).admit(ln) }

func (w *world) startMany(ln *sched.Lane, n int) (calls []*call) {
	for range n {
		calls = append(calls, w.start(ln, ask{}))
	}
	return calls
}

func (c *call) admit(ln *sched.Lane) *call {
	c.ended = make(chan struct{})
	c.w.DoNow(func(now int64) { ln.Admit(now, &c.Claim) })
	go func() {
		defer close(c.ended)
		c.Wait(c.w.Context(), &c.status, func() {
			if c.status.Stall.Holds() {
				c.stalls = append(c.stalls, c.status.Stall)
			}
		})
		if c.status.Waiting {
			c.w.DoNow(func(now int64) { c.Cancel(now, sched.Unused) })
		}
	}()
	synctest.Wait()
	return c
}

// sleep returns how the call stands after it has slept until the given time since the start.
func (c *call) sleep(until time.Duration) sched.Status {
	c.Sleep(c.w.Context(), meter.Hold{Until: c.w.at(until)}, &c.status, func() {})
	return c.status
}

// endsAt checks when, since the start, the call left the queue, and with which refusal.
func (c *call) endsAt(at time.Duration, refusal error) {
	c.w.Helper()
	<-c.ended
	require.ErrorIs(c.w, c.status.Refusal, refusal)
	assert.Equal(c.w, at, time.Duration(c.status.Now-c.w.at(0)))
}

func (c *call) goesAt(at time.Duration) {
	c.w.Helper()
	c.endsAt(at, nil)
}
