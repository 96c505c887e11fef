package routes_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/routes"
	"github.com/throttle/throttle/quota"
)

var one = learn.Load{Calls: 1, Cost: 1, Output: 1}

// timeline sends one call at a time through a Table.
type timeline struct {
	*routes.Table
	now int64
}

func newTimeline() *timeline { return &timeline{routes.New(&learn.Config{}), int64(1000 * time.Hour)} }

func path(p string) routes.Path { return routes.PathOf(http.MethodGet, p) }

func (l *timeline) sleep(d time.Duration) { l.now += int64(d) }

func (l *timeline) route(p string) *routes.Group {
	l.Arrive(l.now, path(p))
	return l.Group(path(p))
}

// held returns for how long a call of the route is certain to wait.
func (l *timeline) held(p string) time.Duration {
	return time.Duration(max(l.route(p).Earliest(l.now, one, learn.Load{}).Until-l.now, 0)).Round(time.Second)
}

func (l *timeline) call(p string, reply learn.Reply) routes.Result {
	c := l.Start(l.now, l.now, l.route(p), path(p), one)
	l.sleep(10 * time.Millisecond)
	return l.Finish(l.now, &c, &reply, reply.Outcome == learn.Accepted)
}

func (l *timeline) together(a, b string) bool { return l.Group(path(a)) == l.Group(path(b)) }

var ok = learn.Reply{Outcome: learn.Accepted}

func refusal(wait time.Duration) learn.Reply {
	return learn.Reply{Outcome: learn.Throttled, Wait: wait}
}

func left(remaining, limit int64, outcome learn.Outcome) learn.Reply {
	return learn.Reply{Outcome: outcome, Readings: []quota.Reading{
		{Limit: limit, Remaining: remaining, Reset: 10 * time.Minute, Window: quota.Unknown},
	}}
}

// name spells a number in letters, so that it is no id.
func name(i int) string {
	return strings.Map(func(r rune) rune { return r - '0' + 'a' }, strconv.Itoa(i))
}

func TestPathOf(t *testing.T) {
	assert.Equal(t, path("/v1/users/17"), path("/v2/users/cus_Nf3x9Qx8/"))
	assert.NotEqual(t, path("/users/17").ID, routes.PathOf(http.MethodPost, "/users/17").ID)
	assert.NotEqual(t, path("/models/a-2.5-pro:generate").ID, path("/models/a-2.5-flash:generate").ID)
	assert.Equal(t, path("/api/v2/search/code").Family, path("/api/v2/search/issues").Family)
	assert.NotEqual(t, path("/api/v2/search").Family, path("/api/v2/users").Family)
	assert.NotEqual(t, path("/search").ID, path("/search").Family)
}

func TestARefusalHoldsItsOwnRouteUntilAnotherIsRefusedToo(t *testing.T) {
	l := newTimeline()
	l.call("/a", ok)
	l.call("/b", ok)
	key := l.route("/a").Key
	assert.True(t, l.call("/a", refusal(time.Minute)).Regroup)
	assert.Zero(t, l.held("/b"))
	assert.Equal(t, time.Minute, l.held("/a"))
	assert.Equal(t, key, l.route("/a").Key, "a store holds the pause under this key")
	assert.NotEqual(t, key, l.route("/b").Key)

	assert.True(t, l.call("/b", refusal(time.Minute)).Regroup)
	assert.True(t, l.together("/a", "/b"))
	assert.Equal(t, key, l.route("/b").Key)
	assert.Equal(t, time.Minute, l.held("/c"))
}

func TestSharingIsRememberedForAWhileAndForLikeWaits(t *testing.T) {
	for _, c := range []struct{ after, wait, held time.Duration }{
		{2 * time.Minute, time.Minute, time.Minute},
		{2 * time.Minute, time.Hour, 0},
		{6 * time.Minute, time.Minute, 0},
	} {
		l := newTimeline()
		l.call("/a", ok)
		l.call("/b", ok)
		l.call("/a", refusal(time.Minute))
		l.call("/b", refusal(time.Minute))
		l.sleep(c.after)
		l.call("/b", ok)
		l.call("/a", ok)
		l.call("/a", refusal(c.wait))
		assert.Equal(t, c.held, l.held("/b"), c)
	}
}

func TestARouteThatNeverGotThroughIsNotTakenToShare(t *testing.T) {
	l := newTimeline()
	l.call("/b", ok)
	l.call("/a", refusal(time.Minute))
	l.call("/b", refusal(time.Minute))
	l.sleep(61 * time.Second)
	l.call("/b", ok)
	l.call("/export", refusal(time.Minute))
	assert.Zero(t, l.held("/b"))
}

func TestWaitsOfOtherLengthsAreOtherLimits(t *testing.T) {
	l := newTimeline()
	l.call("/export", refusal(time.Hour))
	l.call("/b", refusal(5*time.Second))
	assert.Equal(t, 5*time.Second, l.held("/b"))
	assert.Equal(t, time.Hour, l.held("/export"))

	l = newTimeline()
	l.call("/b", refusal(5*time.Second))
	l.call("/export", refusal(time.Hour))
	assert.Equal(t, 5*time.Second, l.held("/b"), "whichever comes first")
}

func TestARefusedRelativeSaysNothingOfOtherFamilies(t *testing.T) {
	l := newTimeline()
	l.call("/export/a", ok)
	l.call("/export/a", refusal(time.Hour))
	l.call("/export/b", refusal(time.Hour))
	assert.Equal(t, time.Hour, l.held("/export/c"))
	assert.Zero(t, l.held("/users"))
	assert.Equal(t, time.Hour, l.held("/export/d"), "the whole family is set aside")
}

