package throttle

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/throttle/throttle/internal/digest"
	"github.com/throttle/throttle/internal/label"
	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/sched"
)

// eventLog writes events to the logger of WithLogger. Nil is the log of no logger.
type eventLog struct {
	logger *slog.Logger
	digest *digest.Digest[string, logLine]
}

type logLine struct {
	level   slog.Level
	message string
	event   Event
	cause   string // in words, where the event does not say enough
}

func newEventLog(logger *slog.Logger) *eventLog {
	if logger == nil {
		return nil
	}
	l := &eventLog{logger: logger}
	l.digest = digest.New[string](l.sumUp)
	return l
}

func (l *eventLog) enabled(ctx context.Context, level slog.Level) bool {
	return l != nil && l.logger.Enabled(ctx, level)
}

// write logs a line, or counts it if there are many with its message and reason.
func (l *eventLog) write(ctx context.Context, line logLine) {
	if l.enabled(ctx, line.level) && l.digest.Admit(line.message+" "+string(line.event.Reason), line, line.event.Wait) {
		line.writeTo(ctx, l.logger)
	}
}

func (l *eventLog) flush() {
	if l != nil {
		l.digest.Flush()
	}
}

// sumUp names the scope and limit of the longest wait, as there may be thousands.
func (l *eventLog) sumUp(s digest.Summary[logLine]) {
	line, ev := s.Heaviest, s.Heaviest.event
	attrs := []slog.Attr{slog.String("of", line.message), slog.Int("count", s.Count), slog.Duration("over", s.Over.Round(time.Millisecond))}
	attrs = append(attrs, ev.whose()...)
	if ev.Wait > 0 {
		attrs = append(attrs, slog.Duration("longest", ev.Wait.Round(time.Microsecond)))
	}
	l.logger.LogAttrs(context.Background(), line.level, "throttle: summary", append(attrs, line.outcome()...)...)
}

func (line logLine) writeTo(ctx context.Context, logger *slog.Logger) {
	ev := line.event
	attrs := ev.whose()
	if ev.Scope != "" {
		attrs = append(attrs, slog.Duration("wait", ev.Wait.Round(time.Microsecond)))
		if ev.Kind != EventWaited && ev.Wait > 0 {
			attrs = append(attrs, slog.Time("until", time.Now().Add(ev.Wait)))
		}
		attrs = append(attrs, slog.Int("queued", ev.Queued))
	}
	if ev.Attempt != 0 {
		attrs = append(attrs, slog.Int("attempt", ev.Attempt))
	}
	logger.LogAttrs(ctx, line.level, "throttle: "+line.message, append(attrs, line.outcome()...)...)
}

func (ev Event) whose() (attrs []slog.Attr) {
	if ev.Provider != "" {
		attrs = append(attrs, slog.String("provider", ev.Provider))
	}
	if ev.Scope != "" {
		attrs = append(attrs, slog.String("scope", ev.Scope), slog.String("limit", ev.Limit), slog.String("reason", string(ev.Reason)))
	}
	return attrs
}

func (line logLine) outcome() (attrs []slog.Attr) {
	if line.event.Status != 0 {
		attrs = append(attrs, slog.Int("status", line.event.Status))
	}
	if line.cause != "" {
		attrs = append(attrs, slog.String("cause", line.cause))
	}
	if line.event.Err != nil {
		attrs = append(attrs, slog.String("error", line.event.Err.Error()))
	}
	return attrs
}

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
	ev.Limit, ev.Status, ev.Queued = g.label(label.ASCII(c.verdict.Limit)), c.status(), c.scope.Len()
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
