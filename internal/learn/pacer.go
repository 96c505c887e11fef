package learn

import (
	"math"
	"time"
)

const (
	// minEvidence is the number of successes below which a refusal only pauses.
	minEvidence = 5
	// strayMemory is the number of successes after which a lone refusal is forgotten.
	strayMemory = 200
	// The climb starts a step below the ceiling, flattens at it after plateau
	// successes, and then probes upward ever faster.
	climbStart, climbStep = 0.95, 0.10
	minPlateau            = 60
	// riskShare bounds the calls that a probe upward has in flight, and so may
	// get refused, as a share of the successes since the last refusal.
	riskShare = 1.0 / 80

	minRate     = 1.0 / 120 // calls a second
	firstPause  = 250 * time.Millisecond
	maxBackoff  = 2 * time.Minute
	recentWidth = second
)

// pacer finds a rate from refusals alone.
//
// An episode runs from a refusal to the next success. At its end the server had
// just run dry, as it had at the end of the episode before, so what it accepted
// in between, over that time, is its rate. This holds for buckets and windows.
type pacer struct {
	next int64   // no call leaves before it
	rate float64 // calls a second; 0 when not pacing

	measured    float64 // the rate that the last episode showed
	floor       float64 // lone refusals do not push measured below it
	plateau     float64
	provisional bool // measured rests on one episode, which may have been an outage
	successes   float64
	roundTrip   float64 // seconds, smoothed

	cycle  tally    // since the last measurement
	recent [2]tally // the last second or two

	suspect bool // a lone refusal was let pass
	episode episode
	cut     uint64 // refusals of calls sent before it are old news
	lastGap int64  // how long the last episode was seen to last
}

type tally struct {
	from  int64
	count float64
}

type episode struct {
	began    int64 // 0 outside an episode
	dryUntil int64 // the server is known to have refused until then
	stated   bool  // it said so itself
	refusals int
	probes   int // refused after a pause
}

// wake notes a call after a time with none in flight.
func (p *pacer) wake(now, lastUsed, pausedUntil int64) {
	idle := now - max(lastUsed, pausedUntil, p.next)
	switch {
	case lastUsed == 0 || idle > max(forgetAfter, 2*p.lastGap):
		*p = pacer{cut: p.cut, cycle: tally{from: now}}
	case p.episode.began == 0 && p.rate > 0:
		p.cycle.from += max(idle, 0) // time without demand says nothing about the server
	}
}

func (p *pacer) start(due int64) {
	if p.rate > 0 {
		p.next = max(p.next, due) + int64(1e9/p.rate)
	}
}

func (p *pacer) accepted(now int64, t Ticket) {
	trip := float64(now-t.sent) / 1e9
	if p.roundTrip == 0 {
		p.roundTrip = trip
	}
	p.roundTrip += (trip - p.roundTrip) / 16

	if p.episode.began != 0 && t.seq > p.cut {
		p.conclude(t.sent)
	}
	if p.episode.began == 0 && t.sent-p.recent[1].from > recentWidth {
		p.recent = [2]tally{p.recent[1], {from: t.sent}}
	}
	p.cycle.count++
	p.recent[0].count++
	p.recent[1].count++
	p.successes++
	if p.rate > 0 && p.episode.began == 0 {
		p.climb()
	}
}

func (p *pacer) climb() {
	daring := p.successes * riskShare / max(p.roundTrip, 1e-3)
	if p.provisional {
		p.rate = p.measured + 2*daring
	} else {
		x := (p.successes - p.plateau) / p.plateau
		p.rate = min(p.measured*(climbStart+climbStep*(1+x*x*x)), 1.25*p.measured+daring)
	}
	if p.rate*p.roundTrip > wideOpen || p.rate > 1e6 {
		p.rate, p.next = 0, 0
	}
}

// conclude ends an episode with the success of a call sent at the given time.
func (p *pacer) conclude(sent int64) {
	e := p.episode
	p.episode = episode{}
	// The server became ready between the last refusal and this call.
	end := e.dryUntil + (sent-e.dryUntil)/2
	if e.stated {
		end = e.dryUntil
	} else if e.probes == 0 {
		end = sent
	}
	p.lastGap = end - e.began
	lone := e.probes == 0 && e.refusals <= 2

	if p.rate == 0 && lone && (!p.suspect || p.successes > strayMemory) {
		p.suspect = true
		p.restart(end)
		return
	}
	if p.cycle.count < minEvidence {
		return
	}

	rate := p.cycle.rate(end)
	if p.provisional = p.rate == 0; p.provisional {
		// Light traffic before a burst would drag the average down.
		rate = max(rate, p.recent[0].rate(end), p.recent[1].rate(end))
	}
	if lone && !p.provisional && rate > 0.7*p.measured {
		// Slowing down does not cure refusals that come at random.
		p.floor *= 0.99
		rate = max(rate, p.floor)
		p.floor = max(p.floor, rate/2)
	} else {
		p.floor = rate / 2
	}
	p.measured = max(rate, minRate)
	// Where an episode wastes much time, have fewer of them.
	p.plateau = max(minPlateau, 5*p.measured*float64(min(p.lastGap, second))/1e9)
	p.restart(end)
	p.climb()
	p.next = 0
	p.start(sent)
}

func (p *pacer) restart(from int64) {
	p.cycle, p.successes = tally{from: from}, 0
	p.recent = [2]tally{p.cycle, p.cycle}
}

func (t tally) rate(end int64) float64 { return t.count * 1e9 / float64(max(end-t.from, 1e6)) }

// refused returns the pause that a refusal calls for, and whether it is news.
func (p *pacer) refused(now int64, t Ticket, seq uint64, floor time.Duration, r *Reply) (time.Duration, bool) {
	e := &p.episode
	if t.seq <= p.cut {
		e.refusals++
		return floor, false
	}
	p.cut = seq
	if e.began == 0 {
		*e = episode{began: t.sent}
	} else {
		e.probes++
	}
	e.refusals++
	e.stated, e.dryUntil = floor > 0, t.sent+int64(floor)

	repeats := max(e.probes, r.Refusals)
	switch {
	case floor > 0:
		return max(floor, patience(r.Refusals)), true
	case r.Exact > 0:
		return r.Exact, true
	case r.Backoff > 0:
		return r.Backoff << min(repeats, 4), true
	}
	first := float64(firstPause)
	if p.rate > 0 {
		first = 1.5e9 / p.measured
	}
	first = max(first, float64(p.lastGap)/3)
	pause := time.Duration(min(math.Ldexp(first, min(e.probes, 32)), float64(maxBackoff)))
	return max(pause, patience(repeats)), true
}

// patience is the least pause after so many earlier refusals. However short the
// waits that seem right, a call's eight attempts outlast a window of a minute.
func patience(refusals int) time.Duration {
	if refusals < 4 {
		return 0
	}
	return time.Minute >> (2 * max(6-refusals, 0))
}
