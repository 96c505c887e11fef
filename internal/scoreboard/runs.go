package scoreboard

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Runs are one client's results on several seeds of one job. There must be at least one.
type Runs []Result

// Missed returns an error that lists the runs that missed a target, or nil if the job is passed.
// No run may lose more calls than the job allows. Jitter makes the other figures vary from run to run, so they must meet
// their targets on average, and in at least four runs of five.
func (rs Runs) Missed() error {
	job, misses := rs[0].Job, rs.misses()
	lost := slices.ContainsFunc(rs, func(r Result) bool { return r.Lost > job.MaxLost })
	slow := rs.MeanPace() < job.MinPace
	refused := job.MaxRefusedCalls == 0 && mean(rs.each(Result.RefusedShare)) > job.MaxRefused
	if lost || slow || refused || len(misses) > len(rs)/5 {
		return errors.New(strings.Join(misses, "\n"))
	}
	return nil
}

// Judge is Missed, except that a few runs which miss may have been unlucky. Further seeds
// are then played, and all the runs are judged together.
func (rs Runs) Judge(play func(seed uint64) Result) error {
	const enough = 50
	if rs.Missed() == nil {
		return nil
	}
	for rs = slices.Clip(rs); len(rs) < enough; {
		rs = append(rs, play(rs[len(rs)-1].Seed+1))
	}
	return rs.Missed()
}

// MeanPace is the mean of the runs' paces.
func (rs Runs) MeanPace() float64 { return mean(rs.each(Result.Pace)) }

// String sums the runs up on one line.
func (rs Runs) String() string {
	lost := 0
	for _, r := range rs {
		lost += r.Lost
	}
	refused, pace := rs.each(Result.RefusedShare), rs.each(Result.Pace)
	return fmt.Sprintf("%-40s lost %d, refused %.1f %% (worst %.1f), pace %.1f %% (worst %.1f), missed %d of %d", rs[0].Job.Name+":",
		lost, 100*mean(refused), 100*slices.Max(refused), 100*mean(pace), 100*slices.Min(pace), len(rs.misses()), len(rs))
}

func (rs Runs) misses() (misses []string) {
	for _, r := range rs {
		if err := r.Missed(); err != nil {
			misses = append(misses, fmt.Sprintf("seed %d: %v", r.Seed, err))
		}
	}
	return misses
}

func (rs Runs) each(figure func(Result) float64) (figures []float64) {
	for _, r := range rs {
		figures = append(figures, figure(r))
	}
	return figures
}

func mean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}
