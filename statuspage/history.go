package statuspage

import (
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/throttle/throttle"
)

// The chart covers five minutes.
const sampleEvery, keptSamples = 5 * time.Second, 60

// sample is what happened in one interval, and the queue at its end.
type sample struct {
	sent, throttled float64 // a second
	queued          float64
}

// history notes the transports' counts also while nobody looks, so that the page
// has a past to show when somebody does.
type history struct {
	transports []*throttle.Transport

	mu     sync.Mutex
	last   throttle.Stats
	lastAt time.Time
	past   []sample
}

func newHistory(transports []*throttle.Transport) *history {
	h := &history{transports: transports, lastAt: time.Now()}
	h.last = h.totals()
	keepSampling(weak.Make(h))
	return h
}

// keepSampling ends once the history is garbage, so a handler needs no Close.
func keepSampling(pointer weak.Pointer[history]) {
	time.AfterFunc(sampleEvery, func() {
		if h := pointer.Value(); h != nil {
			h.take()
			keepSampling(pointer)
		}
	})
}

func (h *history) totals() (sum throttle.Stats) {
	for _, t := range h.transports {
		s := t.Stats()
		sum.Sent, sum.Throttled, sum.Queued = sum.Sent+s.Sent, sum.Throttled+s.Throttled, sum.Queued+s.Queued
	}
	return sum
}

func (h *history) take() {
	totals, now := h.totals(), time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	seconds := now.Sub(h.lastAt).Seconds()
	h.past = append(h.past[max(len(h.past)+1-keptSamples, 0):], sample{
		sent:      float64(totals.Sent-h.last.Sent) / seconds,
		throttled: float64(totals.Throttled-h.last.Throttled) / seconds,
		queued:    float64(totals.Queued),
	})
	h.last, h.lastAt = totals, now
}

// samples returns the oldest first.
func (h *history) samples() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.past)
}
