package learn

import "fmt"

const (
	// strayShare is the share of refusals that pacing would not lower: finding a
	// rate costs as many.
	strayShare = 0.03
	// strayExcess is how many refusals beyond their share chance may bring together.
	// Where a second round of them would be dear, it is loneExcess.
	strayExcess, loneExcess = 4.5, 1.5
	// noiseExcess is the same where refusals are known to be frequent.
	noiseExcess = 12
	// mostNoise is the greatest share that is put down to chance.
	mostNoise = 0.7
	// unluckyAttempts is how often a call is sent among random refusals. If half are
	// refused, one call in 256 meets eight in a row, and one in billions so many.
	unluckyAttempts = 32
	// noiseLife is how long after slowing down has failed it is tried again.
	noiseLife = 60 * second
	// strayPause holds a call that chance has refused before, or that is alone. It
	// doubles with each further refusal, up to some ten seconds.
	strayPause, strayDoublings = second / 100, 10
)

// noise explains refusals by chance: they are too few to be worth slowing down
// for, or slowing down did not stop them.
type noise struct {
	excess float64 // refusals beyond the share that is put down to chance
	share  float64 // that share, where slowing down has failed
	until  int64

	relented int64 // when a call that had been refused was last accepted
}

// proven reports whether slowing down has lately failed to stop the refusals.
func (n *noise) proven(now int64) bool { return now < n.until }

// prove notes that a share of the calls was refused however slowly they went.
func (n *noise) prove(now int64, share float64) {
	n.excess, n.share, n.until = 0, min(2*share+strayShare, mostNoise), now+noiseLife
}

// erratic reports whether the server has of late refused a call and then accepted
// it. That another is refused again and again may then be bad luck.
func (n *noise) erratic(now int64) bool {
	return n.relented != 0 && now-n.relented < int64(LongestStall)
}

func (n *noise) accepted(now int64, refusedBefore bool) {
	if refusedBefore {
		n.relented = now
	}
	share := strayShare
	if n.proven(now) {
		share = n.share
	}
	n.excess = max(n.excess-share/(1-share), 0)
}

// refused takes in a refusal, and reports whether chance still explains it. It is
// dear if it names a wait, or if the calls are about to double.
func (n *noise) refused(now int64, dear bool) bool {
	n.excess = min(n.excess+1, noiseExcess+1)
	if n.excess > noiseExcess {
		n.until = 0
	}
	return n.proven(now) || n.excess <= loneExcess || n.excess <= strayExcess && !dear
}

func (n *noise) beliefs(now int64, all []Belief) []Belief {
	if !n.proven(now) {
		return all
	}
	return append(all, Belief{
		Kind: KindNoise, Value: n.share, What: fmt.Sprintf("up to %.0f %% of calls are refused at random", 100*n.share),
		Why: "slowing down did not stop the refusals", Until: n.until,
	})
}
