package throttle

import (
	"log/slog"
	"math"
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
	state    flowState
	relapsed bool   // the trouble came back before the lane had been calm
	calmAt   uint32 // in seconds since the transport was made, as it must fit a gate's padding
}

// notYet is calmAt during a hold. Calm counts from the first reply after it.
const notYet = math.MaxUint32

// flowState is named by the message that announces it.
type flowState uint8

const (
	recovered flowState = iota
	held                // the server has stopped all calls for a time
	slowed              // calls wait for a rate or a cap that was found from refusals
)

func (s flowState) String() string { return [...]string{"recovered", "held", "slowed"}[s] }

// flowSigns is how a lane stands after a reply.
type flowSigns struct {
	heldFor time.Duration
	slow    bool // a rate or a cap is believed
	served  bool
	waits   bool // this call has had to, or others do
	busy    bool // others wait or are in flight
}

// next moves on after a reply, and reports whether the state has changed.
func (f *flow) next(age time.Duration, s flowSigns) bool {
	was, calm := f.state, age >= time.Duration(f.calmAt)*time.Second
	paced := s.slow && (s.waits || !s.served)
	switch {
	case s.heldFor >= calmAfter, s.heldFor >= time.Duration(sched.LongWait) && !s.slow:
		f.state = held
	case paced && (calm || !s.served): // after a hold the pace is low for a moment
		f.state = slowed
	case s.served && s.heldFor == 0 && (calm || !s.busy && !f.relapsed && (was == held || !s.slow)):
		f.state = recovered
	}
	if was == recovered && f.state != recovered {
		f.relapsed = !calm
	}
	switch {
	case f.state != recovered && s.heldFor > 0:
		f.calmAt = notYet
	case f.state == slowed && paced, f.calmAt == notYet:
		f.calmAt = uint32((age + calmAfter) / time.Second) //nolint:gosec // it lasts 136 years
	}
	return f.state != was
}

// flowLine returns what the log is to say of an attempt's end: a change in its lane's
// flow, or else the server's refusal, or else a line without a message.
func (c *call) flowLine(now int64, g *learnGate, served bool) (line logLine) {
	whole, at := c.scope.whole.learned, g.time(now)
	h := meter.Longer(g.stated(now), whole.stated(now))
	heldFor := time.Duration(max(h.Until-now, 0))
	changed := g.flow.next(time.Duration(now-g.clock.Started()), flowSigns{
		heldFor: heldFor, served: served, waits: c.Hold().Holds() || c.scope.Len() > 0,
		busy: c.scope.Len() > 0 || g.Busy(),
		slow: g.Slowed(at) || whole != nil && whole.Slowed(at),
	})
	switch {
	case changed:
		line.message = g.flow.state.String()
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
