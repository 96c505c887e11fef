package sched_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

func TestWaitersGoByPriorityAndThenArrival(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		ln := w.lane(&spaced{interval: second})
		var calls []*call
		for _, p := range []sched.Priority{sched.Low, sched.Low, sched.Normal, sched.High, sched.Low, sched.High} {
			calls = append(calls, w.start(ln, ask{priority: p}))
		}
		w.change(func(now int64) {
			assert.Equal(t, meter.Load{Calls: 5, Cost: 5}, ln.Load())
			assert.Equal(t, w.at(5*second), calls[4].Estimate(now))
			assert.Equal(t, w.at(4*second), calls[1].Estimate(now))
			assert.Zero(t, calls[0].Estimate(now))
		})
		for i, turn := range []time.Duration{0, 4, 3, 1, 5, 2} {
			calls[i].goesAt(turn * second)
		}
		w.Do(func() { assert.Equal(t, 15*second, w.Waited()) })
	})
}

func TestLanesTakeTurnsAtASharedGate(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		shared := &spaced{interval: second, next: w.at(second)}
		a, b := w.startMany(w.lane(shared), 3), w.startMany(w.lane(shared), 2)
		for i, c := range []*call{a[0], b[0], a[1], b[1], a[2]} {
			c.goesAt(time.Duration(i+1) * second)
		}
	})
}

func TestASpentLaneHoldsUpNoOther(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		shared := &spaced{interval: second}
		spent := w.start(w.lane(&paused{until: w.at(time.Minute)}, shared), ask{priority: sched.High})
		for i, c := range w.startMany(w.lane(shared), 30) {
			c.goesAt(time.Duration(i) * second)
		}
		spent.goesAt(time.Minute)
	})
}

func TestTryAndPeekOvertakeNobody(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		ln := w.lane(&spaced{interval: second})
		first := w.newCall(w.Context(), ask{})
		w.change(func(now int64) {
			assert.Zero(t, ln.Peek(now, &first.Claim))
			assert.False(t, first.Granted())
			assert.Zero(t, ln.Try(now, &first.Claim))
			assert.True(t, first.Granted())
		})
		waiter := w.start(ln, ask{cost: 3})
		w.change(func(now int64) {
			assert.Equal(t, w.at(4*second), ln.Try(now, &w.newCall(w.Context(), ask{}).Claim).Until)
			assert.Equal(t, 1, ln.Len())
		})
		waiter.goesAt(second)
	})
}

func TestUnlockServesWhatAChangeMakesPossible(t *testing.T) {
	for name, change := range map[string]func(w *world, now int64, gate *slots, ln *sched.Lane, holder *call){
		"a release": func(_ *world, now int64, _ *slots, _ *sched.Lane, holder *call) { holder.Release(now, sched.Done) },
		"a cancel":  func(_ *world, now int64, _ *slots, _ *sched.Lane, holder *call) { holder.Cancel(now, sched.Unused) },
		"no gates":  func(_ *world, _ int64, _ *slots, ln *sched.Lane, _ *call) { ln.SetGates(nil) },
		"other gates": func(_ *world, _ int64, _ *slots, ln *sched.Lane, _ *call) {
			ln.SetGates([]sched.Gate{&slots{free: 1}})
		},
		"a wake": func(w *world, _ int64, gate *slots, _ *sched.Lane, _ *call) {
			gate.free++
			w.Wake(gate)
		},
		"the rest of an open claim": func(_ *world, now int64, _ *slots, _ *sched.Lane, holder *call) {
			holder.Release(now, sched.Open)
			rest := holder.Remainder()
			rest.Release(now, sched.Closed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, roomy, func(w *world) {
				gate := &slots{free: 1}
				ln := w.lane(gate)
				calls := w.startMany(ln, 2)
				time.Sleep(second)
				w.change(func(now int64) {
					change(w, now, gate, ln, calls[0])
					assert.True(t, calls[1].Waiting(), "nothing moves under the lock")
				})
				calls[1].goesAt(second)
			})
		})
	}
}

