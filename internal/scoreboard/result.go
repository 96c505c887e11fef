package scoreboard

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

// A Result is one client's score on one run of a job.
type Result struct {
	Job    Job
	Seed   uint64
	Params string // what the seed drew, on one line

	Calls   int
	Lost    int // calls that did not end in success
	Refused int // requests that a limit turned away

	Start   time.Time
	Elapsed time.Duration
	Ideal   time.Duration // what a client that knows the server's state needs, with the same workers and latency

	Server *fakeserver.Server // nil unless a fake played; its record holds the run's requests, up to 500,000
}

// Pace is the ideal time over the client's. It means little if calls were lost, and luck with
// the latency can put it slightly above 1.
func (r Result) Pace() float64 {
	if r.Elapsed == 0 {
		return 0
	}
	return float64(r.Ideal) / float64(r.Elapsed)
}

// RefusedShare is the refusals as a share of the calls.
func (r Result) RefusedShare() float64 { return float64(r.Refused) / float64(r.Calls) }

// Missed returns an error that names each target that was missed, or nil if all were met.
func (r Result) Missed() error {
	var missed []string
	if r.Lost > r.Job.MaxLost {
		missed = append(missed, fmt.Sprintf("lost %d calls", r.Lost))
	}
	if r.Refused > r.Job.MaxRefusedCalls && r.RefusedShare() > r.Job.MaxRefused {
		allowed := max(r.Job.MaxRefusedCalls, int(r.Job.MaxRefused*float64(r.Calls)))
		missed = append(missed, fmt.Sprintf("refused %d times, above %d", r.Refused, allowed))
	}
	if r.Pace() < r.Job.MinPace {
		missed = append(missed, fmt.Sprintf("pace %.1f %%, below %.0f %%", 100*r.Pace(), 100*r.Job.MinPace))
	}
	if missed == nil {
		return nil
	}
	return errors.New(r.Job.Name + ": " + strings.Join(missed, "; ") + " (" + r.Params + ")")
}

// String gives the three figures and the parameters.
func (r Result) String() string {
	return fmt.Sprintf("%s: lost %d, refused %d (%.2f %%), pace %.1f %% (%v, ideal %v); %s",
		r.Job.Name, r.Lost, r.Refused, 100*r.RefusedShare(), 100*r.Pace(),
		r.Elapsed.Round(time.Millisecond), r.Ideal.Round(time.Millisecond), r.Params)
}
