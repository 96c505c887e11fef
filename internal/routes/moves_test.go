package routes_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/routes"
)

// These tests are about what a route takes along when it moves, and what does not move it.

func (l *timeline) start(p string) *routes.Call {
	return new(l.Start(l.now, l.now, l.route(p), path(p), one))
}

func TestACallThatIsOutMovesWithItsRoute(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	out := l.start("/search")
	l.call("/search", left(29, 30, learn.Accepted))
	l.Finish(l.now, out, new(left(28, 30, learn.Accepted)), true)
	for _, g := range l.Groups() {
		assert.True(t, g.Rested(l.now))
	}
	assert.False(t, l.route("/users").Busy())
	assert.Len(t, l.Groups(), 2)
}

func TestAnErrorWithoutHeadersMovesNoRoute(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	l.Finish(l.now, l.start("/orders"), &ok, false)
	l.call("/items", learn.Reply{Outcome: learn.Silent})
	assert.Len(t, l.Groups(), 1)
}

func TestRoutesThatReportNoQuotaShareAGroup(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	l.call("/health", ok)
	l.call("/status", ok)
	assert.True(t, l.together("/health", "/status"))
	assert.Len(t, l.Groups(), 2)
}

func TestAHigherReadingProvesNothingOnceQuotaHasComeBackEarly(t *testing.T) {
	for _, rose := range []bool{false, true} {
		l := newTimeline()
		if rose {
			l.call("/a", left(10, 100, learn.Accepted))
		}
		l.call("/a", left(30, 100, learn.Accepted))
		l.call("/b", left(60, 100, learn.Accepted))
		assert.Equal(t, rose, l.together("/a", "/b"))
	}
}

func TestARouteThatTestsASpentQuotaJoinsTheCountItContinues(t *testing.T) {
	l := newTimeline()
	l.call("/a", left(1, 30, learn.Accepted))
	l.call("/search", left(99, 100, learn.Accepted))
	l.call("/a", left(0, 30, learn.Accepted))
	l.call("/find", left(98, 100, learn.Accepted))
	assert.True(t, l.together("/search", "/find"))
	assert.Len(t, l.Groups(), 2)
}

func TestARouteThatPassesASpentQuotaLetsTheNextOneTry(t *testing.T) {
	l := newTimeline()
	l.call("/a", left(0, 30, learn.Accepted))
	for i := range 8 {
		assert.Zero(t, l.held("/"+name(i+100)), i)
		l.call("/"+name(i+100), ok)
	}
}

func TestRoutesToldALikeWaitAreSetAsideTogether(t *testing.T) {
	l := newTimeline()
	out := l.start("/b")
	l.call("/a", refusal(time.Hour))
	l.Finish(l.now, out, new(refusal(time.Hour)), false)
	assert.Equal(t, time.Hour, l.held("/b"))
	assert.Len(t, l.Groups(), 1, "a route that was refused itself tests nothing")
	assert.Zero(t, l.held("/c"))
	assert.True(t, l.together("/a", "/b"))
}

func TestASuccessEndsARoutesRunOfRefusals(t *testing.T) {
	l := newTimeline()
	l.call("/b", ok)
	for range 4 {
		l.sleep(time.Minute)
		l.call("/a", ok)
		l.call("/a", refusal(0))
		assert.Same(t, l.route("/b"), l.route("/a"))
	}
}

func TestARouteThatIsSetAsideTeachesTheOthersNoRate(t *testing.T) {
	l := newTimeline()
	for range 10 {
		l.call("/b", ok)
	}
	for range 6 {
		l.sleep(time.Second)
		l.call("/export", refusal(0))
	}
	l.call("/b", ok)
	assert.Empty(t, l.route("/b").Beliefs(l.now))
}

func TestARoutesOwnWaitOutlastsAMove(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	out := l.start("/search")
	l.call("/search", refusal(time.Minute))
	l.Finish(l.now, out, new(left(5, 30, learn.Throttled)), false)
	assert.False(t, l.together("/users", "/search"))
	assert.Equal(t, time.Minute, l.held("/search"))
}

func TestAnotherProcessesShortOrNamelessPauseIsNotTested(t *testing.T) {
	for route, wait := range map[uint64]time.Duration{path("/export").ID: time.Second, 0: time.Hour} {
		l := newTimeline()
		l.Blame(l.now, l.route("/users"), route, wait, false)
		l.route("/users")
		assert.Len(t, l.Groups(), 1)
	}
}

func TestEndlessClosedRoutesMakeNoEndlessGroups(t *testing.T) {
	l := newTimeline()
	for i := range 200 {
		l.call("/users", ok)
		l.call("/"+name(i), refusal(24*time.Hour))
	}
	assert.Len(t, l.Groups(), 64)
}

func TestRoutesThatAreJoinedAgainKeepTheLongerWait(t *testing.T) {
	l := newTimeline()
	l.call("/b", ok)
	l.call("/a", refusal(time.Minute))
	l.call("/b", refusal(40*time.Second))
	assert.True(t, l.together("/a", "/b"))
	assert.Equal(t, time.Minute, l.held("/a"))
}

