package sched_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/sched"
)

// backlog keeps a lane busy until the test ends, with calls that each last the
// given time. It counts the grants.
func (w *world) backlog(ln *sched.Lane, p sched.Priority, workers int, lasts time.Duration) *atomic.Int64 {
	granted, ctx := new(atomic.Int64), w.Context()
	for range workers {
		go func() {
			for ctx.Err() == nil {
				c := w.newCall(ctx, ask{priority: p})
				w.DoNow(func(now int64) { ln.Admit(now, &c.Claim) })
				if c.Wait(ctx, &c.status, func() {}); !c.status.Waiting && c.status.Refusal == nil {
					granted.Add(1)
					select {
					case <-time.After(lasts):
					case <-ctx.Done():
					}
				}
				w.DoNow(func(now int64) { c.Cancel(now, sched.Done) })
			}
		}()
	}
	return granted
}

// grantedWithin reports whether the call is granted in the given time from now.
func (c *call) grantedWithin(d time.Duration) bool {
	select {
	case <-c.ended:
		return c.status.Refusal == nil
	case <-time.After(d):
		return false
	}
}

// Each kind of gate serves one call in a period, if calls last that long.
var gateKinds = map[string]func(period time.Duration) sched.Gate{
	"rate":  func(period time.Duration) sched.Gate { return &spaced{interval: period} },
	"pace":  func(period time.Duration) sched.Gate { return &spaced{interval: period, blind: true} },
	"slots": func(time.Duration) sched.Gate { return &slots{free: 1} },
}

func TestAClaimThatNeedsTwoGatesDoesNotStarve(t *testing.T) {
	for nameA, newA := range gateKinds {
		for nameB, newB := range gateKinds {
			for _, p := range [][2]sched.Priority{{sched.High, sched.Low}, {sched.Normal, sched.Normal}, {sched.Low, sched.Low}} {
				t.Run(fmt.Sprint(nameA, " and ", nameB, " at ", p), func(t *testing.T) {
					for seed := range uint64(10) {
						random := rand.New(rand.NewPCG(seed, 0))
						draw := func() time.Duration { return second + time.Duration(random.Int64N(int64(9*second))) }
						periodA, periodB := draw(), draw()
						if seed%2 == 0 {
							periodB = periodA // the gates never have room at the same moment
						}
						inWorld(t, roomy, func(w *world) {
							a, b := newA(periodA), newB(periodB)
							w.backlog(w.lane(a), p[1], 3, periodA)
							time.Sleep(draw())
							w.backlog(w.lane(b), p[1], 3, periodB)
							time.Sleep(draw())
							periods := time.Duration(4)
							if nameA == "pace" || nameB == "pace" {
								periods = 8 // it misses more turns before its bookings hold
							}
							assert.True(t, w.start(w.lane(a, b), ask{priority: p[0]}).grantedWithin(periods*max(periodA, periodB)), "seed %d", seed)
						})
					}
				})
			}
		}
	}
}

func TestAClaimThatNeedsFiveGatesDoesNotStarve(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		var gates []sched.Gate
		for range 5 {
			gates = append(gates, &spaced{interval: second})
			w.backlog(w.lane(gates[len(gates)-1]), sched.Normal, 2, 0)
			time.Sleep(190 * ms)
		}
		assert.True(t, w.start(w.lane(gates...), ask{}).grantedWithin(6*second))
	})
}

func TestBookingsLeaveNoRoomUnused(t *testing.T) {
	for _, p := range []sched.Priority{sched.Normal, sched.High} {
		inWorld(t, roomy, func(w *world) {
			a, b := &spaced{interval: second}, &spaced{interval: second}
			onlyA := w.backlog(w.lane(a), sched.Normal, 3, 0)
			time.Sleep(400 * ms)
			onlyB, both := w.backlog(w.lane(b), sched.Normal, 3, 0), w.backlog(w.lane(a, b), p, 3, 0)
			time.Sleep(300 * second)
			assert.InDelta(t, 300, onlyA.Load()+both.Load(), 5)
			assert.InDelta(t, 300, onlyB.Load()+both.Load(), 5)
			assert.InDelta(t, map[sched.Priority]int{sched.Normal: 150, sched.High: 300}[p], both.Load(), 10, "its share")
		})
	}
}

