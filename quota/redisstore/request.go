package redisstore

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
)

// request is one run of a script. This file writes its keys and arguments in
// the order in which the scripts read them.
type request struct {
	script *script
	keys   []string
	args   []any
	once   bool // running it twice would mint quota, so the client must not retry

	done  chan struct{} // closed once reply or err is set
	reply any
	err   error
}

func (r *request) add(args ...any) { r.args = append(r.args, args...) }

// bucketRequest is for lua/bucket.lua.
func bucketRequest(keys keyspace, c *share.Claim) *request {
	d := &c.Draws[0]
	interval := float64(d.Rule.Period) / float64(time.Microsecond) / float64(d.Rule.Count)
	return &request{
		script: bucketScript,
		keys:   []string{keys.limit(d)},
		args:   []any{charge(d.Rule, c), d.Rule.Burst, headroom(d.Rule, c), interval},
	}
}

// takeRequest is for lua/take.lua. It asks for a lease of up to extra more calls.
func (s *Store) takeRequest(keys keyspace, c *share.Claim, id, hold uint64, extra int64) *request {
	r := &request{script: takeScript}
	waiter := id >> (64 - idBits) &^ 1
	if c.High {
		waiter |= 1
	}
	peek := c.Cost <= 0
	r.add(waiter, hold, micros(s.holdLife), cost(c), bounded(c.Output), peek, c.Waits && !peek)
	r.add(micros(c.Patience), extra, micros(leaseLife), len(c.Draws))
	for i := range c.Draws {
		r.addLimit(keys, c, &c.Draws[i])
	}
	r.add(c.Learns)
	if c.Learns {
		learned := keys.learned(c.Quota)
		r.keys = append(r.keys, keys.pause(), learned, learned+heldSuffix)
	}
	return r
}

// settleRequest is for lua/settle.lua. It returns nil if there is nothing to tell.
func (s *Store) settleRequest(c *share.Claim, t *ticket, end *share.Settlement) *request {
	var draws []int
	for i := range t.marks {
		if ends(c.Draws[i].Rule, end) {
			draws = append(draws, i)
		}
	}
	learns := c.Learns && !end.OnlySlots && (t.tracked || end.Pause > 0 || len(end.Readings) > 0)
	if len(draws) == 0 && !learns {
		return nil
	}

	keys := newKeyspace(s.prefix, c.Scope)
	r := &request{script: settleScript, once: end.Unsent || len(end.Refund) > 0}
	r.add(t.sent, t.hold, micros(s.holdLife), end.Unsent, len(draws))
	for _, i := range draws {
		r.addLimit(keys, c, &c.Draws[i])
		r.add(refunds(c.Draws[i].Rule, end), t.marks[i])
	}
	r.add(learns)
	if !learns {
		return r
	}
	flown := keys.learned(c.Quota)
	r.keys = append(r.keys, keys.pause(), flown, flown+heldSuffix, keys.learned(end.Quota))
	r.add(cost(c), bounded(c.Output), t.probe, t.test && end.Accepted, c.Route>>32, c.Route&math.MaxUint32)
	r.add(micros(end.Pause), end.WholeScope, len(end.Readings))
	for _, reading := range end.Readings {
		r.add(readingID(reading.Name), int(reading.Unit), bounded(reading.Limit), bounded(reading.Remaining))
		r.add(micros(reading.Reset), rate(reading.Rate))
	}
	return r
}

func (r *request) addLimit(keys keyspace, c *share.Claim, d *share.Draw) {
	rule, key := d.Rule, keys.limit(d)
	r.keys = append(r.keys, key)
	if rule.Algorithm == meter.SlidingLog {
		r.keys = append(r.keys, key+logSuffix)
	}
	if isHeld(rule) {
		r.keys = append(r.keys, key+heldSuffix)
	}
	period := float64(rule.Period) / float64(time.Microsecond)
	r.add(tags[rule.Algorithm], rule.Count, period, rule.Capacity(), charge(rule, c), headroom(rule, c), isHeld(rule))
}

// holdsOf lists what a granted claim holds until it is settled.
func holdsOf(keys keyspace, c *share.Claim, t *ticket) []hold {
	member := func(units, output int64) string {
		return t.hold + " " + strconv.FormatInt(units, 10) + " " + strconv.FormatInt(output, 10)
	}
	var holds []hold
	for i := range c.Draws {
		if d := &c.Draws[i]; isHeld(d.Rule) {
			holds = append(holds, hold{
				set:        holdSet{keys.limit(d) + heldSuffix, d.Rule.Period},
				member:     member(charge(d.Rule, c), 0),
				untilClose: d.Rule.UntilClose,
			})
		}
	}
	if t.tracked {
		holds = append(holds, hold{
			set:    holdSet{keys.learned(c.Quota) + heldSuffix, time.Minute},
			member: member(cost(c), bounded(c.Output)),
			ends:   time.Now().Add(longestFlight),
		})
	}
	return holds
}

// isHeld reports whether the rule counts calls in flight.
func isHeld(r *meter.Rule) bool { return r.Algorithm == meter.Concurrency || r.UntilReply }

// ends reports whether the settlement changes the rule's state.
func ends(r *meter.Rule, end *share.Settlement) bool {
	if r.UntilClose {
		return !end.KeepSlots
	}
	return !end.OnlySlots && (refunds(r, end) || isHeld(r))
}

func refunds(r *meter.Rule, end *share.Settlement) bool {
	return end.Unsent || slices.Contains(end.Refund, r.Name)
}

// cost is what the claim asks room for, which is 1 for a claim that only peeks.
func cost(c *share.Claim) int64 { return max(bounded(c.Cost), 1) }

func charge(r *meter.Rule, c *share.Claim) int64 { return r.Charge(cost(c)) }

func headroom(r *meter.Rule, c *share.Claim) int64 {
	if c.High {
		return 0
	}
	return r.Headroom()
}

// bounded keeps a count within what Lua holds exactly.
func bounded(n int64) int64 { return min(max(n, 0), meter.MaxCount) }

// rate does the same for a rate. NaN becomes 0.
func rate(r float64) float64 {
	if r > 0 {
		return min(r, meter.MaxCount)
	}
	return 0
}

// micros rounds up, so that no wait is cut short.
func micros(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Microsecond) + 1
}
