// Package redisstore lets many processes keep to one quota, through Redis 6.2 or
// later, or Valkey: a single server or a cluster.
//
// Give a [Store] to throttle.WithStore. Limits, pauses and the quotas read from
// replies then hold for all processes that use the same server and prefix.
// Decisions are atomic scripts on the server's clock. Keys always expire, and
// hold hashes in place of scopes and credentials.
//
// docs/redis.md in the repository gives the guarantees and the stored format.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
)

// Store is quota kept on a server. It is safe for concurrent use, and may serve
// several transports and limiters. An idle Store has no goroutine or timer, and
// needs no closing. Make one with [New].
type Store struct {
	config
	invalid error
	sharded bool // a scope's keys and the global ones may be on different servers

	link   link
	keeper keeper
	memo   memo
}

var (
	_ quota.Store     = (*Store)(nil)
	_ share.Forgetter = (*Store)(nil)
)

// New returns a store that uses client, which stays the caller's to close. It
// does not contact the server, so a program can start while the server is down.
// A nil client or a bad option is reported by the constructor that is given the
// store.
func New(client redis.UniversalClient, opts ...Option) *Store {
	s := new(Store)
	s.config, s.invalid = newConfig(opts)
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		s.invalid = errors.New("the client is nil")
	}
	_, single := client.(*redis.Client)
	s.sharded = !single
	s.link.init(client, s.timeout)
	s.keeper.link, s.keeper.life = &s.link, s.holdLife
	s.memo.seed = maphash.MakeSeed()
	return s
}

// Validate names what is wrong with the arguments of [New], if anything is.
func (s *Store) Validate() error {
	switch {
	case s == nil || s.keeper.link == nil:
		return errors.New("redisstore: the Store did not come from New")
	case s.invalid != nil:
		return fmt.Errorf("redisstore: %w", s.invalid)
	}
	return nil
}

// Take is for package throttle. It charges all that a call draws on, or nothing.
func (s *Store) Take(ctx context.Context, c *share.Claim) share.Answer {
	a, err := s.take(ctx, c)
	switch {
	case errors.Is(err, errAbandoned):
		return share.Answer{Health: s.health(nil), Draw: -1, Cause: share.ByTurn, RetryAfter: time.Millisecond}
	case err == nil:
		// A reply that an outage overtook must not read as the server's return.
		if err = s.link.down(); err == nil {
			return a
		}
	}
	if !s.failClosed {
		return share.Answer{Health: s.health(err), OK: true, Ticket: a.Ticket, Draw: -1}
	}
	if a.OK {
		s.Settle(ctx, c, &share.Settlement{Ticket: a.Ticket, Unsent: true})
	}
	return share.Answer{Health: s.health(err), Draw: -1, RetryAfter: probeEvery}
}

// Settle is for package throttle. It ends a call that Take granted.
func (s *Store) Settle(ctx context.Context, c *share.Claim, end *share.Settlement) share.Health {
	if end.Unsent || end.Pause > 0 || len(end.Readings) > 0 {
		s.memo.revise(c, end)
	}
	var corrupt error
	if scoped, global, two := strings.Cut(end.Ticket, stepSeparator); two {
		first, second := splitClaim(c)
		corrupt = errors.Join(s.settle(ctx, &first.Claim, scoped, end), s.settle(ctx, &second.Claim, global, end))
	} else {
		corrupt = s.settle(ctx, c, end.Ticket, end)
	}
	h := s.health(nil)
	h.Corrupt = corrupt
	return h
}

// Forget is for package throttle. It drops a scope's pauses and reported quotas.
func (s *Store) Forget(ctx context.Context, scope share.Learned) error {
	if err := s.link.check(ctx); err != nil {
		return err
	}
	const most = 1000 // keys at once, well within Lua's stack
	keys := newKeyspace(s.prefix, scope.Scope)
	defer s.memo.dropRefusals()
	for quotas := range slices.Chunk(scope.Quotas, most) {
		r := &request{script: forgetScript, keys: []string{keys.pause()}}
		for _, quota := range quotas {
			r.keys = append(r.keys, keys.learned(quota))
		}
		if err := s.link.run(ctx, r); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	return nil
}

// settle ends the part of a claim that one script granted, and reports corruption.
// What it sends goes on even if ctx has ended.
func (s *Store) settle(ctx context.Context, c *share.Claim, note string, end *share.Settlement) error {
	t := parseTicket(note, len(c.Draws))
	if t.hold != "0" {
		s.keeper.drop(t.hold, end.KeepSlots)
	}
	r := s.settleRequest(c, &t, end)
	if r == nil || s.link.run(ctx, r) != nil {
		return nil
	}
	return readCorrupt(r.reply)
}

// health describes the store, given the error of the call at hand.
func (s *Store) health(err error) share.Health {
	if err == nil {
		err = s.link.down()
	}
	if err == nil || s.failClosed {
		return share.Health{Down: err}
	}
	return share.Health{Down: err, Replicas: s.replicas}
}
