package throttle

import (
	"cmp"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/learn"
)

// maxQuotaStats bounds Stats.Quotas.
const maxQuotaStats = 1000

// Stats is what a [Transport] has done so far, and how it stands.
type Stats struct {
	Sent      int64         // requests handed to the base transport, retries included
	Throttled int64         // replies that refused a request for its rate or concurrency
	Retried   int64         // requests that were not a call's first
	Refused   int64         // calls that ended in an [*Error]
	Queued    int           // calls in the queue now
	Waited    time.Duration // the sum of all waits that have ended
	// Quotas is what replies have reported, by scope and name; at most 1,000.
	Quotas []QuotaStats
}

// QuotaStats is the state of one quota that replies report.
type QuotaStats struct {
	Provider, Scope, Name string // as in [Event]
	Limit, Remaining      int64
	ResetAt               time.Time
}

// Stats returns the transport's counts. It takes time in proportion to the
// number of scopes.
func (t *Transport) Stats() Stats {
	s := Stats{Sent: t.sent.Load(), Throttled: t.throttled.Load(), Retried: t.retried.Load(), Refused: t.refused.Load()}
	t.eachDomain(func(d *domain) { s.Queued, s.Waited = s.Queued+d.queued, sumWaits(s.Waited, d.waited) })
	for i := range t.shards {
		t.domains[i].Lock()
		now := t.clock.now()
		for _, sc := range t.shards[i].All() {
			for _, g := range sc.quotas.All() {
				g.Quotas(g.time(now), func(q learn.Quota) {
					if len(s.Quotas) < maxQuotaStats {
						resetAt := t.clock.time(q.ResetAt - g.time(0))
						s.Quotas = append(s.Quotas, QuotaStats{sc.api.Name, sc.name, g.label(q.Name), q.Limit, q.Remaining, resetAt})
					}
				})
			}
		}
		t.domains[i].Unlock()
	}
	slices.SortFunc(s.Quotas, func(a, b QuotaStats) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Name, b.Name))
	})
	return s
}

// LimiterStats is what a [Limiter] has done so far, and how it stands. Calls
// that cost 0 or were cancelled count as neither allowed nor refused.
type LimiterStats struct {
	Allowed int64
	Refused int64
	Queued  int           // calls waiting now
	Waited  time.Duration // the sum of all waits that have ended
	Keys    int           // keys in memory
}

// Stats returns the limiter's counts.
func (l *Limiter) Stats() (s LimiterStats) {
	l.eachDomain(func(d *domain) {
		s.Allowed, s.Refused = s.Allowed+d.allowed, s.Refused+d.refused
		s.Queued, s.Waited = s.Queued+d.queued, sumWaits(s.Waited, d.waited)
	})
	for i := range l.shards {
		l.domains[i].Lock()
		s.Keys += l.shards[i].entries.Len()
		l.domains[i].Unlock()
	}
	return s
}

// count adds a decision to the limiter's counts.
func (d *domain) count(cost int, ok bool) {
	switch {
	case cost <= 0:
	case ok:
		d.allowed++
	default:
		d.refused++
	}
}
