package learn

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// These tests put single events to one explanation. Times count from 0.

func TestATestOfACapHoldsOnceItsCallsHaveBeenOutTogether(t *testing.T) {
	c := capacity{limit: 8, found: 8, step: 1}
	assert.True(t, c.observe(9, 0))
	assert.EqualValues(t, 9, c.limit)
}

func TestCallsThatWereOutTogetherAreOneRefusalOfACap(t *testing.T) {
	c := capacity{limit: 8, found: 8, step: 2}
	for seq := range uint64(2) {
		assert.True(t, c.refused(&refusal{Ticket: Ticket{seq: seq + 1, beside: 8}, evidence: evidence{inFlight: 8}, order: 5}, second))
	}
	assert.EqualValues(t, firstCapStay, c.stay)
}

func TestARefutedCapSendsTheRateBackToItsBase(t *testing.T) {
	x := explanations{rate: rate{base: 10, pace: 80}}
	x.refuteCap(second, new(traffic))
	assert.InDelta(t, 10, x.rate.pace, 0)
}

func TestTheRefusalsOfOneFlightAreOneEpisode(t *testing.T) {
	x := explanations{episode: episode{refusals: 1, cut: 9, over: true}, byRate: true}
	c := x.refused(&refusal{Ticket: Ticket{seq: 3}, reply: &Reply{Outcome: Throttled}, order: 10}, new(traffic))
	assert.Zero(t, c.pause)
	assert.Equal(t, episode{refusals: 2, cut: 9, over: true}, x.episode)
}

func TestNoProbeFollowsARefusalByChance(t *testing.T) {
	assert.True(t, new(explanations).ready())
	assert.False(t, (&explanations{episode: episode{floor: second}}).ready(), "unless it named a wait")
}

func TestARateThatTheServerHasOutgrownIsMeasuredAfresh(t *testing.T) {
	x := explanations{rate: rate{base: 1, pace: 5, history: rateHistory{spell: spell{runs: futileRuns + 1}}}}
	x.beginEpisode(&refusal{Ticket: Ticket{sent: tenSeconds, calls: 30, pacing: pacing{pace: 5}}}, new(traffic))
	assert.Zero(t, x.before)
}

func TestSlowingDownIsFutile(t *testing.T) {
	t.Run("at a hundredth of what passed unpaced", func(t *testing.T) {
		var x explanations
		x.beginEpisode(&refusal{Ticket: Ticket{sent: second, calls: 200}}, new(traffic))
		x.rate = rate{pace: 1, history: rateHistory{spell: spell{tiny: true}}}
		assert.True(t, x.beginEpisode(new(refusal), new(traffic)))
	})
	t.Run("if long runs are refused far below the first one's rate", func(t *testing.T) {
		r := guessRate(&episode{first: mark{2 * second, 200}, lastSent: 2 * second}, 0, mark{2 * second, 200})
		for range sparseRuns + 1 {
			r.history.spell.add(measurement{accepted: longRun}, 1)
		}
		_, futile := r.history.futile(30, 0)
		assert.True(t, futile)
	})
}

func TestAFirstRateGoesByTheLastSecondsAlone(t *testing.T) {
	var h traffic
	for at := range 100 * int64(10) {
		h.start(&Ticket{sent: at * second / 10})
	}
	assert.Greater(t, h.recent[0].at, 97*second)
	assert.Zero(t, new(traffic).longestOut(second), "no call is out")
}

func TestTheClimbAfterWhatMayHaveBeenAnOutageIsQuick(t *testing.T) {
	r := guessRate(&episode{first: mark{second, 100}, lastSent: second, tries: 5, last: 20 * second}, 0, mark{30 * second, 100})
	assert.InDelta(t, largestStep, r.step, 0)
	assert.Zero(t, r.trialTime())
}

// afterAWindow has let 20 calls through in a second, from a burst of 20.
func afterAWindow() (r rate, e *episode) {
	r.burst.calls = 20
	r.begin(20, mark{}, 0)
	return r, &episode{first: mark{second, 20}, last: second, lastSent: second, refusals: 1, pacing: pacing{pace: 21}}
}

func TestAWaitInWholeSecondsWasRoundedUp(t *testing.T) {
	r, e := afterAWindow()
	r.history.window, e.floor, e.resumed = true, second, 2*second
	m := r.measure(e, mark{2 * second, 20})
	assert.Equal(t, second, m.waste)
	assert.InDelta(t, 20/1.5, m.likely, 0.01, "by half a second, at a guess")
}

func TestAServerThatStaysDryForSeveralTriesIsAWindow(t *testing.T) {
	r, e := afterAWindow()
	e.tries, e.last, e.resumed = 2, 2*second, 3*second
	r.measure(e, mark{3 * second, 20})
	assert.True(t, r.history.window)
}

func TestTheSameBurstAgainShowsAWindowOfMoreThanASecond(t *testing.T) {
	r, e := afterAWindow()
	r.history.rough, e.floor, e.resumed = true, second, 2*second
	assert.InDelta(t, 10, r.after(e, mark{2 * second, 20}).base, 1)
}

// Noise makes a limiter without a burst look as if it had one.
func TestABurstFadesIfTheMeanRisesWithAClimb(t *testing.T) {
	r, e := afterAWindow()
	r.burst.seconds = 1
	r.raise(e, measurement{mean: 21}, deepMargin)
	assert.Less(t, r.burst.calls, 15.0)
}

func TestAPaceTakesOverFromTheSlowStartOnceTheProbeIsOut(t *testing.T) {
	in := inferred{ramp: slowStart{window: 1, out: 1}, holds: new(holds)}
	in.holds.rate.begin(10, mark{}, 0)
	in.start(&Ticket{sent: second}, second, 2, 0)
	assert.False(t, in.ramp.active(second))
}

func TestTheSlowStartWidensOnlyForCallsThatPassed(t *testing.T) {
	s := slowStart{window: 3, out: 3}
	s.finish(Ticket{seq: 1}, false, false)
	assert.EqualValues(t, 3, s.window)
}

func TestTheSlowStartHoldsNoCallBeyondItsEnd(t *testing.T) {
	s := slowStart{window: 3, out: 3, patience: int32(widenAfter), ends: second / 2}
	assert.Equal(t, second/2, s.check(0, 0).Until)
	s.ends = 0
	assert.Equal(t, longestStart, s.beliefs(0, nil)[0].Until, "which is this far off until it has held calls")
}

func TestWaitingForASlowPaceIsNotIdleness(t *testing.T) {
	const due = 10 * forgetAfter
	in := inferred{traffic: traffic{lastSent: second}, holds: &holds{next: due}}
	in.holds.rate.pace = 1 / seconds(due)
	in.wake(&Ticket{sent: due}, 0)
	assert.Positive(t, in.holds.rate.pace)
}
