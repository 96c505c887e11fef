package quota

import "time"

// Unknown stands for a count or a time that a reply did not state.
const Unknown = -1

// Report is what one reply says about quotas and waiting.
type Report struct {
	// RetryAfter is how long the server asks the client to wait, or Unknown.
	RetryAfter time.Duration
	// Readings has one entry for each quota that the reply describes.
	Readings []Reading
	// Cached marks a reply that came from a cache. It teaches nothing, so
	// RetryAfter is Unknown and there are no readings.
	Cached bool
	// Date is the server's clock, in whole seconds, from which the reply's
	// instants were measured. It is zero if the reply named no instant, or had
	// no Date header.
	Date time.Time

	instants instants
}

// ResetAt returns the instant on the server's clock that the reply gave as the
// reset of one of its readings. Unlike reading.Reset, it may lie in the past.
// It is zero if the reset was a length of time, if the reading's name or reset
// has been changed since Parse, and beyond the first four instants of a reply.
func (r *Report) ResetAt(reading Reading) time.Time {
	for _, i := range r.instants {
		if i.name == reading.Name && i.reset == reading.Reset && i.unixNano != 0 {
			return time.Unix(0, i.unixNano).UTC()
		}
	}
	return time.Time{}
}

// Reading is the state of one quota, as one reply gave it. Each number is
// [Unknown] unless the reply stated it.
type Reading struct {
	Name      string        // the resource, policy, bucket or unit, in lower case; often ""
	Limit     int64         // the size of the quota
	Remaining int64         // what is left of it
	Reset     time.Duration // from the reply's arrival; Refill says what happens then
	Window    time.Duration // the length of the quota's period
	Refill    Refill
	Unit      Unit
}

// Refill says how a spent quota comes back.
type Refill uint8

const (
	// RefillAtReset promises only that some quota is back at the reset. It fits
	// fixed windows and sliding logs, and is safe when the algorithm is unknown.
	RefillAtReset Refill = iota
	// RefillSteadily means that quota returns all the time, and is full again
	// at the reset. Where there is a window, it returns at Limit per Window.
	RefillSteadily
)

// Unit says what a quota counts.
type Unit uint8

const (
	// UnitCalls counts each call as 1.
	UnitCalls Unit = iota
	// UnitCost counts a call's cost: tokens, points, bytes.
	UnitCost
	// UnitOutput counts what a call produces, such as a model's output tokens.
	UnitOutput
	// UnitSlots counts calls in flight.
	UnitSlots
	// UnitOwn counts something that is neither calls nor their cost, such as
	// input images, seconds of audio or pages. Only replies show what a call takes.
	UnitOwn
)
