package demo

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/throttle/throttle"
)

// waitLog tells of a stall as it begins, and sums up each second's waits in one
// line. throttle.WithLogger is made for longer runs, and sums up each minute.
type waitLog struct {
	start time.Time

	mu      sync.Mutex
	out     io.Writer
	timer   *time.Timer // set while waits are untold
	done    int
	waits   int
	longest throttle.Event
}

func newWaitLog(out io.Writer) *waitLog { return &waitLog{start: time.Now(), out: out} }

// note is a hook for throttle.WithHook.
func (l *waitLog) note(_ context.Context, ev throttle.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch ev.Kind {
	case throttle.EventReplied:
		l.done++
	case throttle.EventStalled:
		l.sumUpLocked()
		l.printLocked("calls are held for %.1fs by %s", ev.Wait.Seconds(), cause(ev))
	case throttle.EventWaited:
		if l.waits++; l.waits == 1 {
			l.timer = time.AfterFunc(time.Second, l.flush)
		}
		if ev.Wait >= l.longest.Wait {
			l.longest = ev
		}
	}
}

// flush writes what is untold, and leaves no timer running.
func (l *waitLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sumUpLocked()
}

func (l *waitLog) sumUpLocked() {
	if l.waits == 0 {
		return
	}
	l.timer.Stop()
	l.printLocked("%d waited, up to %.2fs, for %s", l.waits, l.longest.Wait.Seconds(), cause(l.longest))
	l.waits, l.longest = 0, throttle.Event{}
}

func (l *waitLog) printLocked(format string, args ...any) {
	fmt.Fprintf(l.out, "%6.1fs  %3d done  %s\n", time.Since(l.start).Seconds(), l.done, fmt.Sprintf(format, args...))
}

// cause quotes the limit's name, which may come from the server.
func cause(ev throttle.Event) string { return fmt.Sprintf("%s %q", ev.Reason, ev.Limit) }
