package learn

const (
	// outageAfter is how long 503s are taken for a limiter's refusals. Limiters that
	// refuse with a 503, as nginx does, let a call through every few seconds.
	outageAfter = 15 * second
	// longestCall is the time beyond which a call that is still out is taken to hang.
	longestCall = 5 * 60 * second
)

// outage explains bare 503s by a server that is down. Its calls are failures:
// they hold nothing, and are retried within the budget for failures.
type outage struct {
	seen int64 // the latest such 503, or 0 once a call has succeeded
}

// explains reports whether a bare 503 is a sign of an outage. A call that has been
// out for the given silence was accepted, and gap is the time between paced calls.
func (o *outage) explains(f *refusal, h *traffic, silence, gap int64) bool {
	const idleGaps = 3
	now := f.now
	out := h.longestOut(now)
	working := out > silence && out < longestCall
	served := h.served() && now-h.lastSuccess < max(outageAfter, idleGaps*gap)
	// After a quiet time, a burst's refusals may come back before its first success.
	tooSoon := h.served() && f.inFlight > 0 && h.lastSuccess < h.recent[0].at && now-h.recent[0].at < widenAfter
	if o.seen == 0 && (working || served || tooSoon) {
		return false
	}
	o.seen = now
	return true
}

func (o *outage) beliefs(now int64, all []Belief) []Belief {
	if o.seen == 0 || now >= o.seen+forgetAfter {
		return all
	}
	return append(all, Belief{Kind: KindOutage, What: "the server is down", Why: "503s, and no recent success", Until: o.seen + forgetAfter})
}
