package launch

import (
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/proxy"
)

const (
	// longWait is about when a person starts to wonder whether a script hangs.
	longWait = 2 * time.Second
	// quietTime is the least time between two lines about one upstream.
	quietTime = 10 * time.Second
)

// report tells the user of long waits, and at the end of what the proxy did.
type report struct {
	out io.Writer

	mu         sync.Mutex
	quietUntil map[string]time.Time // by upstream
}

func newReport(out io.Writer) *report { return &report{out: out, quietUntil: map[string]time.Time{}} }

// logger passes on only warnings, as stderr is the command's too.
func (r *report) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(r.out, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (r *report) printf(format string, args ...any) {
	fmt.Fprintf(r.out, "throttle: "+format+"\n", args...)
}

// observe tells of a standstill or a delay before a retry as it begins, and of any other
// long wait afterwards: the estimate for a place in a moving queue can be far off.
func (r *report) observe(upstream string, ev throttle.Event) {
	if ev.Wait < longWait {
		return
	}
	verb, ends := "waiting", time.Now().Add(ev.Wait)
	switch {
	case ev.Kind == throttle.EventStalled, ev.Kind == throttle.EventQueued && ev.Reason == throttle.ReasonBackoff:
	case ev.Kind == throttle.EventWaited:
		verb, ends = "waited", time.Now()
	default:
		return
	}
	if !r.takeTurn(upstream, ends) {
		return
	}
	cause := string(ev.Reason)
	if ev.Limit != "" {
		cause += fmt.Sprintf(" %q", ev.Limit)
	}
	r.printf("%s: %s %v (%s)", upstream, verb, ev.Wait.Round(time.Second), cause)
}

// takeTurn reports whether a wait is news: it ends well after the last one that was told.
func (r *report) takeTurn(upstream string, ends time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ends.Before(r.quietUntil[upstream]) {
		return false
	}
	r.quietUntil[upstream] = ends.Add(quietTime)
	return true
}

func (r *report) summarize(stats proxy.Stats) {
	calls := stats.Strays
	for _, name := range slices.Sorted(maps.Keys(stats.Upstreams)) {
		if s := stats.Upstreams[name]; s.Calls > 0 {
			calls += s.Calls
			r.printf("%s: %s, %d retried, %d refused by the API, %d unanswered; waited %v in all",
				name, english.Plural(int(s.Calls), "call", ""), s.Retried, s.Throttled, s.Calls-s.Replied, s.Waited.Round(100*time.Millisecond))
		}
	}
	if stats.Strays > 0 {
		r.printf("%s led to no upstream", english.Plural(int(stats.Strays), "call", ""))
	}
	if calls == 0 {
		r.printf("no calls came through the proxy; does the command take its base URL from the environment?")
	}
}
