package throttle

import (
	"cmp"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/sched"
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

	// Revalidated and Merged are the calls that [WithCache] saved. The first got a stored
	// body after a 304, which some APIs do not charge. The second got the reply to an
	// identical call, and sent nothing.
	Revalidated, Merged int64
}

// QuotaStats is the state of one quota that replies report.
type QuotaStats struct {
	Provider, Scope, Name string // as in [Event]
	Limit, Remaining      int64
	// ResetAt is when it renews. Once that has passed, it is taken to be full.
	ResetAt time.Time
	// Lane is the model or route, as in [LaneState.Name], or empty if Name says as much.
	Lane string
}

// Stats returns the transport's counts. It takes time in proportion to the
// number of scopes.
func (t *Transport) Stats() Stats {
	s := Stats{Sent: t.sent.Load(), Throttled: t.throttled.Load(), Retried: t.retried.Load(), Refused: t.refused.Load()}
	s.Revalidated, s.Merged = t.revalidated.Load(), t.merged.Load()
	s.Queued, s.Waited = t.queueStats()
	t.eachScope(func(sc *scope, now int64) { s.Quotas = sc.appendQuotaStats(now, s.Quotas) })
	slices.SortFunc(s.Quotas, func(a, b QuotaStats) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Lane, b.Lane))
	})
	return s
}

func (s *scope) appendQuotaStats(now int64, stats []QuotaStats) []QuotaStats {
	for _, g := range s.quotas.All() {
		g.Quotas(g.time(now), func(q learn.Quota) {
			if len(stats) == maxQuotaStats {
				return
			}
			stat := QuotaStats{
				Provider: s.provider, Scope: s.name, Name: g.label(q.Name),
				Limit: q.Limit, Remaining: q.Remaining, ResetAt: g.clock.Time(q.ResetAt - g.time(0)),
			}
			if lane := g.laneName(); lane != stat.Name && lane != defaultName {
				stat.Lane = lane
			}
			stats = append(stats, stat)
		})
	}
	return stats
}

func (e *engine) queueStats() (queued int, waited time.Duration) {
	e.eachShard(func(s *engineShard) { queued, waited = queued+s.Queued(), sched.SumWaits(waited, s.Waited()) })
	return queued, waited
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
	s.Queued, s.Waited = l.queueStats()
	l.eachShard(func(sh *engineShard) { s.Allowed, s.Refused = s.Allowed+sh.allowed, s.Refused+sh.refused })
	for i := range l.tables {
		l.shards[i].Do(func() { s.Keys += l.tables[i].entries.Len() })
	}
	return s
}

// count adds a decision to the limiter's counts.
func (s *engineShard) count(cost int, ok bool) {
	switch {
	case cost <= 0:
	case ok:
		s.allowed++
	default:
		s.refused++
	}
}
