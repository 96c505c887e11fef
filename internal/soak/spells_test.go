package soak

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

// A spell is a time in which a server misbehaves.
type spell struct {
	about        string
	from, length time.Duration

	answer   func(r *run, req *http.Request) (*http.Response, error) // in place of run.healthy; may be nil
	options  []fakeserver.Option
	interval time.Duration // between calls, if the spell is a tighter limit

	exports    int           // callers of a route that refuses from the start of the spell, and goes on after its end
	exportWait time.Duration // its Retry-After, or 0
}

func (s spell) end() time.Duration { return s.from + s.length }

func drawSpell(d dice, a api) spell {
	kinds := []func(dice, api, *spell){noise, noise, outage, statedWait, wrongDate, hungCalls}
	if a.spent != nil {
		kinds = append(kinds, wrongReset, wrongReset)
	}
	if a.tight != nil {
		kinds = append(kinds, tighterLimit)
	}
	if a.generic {
		kinds = append(kinds, refusingRoute)
	}
	s := spell{length: d.span(10*time.Second, 10*time.Minute)}
	if !d.oneIn(5) { // else the very first reply is bad
		s.from = d.span(time.Second, 3*time.Minute)
	}
	pick(d, kinds...)(d, a, &s)
	return s
}

func noise(d dice, _ api, s *spell) {
	percent := pick(d, 5, 20, 35, 50, 100)
	s.about = fmt.Sprintf("%d %% of requests get a bare 429", percent)
	s.answer = func(r *run, req *http.Request) (*http.Response, error) {
		if r.chance(percent) {
			return r.refuse(req, http.StatusTooManyRequests, 0)
		}
		return r.healthy(req)
	}
}

func outage(d dice, _ api, s *spell) {
	status := pick(d, 0, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusServiceUnavailable)
	s.about = fmt.Sprintf("an outage with status %d", status)
	s.answer = func(r *run, req *http.Request) (*http.Response, error) { return r.refuse(req, status, 0) }
	if status == 0 {
		s.about = "an outage with no connection"
		s.answer = func(*run, *http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
	}
}

// drawWait is a wait that must be obeyed, or one so long that it must be tested.
func drawWait(d dice) time.Duration {
	return pick(d, d.span(time.Second, time.Hour), d.span(2*time.Hour, 400*24*time.Hour)).Round(time.Second)
}

// onceOrAlways returns a function that says whether to spoil the next reply.
func onceOrAlways(d dice) (about string, spoil func() bool) {
	if d.oneIn(2) {
		return "every reply", func() bool { return true }
	}
	var done atomic.Bool
	return "one reply", func() bool { return !done.Swap(true) }
}

func statedWait(d dice, _ api, s *spell) {
	status, wait := pick(d, http.StatusTooManyRequests, http.StatusServiceUnavailable), drawWait(d)
	which, spoil := onceOrAlways(d)
	s.about = fmt.Sprintf("%s is a %d with a Retry-After of %v", which, status, wait)
	s.answer = func(r *run, req *http.Request) (*http.Response, error) {
		if !spoil() {
			return r.healthy(req)
		}
		defer r.states(wait)
		return r.refuse(req, status, wait)
	}
}

func wrongReset(d dice, a api, s *spell) {
	wait := pick(d, 0, drawWait(d), drawWait(d))
	which, spoil := onceOrAlways(d)
	s.about = fmt.Sprintf("%s says that nothing is left for %v", which, wait)
	s.answer = func(r *run, req *http.Request) (*http.Response, error) {
		resp, err := r.healthy(req)
		if err == nil && spoil() {
			a.spent(resp.Header, wait)
			r.states(wait)
		}
		return resp, err
	}
}

func wrongDate(d dice, a api, s *spell) {
	off := pick[time.Duration](d, -1, 1) * drawWait(d)
	which, spoil := onceOrAlways(d)
	s.about = fmt.Sprintf("%s has a Date that is off by %v", which, off)
	s.answer = func(r *run, req *http.Request) (*http.Response, error) {
		resp, err := r.healthy(req)
		if err == nil && spoil() {
			resp.Header.Set("Date", time.Now().Add(r.skew+off).UTC().Format(http.TimeFormat))
			if a.absolute && off < 0 { // the reset looks that much further away
				r.states(a.period - off)
			}
		}
		return resp, err
	}
}

func hungCalls(d dice, _ api, s *spell) {
	n, counted := 1+d.IntN(5), d.oneIn(2)
	s.about = fmt.Sprintf("%d calls hang for good (counted by the server: %t)", n, counted)
	var hung atomic.Int64
	s.answer = func(r *run, req *http.Request) (*http.Response, error) {
		if hung.Add(1) > int64(n) {
			return r.healthy(req)
		}
		if counted {
			if resp, err := r.healthy(req); err == nil {
				resp.Body.Close()
			}
		}
		r.callers.Go(r.work) // in place of the worker that is lost
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
}

func tighterLimit(_ dice, a api, s *spell) {
	tight, normal := a.tight()
	s.length *= 3
	s.about, s.interval = fmt.Sprintf("the limit is a %v", tight), a.tightInterval
	s.options = []fakeserver.Option{fakeserver.WithChange(s.from, tight), fakeserver.WithChange(s.end(), normal)}
}

func refusingRoute(d dice, _ api, s *spell) {
	s.exports, s.exportWait = int(d.scaled(1, 31)), pick(d, 0, drawWait(d))
	s.about = fmt.Sprintf("%d more workers call %s, which always gives a 429 (Retry-After: %v)", s.exports, exportPath, s.exportWait)
}
