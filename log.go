package throttle

import (
	"context"
	"log/slog"
	"time"

	"github.com/throttle/throttle/internal/digest"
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
