package soak

import (
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

func TestLimiterSimulation(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world) {
		l, err := throttle.NewLimiter(throttle.WithLimits(w.limits(false)...), throttle.WithGlobalLimits(w.limits(true)...),
			throttle.WithMaxQueue(w.maxQueue), throttle.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)

		var wg sync.WaitGroup
		for range callsPerSeed {
			ctx, c := w.arrive(t)
			r, err := l.Reserve(ctx, c.key, c.cost)
			wg.Go(func() {
				defer r.Cancel()
				if c.err = err; err == nil {
					c.err = r.Wait()
				}
				if c.left, c.granted = w.now(), c.err == nil; c.granted {
					time.Sleep(c.hold)
				}
			})
			if w.seed%2 == 1 && w.IntN(20) == 0 {
				synctest.Wait()
				w.changeALimit(t, l)
			}
		}
		wg.Wait()

		var uses []use
		for _, c := range w.calls {
			if c.granted {
				uses = append(uses, use{c.key, c.cost, c.left, c.left + c.hold})
			}
		}
		w.checkLimits(t, uses)
		w.checkQueueing(t, func(a, b *call) bool { return a.key == b.key })
		w.checkNobodyLingered(t, uses)
		require.EqualValues(t, len(uses), l.Stats().Allowed)
		require.Zero(t, l.Stats().Queued)

		// All slots are free again if that many claims can be held at once.
		for key := range w.keys {
			var held []*throttle.Reservation
			for range w.slots() {
				r, err := l.Reserve(t.Context(), strconv.Itoa(key), 1)
				require.NoError(t, err)
				require.NoError(t, r.Wait())
				held = append(held, r)
			}
			for _, r := range held {
				r.Cancel()
			}
		}
	})
}

func (w *world) changeALimit(t *testing.T, l *throttle.Limiter) {
	r := w.rules[w.IntN(len(w.rules))]
	r.sizes = append(r.sizes, size{w.now(), w.size()})
	if r.global {
		require.NoError(t, l.SetGlobalLimits(w.limits(true)...))
	} else {
		require.NoError(t, l.SetLimits(w.limits(false)...))
	}
}

// slots is the size of the concurrency limit, or 0.
func (w *world) slots() int {
	for _, r := range w.rules {
		if r.kind == slots {
			return r.sizes[len(r.sizes)-1].n
		}
	}
	return 0
}

// checkNobodyLingered finds lost wake-ups, which later arrivals would hide: just
// before a waiter left, another was ahead of it or a limit had no room.
func (w *world) checkNobodyLingered(t *testing.T, uses []use) {
	// The model knows neither whose turn it is nor the exact level of a changed bucket.
	if slices.ContainsFunc(w.rules, func(r *rule) bool { return r.global || r.kind == bucket && len(r.sizes) > 1 }) {
		return
	}
	for _, c := range w.calls {
		at := c.left - time.Microsecond
		behind := func(d *call) bool { return d.key == c.key && d.precedes(c) && d.arrived <= at && d.left > at }
		full := func(r *rule) bool {
			need := c.cost
			if r.kind == slots {
				need = 1
			}
			n, _ := r.sizesIn(at, at)
			return r.spent(uses, c.key, at)+float64(need) > float64(n)
		}
		if at > c.arrived && !slices.ContainsFunc(w.calls, behind) && !slices.ContainsFunc(w.rules, full) {
			require.Failf(t, "waited though there was room", "%+v under %v", c, w.limits(false))
		}
	}
}
