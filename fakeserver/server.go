// Package fakeserver imitates rate-limited HTTP APIs, for testing the clients that call them.
//
// A [Server] plays a [Persona], such as [GitHub] or [Generic], and enforces its limits. Options
// add latency, a wrong clock, a rival consumer and scripted faults. The same server is an
// [http.Handler] for real sockets and an [http.RoundTripper] that needs none, so hours of
// quota pass in milliseconds under [testing/synctest].
//
// The personas follow the providers' documentation, not recordings of the live APIs. Their
// success bodies decode with the usual SDKs, but hold no real data, unless your own handler
// gives them: see [WithHandler].
package fakeserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxBody is how much of a request's body a persona sees. The rest is only for [WithHandler].
const maxBody = 8 << 20

// A Server is a fake API. It is safe for concurrent use, starts no goroutine and needs no closing.
// Under testing/synctest, create it inside the bubble.
type Server struct {
	api     api
	owner   func(*http.Request) string
	handler http.Handler // nil if the persona serves
	faults  []Fault
	latency time.Duration
	ledger  ledger
	record  record

	mu   sync.Mutex
	rand *rand.Rand
}

// New returns a server that plays p. Times given to options count from this call.
func New(p Persona, opts ...Option) (*Server, error) {
	cfg, err := newConfig(p, opts)
	if err != nil {
		return nil, fmt.Errorf("fakeserver: %w", err)
	}
	now := time.Now()
	return &Server{
		api: cfg.api, owner: cfg.owner, handler: cfg.handler, faults: cfg.faults, latency: cfg.latency,
		ledger: ledger{
			rules: cfg.rules, holding: cfg.holding, counters: map[counterKey]*counter{},
			began: now, start: instant(now.UnixNano()) + cfg.skew,
		},
		record: record{size: cfg.recordSize},
		rand:   rand.New(rand.NewPCG(cfg.seed, 0)),
	}, nil
}

// Client returns a client whose requests reach s in memory, whatever host they name.
func (s *Server) Client() *http.Client { return &http.Client{Transport: s} }

// RoundTrip answers req in memory. If the request's context ends first, it returns the cause.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	if req.URL == nil {
		return nil, errors.New("fakeserver: request has no URL")
	}
	rep, err := s.exchange(req)
	if err != nil {
		return nil, err
	}
	resp := &http.Response{
		Status: strconv.Itoa(rep.status) + " " + http.StatusText(rep.status), StatusCode: rep.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: rep.header, Body: http.NoBody, ContentLength: int64(len(rep.body)), Request: req,
	}
	if rep.body != "" && req.Method != http.MethodHead {
		resp.Body = io.NopCloser(strings.NewReader(rep.body))
	}
	return resp, nil
}

// ServeHTTP answers req over a connection. It drops one by panicking with
// [http.ErrAbortHandler], which an [http.Server] expects.
func (s *Server) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	rep, err := s.exchange(req)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), rep.header)
	w.WriteHeader(rep.status)
	_, _ = io.WriteString(w, rep.body) // a client that has left is not the server's fault
}

// exchange is a request's whole journey: the trip in, the verdict and the trip back.
func (s *Server) exchange(req *http.Request) (reply, error) {
	in, out := s.trips()
	if err := sleep(req.Context(), in); err != nil {
		return reply{}, err
	}
	body, tail, size, err := readBody(req.Body, s.handler != nil)
	if err != nil {
		return reply{}, fmt.Errorf("fakeserver: reading the request: %w", err)
	}
	if req.Method == "" {
		req = req.Clone(req.Context())
		req.Method = http.MethodGet
	}
	arrival := s.record.open(req, body, size)
	fault := firstMatch(s.faults, arrival)
	c := &call{Request: req, number: arrival.Number, body: body, tail: tail, linger: out + fault.Delay}
	defer s.ledger.release(c)

	rep, outcome, err := s.answer(c, fault)
	if err != nil {
		return reply{}, err
	}
	s.record.close(arrival, outcome, rep.status, c.refusal)
	if err := sleep(req.Context(), c.linger); err != nil {
		return reply{}, err
	}
	if outcome == Faulted && fault.Drop {
		return reply{}, ErrDropped
	}
	return rep, nil
}

func (s *Server) answer(c *call, fault Fault) (rep reply, outcome Outcome, err error) {
	var charges []charge
	if !fault.replaces() || fault.AfterServing {
		c.owner = s.ownerOf(c)
		if _, ok := s.api.(tagger); ok && c.conditional() && !fault.replaces() {
			c.early = s.serve(c)
		}
		charges = s.api.charges(c)
	}
	if err := s.admit(c, charges); err != nil {
		return reply{}, "", err
	}
	switch {
	case c.refusal != nil:
		rep, outcome = s.api.refuse(c), Refused
	case !fault.replaces():
		rep, outcome = s.serve(c), Served
	default:
		if fault.AfterServing {
			s.serve(c) // for its effects, such as a stored idempotency key
		}
		rep, outcome = jsonReply(fault.Status, fault.Body), Faulted
	}
	rep.header["Date"] = []string{c.now.Format(http.TimeFormat)}
	if len(c.readings) > 0 {
		s.api.advertise(c, rep.header)
	}
	if outcome != Refused {
		fault.setHeaders(rep.header)
	}
	return rep, outcome, nil
}

func (s *Server) ownerOf(c *call) string {
	if s.owner != nil {
		return s.owner(c.Request)
	}
	return s.api.owner(c)
}

// admit judges c. A holding server judges it again and again, until it fits.
func (s *Server) admit(c *call, charges []charge) error {
	var turn chan struct{} // of the counter in whose line c is first
	leave := func() {
		if turn != nil {
			<-turn
			turn = nil
		}
	}
	defer leave()
	for ctx := c.Context(); ; {
		wait := s.ledger.judge(c, charges)
		if c.refusal == nil || !s.ledger.holding || c.refusal.tooLarge() {
			return nil
		}
		if line := c.refusal.counter.turn; line != turn {
			leave()
			select {
			case line <- struct{}{}:
				turn = line
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		} else if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// trips draws the times of a request's two trips.
func (s *Server) trips() (in, out time.Duration) {
	if s.latency == 0 {
		return 0, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	draw := func() time.Duration { return s.latency/2 + time.Duration(s.rand.Int64N(int64(s.latency))) }
	return draw(), draw()
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// readBody returns what a persona sees of a body, and on request the remainder.
func readBody(r io.Reader, keepTail bool) (head, tail []byte, size int64, err error) {
	if r == nil || r == http.NoBody {
		return nil, nil, 0, nil
	}
	head, err = io.ReadAll(io.LimitReader(r, maxBody))
	switch {
	case len(head) < maxBody || err != nil:
		return head, nil, int64(len(head)), err
	case keepTail:
		tail, err = io.ReadAll(r)
		return head, tail, maxBody + int64(len(tail)), err
	}
	rest, err := io.Copy(io.Discard, r)
	return head, nil, maxBody + rest, err
}
