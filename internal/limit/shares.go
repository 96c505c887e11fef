package limit

import (
	"math"
	"time"

	"github.com/throttle/throttle/internal/meter"
)

// KeepingForHigh returns the limit with a share kept for high priority, unless it
// says for itself what to keep.
func (l *Limit) KeepingForHigh(share float64) *Limit {
	if share == 0 || l.Kept > 0 || l.Algorithm == meter.Unlimited {
		return l
	}
	kept := *l
	if kept.Kept = share; l.Algorithm == meter.TokenBucket {
		// A token that is kept costs the others no rate, so even a small bucket can spare one.
		kept.Kept = max(share, 1/float64(l.Burst+1))
	}
	return &kept
}

// Leaving returns the limit with a share of its rate left to other programs.
func (l *Limit) Leaving(share float64) *Limit {
	if share == 0 || l.Period == 0 {
		return l
	}
	// The period stays if a whole count comes this near, as a store knows a limit by it.
	const nearEnough = 0.95
	less, want := *l, float64(l.Count)*(1-share)
	less.Count = max(int64(want+1e-9), 1) // the epsilon keeps 0.7 of 10 at 7
	less.Burst = int64(math.Ceil(float64(l.Burst) * (1 - share)))
	if got := float64(less.Count); want < 1 || got < nearEnough*want && l.Algorithm == meter.TokenBucket {
		less.Period = time.Duration(min(float64(l.Period)*got/want, float64(meter.MaxPeriod)))
	}
	return &less
}
