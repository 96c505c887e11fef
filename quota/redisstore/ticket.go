package redisstore

import (
	"strings"
)

// An Answer.Ticket is the note that a script returned with its grant:
//
//	b SENT SPENT                        from lua/bucket.lua
//	g SENT HOLD TRACKED PROBE MARK...   from lua/take.lua
//
// A grant from a lease has leasePrefix before the lease's note, and a grant in
// two steps has both notes, with stepSeparator between them.
const (
	leasePrefix   = "l"
	stepSeparator = "|"
)

// ticket is a note taken apart. Its numbers only go back to the scripts, so they
// stay text.
type ticket struct {
	sent    string   // the server's time at the grant
	hold    string   // the id of the call's holds
	tracked bool     // the call counts as in flight against learned quotas
	probe   bool     // the fleet waits for its reply
	test    bool     // it goes in spite of a long hold, to test it
	marks   []string // for each draw, what a refund needs; empty if there is no refund
}

// parseTicket reads the note of a claim with the given number of draws. A call
// granted during an outage has none, and counts as sent long ago.
func parseTicket(note string, draws int) ticket {
	words := strings.Fields(note)
	switch {
	case len(words) == 3 && words[0] == "b" && draws == 1:
		return ticket{sent: words[1], hold: "0", marks: words[2:]}
	case len(words) == 5+draws && words[0] == "g":
		return ticket{sent: words[1], hold: words[2], tracked: words[3] == "1", probe: words[4] != "0", test: words[4] == "2", marks: words[5:]}
	case len(words) > 1 && words[0] == leasePrefix+"g":
		return ticket{sent: words[1], hold: "0"}
	default:
		return ticket{sent: "0", hold: "0"}
	}
}
