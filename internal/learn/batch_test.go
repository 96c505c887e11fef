package learn_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/learn"
)

// A rule is a limiter that reports no quota. It is asked as a call arrives, with the
// calls that it is serving, and says whether the call passes or else when one would.
type rule func(now time.Duration, busy int) (ok bool, wait time.Duration)

func unlimited(time.Duration, int) (bool, time.Duration) { return true, 0 }

func atMost(n int) rule {
	return func(_ time.Duration, busy int) (bool, time.Duration) { return busy < n, 0 }
}

func oneEvery(gap time.Duration, burst float64) rule {
	var full time.Duration
	return func(now time.Duration, _ int) (bool, time.Duration) {
		if early := full - time.Duration((burst-1)*float64(gap)) - now; early > 0 {
			return false, early
		}
		full = max(full, now) + gap
		return true, 0
	}
}

func perWindow(n int, period, age time.Duration) rule {
	used := map[time.Duration]int{}
	return func(now time.Duration, _ int) (bool, time.Duration) {
		end := (now + age).Truncate(period) + period
		used[end]++
		return used[end] <= n, end - now - age
	}
}

func byChance(dice *rand.Rand, share float64) rule {
	return func(time.Duration, int) (bool, time.Duration) { return dice.Float64() >= share, 0 }
}

// until applies r up to the given time, and next from then on.
func (r rule) until(end time.Duration, next rule) rule {
	return func(now time.Duration, busy int) (bool, time.Duration) {
		if now < end {
			return r(now, busy)
		}
		return next(now, busy)
	}
}

// A batch is workers that call a server through a Learner, on a timeline.
type batch struct {
	*rand.Rand
	rule    rule
	refusal learn.Reply   // but for its wait
	roundTo time.Duration // of the wait that a refusal names; 0 if it names none

	trip, jitter time.Duration // each way takes trip and up to jitter more
	work, spread time.Duration // an accepted call takes work, give or take spread

	calls, workers int
	stop           time.Duration // no call begins later, unless it is 0

	caller
	began         int64
	queue         []learn.History // in order of arrival, but that retries go first
	due           []step
	busy          int
	refused, lost int
	served        []time.Duration
}

type step struct {
	at int64
	do func()
}

// newBatch draws the workers, and a network from loopback to another continent.
func newBatch(seed uint64) *batch {
	b := &batch{Rand: rand.New(rand.NewPCG(seed, 9)), rule: unlimited, refusal: learn.Reply{Outcome: learn.Throttled}, calls: 800}
	b.caller = caller{learn.New(&learn.Config{FirstAlone: true, SlowStart: true}), int64(1000 * time.Hour)}
	b.workers, b.trip = b.count(5, 100), b.span(100*time.Microsecond, 50*time.Millisecond)
	b.jitter = b.span(100*time.Microsecond, time.Millisecond) + b.trip/20
	return b
}

// scaled draws small values as often as large ones, measured by ratio.
func (b *batch) scaled(lo, hi float64) float64 { return lo * math.Pow(hi/lo, b.Float64()) }

func (b *batch) count(lo, hi float64) int { return int(math.Round(b.scaled(lo, hi))) }

func (b *batch) span(lo, hi time.Duration) time.Duration {
	return time.Duration(b.scaled(float64(lo), float64(hi)))
}

func (b *batch) elapsed() time.Duration { return time.Duration(b.now - b.began) }

func (b *batch) callTime() time.Duration { return 2*b.trip + b.jitter + b.work }

func (b *batch) after(least, more time.Duration, do func()) {
	at := b.now + int64(least) + int64(b.Float64()*float64(more))
	i, _ := slices.BinarySearchFunc(b.due, at+1, func(s step, at int64) int { return cmp.Compare(s.at, at) })
	b.due = slices.Insert(b.due, i, step{at, do})
}

// play returns how long the batch took.
func (b *batch) play() time.Duration {
	b.began = b.now
	for range b.workers {
		b.nextCall()
	}
	for len(b.queue)+len(b.due) > 0 {
		next := int64(math.MaxInt64)
		if len(b.queue) > 0 {
			if next = b.Check(b.now, b.now, oneCall, true).Until; next == 0 {
				b.send()
				continue
			}
		}
		if len(b.due) == 0 || next < b.due[0].at {
			b.now = next
			continue
		}
		s := b.due[0]
		b.now, b.due = s.at, b.due[1:]
		s.do()
	}
	return b.elapsed()
}

func (b *batch) nextCall() {
	if b.calls > 0 && (b.stop == 0 || b.elapsed() < b.stop) {
		b.calls--
		b.queue = append(b.queue, learn.History{})
	}
}

func (b *batch) send() {
	history, ticket := b.queue[0], b.Start(b.now, b.now, oneCall)
	b.queue = b.queue[1:]
	answer := func(r learn.Reply) {
		r.History, r.Random = history, b.Float64()
		b.after(b.trip, b.jitter, func() { b.finish(ticket, r) })
	}
	b.after(b.trip, b.jitter, func() {
		ok, wait := b.rule(b.elapsed(), b.busy)
		if !ok {
			r := b.refusal
			if b.refused++; b.roundTo > 0 {
				r.Wait = wait.Truncate(b.roundTo) + b.roundTo
			}
			answer(r)
			return
		}
		b.busy++
		b.after(b.work-b.spread, 2*b.spread, func() {
			b.busy--
			answer(letThrough)
		})
	})
}

func (b *batch) finish(t learn.Ticket, r learn.Reply) {
	switch change := b.Finish(b.now, t, &r); {
	case r.Outcome == learn.Accepted:
		b.served = append(b.served, b.elapsed())
	case change.Refused && change.Advice != learn.GiveUp:
		aside := time.Duration(max(change.BackAt-b.now, 0))
		b.after(aside, 0, func() { b.queue = slices.Insert(b.queue, 0, change.History) })
		return
	default:
		b.lost++
	}
	b.nextCall()
}
