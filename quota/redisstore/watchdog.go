package redisstore

import (
	"sync"
	"time"
)

// A timeout is counted in ticks. A process that was itself held up sees one late
// tick, and does not blame the server for the time it lost.
const timeoutTicks = 4

// watchdog calls a function after timeoutTicks ticks, unless it is stopped.
type watchdog struct {
	mu    sync.Mutex
	timer *time.Timer
	left  int // ticks; 0 once it has fired or stopped
}

func watch(tick time.Duration, fire func()) *watchdog {
	w := &watchdog{left: timeoutTicks}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(tick, func() {
		w.mu.Lock()
		last := w.left == 1
		if w.left = max(w.left-1, 0); w.left > 0 {
			w.timer.Reset(tick)
		}
		w.mu.Unlock()
		if last {
			fire()
		}
	})
	return w
}

// stop reports whether it came in time.
func (w *watchdog) stop() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	inTime := w.left > 0
	w.left = 0
	w.timer.Stop()
	return inTime
}