func TestTestsOfOneStopAreBounded(t *testing.T) {
	l := newTimeline()
	for i := range 20 {
		l.call("/"+name(i), ok)
	}
	l.call("/export", refusal(50*time.Minute))
	tests := 0
	for i := range 20 {
		if l.sleep(2 * time.Minute); l.held("/"+name(i)) == 0 {
			l.call("/"+name(i), refusal(l.held("/export")))
			tests++
		}
	}
	assert.Equal(t, 1, tests)
}

func TestBareRefusalsSetARouteAsideOnlyOnceTheyRepeat(t *testing.T) {
	for served, refusals := range map[bool]int{false: 2, true: 3} {
		l := newTimeline()
		l.call("/b", ok)
		if served {
			l.call("/a", ok)
		}
		for range refusals {
			assert.Same(t, l.route("/b"), l.route("/a"))
			l.sleep(time.Second)
			l.call("/a", refusal(0))
		}
		l.call("/b", ok)
		assert.False(t, l.together("/a", "/b"))

		l.sleep(time.Minute)
		assert.True(t, l.call("/a", ok).Regroup)
		assert.True(t, l.together("/a", "/b"), "the limit may have opened just as /b was tried")
	}
}

func TestARouteStaysAsideWhileItAloneIsRefused(t *testing.T) {
	l := newTimeline()
	l.call("/a", refusal(time.Minute))
	l.call("/b", ok)
	for range 5 {
		l.sleep(8 * time.Minute)
		l.call("/a", ok)
		l.call("/a", refusal(time.Minute))
		assert.False(t, l.together("/a", "/b"))
	}
	l.sleep(12 * time.Minute)
	assert.Same(t, l.route("/a"), l.route("/b"))
	assert.Len(t, l.Groups(), 1)
	assert.True(t, l.Rested(l.now))
}

func TestARunOfRefusalsOfOneRouteIsNoAccident(t *testing.T) {
	for refused, apart := range map[int]bool{1: true, 2: false} {
		l := newTimeline()
		all := []string{"/a", "/b"}
		for i := range 30 {
			l.call(all[i%refused], refusal(0))
			l.sleep(time.Minute)
			for range 5 {
				l.call("/a", ok)
				l.call("/b", ok)
			}
			if !l.together("/a", "/b") {
				break
			}
		}
		assert.Equal(t, apart, !l.together("/a", "/b"))
	}
}

func TestAnotherProcessesRefusalIsInDoubtToo(t *testing.T) {
	l, other := newTimeline(), newTimeline()
	other.call("/export", refusal(time.Hour))
	l.Blame(l.now, l.route("/users"), path("/export").ID, time.Hour, false)
	assert.Equal(t, other.route("/users").Key, l.route("/users").Key)
	assert.Empty(t, l.route("/export").Key)
}

func TestReadingsTellQuotasApart(t *testing.T) {
	l := newTimeline()
	l.call("/users", left(4999, 5000, learn.Accepted))
	l.call("/orders", left(4998, 5000, learn.Accepted))
	assert.True(t, l.call("/search/code", left(29, 30, learn.Accepted)).Regroup)
	l.call("/search/issues", left(28, 30, learn.Accepted))
	l.call("/health", ok)
	l.call("/users", left(4997, 5000, learn.Accepted))
	l.call("/reports", left(99, 5000, learn.Accepted))

	assert.True(t, l.together("/users", "/orders"))
	assert.True(t, l.together("/search/code", "/search/issues"))
	assert.Len(t, l.Groups(), 4)
}

func TestASpentQuotaHoldsTheRoutesThatDrawOnIt(t *testing.T) {
	l := newTimeline()
	l.call("/a", left(1, 30, learn.Accepted))
	l.call("/b", left(0, 30, learn.Accepted))
	assert.Equal(t, 10*time.Minute, l.held("/a"))

	assert.Zero(t, l.held("/free"))
	assert.Equal(t, 10*time.Minute, l.held("/c"), "one route is tried at a time")
	l.call("/free", left(99, 100, learn.Accepted))
	assert.Zero(t, l.held("/free"))

	l.call("/c", left(0, 30, learn.Throttled))
	assert.True(t, l.together("/a", "/c"))
	assert.Positive(t, l.held("/d"))
}

func TestManyRoutesThatShareAQuotaSpeakForTheRest(t *testing.T) {
	for prefix, routes := range map[string]int{"/users/": 5, "/": 14} {
		l := newTimeline()
		for i := range routes {
			l.call(prefix+name(i), left(int64(routes-1-i), 30, learn.Accepted))
		}
		assert.Positive(t, l.held(prefix+"new"), prefix)
	}
}

func TestEndlessRoutesAndQuotasAreBounded(t *testing.T) {
	l := newTimeline()
	for i := range 5000 {
		l.call("/"+name(i), left(int64(100+i), int64(200+i), learn.Accepted))
	}
	assert.Len(t, l.Groups(), 64)
}

func TestARouteThatWasRefusedOnceGetsAnotherTry(t *testing.T) {
	l := newTimeline()
	l.call("/items", ok)
	l.call("/items", refusal(0))
	for range 3 {
		l.sleep(time.Second)
		l.call("/export", refusal(0))
	}
	assert.NotSame(t, l.route("/items"), l.route("/export"))
}

func TestEachRouteKeepsToItsOwnWait(t *testing.T) {
	for name, own := range map[string]learn.Reply{"told": refusal(10 * time.Minute), "spent": left(0, 30, learn.Accepted)} {
		l := newTimeline()
		items := l.Start(l.now, l.now, l.route("/items"), path("/items"), one)
		l.call("/export", refusal(24*time.Hour))
		l.Finish(l.now, &items, &own, true)
		assert.InDelta(t, 10, l.held("/items").Minutes(), 1, name)
		assert.InDelta(t, 24, l.held("/export").Hours(), 0.1, name)
	}
}