func TestLanesTakeTurnsAtRoomThatNewGatesMake(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		closed := &slots{}
		a, b := w.lane(closed), w.lane(closed)
		inA, inB := w.startMany(a, 3), w.startMany(b, 3)
		w.change(func(int64) {
			shared := &slots{free: 2}
			a.SetGates([]sched.Gate{&paused{}, shared})
			b.SetGates([]sched.Gate{&paused{}, shared})
		})
		inA[0].goesAt(0)
		inB[0].goesAt(0)
	})
}

func TestACancelMovesUpThoseBehind(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		calls := w.startMany(w.lane(&spaced{interval: second}), 5)
		w.change(func(now int64) {
			calls[1].Cancel(now, sched.Unused)
			calls[3].Cancel(now, sched.Unused)
		})
		calls[1].endsAt(0, context.Canceled)
		calls[2].goesAt(second)
		calls[4].goesAt(2 * second)
	})
}

func TestAFullQueueShedsOrRefuses(t *testing.T) {
	inWorld(t, sched.Config{MaxQueue: 2}, func(w *world) {
		gate := &spaced{interval: second}
		ln, other := w.lane(gate), w.lane(gate)
		retried := w.start(ln, ask{})
		older, newer := w.start(ln, ask{priority: sched.Low}), w.start(other, ask{priority: sched.Low})
		w.start(ln, ask{priority: sched.Low}).endsAt(0, sched.ErrFull)
		normal := w.start(ln, ask{})
		newer.endsAt(0, sched.ErrFull)

		w.change(func(now int64) { retried.Release(now, sched.Done) })
		retried.admit(ln).goesAt(second) // let in, and at its old place
		normal.goesAt(2 * second)
		older.goesAt(3 * second)
	})
}

func TestAClaimThatCannotStartInTimeIsRefused(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		pause := &paused{}
		ln := w.lane(pause, &spaced{interval: second})
		w.startMany(ln, 3)
		w.start(ln, ask{maxWait: 3*second - 1}).endsAt(0, sched.ErrTooLong)

		pushedBack, outwaited := w.start(ln, ask{maxWait: 3 * second}), w.start(ln, ask{maxWait: time.Minute})
		w.start(ln, ask{priority: sched.High})
		pushedBack.endsAt(0, sched.ErrTooLong)

		time.Sleep(second / 2)
		w.change(func(int64) {
			pause.until = w.at(59 * second) // and three go before it after that
			w.group.Reconsider()
		})
		outwaited.endsAt(second/2, sched.ErrTooLong)
		assert.Equal(t, w.at(62*second), outwaited.status.Hold.Until)
	})
}

func TestTheContextsDeadlineCountsIfItIsSooner(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		ctx, cancel := context.WithTimeout(w.Context(), 2*second)
		defer cancel()
		at, byContext := w.newCall(ctx, ask{maxWait: second}).Deadline()
		assert.Equal(t, w.at(second), at)
		assert.False(t, byContext)
		c := w.newCall(ctx, ask{maxWait: time.Hour})
		assert.True(t, c.CanWait(w.at(second)))
		c.admit(w.lane(&paused{until: w.at(2 * second)})).endsAt(0, sched.ErrTooLong)
	})
}

func TestAWaitWithNoEndInSight(t *testing.T) {
	const maxStall = time.Duration(sched.MaxStall)
	inWorld(t, roomy, func(w *world) {
		w.start(w.lane(&paused{until: w.at(maxStall + 1)}), ask{}).endsAt(0, sched.ErrTooLong)
		bounded, unbounded := w.start(w.lane(&slots{}), ask{maxWait: time.Minute}), w.start(w.lane(&slots{}), ask{})
		moving := w.startMany(w.lane(&spaced{interval: time.Hour}), 4)
		bounded.endsAt(time.Minute, sched.ErrTooLong)
		unbounded.endsAt(maxStall, sched.ErrTooLong)
		moving[3].goesAt(3 * time.Hour)
	})
	inWorld(t, sched.Config{MaxQueue: 1, Patient: true}, func(w *world) {
		w.start(w.lane(&paused{until: w.at(2 * maxStall)}), ask{}).goesAt(2 * maxStall)
	})
}

