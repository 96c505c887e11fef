package throttle

import (
	"log/slog"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// calmAfter is how long a lane with a backlog must go without trouble to have
// recovered. A quota that renews each second would otherwise do so each second. For
// the same reason, a shorter pause does not make a slowed lane a held one.
const calmAfter = 10 * time.Second

// flow is what the log has last said of how a server treats a lane.
type flow struct {
	state      flowState
	troubledAt uint32 // seconds since the transport was made, as it must fit a gate's padding
}

type flowState uint8

const (
	flowing flowState = iota
	held              // the server has stopped all calls for a time
	slowed            // calls keep to a rate or a cap that was found from refusals
)

var flowMessages = [...]string{flowing: "recovered", held: "held", slowed: "slowed"}

// next moves on after a reply, and reports whether the state has changed.
func (f *flow) next(age, heldFor time.Duration, slow, served, backlog bool) bool {
	was := f.state
	if heldFor > 0 {
		f.troubledAt = uint32(age / time.Second) //nolint:gosec // it lasts 136 years
	}
	switch {
	case heldFor >= calmAfter, heldFor >= time.Duration(sched.LongWait) && !slow:
		f.state = held
	case slow && (served || was == flowing):
		f.state = slowed
	case served && heldFor == 0 && (!backlog || age-time.Duration(f.troubledAt)*time.Second >= calmAfter):
		f.state = flowing
	}
	return f.state != was
}

// flowLine returns what the log is to say of an attempt's end: a change in its lane's
// flow, or else the server's refusal, or else a line without a message.
func (c *call) flowLine(now int64, g *learnGate, served bool) (line logLine) {
	whole, at := c.scope.whole.learned, g.time(now)
	h := meter.Longer(g.stated(now), whole.stated(now))
	heldFor := time.Duration(max(h.Until-now, 0))
	slow := g.Slowed(at) || whole != nil && whole.Slowed(at)
	switch age := time.Duration(now - g.clock.Started()); {
	case g.flow.next(age, heldFor, slow, served, c.scope.Len() > 0):
		line.message = flowMessages[g.flow.state]
	case c.refused:
		line.message = "throttled"
	default:
		return line
	}
	ev := c.event(EventThrottled)
	ev.Limit, ev.Status, ev.Queued = g.label(printable(c.verdict.Limit)), c.status(), c.scope.Len()
	if h.Holds() {
		ev.Limit, ev.Reason, ev.Wait = h.Limit, reasonOf(h), heldFor
	}
	if line.message == flowMessages[slowed] {
		ev.Reason, line.cause = slowdownOf(at, g, whole)
	}
	line.level, line.event = slog.LevelInfo, ev
	return line
}

// slowdownOf says what slows a lane. Any of its gates may be nil.
func slowdownOf(at int64, gates ...*learnGate) (Reason, string) {
	for _, g := range gates {
		if g == nil {
			continue
		}
		for _, b := range g.Beliefs(at) {
			switch b.Kind {
			case learn.KindRate:
				return ReasonPace, b.What + ", as " + b.Why
			case learn.KindCap:
				return ReasonSlots, b.What + ", as " + b.Why
			}
		}
	}
	return ReasonPace, ""
}
