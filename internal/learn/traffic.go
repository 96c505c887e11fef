package learn

const (
	// forgetAfter is the idleness after which what refusals taught is stale.
	forgetAfter = 60 * second
	// latencyMemory is the number of replies over which a round trip is smoothed.
	latencyMemory = 8
)

// mark is a point in the sequence of calls: when one left, and how many that were
// not refused had left before it.
type mark struct{ at, calls int64 }

// rateTo is the calls a second from m to a later point.
func (m mark) rateTo(end mark) float64 {
	const leastSpan = second / 1000 // calls that leave together have no finite rate
	return float64(end.calls-m.calls) / seconds(max(end.at-m.at, leastSpan))
}

func (t Ticket) mark() mark { return mark{t.sent, t.calls} }

// traffic is the little that is noted of every call, so that a first refusal can
// be explained.
type traffic struct {
	calls       int64 // sent and not refused
	lastSent    int64
	lastSuccess int64
	latency     int64   // how long a success takes, smoothed
	recent      [2]mark // calls of the last second or two; the older is first

	oldSent int64  // when one of the oldest calls that are out left, or 0
	oldSeq  uint32 // which call that is
	peak    int32  // the most calls that an accepted one had beside it, since the rate was last set
}

func (h *traffic) start(t *Ticket) {
	t.calls = h.calls
	h.calls++
	h.lastSent = t.sent
	if t.sent-h.recent[1].at > second {
		h.recent = [2]mark{h.recent[1], t.mark()}
	}
	if h.oldSent == 0 {
		h.oldSent, h.oldSeq = t.sent, uint32(t.seq)
	}
}

// restart forgets the calls before m.
func (h *traffic) restart(m mark) { h.recent = [2]mark{m, m} }

func (h *traffic) finish(t Ticket) {
	if uint32(t.seq) == h.oldSeq {
		h.oldSent = 0
	}
}

func (h *traffic) accepted(now int64, t Ticket) {
	if !h.served() {
		h.latency = now - t.sent
	}
	h.latency += (now - t.sent - h.latency) / latencyMemory
	h.lastSuccess, h.peak = now, max(h.peak, int32(t.beside))
}

func (h *traffic) served() bool { return h.lastSuccess != 0 }

// longestOut is how long some call that is still out has been so.
func (h *traffic) longestOut(now int64) int64 {
	if h.oldSent == 0 {
		return 0
	}
	return now - h.oldSent
}

// callTime is how long a success takes. Before the first, that is at least as long
// as a call has been out.
func (h *traffic) callTime(now int64) int64 {
	if !h.served() {
		return h.longestOut(now)
	}
	return h.latency
}
