package learn_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/quota"
)

var trace = flag.Bool("trace", false, "print each reply of a timeline")

// A timeline is a backlog of calls from a Learner to a limiter, in computed time.
type timeline struct {
	algorithm func(int, time.Duration) limiter
	n         int
	period    time.Duration
	limit     int // as stated, if not n
	dialect   dialect
	hung      int  // calls that hang for good, once a period's quota has been served
	penalty   bool // a refusal asks for a whole period's wait

	periods int           // the backlog is so many periods' quota, and half of one
	exactly bool          // without that half
	workers int           // 50 unless set
	trip    time.Duration // one way, within 50 %; 20 ms unless set
	work    time.Duration // between counting a call and replying
	spread  time.Duration // up to so much more of it, at random
	config  learn.Config
	seed    uint64
}

type outcome struct {
	pace     float64 // against a client that knows when there is room
	refused  int
	calls    int
	believed string  // of the quota, at the end
	caller   *caller // to go on with
}

type event struct {
	at     time.Duration
	ticket learn.Ticket
	sent   time.Duration
	header http.Header // nil on the way to the server
	ok     bool
}

// player is a timeline under way.
type player struct {
	timeline
	learn.Learner
	random  *rand.Rand
	limiter limiter
	now     time.Duration
	events  []event // in order of time
	refused int
	served  int
}

func (tl timeline) play() outcome {
	tl.workers, tl.trip, tl.config.FirstAlone = cmp.Or(tl.workers, 50), cmp.Or(tl.trip, 20*time.Millisecond), true
	p := &player{timeline: tl, random: rand.New(rand.NewPCG(tl.seed, 1)), limiter: tl.algorithm(tl.n, tl.period)}
	p.Learner = learn.New(&tl.config)
	start := 1000*time.Hour + time.Duration(p.random.Int64N(int64(tl.period)))
	calls := tl.n*tl.periods + tl.n/2
	if tl.exactly {
		calls = tl.n * tl.periods
	}
	ideal := tl.ideal(start, calls)
	for p.now = start; p.served < calls && p.now < start+20*ideal; {
		p.step(min(calls-p.served, tl.workers))
	}
	o := outcome{pace: float64(ideal) / float64(p.now-start-tl.work-tl.spread), refused: p.refused, calls: calls}
	o.caller = &caller{p.Learner, int64(p.now)}
	belief, _ := o.caller.belief(learn.KindQuota)
	o.believed = belief.What
	return o
}

// ideal asks a fresh limiter 20 times in each call's share of the period.
func (tl timeline) ideal(start time.Duration, calls int) time.Duration {
	ask, now := tl.algorithm(tl.n, tl.period), start
	for calls > 0 {
		if ok, _, _ := ask(now); ok {
			calls--
		} else {
			now += tl.period/time.Duration(20*tl.n) + time.Microsecond
		}
	}
	return now - start
}

// step sends a call, or else waits for the next thing to happen.
func (p *player) step(mayBeOut int) {
	wake := time.Duration(1<<63 - 1)
	if len(p.events) < mayBeOut {
		now := int64(p.now)
		hold := p.Check(now, now, oneCall, true)
		if !hold.Holds() {
			p.travel(event{ticket: p.Start(now, now, oneCall), sent: p.now}, 0)
			return
		}
		if wake = time.Duration(hold.Until); wake <= p.now {
			panic("a hold that has ended")
		}
	}
	if len(p.events) == 0 || wake < p.events[0].at {
		p.now = wake
		return
	}
	e := p.events[0]
	if p.now, p.events = e.at, p.events[1:]; e.header == nil {
		p.arrive(e)
	} else {
		p.finish(e)
	}
}

func (p *player) travel(e event, after time.Duration) {
	e.at = p.now + after + p.trip/2 + time.Duration(p.random.Int64N(int64(p.trip)))
	i, _ := slices.BinarySearchFunc(p.events, e, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	p.events = slices.Insert(p.events, i, e)
}

func (p *player) arrive(e event) {
	ok, remaining, reset := p.limiter(p.now)
	if p.hung > 0 && p.served >= p.n {
		p.hung--
		return
	}
	var work time.Duration
	if ok {
		work = p.work + time.Duration(p.random.Int64N(int64(p.spread)+1))
	}
	e.ok, e.header = ok, http.Header{
		"Date":                  {serverEpoch.Add(p.now + work).Format(http.TimeFormat)},
		"X-Ratelimit-Limit":     {strconv.Itoa(cmp.Or(p.limit, p.n))},
		"X-Ratelimit-Remaining": {strconv.Itoa(remaining)},
	}
	p.dialect(e.header, p.now, reset)
	p.travel(e, work)
}

func (p *player) finish(e event) {
	var report quota.Report
	report.Parse(e.header, serverEpoch.Add(p.now+time.Hour)) // our clock is wrong
	reply := learn.Reply{Outcome: learn.Accepted, Readings: report.Readings, Report: &report}
	if e.ok {
		p.served++
	} else {
		reply.Outcome = learn.Throttled
		p.refused++
		if p.penalty {
			reply.Wait = p.period
		}
	}
	p.Finish(int64(p.now), e.ticket, &reply)
	if *trace {
		r := report.Readings[0]
		fmt.Printf("%9.3f to %9.3f %5v left %d, reset %v", (e.sent - 1000*time.Hour).Seconds(), (p.now - 1000*time.Hour).Seconds(), e.ok, r.Remaining, r.Reset)
		for _, b := range p.Beliefs(int64(p.now)) {
			fmt.Printf(" | %s: %s", b.What, b.Why)
		}
		fmt.Println()
	}
}
