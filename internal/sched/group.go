package sched

import (
	"iter"
	"slices"
)

// Group is the lanes that share one bound on waiters, [Config.MaxQueue].
type Group struct {
	shard   *Shard
	busy    []*Lane // the lanes with waiters
	waiters int
}

// NewGroup returns a group without lanes. It must not be copied once in use.
func NewGroup(s *Shard) Group { return Group{shard: s} }

// Len returns the number of waiters.
func (g *Group) Len() int { return g.waiters }

// Waiters yields the waiters of all lanes, each lane's in the order of service.
// The loop may refuse, cancel or move the one that it is given; one that is moved
// can come up again.
func (g *Group) Waiters() iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for _, ln := range slices.Clone(g.busy) {
			if !ln.each(yield) {
				return
			}
		}
	}
}

// Reconsider says that the gates of the group may hold it for longer than they
// said. Waiters that can no longer start in time are then refused.
func (g *Group) Reconsider() {
	for _, ln := range g.busy {
		g.shard.markStale(ln)
	}
}

func (g *Group) addBusy(ln *Lane) { ln.busyAt, g.busy = len(g.busy), append(g.busy, ln) }

func (g *Group) removeBusy(ln *Lane) {
	if last := pop(&g.busy); last != ln {
		g.busy[ln.busyAt], last.busyAt = last, ln.busyAt
	}
}

// newestBelow returns the waiter to shed for a claim of priority p: the newest of
// the lowest priority below p, or nil.
func (g *Group) newestBelow(p Priority) (victim *Claim) {
	for i := 0; victim == nil && i < p.index(); i++ {
		for _, ln := range g.busy {
			if c := ln.lists[i].last; c != nil && (victim == nil || c.seq > victim.seq) {
				victim = c
			}
		}
	}
	return victim
}