func TestALaneReconsidersAChangedGate(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		gate := &spaced{interval: second}
		ln := w.lane(gate)
		calls, bounded := w.startMany(ln, 2), w.start(ln, ask{maxWait: 5 * second})
		w.change(func(now int64) {
			gate.next, gate.interval = now, time.Minute
			ln.Reconsider(now)
		})
		calls[1].goesAt(0)
		bounded.endsAt(0, sched.ErrTooLong)
	})
}

func TestAStallIsToldToOneWaiter(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		pause := &paused{until: w.at(time.Minute)}
		var stalls []meter.Hold
		for _, c := range slices.Concat(w.startMany(w.lane(pause), 2), w.startMany(w.lane(pause), 2)) {
			c.goesAt(time.Minute)
			stalls = append(stalls, c.stalls...)
		}
		assert.Equal(t, []meter.Hold{{Until: pause.until, Reason: meter.ReasonPause}}, stalls)
	})
}

func TestMovedWaitersKeepTheOrderOfArrival(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		from, to := w.lane(&slots{}), w.lane(&spaced{interval: second, next: w.at(second)})
		var calls []*call
		for _, ln := range []*sched.Lane{from, to, from, from, to} {
			calls = append(calls, w.start(ln, ask{}))
		}
		w.change(func(now int64) {
			for c := range w.group.Waiters() {
				c.Move(now, to)
			}
			assert.Zero(t, from.Len())
		})
		for i, c := range calls {
			c.goesAt(time.Duration(i+1) * second)
			assert.Same(t, to, c.Lane())
		}
	})
}

func TestARaisedWaiterGoesByItsArrival(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		ln := w.lane(&spaced{interval: second, next: w.at(second)})
		calls, high := w.startMany(ln, 2), w.start(ln, ask{priority: sched.High})
		w.change(func(now int64) { calls[1].SetPriority(now, sched.High) })
		calls[1].goesAt(second)
		high.goesAt(2 * second)
		calls[0].goesAt(3 * second)
	})
}

func TestSleepCountsAsWaiting(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		c := w.newCall(w.Context(), ask{maxWait: 5 * second})
		require.NoError(t, c.sleep(3*second).Refusal)
		c.Bound(w.Context(), w.clock.Now(), 5*second)
		require.ErrorIs(t, c.sleep(6*second).Refusal, sched.ErrTooLong)
		assert.Equal(t, w.at(3*second), w.clock.Now())
		assert.Equal(t, 3*second, w.Waited())
	})
}

func TestWaitersAndSleepersCanAllBeRefused(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		closing := errors.New("closing")
		calls := w.startMany(w.lane(&slots{}), 3)
		time.AfterFunc(second, func() {
			w.Do(func() {
				for _, c := range slices.AppendSeq(slices.Collect(w.Sleepers()), w.group.Waiters()) {
					c.Refuse(w.clock.Now(), closing, c.Hold())
				}
			})
		})
		status := w.newCall(w.Context(), ask{}).sleep(time.Hour)
		require.ErrorIs(t, status.Refusal, closing)
		assert.Equal(t, w.at(second), status.Now)
		for _, c := range calls {
			c.endsAt(second, closing)
		}
		w.Do(func() { assert.Empty(t, slices.Collect(w.Sleepers())) })
	})
}

func TestSumOfWaitsSaturates(t *testing.T) {
	assert.EqualValues(t, int64(math.MaxInt64), sched.SumWaits(math.MaxInt64-1, time.Hour))
}
