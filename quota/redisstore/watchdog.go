package redisstore

import (
	"slices"
	"sync"
	"time"
)

// A timeout is counted in ticks. A process that was itself held up sees one late
// tick, and does not blame the server for the time it lost.
const timeoutTicks = 8

// watchdog times round trips out. They share one timer, because setting one for
// each would cost a system call. It stops at the first tick with none under way.
type watchdog struct {
	tick time.Duration

	mu      sync.Mutex
	watches []*watch
	ticking bool
}

type watch struct {
	left int // ticks
	late func()
}

// start has late called once the timeout has passed, at most a tick afterwards.
func (d *watchdog) start(late func()) *watch {
	w := &watch{timeoutTicks, late}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watches = append(d.watches, w)
	if d.ticking {
		w.left++ // the current tick has partly passed
	} else {
		d.ticking = true
		time.AfterFunc(d.tick, d.onTick)
	}
	return w
}

// stop reports whether it came in time.
func (d *watchdog) stop(w *watch) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watches = slices.DeleteFunc(d.watches, func(other *watch) bool { return other == w })
	return w.left > 0
}

func (d *watchdog) onTick() {
	var due []*watch
	d.mu.Lock()
	d.watches = slices.DeleteFunc(d.watches, func(w *watch) bool {
		if w.left--; w.left == 0 {
			due = append(due, w)
		}
		return w.left == 0
	})
	if d.ticking = len(d.watches) > 0; d.ticking {
		time.AfterFunc(d.tick, d.onTick)
	}
	d.mu.Unlock()
	for _, w := range due {
		w.late()
	}
}
