package learn

// maxLows bounds the readings kept. Beyond it the latest ones share an entry.
const maxLows = 32

// low is a reading's remainder.
type low struct {
	sent, seq uint64 // of its call and of its reply
	sentAt    int64
	at        int64 // when the server is taken to have read it
	resetAt   int64
	remaining float64
}

// project is what the remainder has grown to, at a rate in units a nanosecond.
func (l *low) project(now int64, rate float64) float64 { return l.remaining + rate*float64(now-l.at) }

// lows are the readings that calls in flight may have to be compared with: each
// that is lower than all later ones, in the order of their arrival.
//
// Replies come back out of order, so any reading that arrived while a call was
// out may be newer than the call's own.
type lows []low

// lowest files a reading, and returns the lowest received since its call left.
// With last, no other call is out.
func (ls *lows) lowest(l low, rate float64, last bool) low {
	kept := *ls
	for n := len(kept); n > 0 && kept[n-1].project(l.at, rate) >= l.remaining; n-- {
		if top := &kept[n-1]; top.seq > l.sent && top.remaining == l.remaining {
			l.resetAt = max(l.resetAt, top.resetAt)
		}
		kept = kept[:n-1]
	}
	lowest := l
	for i := len(kept) - 1; i >= 0 && kept[i].seq > l.sent; i-- {
		lowest = kept[i]
	}
	switch {
	case last:
		kept = kept[:0]
	case len(kept) == maxLows:
		kept[maxLows-1].seq = l.seq
	default:
		kept = append(kept, l)
	}
	*ls = kept
	return lowest
}
