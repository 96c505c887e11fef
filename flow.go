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
	resumed           // a hold has just ended, and the pace may be low for a moment
	slowed            // calls wait for a rate or a cap that was found from refusals
)

// flowSigns is how a lane stands after a reply.
type flowSigns struct {
	heldFor time.Duration
	slow    bool // a rate or a cap is believed
	served  bool
	waits   bool // this call has had to, or others do
}

// next moves on after a reply, and returns the message for a change, if any.
func (f *flow) next(age time.Duration, s flowSigns) string {
	calm := age-time.Duration(f.troubledAt)*time.Second >= calmAfter
	paced, free := s.slow && (s.waits || !s.served), s.served && s.heldFor == 0
	if s.heldFor > 0 || paced && f.state == slowed {
		f.touch(age)
	}
	switch {
	case s.heldFor >= calmAfter, s.heldFor >= time.Duration(sched.LongWait) && !s.slow:
		return f.become(held, "held")
	case f.state == held && free && (calm || !s.waits):
		f.touch(age)
		return f.become(resumed, "recovered")
	case paced && f.state == held && s.served, paced && f.state == flowing, paced && f.state == resumed && (calm || !s.served):
		f.touch(age)
		return f.become(slowed, "slowed")
	case f.state == slowed && free && !paced && (calm || !s.slow && !s.waits):
		return f.become(flowing, "recovered")
	case f.state == resumed && calm:
		f.state = flowing
	}
	return ""
}

func (f *flow) touch(age time.Duration) {
	f.troubledAt = uint32(age / time.Second) //nolint:gosec // it lasts 136 years
}

func (f *flow) become(state flowState, message string) string {
	if f.state == state {
		return ""
	}
	f.state = state
	return message
}

// flowLine returns what the log is to say of an attempt's end: a change in its lane's
// flow, or else the server's refusal, or else a line without a message.
func (c *call) flowLine(now int64, g *learnGate, served bool) (line logLine) {
	whole, at := c.scope.whole.learned, g.time(now)
	h := meter.Longer(g.stated(now), whole.stated(now))
	heldFor := time.Duration(max(h.Until-now, 0))
	line.message = g.flow.next(time.Duration(now-g.clock.Started()), flowSigns{
		heldFor: heldFor, served: served, waits: c.Hold().Holds() || c.scope.Len() > 0,
		slow: g.Slowed(at) || whole != nil && whole.Slowed(at),
	})
	if line.message == "" && c.refused {
		line.message = "throttled"
	}
	if line.message == "" {
		return line
	}
	ev := c.event(EventThrottled)
	ev.Limit, ev.Status, ev.Queued = g.label(printable(c.verdict.Limit)), c.status(), c.scope.Len()
	if h.Holds() {
		ev.Limit, ev.Reason, ev.Wait = h.Limit, reasonOf(h), heldFor
	}
	if line.message == "slowed" {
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
