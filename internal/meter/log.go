package meter

import (
	"math"
	"sort"
)

const (
	// A log of up to exactCount units keeps every time. A larger one keeps an
	// entry for each of so many slices of the period, dated by its last call.
	exactCount = 1024
	slices     = 1000
)

// log is the spending of the last period, oldest first. Entries hold running
// totals, so that any stretch is summed by one subtraction. Totals may wrap.
type log struct {
	entries []entry
	head    int   // entries before it have expired
	base    int64 // the total before entries[0]
}

type entry struct{ at, total int64 }

func (l log) totalBefore(i int) int64 {
	if i == 0 {
		return l.base
	}
	return l.entries[i-1].total
}

// firstLive returns the index of the oldest entry that still counts at now.
func (l log) firstLive(r *Rule, now int64) int {
	expired, rest := now-int64(r.Period), l.entries[l.head:]
	if len(rest) == 0 || rest[0].at > expired {
		return l.head
	}
	return l.head + sort.Search(len(rest), func(i int) bool { return rest[i].at > expired })
}

func (l log) used(r *Rule, now int64) int64 {
	return l.totalBefore(len(l.entries)) - l.totalBefore(l.firstLive(r, now))
}

func (l log) readyAt(r *Rule, now int64, want float64) int64 {
	first, count := l.firstLive(r, now), float64(r.Count)
	before := l.totalBefore(first)
	used := float64(l.totalBefore(len(l.entries)) - before)
	mustExpire := used + want - count
	if mustExpire <= 0 {
		return now
	}
	// Each unit that expires lets in one that expires a period later.
	rounds := math.Floor((want - 1) / count)
	mustExpire -= rounds * count
	if mustExpire <= 0 {
		return After(now, rounds*float64(r.Period))
	}
	live := l.entries[first:]
	i := sort.Search(len(live)-1, func(i int) bool { return float64(live[i].total-before) >= mustExpire })
	return After(live[i].at, (rounds+1)*float64(r.Period))
}

func (l *log) add(r *Rule, now, n int64) {
	if n == 0 {
		return
	}
	l.head = l.firstLive(r, now)
	size := len(l.entries)
	next := entry{now, l.totalBefore(size) + n}
	if size > l.head && sameSlice(r, l.entries[size-1].at, now) {
		l.entries[size-1] = next
		return
	}
	if size == cap(l.entries) && 2*l.head >= size {
		l.base = l.totalBefore(l.head)
		l.entries, l.head = append(l.entries[:0], l.entries[l.head:]...), 0
	}
	l.entries = append(l.entries, next)
}

// remove takes up to n units out of the entry that a spending at the given time went into.
func (l *log) remove(at, n int64) {
	live := l.entries[l.head:]
	i := l.head + sort.Search(len(live), func(i int) bool { return live[i].at >= at })
	if i == len(l.entries) {
		return
	}
	n = min(n, l.entries[i].total-l.totalBefore(i))
	for j := i; j < len(l.entries); j++ {
		l.entries[j].total -= n
	}
	if l.entries[i].total == l.totalBefore(i) {
		l.entries = append(l.entries[:i], l.entries[i+1:]...)
	}
}

func sameSlice(r *Rule, a, b int64) bool {
	if r.Count <= exactCount {
		return a == b
	}
	width := max(int64(r.Period)/slices, 1)
	return a/width == b/width
}
