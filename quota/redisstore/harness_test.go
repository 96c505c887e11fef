package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

// patience bounds waits for what must happen, however busy the machine is.
const patience = 30 * time.Second

// server is something to store quota in, and to break.
type server interface {
	client() redis.UniversalClient
	kill()
	restart() error // with no keys and no scripts
	hang() error
	resume() error
	flush() error // keys and scripts
}

// env is one test's view of a server.
type env struct {
	*testing.T
	server
	prefix string
	// exact says that time is virtual, so that the test may assert how long things
	// take. On a real clock it may only assert what a busy machine cannot change.
	exact bool
	skew  atomic.Int64 // of the server's clock, in virtual time
	trips atomic.Int64 // scripts that were run
}

func newEnv(t *testing.T, s server) *env {
	return &env{T: t, server: s, prefix: fmt.Sprintf("test%d:", rand.Uint32())}
}

// everywhere runs the test on miniredis in virtual time, and on the real servers.
func everywhere(t *testing.T, test func(*env)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) { virtually(t, test) })
	onRealServers(t, test)
}

// breaking runs a test that may break the server, over sockets on a real clock.
func breaking(t *testing.T, test func(*env)) {
	t.Run("miniredis", func(t *testing.T) { test(newEnv(t, newMini(t))) })
	onRealServers(t, test)
}

func onRealServers(t *testing.T, test func(*env)) {
	if realSingle != nil {
		t.Run("single", func(t *testing.T) { test(newEnv(t, realSingle)) })
		t.Run("cluster", func(t *testing.T) { test(newEnv(t, realCluster)) })
	}
}

// virtually runs the test in a synctest bubble. Sockets stay outside it: each
// command is handed out, and runs with the server's clock set to the bubble's.
func virtually(t *testing.T, test func(*env)) {
	m := newMini(t)
	m.ClockTTL(true)
	jobs, done := make(chan func()), make(chan struct{})
	defer close(jobs)
	go func() {
		for job := range jobs {
			job()
			done <- struct{}{}
		}
	}()
	outside := m.client()
	defer func() { _ = outside.Close() }()

	synctest.Test(t, func(t *testing.T) {
		e := newEnv(t, nil)
		var mu sync.Mutex
		e.exact, e.server = true, bubbled{m, func(cmd redis.Cmder) error {
			mu.Lock()
			defer mu.Unlock()
			now := time.Now().Add(time.Duration(e.skew.Load()))
			jobs <- func() {
				m.SetTime(now)
				_ = outside.Process(context.Background(), cmd)
			}
			<-done
			return cmd.Err()
		}}
		test(e)
	})
}

type bubbled struct {
	*mini
	process func(redis.Cmder) error
}

func (b bubbled) client() redis.UniversalClient {
	c := b.mini.client()
	c.AddHook(hook{instead: b.process})
	return c
}

