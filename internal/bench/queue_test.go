package bench

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

func BenchmarkQueue(b *testing.B) { benchmark(b, queueContests(1000, 100_000)) }

// batch is how many operations are timed before the queue is put back to its depth.
const batch = 50

// queueContests has a contender for each depth, named by it.
func queueContests(depths ...int) (contests []contest) {
	for _, op := range []struct {
		name string
		do   func(*queue) time.Duration
	}{{"enqueue", (*queue).enqueue}, {"cancel", (*queue).cancel}, {"grant", (*queue).grant}} {
		for _, deadlines := range []bool{false, true} {
			c := contest{name: op.name}
			if deadlines {
				c.name += ",deadlines"
			}
			for _, depth := range depths {
				c.contenders = append(c.contenders, contender{strconv.Itoa(depth), func(tb testing.TB) loop {
					return newQueue(tb, depth, deadlines).loop(op.do)
				}})
			}
			contests = append(contests, c)
		}
	}
	return contests
}

// A queue keeps a number of waiters behind the holder of a bucket's only token.
type queue struct {
	tb        testing.TB
	limiter   *throttle.Limiter
	deadlines bool
	random    *rand.Rand
	ring      []waiter // the holder, then the waiters
	holder    int
}

type waiter struct {
	ctx         context.Context
	stop        context.CancelFunc
	reservation *throttle.Reservation
}

func newQueue(tb testing.TB, depth int, deadlines bool) *queue {
	q := &queue{
		tb: tb, deadlines: deadlines, random: rand.New(rand.NewPCG(1, 2)), ring: make([]waiter, 1+depth),
		limiter: newLimiter(tb, 1, 10*time.Minute, throttle.WithMaxQueue(depth+batch)),
	}
	for i := range q.ring {
		q.ring[i] = q.join(q.newWaiter())
	}
	tb.Cleanup(func() {
		for _, w := range q.ring {
			w.reservation.Cancel()
			w.stop()
		}
		q.ring, q.limiter = nil, nil
	})
	return q
}

func (q *queue) loop(do func(*queue) time.Duration) loop {
	return func(n int) time.Duration {
		var took time.Duration
		done := 0
		for ; done < n; done += batch {
			took += do(q)
		}
		require.Equal(q.tb, len(q.ring)-1, q.limiter.Stats().Queued, "all but the holder wait")
		return time.Duration(float64(took) * float64(n) / float64(done))
	}
}

// newWaiter draws deadlines in no order, and so far off that all can be met.
func (q *queue) newWaiter() waiter {
	if !q.deadlines {
		return waiter{ctx: context.Background(), stop: func() {}}
	}
	const years = 36 * month
	ctx, stop := context.WithTimeout(context.Background(), years+time.Duration(q.random.Int64N(int64(years))))
	return waiter{ctx: ctx, stop: stop}
}

func (q *queue) join(w waiter) waiter {
	var err error
	if w.reservation, err = q.limiter.Reserve(w.ctx, "key", 1); err != nil {
		q.tb.Fatal(err)
	}
	return w
}

func (q *queue) enqueue() time.Duration {
	var newcomers [batch]waiter
	for i := range newcomers {
		newcomers[i] = q.newWaiter()
	}
	start := time.Now()
	for i, w := range newcomers {
		newcomers[i] = q.join(w)
	}
	took := time.Since(start)
	for _, w := range newcomers {
		w.reservation.Cancel()
		w.stop()
	}
	return took
}

// cancel takes waiters from anywhere in the queue.
func (q *queue) cancel() time.Duration {
	var places [batch]int
	stretch := (len(q.ring) - 1) / batch
	for i := range places {
		places[i] = 1 + i*stretch + q.random.IntN(stretch)
	}
	return q.replace(places)
}

// grant has each holder hand its token back, which grants it to the first waiter.
func (q *queue) grant() time.Duration {
	var places [batch]int
	for i := range places {
		places[i], q.holder = q.holder, (q.holder+1)%len(q.ring)
	}
	return q.replace(places)
}

// replace times the cancelling of some reservations, and then queues as many new ones.
func (q *queue) replace(places [batch]int) time.Duration {
	var leaving [batch]*throttle.Reservation
	for i, place := range places {
		leaving[i] = q.ring[place].reservation
	}
	start := time.Now()
	for _, r := range leaving {
		r.Cancel()
	}
	took := time.Since(start)
	for _, place := range places {
		q.ring[place].stop()
		q.ring[place] = q.join(q.newWaiter())
	}
	return took
}