func TestABookingDoesNotBlockAGateWhileItsLaneIsSpent(t *testing.T) {
	for name, newGate := range gateKinds {
		t.Run(name, func(t *testing.T) {
			inWorld(t, roomy, func(w *world) {
				booked, hourly := newGate(second), &spaced{interval: time.Hour}
				others := w.backlog(w.lane(booked), sched.Low, 2, second)
				time.Sleep(second / 2)
				both := w.start(w.lane(booked, hourly), ask{priority: sched.High})
				w.start(w.lane(hourly), ask{priority: sched.Low}).goesAt(second / 2)

				assert.True(t, both.grantedWithin(time.Hour+second))
				assert.InDelta(t, 3600, others.Load(), 2)
			})
		})
	}
}

func TestABookingDoesNotBlockAGateWhileItsLaneWaitsForASlot(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		booked, slot := &spaced{interval: second}, &slots{free: 1}
		others := w.backlog(w.lane(booked), sched.Low, 2, 0)
		time.Sleep(second / 2)
		both := w.start(w.lane(booked, slot), ask{priority: sched.High})
		w.backlog(w.lane(slot), sched.Low, 2, 10*time.Minute)

		assert.True(t, both.grantedWithin(10*time.Minute+second))
		assert.InDelta(t, 600, others.Load(), 3)
	})
}

func TestABookingEndsWithItsLanesLastWaiter(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		a, b := &spaced{interval: time.Minute, next: w.at(second)}, &spaced{interval: 30 * second}
		both := w.start(w.lane(a, b), ask{})
		w.start(w.lane(b), ask{}).goesAt(0)
		held := w.start(w.lane(a), ask{})
		time.Sleep(10 * second)
		w.change(func(now int64) { both.Cancel(now, sched.Unused) })
		held.goesAt(10 * second)
	})
}

func TestABacklogThatWasOvertakenBooksBothGates(t *testing.T) {
	inWorld(t, roomy, func(w *world) {
		slow, quick := &spaced{interval: second}, &spaced{interval: 700 * ms}
		w.backlog(w.lane(slow), sched.Low, 2, 0)
		w.backlog(w.lane(quick), sched.Low, 2, 0)
		both := w.backlog(w.lane(slow, quick), sched.High, 3, 0)
		time.Sleep(300 * second)
		assert.InDelta(t, 300, both.Load(), 5, "the quick gate is not taken just before each turn")
	})
}

// Nobody else wants the lane's own gate, so it needs no booking at the shared one.
func TestALaneWithAGateOfItsOwnKeepsNoSharedRoomIdle(t *testing.T) {
	for name, newGate := range gateKinds {
		t.Run(name, func(t *testing.T) {
			inWorld(t, roomy, func(w *world) {
				const period = 2500 * ms
				shared := &spaced{interval: second}
				others := w.backlog(w.lane(shared), sched.Normal, 3, 0)
				own := w.backlog(w.lane(newGate(period), shared), sched.Normal, 3, period)
				time.Sleep(300 * second)
				assert.InDelta(t, 300, others.Load()+own.Load(), 1)
				assert.InDelta(t, 100, own.Load(), 1)
			})
		})
	}
}

func TestEveryLaneMovesWhateverGatesItShares(t *testing.T) {
	kinds := slices.Sorted(maps.Keys(gateKinds))
	for seed := range uint64(40) {
		inWorld(t, roomy, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 1))
			draw := func() time.Duration { return 200*ms + time.Duration(random.Int64N(int64(800*ms))) }
			gates := make([]sched.Gate, 2+random.IntN(4))
			for i := range gates {
				gates[i] = gateKinds[kinds[random.IntN(len(kinds))]](draw())
			}
			var granted []*atomic.Int64
			for range 3 + random.IntN(6) {
				var own []sched.Gate
				for _, i := range random.Perm(len(gates))[:1+random.IntN(len(gates))] {
					own = append(own, gates[i])
				}
				granted = append(granted, w.backlog(w.lane(own...), sched.Normal, 1+random.IntN(3), draw()))
				time.Sleep(draw())
			}
			for range 4 {
				time.Sleep(30 * second)
				for i, count := range granted {
					assert.Positive(t, count.Swap(0), "seed %d, lane %d", seed, i)
				}
			}
		})
	}
}