// hook sees each command of a client, or runs it in the client's place.
type hook struct {
	before  func(redis.Cmder)
	instead func(redis.Cmder) error
}

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if h.instead != nil {
			return h.instead(cmd)
		}
		h.before(cmd)
		return next(ctx, cmd)
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) (err error) {
		for _, cmd := range cmds {
			if h.instead != nil {
				err = errors.Join(err, h.instead(cmd))
			} else {
				h.before(cmd)
			}
		}
		if h.instead != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

type mini struct {
	*miniredis.Miniredis
	addr string
}

func newMini(t *testing.T) *mini {
	port, err := freePort()
	require.NoError(t, err)
	m := &mini{miniredis.NewMiniRedis(), address(port)}
	require.NoError(t, m.StartAddr(m.addr))
	t.Cleanup(m.Close)
	return m
}

func (m *mini) client() redis.UniversalClient {
	return redis.NewClient(&redis.Options{Addr: m.addr, ReadTimeout: patience})
}

func (m *mini) kill()          { m.Close() }
func (m *mini) restart() error { return errors.Join(m.StartAddr(m.addr), m.flush()) }
func (m *mini) hang() error    { m.Lock(); return nil }
func (m *mini) resume() error  { m.Unlock(); return nil }

func (m *mini) flush() error {
	c := m.client()
	m.FlushAll()
	return errors.Join(c.ScriptFlush(context.Background()).Err(), c.Close())
}

// connect returns a client whose commands first pass through before.
func (e *env) connect(before func(redis.Cmder)) redis.UniversalClient {
	var c redis.UniversalClient
	if b, ok := e.server.(bubbled); ok {
		c = b.mini.client()
		c.AddHook(hook{instead: func(cmd redis.Cmder) error { before(cmd); return b.process(cmd) }})
	} else {
		c = e.client()
		c.AddHook(hook{before: before})
	}
	e.Cleanup(func() { _ = c.Close() })
	return c
}

func (e *env) admin() redis.UniversalClient { return e.connect(func(redis.Cmder) {}) }

// process is one member of a fleet.
type process struct {
	*redisstore.Store
	e *env
}

func (e *env) process(opts ...redisstore.Option) process {
	return e.processOn(e.connect(func(cmd redis.Cmder) {
		if cmd.Name() == "evalsha" {
			e.trips.Add(1)
		}
	}), opts...)
}

func (e *env) processOn(c redis.UniversalClient, opts ...redisstore.Option) process {
	opts = append([]redisstore.Option{redisstore.WithPrefix(e.prefix), redisstore.WithTimeout(patience)}, opts...)
	s := redisstore.New(c, opts...)
	require.NoError(e, s.Validate())
	e.Cleanup(s.Crash)
	return process{s, e}
}

// keys returns the test's keys on all nodes.
func (e *env) keys() (keys []string) {
	c := e.admin()
	cluster, ok := c.(*redis.ClusterClient)
	if !ok {
		return c.Keys(e.Context(), e.prefix+"*").Val()
	}
	var mu sync.Mutex
	require.NoError(e, cluster.ForEachMaster(e.Context(), func(ctx context.Context, node *redis.Client) error {
		found, err := node.Keys(ctx, e.prefix+"*").Result()
		mu.Lock()
		defer mu.Unlock()
		keys = append(keys, found...)
		return err
	}))
	return keys
}

func (e *env) eventually(what string, ok func() bool) {
	e.Helper()
	for start := time.Now(); !ok(); time.Sleep(10 * time.Millisecond) {
		require.Less(e, time.Since(start), patience, what)
	}
}

// claim is for one call of cost 1 on the limits.
func claim(limits ...quota.Limit) *share.Claim {
	c := &share.Claim{Scope: "scope", Cost: 1}
	for i, l := range limits {
		c.Draws = append(c.Draws, share.Draw{Rule: new(meter.Sealed(l).Rule()), Ordinal: i})
	}
	return c
}

// learning is for one call of a transport.
func learning(limits ...quota.Limit) *share.Claim {
	return with(claim(limits...), func(c *share.Claim) { c.Learns, c.Quota = true, "core" })
}

func with(c *share.Claim, change func(*share.Claim)) *share.Claim {
	changed := *c
	change(&changed)
	return &changed
}

func costing(c *share.Claim, n int64) *share.Claim {
	return with(c, func(c *share.Claim) { c.Cost = n })
}

func waiting(c *share.Claim) *share.Claim { return with(c, func(c *share.Claim) { c.Waits = true }) }

func (p process) take(c *share.Claim) share.Answer {
	p.e.Helper()
	a := p.Take(p.e.Context(), c)
	require.Equal(p.e, share.Health{}, a.Health)
	return a
}

func (p process) granted(c *share.Claim) share.Answer {
	p.e.Helper()
	a := p.take(c)
	require.True(p.e, a.OK, "refused: %+v", a)
	return a
}

func (p process) refused(c *share.Claim, cause share.Cause) share.Answer {
	p.e.Helper()
	a := p.take(c)
	require.False(p.e, a.OK, "granted: %+v", a)
	require.Equal(p.e, cause, a.Cause, "%+v", a)
	require.Positive(p.e, a.RetryAfter)
	return a
}

// await asks as a waiter does, until it is granted or ctx ends.
func (p process) await(ctx context.Context, c *share.Claim) share.Answer {
	for {
		a := p.Take(ctx, waiting(c))
		if a.OK {
			return a
		}
		select {
		case <-time.After(a.RetryAfter):
		case <-ctx.Done():
			return a
		}
	}
}

// drain takes until it is refused, and returns the grants.
func (p process) drain(c *share.Claim) (grants []share.Answer) {
	p.e.Helper()
	for a := p.take(c); a.OK; a = p.take(c) {
		grants = append(grants, a)
		require.Less(p.e, len(grants), 5000, "no limit holds")
	}
	return grants
}

func (p process) settle(c *share.Claim, a share.Answer, s share.Settlement) {
	p.e.Helper()
	s.Ticket = a.Ticket
	if s.Quota == "" {
		s.Quota = c.Quota
	}
	require.Equal(p.e, share.Health{}, p.Settle(p.e.Context(), c, &s))
}

// reads is a reply that leaves so many of 100 calls.
func reads(remaining int64, reset time.Duration) share.Settlement {
	return share.Settlement{Readings: []share.Reading{{Limit: 100, Remaining: remaining, Reset: reset}}}
}

// about asserts a wait: to the millisecond in virtual time, and else only that
// it is no longer.
func (e *env) about(want, got time.Duration) {
	e.Helper()
	require.LessOrEqual(e, got, want+time.Millisecond)
	if e.exact {
		require.GreaterOrEqual(e, got, want-time.Millisecond)
	} else {
		require.Greater(e, got, want-patience)
	}
}