func TestATesterThatNeverLeftGivesItsGroupBack(t *testing.T) {
	l := newTimeline()
	l.call("/a", left(0, 30, learn.Accepted))
	l.route("/cancelled")
	l.sleep(11 * time.Minute)
	l.call("/a", left(0, 30, learn.Accepted))
	assert.Zero(t, l.held("/b"))
	assert.True(t, l.together("/a", "/cancelled"))
}

func TestAFarLongerWaitIsBlamedOnItsOwnRoute(t *testing.T) {
	l := newTimeline()
	out := l.start("/export")
	l.call("/a", refusal(5*time.Second))
	l.Finish(l.now, out, new(refusal(time.Hour)), false)
	assert.Equal(t, 5*time.Second, l.held("/a"))
}

func TestEndlessRoutesAreForgotten(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	l.call("/search", left(29, 30, learn.Accepted))
	for i := range 3000 {
		l.call("/users/"+name(i), learn.Reply{Outcome: learn.Silent})
	}
	assert.False(t, l.together("/users", "/search"), "those that have moved are the last to go")
	for i := range 3000 {
		l.call("/"+name(i), left(5, 10, learn.Accepted))
	}
	assert.True(t, l.together("/users", "/search"))
}

func TestATesterThatIsToldAFarLongerWaitKeepsItToItself(t *testing.T) {
	l := newTimeline()
	l.call("/a", left(0, 30, learn.Accepted))
	l.call("/export", refusal(30*time.Minute))
	assert.Equal(t, 10*time.Minute, l.held("/a"))
	assert.Equal(t, 30*time.Minute, l.held("/export"))
}

func TestRefusalsOfABusyRouteAreNoSignOfItsOwnLimit(t *testing.T) {
	l := newTimeline()
	for range 12 {
		l.call("/a", refusal(0))
		l.sleep(time.Minute)
		for range 50 {
			l.call("/a", ok)
		}
		l.call("/b", ok)
		assert.True(t, l.together("/a", "/b"))
	}
}

func TestAFamilyFollowsMostOfItsRoutes(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	for i := range 9 { // six routes find their quota, and three of them confirm it
		assert.True(t, l.together("/users", "/search/new"), i)
		l.call("/search/"+name(i%6), left(int64(29-i), 30, learn.Accepted))
	}
	assert.True(t, l.together("/search/a", "/search/new"))
}

func TestAStopThatASuccessEndedDoesNotLengthenTheNext(t *testing.T) {
	l := newTimeline()
	l.call("/a", refusal(0))
	l.call("/a", ok)
	l.call("/b", ok)
	l.sleep(time.Hour)
	l.call("/a", refusal(time.Minute))
	l.call("/b", refusal(time.Minute))
	l.sleep(10 * time.Minute)
	l.call("/a", refusal(time.Minute))
	assert.Zero(t, l.held("/b"), "the finding that they share has lapsed")
}

func TestARouteThatIsAsideStaysInItsOwnGroupWhenAnotherIsSetAside(t *testing.T) {
	l := newTimeline()
	l.call("/export", refusal(time.Hour))
	l.call("/b", ok)
	l.call("/report", refusal(40*time.Minute))
	l.call("/b", ok)
	assert.Equal(t, time.Hour, l.held("/export"))
	assert.False(t, l.together("/export", "/report"))
}

func TestARouteThatIsRefusedWhenTheOthersAreTooIsNotKeptAside(t *testing.T) {
	l := newTimeline()
	l.call("/a", refusal(time.Minute))
	l.call("/b", ok)
	for range 3 {
		l.sleep(4 * time.Minute)
		l.call("/b", refusal(time.Second))
		l.call("/a", refusal(time.Second))
	}
	assert.True(t, l.together("/a", "/b"))
}

func TestALapsedFindingSaysNothingOfLongStops(t *testing.T) {
	l := newTimeline()
	for _, wait := range []time.Duration{30 * time.Minute, 10 * time.Second} {
		l.sleep(2 * time.Hour)
		l.call("/a", ok)
		l.call("/b", ok)
		l.call("/a", refusal(wait))
		l.call("/b", refusal(wait))
	}
	l.sleep(time.Minute)
	l.call("/b", ok)
	l.call("/a", ok)
	l.call("/a", refusal(30*time.Minute))
	assert.Zero(t, l.held("/b"))
}

func TestALongStopIsTestedAgainEachTimeTheFindingLapses(t *testing.T) {
	l := newTimeline()
	l.call("/export", refusal(24*time.Hour))
	for i := range 8 {
		assert.NotSame(t, l.route("/"+name(i)), l.Group(path("/export")), i)
		l.call("/"+name(i), refusal(time.Duration(24-i)*time.Hour))
		l.sleep(61 * time.Minute)
	}
}
