// Package digest keeps a log readable under load: of lines that come thick and fast
// it lets the first through, and counts the rest into one line now and then.
package digest

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Burst is how many lines of a kind pass at once: what fits on a screen beside others.
	Burst = 10
	// A kind may have a line this often without end. The first summary comes as soon.
	quietGap = 10 * time.Second
	// Summaries grow rarer while the load lasts, up to this gap.
	longestGap = time.Minute
)

// Summary stands for the lines of one kind that were left out.
type Summary[L any] struct {
	Count int
	Over  time.Duration // the time in which they came
	// Heaviest is the line that had the greatest weight.
	Heaviest L
}

// Digest counts lines of type L by their kind K, of which there must be few. It is
// safe for concurrent use, and has a timer only while lines are untold.
type Digest[K cmp.Ordered, L any] struct {
	write func(Summary[L])

	mu    sync.Mutex
	kinds map[K]*tally[L]
}

type tally[L any] struct {
	allowance *rate.Limiter
	gap       time.Duration
	timer     *time.Timer // set while lines are being counted

	untold Summary[L]
	weight time.Duration
	since  time.Time
}

// New returns a Digest that hands its summaries to write, outside its lock.
func New[K cmp.Ordered, L any](write func(Summary[L])) *Digest[K, L] {
	return &Digest[K, L]{write: write, kinds: make(map[K]*tally[L])}
}

// Admit reports whether a line is to be written. If not, a summary will count it.
func (d *Digest[K, L]) Admit(kind K, line L, weight time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.kinds[kind]
	if t == nil {
		t = &tally[L]{allowance: rate.NewLimiter(rate.Every(quietGap), Burst)}
		d.kinds[kind] = t
	}
	if t.timer == nil {
		if t.allowance.Allow() {
			return true
		}
		t.gap, t.since = quietGap, time.Now()
		t.timer = time.AfterFunc(t.gap, func() { d.expire(t) })
	}
	if t.untold.Count++; t.untold.Count == 1 || weight >= t.weight {
		t.untold.Heaviest, t.weight = line, weight
	}
	return false
}

// expire writes a summary, and goes on counting if the lines still come fast.
func (d *Digest[K, L]) expire(t *tally[L]) {
	d.mu.Lock()
	s := t.take()
	if stillBusy := time.Duration(s.Count)*quietGap > t.gap; stillBusy && t.timer != nil {
		t.gap = min(2*t.gap, longestGap)
		t.timer.Reset(t.gap)
	} else {
		t.timer = nil
	}
	d.mu.Unlock()
	if s.Count > 0 {
		d.write(s)
	}
}

func (t *tally[L]) take() Summary[L] {
	s, now := t.untold, time.Now()
	s.Over, t.untold, t.since = now.Sub(t.since), Summary[L]{}, now
	return s
}

// Flush writes what is untold now, and stops the timers.
func (d *Digest[K, L]) Flush() {
	var summaries []Summary[L]
	d.mu.Lock()
	for _, kind := range slices.Sorted(maps.Keys(d.kinds)) {
		t := d.kinds[kind]
		if t.untold.Count > 0 {
			summaries = append(summaries, t.take())
		}
		if t.timer != nil {
			t.timer.Stop()
			t.timer = nil
		}
	}
	d.mu.Unlock()
	for _, s := range summaries {
		d.write(s)
	}
}
