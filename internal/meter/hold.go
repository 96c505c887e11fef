package meter

// Load is an amount of work in each unit that limits and quotas count.
type Load struct {
	Calls, Cost, Output int64
	// Conditional is how many of the calls may get a 304 that the server does not charge.
	Conditional int64
}

// Plus returns the sum of two loads.
func (l Load) Plus(m Load) Load {
	return Load{l.Calls + m.Calls, l.Cost + m.Cost, l.Output + m.Output, l.Conditional + m.Conditional}
}

// Minus returns the difference of two loads.
func (l Load) Minus(m Load) Load {
	return Load{l.Calls - m.Calls, l.Cost - m.Cost, l.Output - m.Output, l.Conditional - m.Conditional}
}

// Reason is why a call must wait.
type Reason uint8

// The reasons. Package throttle documents each under its String.
const (
	ReasonLimit Reason = iota + 1
	ReasonSlots
	ReasonQuota
	ReasonPause
	ReasonProbe
	ReasonPace
	ReasonTurn
	ReasonBackoff
	ReasonStopped
)

var reasonNames = [...]string{
	ReasonLimit: "limit", ReasonSlots: "slots", ReasonQuota: "quota", ReasonPause: "pause",
	ReasonProbe: "probe", ReasonPace: "pace", ReasonTurn: "turn", ReasonBackoff: "backoff",
	ReasonStopped: "stopped",
}

func (r Reason) String() string { return reasonNames[r] }

// Hold says until when a call must wait, and why. The zero Hold is no wait.
type Hold struct {
	Until  int64  // Never if only the end of another call can lift it
	Limit  string // the name of the limit or quota, if it has one
	Reason Reason
	Guess  bool // it may lift sooner
}

// Holds reports whether there is a wait.
func (h Hold) Holds() bool { return h.Until != 0 }

// Outlasts reports whether h says more than g about when a call can go. Any time
// says more than Never.
func (h Hold) Outlasts(g Hold) bool {
	return h.Holds() && (!g.Holds() || h.Until != Never && (g.Until == Never || h.Until > g.Until))
}

// Longer returns the hold that outlasts the other, or else the first.
func Longer(a, b Hold) Hold {
	if b.Outlasts(a) {
		return b
	}
	return a
}
