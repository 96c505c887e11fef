package fakeserver

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

// ErrDropped is what [Server.RoundTrip] returns for a dropped connection.
// It also matches [io.ErrUnexpectedEOF].
var ErrDropped = fmt.Errorf("fakeserver: connection dropped: %w", io.ErrUnexpectedEOF)

// A Fault is a scripted departure from the persona's behaviour. With Status or Drop it takes
// the place of the persona's reply; without them it only delays that reply or sets headers on it.
type Fault struct {
	// When selects the requests. Nil selects all.
	When Trigger
	// Status, from 200 to 999, and Body make the reply.
	Status int
	Body   string
	// Header is set on the reply, unless a limit refused the request. A name without values is removed.
	Header http.Header
	// Drop ends the connection without a reply.
	Drop bool
	// Delay holds the reply back.
	Delay time.Duration
	// AfterServing lets the request meet the limits first. If admitted, it spends quota and takes
	// effect, and the fault's reply has the quota headers. By default a fault's reply costs nothing.
	AfterServing bool
}

// A Trigger selects requests for a [Fault]. It may be called concurrently, and sees an
// [Arrival] that has no outcome yet.
type Trigger func(Arrival) bool

// Nth selects requests by their numbers, which count from 1.
func Nth(numbers ...int) Trigger {
	numbers = slices.Clone(numbers)
	return func(a Arrival) bool { return slices.Contains(numbers, a.Number) }
}

// Every selects each nth request, or none if n is below 1.
func Every(n int) Trigger {
	return func(a Arrival) bool { return n > 0 && a.Number%n == 0 }
}

func (f Fault) replaces() bool { return f.Drop || f.Status != 0 }

func (f Fault) validate() error {
	switch {
	case f.Status != 0 && (f.Status < 200 || f.Status > 999):
		return fmt.Errorf("the status, %d, must lie between 200 and 999", f.Status)
	case f.Delay < 0 || f.Delay > maxPeriod:
		return fmt.Errorf("the delay, %v, must lie between 0 and 366 days", f.Delay)
	case f.Drop && f.Status != 0:
		return errors.New("a dropped connection has no status")
	case f.Body != "" && f.Status == 0:
		return errors.New("a body needs a status")
	case !f.replaces() && f.Delay == 0 && len(f.Header) == 0:
		return errors.New("it does nothing: set Status, Header, Drop or Delay")
	}
	return nil
}

func (f Fault) setHeaders(h http.Header) {
	for name, values := range f.Header {
		h[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
}

// firstMatch returns the fault for a, or the zero Fault, which does nothing.
func firstMatch(faults []Fault, a Arrival) Fault {
	for _, f := range faults {
		if f.When == nil || f.When(a) {
			return f
		}
	}
	return Fault{}
}
