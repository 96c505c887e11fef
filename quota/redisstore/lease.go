package redisstore

import (
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
)

const (
	leaseLife = 100 * time.Millisecond
	maxLease  = 4096 // calls
	busyCalls = 32   // calls within about leaseLife that make a key busy

	// A call waits for at most this many leases that others fetch, and then asks
	// for itself.
	maxRefillWaits = 3

	// A busy bucket that has run dry is left to refill for up to this long, so
	// that the next round trip brings a batch and not a single token.
	dryRest = 2 * time.Millisecond
)

// lease is a batch of calls that the server has charged in advance.
type lease struct {
	calls, units int64 // what is left
	ends         time.Time
	answer       share.Answer  // the grant that brought it
	granted      bool          // the last request brought a batch, so the next is worth waiting for
	dryUntil     time.Time     // see dryRest
	refill       chan struct{} // closed when the request for the next lease is over

	demand int64 // recent calls, halved each leaseLife
	halved time.Time
}

// leaseCap is the most calls like c that one lease may hold: an eighth of the
// burst, and no more than comes back in leaseLife. So a slow quota is never
// leased. It also returns how long that many take to come back.
func leaseCap(c *share.Claim) (calls int64, refill time.Duration) {
	if len(c.Draws) == 0 || c.Cost <= 0 {
		return 0, 0
	}
	most, slowest := float64(maxLease), 0.0
	for i := range c.Draws {
		r := c.Draws[i].Rule
		if r.Algorithm != meter.TokenBucket || r.UntilReply {
			return 0, 0
		}
		units := float64(charge(r, c))
		interval := units * float64(r.Period) / float64(r.Count)
		most = min(most, float64(r.Burst)/8/units, float64(leaseLife)/interval)
		slowest = max(slowest, interval)
	}
	return int64(most), time.Duration(most * slowest)
}

// count notes a call.
func (l *lease) count(now time.Time) {
	if age := now.Sub(l.halved); age >= leaseLife {
		l.demand >>= min(age/leaseLife, 63)
		l.halved = now
	}
	l.demand++
}

// wanted is how many calls to lease beyond the next: a quarter of the recent
// demand, so that little is left over when the demand stops.
func (l *lease) wanted(most int64) int64 {
	if l.demand < busyCalls {
		return 0
	}
	return min(l.demand/4, most-1)
}

// take answers c without the server, if it can.
func (l *lease) take(c *share.Claim, now time.Time) (share.Answer, bool) {
	a := l.answer
	if l.calls > 0 && l.units >= cost(c) && now.Before(l.ends) {
		if c.Cost > 0 {
			l.calls--
			l.units -= cost(c)
		}
		a.Remaining += l.left(c)
		return a, true
	}
	if c.Cost > 0 && !c.Waits && now.Before(l.dryUntil) {
		return share.Answer{Draw: a.Draw, RetryAfter: l.dryUntil.Sub(now)}, true
	}
	return a, false
}

// left is what the lease holds, in the units of the limit with least left.
func (l *lease) left(c *share.Claim) int64 {
	if c.Draws[l.answer.Draw].Rule.PerCall {
		return l.calls
	}
	return l.units
}

// renew replaces the lease by what the server granted to c. Its life counts from
// when it was asked for, so it ends here before it ends on the server.
func (l *lease) renew(c *share.Claim, v *verdict, wanted int64, asked time.Time) {
	l.calls, l.units, l.ends = v.leased, v.leased*cost(c), asked.Add(leaseLife)
	l.answer = share.Answer{OK: true, Ticket: leasePrefix + v.Ticket, Draw: v.Draw, Remaining: v.Remaining}
	if v.leased < wanted && v.Draw >= 0 && v.Remaining < charge(c.Draws[v.Draw].Rule, c) {
		_, refill := leaseCap(c)
		l.dryUntil = asked.Add(min(refill, dryRest))
	}
	if l.granted = v.leased > 0; l.granted {
		v.Ticket = l.answer.Ticket
		v.Remaining += l.left(c)
	}
}

// giveBack returns a call that never left, if it came from this lease.
func (l *lease) giveBack(c *share.Claim, ticket string) {
	if l.granted && ticket == l.answer.Ticket {
		l.calls++
		l.units += cost(c)
	}
}

func (l *lease) idle(now time.Time) bool {
	return l.refill == nil && now.Sub(l.halved) > 2*leaseLife && now.After(l.ends)
}
