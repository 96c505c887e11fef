package fakeserver

import (
	"cmp"
	"net/http"
	"slices"
	"sync"
	"time"
)

// maxRecordedBody is how much of a body an Arrival keeps.
const maxRecordedBody = 4 << 10

// An Outcome is what the server did with a request.
type Outcome string

// The outcomes.
const (
	Served  Outcome = "served"  // the limits admitted it, and the persona replied
	Refused Outcome = "refused" // a limit turned it away
	Faulted Outcome = "faulted" // a Fault replaced the reply or dropped the connection
)

// An Arrival is one request, as the server saw it.
type Arrival struct {
	Number   int       // in order of arrival, from 1
	At       time.Time // without clock skew
	Method   string
	Path     string
	Query    string
	Header   http.Header // credentials included; read it only
	Body     string      // the first 4 KiB
	BodySize int64

	Outcome Outcome
	Status  int    // 0 for a dropped connection
	Limit   string // the name of the limit that refused it
}

// Counts are a server's totals. Unlike its record, they cover every request.
type Counts struct {
	Arrived, Served, Refused, Faulted int
}

// Counts returns the totals so far.
func (s *Server) Counts() Counts {
	s.record.mu.Lock()
	defer s.record.mu.Unlock()
	return s.record.counts
}

// Record returns the latest requests that have an outcome, in order of arrival:
// 10,000 at most, unless [WithRecordSize] says otherwise.
func (s *Server) Record() []Arrival {
	s.record.mu.Lock()
	arrivals := slices.Clone(s.record.ring)
	s.record.mu.Unlock()
	slices.SortFunc(arrivals, func(a, b Arrival) int { return cmp.Compare(a.Number, b.Number) })
	return arrivals
}

type record struct {
	size int

	mu     sync.Mutex
	counts Counts
	ring   []Arrival
	oldest int
}

func (r *record) open(req *http.Request, body []byte, size int64) Arrival {
	a := Arrival{
		Method: req.Method, Path: req.URL.Path, Query: req.URL.RawQuery, Header: req.Header.Clone(),
		Body: string(body[:min(len(body), maxRecordedBody)]), BodySize: size,
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.Arrived++
	a.Number, a.At = r.counts.Arrived, time.Now()
	return a
}

func (r *record) close(a Arrival, outcome Outcome, status int, refusal *reading) {
	a.Outcome, a.Status = outcome, status
	r.mu.Lock()
	defer r.mu.Unlock()
	switch outcome {
	case Served:
		r.counts.Served++
	case Refused:
		r.counts.Refused++
		a.Limit = refusal.name
	case Faulted:
		r.counts.Faulted++
	}
	switch {
	case len(r.ring) < r.size:
		r.ring = append(r.ring, a)
	case r.size > 0:
		r.ring[r.oldest] = a
		r.oldest = (r.oldest + 1) % r.size
	}
}
