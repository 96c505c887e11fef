package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/throttle/throttle/internal/share"
)

// needsTwoSteps reports whether the claim's keys may be on two shards, which no
// script can span.
func (s *Store) needsTwoSteps(c *share.Claim) bool {
	scoped, global := c.Learns, false
	for i := range c.Draws {
		scoped, global = scoped || !c.Draws[i].Global, global || c.Draws[i].Global
	}
	return scoped && global && s.sharded
}

// decide asks the server. In two steps, the scope goes first and is refunded if
// a global limit refuses: a scope that is over its own limit never holds global
// quota, even for a moment.
func (s *Store) decide(ctx context.Context, c *share.Claim, p plan) (verdict, error) {
	if !s.needsTwoSteps(c) {
		return s.ask(ctx, c, p)
	}
	scoped, global := splitClaim(c)
	first, err := s.ask(ctx, &scoped.Claim, plan{id: p.id})
	left := slices.Repeat([]int64{-1}, len(c.Draws))
	if scoped.locate(&first, left); err != nil || !first.OK {
		return first, err
	}
	second, err := s.ask(ctx, &global.Claim, plan{id: p.id})
	global.locate(&second, left)
	second.Corrupt = errors.Join(first.Corrupt, second.Corrupt)
	if err != nil || !second.OK {
		s.refund(ctx, &scoped.Claim, first.Ticket)
		return second, err
	}
	second.Ticket = first.Ticket + stepSeparator + second.Ticket
	if first.Draw >= 0 && first.Remaining <= second.Remaining {
		second.Draw, second.Remaining = first.Draw, first.Remaining
	}
	return second, nil
}

// step is the part of a claim that is on one shard.
type step struct {
	share.Claim
	indexes []int // of its draws in the whole claim
}

func splitClaim(c *share.Claim) (scoped, global *step) {
	scoped, global = &step{Claim: *c}, &step{Claim: *c}
	scoped.Draws, global.Draws, global.Learns = nil, nil, false
	for i, d := range c.Draws {
		part := scoped
		if d.Global {
			part = global
		}
		part.Draws, part.indexes = append(part.Draws, d), append(part.indexes, i)
	}
	return scoped, global
}

// locate makes v speak of the whole claim, of whose draws left has what is known.
func (s *step) locate(v *verdict, left []int64) {
	for i, index := range s.indexes {
		left[index] = v.LeftOf(i)
	}
	if v.Left = left; v.Draw >= 0 && v.Draw < len(s.indexes) {
		v.Draw = s.indexes[v.Draw]
	}
}
