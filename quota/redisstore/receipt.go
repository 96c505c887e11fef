package redisstore

import (
	"slices"
	"strconv"
	"time"

	"github.com/throttle/throttle/internal/share"
)

// When a reply is lost, go-redis runs the script again. So a grant leaves a receipt
// under the id of its take, and a second run returns that instead of taking again.
// Where a limit counts the call as in flight, that entry serves as the receipt.

// negligible is the time within which a limit must make up for a charge, for the
// take to need no receipt. It spares the busiest keys a second write.
const negligible = time.Millisecond

// addReceipt ends a request with the key of its receipt, and how many milliseconds
// that is kept, or 0. A later run than the timeout has no caller, and a second is
// for one that is on its way by then.
func (s *Store) addReceipt(r *request, c *share.Claim, id uint64) {
	held := slices.ContainsFunc(c.Draws, func(d share.Draw) bool { return isHeld(d.Rule) })
	dear := slices.ContainsFunc(c.Draws, func(d share.Draw) bool {
		return float64(d.Rule.Period)*float64(charge(d.Rule, c)) > float64(negligible)*float64(d.Rule.Count)
	})
	if held || !dear || c.Cost <= 0 {
		r.add(0)
		return
	}
	r.keys = append(r.keys, beside(r.keys[0], receiptPrefix+strconv.FormatUint(id, 16)))
	r.add((s.timeout + time.Second).Milliseconds())
}
