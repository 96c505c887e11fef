package throttle

import (
	"time"

	"github.com/throttle/throttle/internal/share"
)

// askPatience is how long claims wait for the answer to one that went before.
const askPatience = int64(time.Second)

// storeGate keeps a lane from asking the store what it has just refused. After a
// refusal only as many ask at once as it last had room for, so order is kept.
type storeGate struct {
	turnstile
	refusal hold
	refused load  // what was refused
	high    bool  // and whether its priority was high
	window  int64 // 0 for any number
	asking  int64 // granted here, and not yet by the store
	awaited int64 // those of them whose answer is on its way
	lastAsk int64
}

// refuses reports whether the store's last refusal holds for c too. A smaller
// cost may fit, and so may high priority, for which a share can be kept.
func (g *storeGate) refuses(now int64, c *claim, ahead load) bool {
	need := c.load.Plus(ahead)
	return g.refusal.until > now && (g.refusal.reason == ReasonPause ||
		need.Cost >= g.refused.Cost && need.Output >= g.refused.Output && (g.high || c.priority != PriorityHigh))
}

func (g *storeGate) check(now int64, c *claim) hold {
	switch {
	case !c.canWait(now) && !c.requeued:
		return hold{}
	case g.refuses(now, c, load{}):
		return g.refusal
	case g.window > 0 && g.awaited >= g.window && now < g.lastAsk+askPatience:
		return hold{until: g.lastAsk + askPatience, reason: g.refusal.reason, limit: g.refusal.limit, guess: true}
	default:
		return hold{}
	}
}

func (g *storeGate) earliest(now int64, c *claim, ahead load) hold {
	if g.refuses(now, c, ahead) && !g.refusal.guess {
		return g.refusal
	}
	return hold{}
}

func (g *storeGate) take(now int64, c *claim) int64 {
	g.asking++
	c.asking, c.awaited = true, !c.unattended
	if c.awaited {
		g.awaited++
		g.lastAsk = now
	}
	return 0
}

// release ends c's ask at both of its gates, whichever is released first.
func (*storeGate) release(_ int64, c *claim, _ int64, _ ending) {
	for _, g := range [...]*storeGate{c.plan.store, c.plan.globalStore} {
		if g == nil || !c.asking {
			continue
		}
		g.asking--
		if c.awaited {
			g.awaited--
		}
		c.domain.touch(g.line)
	}
	c.asking, c.awaited = false, false
}

// open lets as many ask at once as the store has just had room for, or any
// number once nobody waits.
func (g *storeGate) open(c *claim, a *share.Answer, waiters int) {
	g.window = max(a.Remaining/max(c.load.Cost, 1), 1)
	if a.Draw < 0 || a.Down != nil || waiters == 0 {
		g.window = 0
	}
}
