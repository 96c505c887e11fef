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

	firstPause = 250 * time.Millisecond
	maxBackoff = 2 * time.Minute
)

// pacer finds a rate from refusals alone.
//
// An episode runs from a refusal to the next success. At its end the server had
// just run dry, as it had at the end of the episode before, so what it accepted
// in between, over that time, is its rate. This holds for buckets and windows.
type pacer struct {
	next int64   // no call leaves before it
	rate float64 // calls a second; 0 when not pacing
	gap  int64   // the least that the provider says to leave between calls

	curve     curve
	roundTrip float64 // seconds, smoothed

	cycle  tally    // since the last measurement
	recent [2]tally // the last second or two

	suspect bool // a lone refusal was let pass
	noisy   bool // slowing down did not stop sparse refusals, so they only pause
	episode episode
	cut     uint64 // refusals of calls sent before it are old news
	lastGap int64  // how long the last episode lasted at least
}

type tally struct {
	from  int64
	count float64
}

func (t tally) rate(end int64) float64 { return t.count * 1e9 / float64(max(end-t.from, 1e6)) }

type episode struct {
	began    int64 // 0 outside an episode
	refused  int64 // when the last refused call was sent
	floor    int64 // the wait that it was told, or 0
	refusals int
	probes   int // refused after a pause
}

// ends returns the times between which the server became ready again.
func (e *episode) ends(accepted int64) (early, late int64) {
	if e.floor > 0 {
		return e.refused + max(e.floor-second, 0), e.refused + e.floor // waits are rounded up
	}
	return e.refused, accepted
}

// waste is the seconds of quota that such an episode may cost: a stated wait is
// rounded up, while our own pauses grow from short ones.
func (e *episode) waste(late int64) float64 {
	waste := float64(min(late-e.began, second)) / 1e9
	if e.floor == 0 {
		return waste / 4
	}
	return waste
}

// guess is the likeliest rate at which the server accepted a burst.
func (e *episode) guess(t tally, late int64) float64 {
	switch {
	case e.floor > 0:
		return 0.98 * t.rate(max(late-second/2, t.from+e.floor))
	case e.probes > 0:
		return t.rate(late - (late-e.refused)*7/8) // too fast costs a window little
	default:
		return t.rate(late)
	}
}

// wake notes a call after a time with none in flight.
func (p *pacer) wake(now, lastUsed, pausedUntil int64) {
	idle := now - max(lastUsed, pausedUntil, p.next)
	switch {
	case lastUsed == 0 || idle > max(forgetAfter, 2*p.lastGap):
		*p = pacer{cut: p.cut, gap: p.gap}
		p.restart(now)
	case p.episode.began == 0 && p.rate > 0:
		p.cycle.from += max(idle, 0) // time without demand says nothing about the server
	}
}

func (p *pacer) start(due int64) {
	gap := p.gap
	if p.rate > 0 {
		gap = max(gap, int64(1e9/p.rate))
	}
	if gap > 0 {
		p.next = max(p.next, due) + gap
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
	if p.episode.began == 0 && t.sent-p.recent[1].from > second {
		p.recent = [2]tally{p.recent[1], {from: t.sent}}
	}
	p.cycle.count++
	p.recent[0].count++
	p.recent[1].count++
	if p.rate > 0 && p.episode.began == 0 {
		p.rate = p.curve.at(p.cycle.count, p.roundTrip)
		if p.rate*p.roundTrip > wideOpen || p.rate > 1e6 {
			p.rate, p.next, p.curve = 0, 0, curve{}
		}
	}
}

// conclude ends an episode with the success of a call sent at the given time.
func (p *pacer) conclude(sent int64) {
	e := p.episode
	early, late := e.ends(sent)
	p.episode, p.lastGap = episode{}, early-e.began
	m := measurement{
		successes: p.cycle.count, least: p.cycle.rate(late), most: p.cycle.rate(early), refusedAt: p.rate,
		waste: e.waste(late), long: late-e.began > 2*second,
		refusals: float64(e.refusals), stated: e.floor > 0,
	}
	lone := e.probes == 0 && e.refusals <= 2
	switch {
	case p.rate == 0 && lone && (!p.suspect || m.successes > strayMemory):
		p.suspect = true
	case p.rate == 0 && p.noisy && e.probes < 2 && e.floor == 0 && m.refusals <= max(m.successes/2, 2):
	case m.successes < minEvidence:
		if p.rate > 0 && !m.stated {
			p.curve.cut(m)
			p.rate = p.curve.at(0, p.roundTrip)
		}
		return
	default:
		if p.rate == 0 {
			// Light traffic before a burst would drag the average down.
			m.likely = max(e.guess(p.cycle, late), e.guess(p.recent[0], late), e.guess(p.recent[1], late))
		}
		p.curve.fit(m)
		p.rate, p.next = p.curve.at(0, p.roundTrip), 0
		if p.curve.futile() {
			p.rate, p.curve, p.noisy = 0, curve{}, true
		}
		p.start(sent)
	}
	p.restart(late)
}

func (p *pacer) restart(from int64) {
	p.cycle = tally{from: from}
	p.recent = [2]tally{p.cycle, p.cycle}
}

// refused returns the pause that a refusal calls for, and whether it is news.
func (p *pacer) refused(t Ticket, seq uint64, floor time.Duration, r *Reply) (time.Duration, bool) {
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
	e.refused, e.floor = t.sent, int64(floor)

	repeats := max(e.probes, r.Refusals)
	switch {
	case floor > 0:
		return floor, true
	case r.Exact > 0:
		return r.Exact, true
	case r.Backoff > 0:
		return r.Backoff << min(repeats, 4), true
	}
	first := float64(firstPause)
	if p.rate > 0 {
		first = 1.7e9 / p.curve.ceiling
	}
	first = max(first, float64(p.lastGap)/3)
	pause := time.Duration(min(math.Ldexp(first, min(e.probes, 32)), float64(maxBackoff)))
	return max(pause, patience(repeats)), true
}
