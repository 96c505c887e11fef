package redisstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
)

// plan says how to ask the server about a claim.
type plan struct {
	id      uint64 // see memo.identity
	short   bool   // lua/bucket.lua can probably decide
	extra   int64  // calls to lease
	entry   *entry // the claim's entry in the memo, if it has one
	asked   time.Time
	recalls int // looks at the memo so far
}

// take answers from the memo if it can, and otherwise from the server.
func (s *Store) take(ctx context.Context, c *share.Claim) (share.Answer, error) {
	if err := s.link.check(ctx); err != nil {
		return share.Answer{}, err
	}
	if len(c.Draws) == 0 && !c.Learns {
		return share.Answer{OK: true, Draw: -1}, nil
	}
	p := plan{id: s.memo.identity(c), short: isOneBucket(c)}
	most, _ := leaseCap(c)
	if s.needsTwoSteps(c) {
		most = 0
	}
	sh := s.memo.shard(p.id)
	a, known, refill := sh.recall(c, &p, most)
	for refill != nil {
		select {
		case <-refill:
		case <-ctx.Done():
			return share.Answer{}, errAbandoned
		}
		a, known, refill = sh.recall(c, &p, most)
	}
	if known {
		return a, nil
	}
	v, err := s.decide(ctx, c, p)
	sh.record(c, &p, &v, err == nil)
	return v.Answer, err
}

func isOneBucket(c *share.Claim) bool {
	return len(c.Draws) == 1 && !c.Learns && c.Cost > 0 &&
		c.Draws[0].Rule.Algorithm == meter.TokenBucket && !c.Draws[0].Rule.UntilReply
}

// ask has one script decide.
func (s *Store) ask(ctx context.Context, c *share.Claim, p plan) (verdict, error) {
	if ctx.Err() != nil {
		return verdict{}, errAbandoned
	}
	keys, id := newKeyspace(s.prefix, c.Scope), rand.Uint64N(1<<idBits)+1
	if p.short {
		r := bucketRequest(keys, c)
		s.addReceipt(r, c, id)
		if err := s.await(ctx, c, r); err != nil {
			return verdict{}, err
		}
		// A refused call that waits needs the full script, to get a place in line.
		if v, ok := readBucket(r.reply, c.Draws[0].Rule.Burst); ok && (v.OK || !c.Waits) {
			return v, nil
		}
	}

	r := s.takeRequest(keys, c, p.id, id, p.extra)
	s.addReceipt(r, c, id)
	if err := s.await(ctx, c, r); err != nil {
		return verdict{}, err
	}
	v, err := readTake(r.reply)
	switch {
	case err != nil || !v.OK:
	case c.Cost <= 0:
		v.Ticket = ""
	default:
		t := parseTicket(v.Ticket, len(c.Draws))
		s.keeper.keep(t.hold, holdsOf(keys, c, &t))
	}
	return v, err
}

// await runs a request for c. If the caller leaves first, whatever the request
// goes on to take is given back.
func (s *Store) await(ctx context.Context, c *share.Claim, r *request) error {
	err := s.link.run(ctx, r)
	if errors.Is(err, errAbandoned) && c.Cost > 0 {
		c := cloneClaim(c)
		go func() {
			<-r.done
			note, isBucket := r.reply.(string)
			if !isBucket {
				v, _ := readTake(r.reply)
				note = v.Ticket
			}
			s.refund(context.Background(), c, note)
		}()
	}
	return err
}

// refund undoes a grant that no caller has seen.
func (s *Store) refund(ctx context.Context, c *share.Claim, note string) {
	_ = s.settle(ctx, c, note, &share.Settlement{Unsent: true, Quota: c.Quota})
}

func cloneClaim(c *share.Claim) *share.Claim {
	clone := *c
	clone.Draws = slices.Clone(c.Draws)
	for i, d := range clone.Draws {
		clone.Draws[i].Rule = new(*d.Rule)
	}
	return &clone
}
