package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

// switchable is a process in virtual time whose commands take the given time, or fail.
type switchable struct {
	process
	delay   atomic.Int64
	failing atomic.Bool
}

func (e *env) switchable(opts ...redisstore.Option) *switchable {
	s, server := new(switchable), e.server.(bubbled)
	client := server.mini.client()
	client.AddHook(hook{instead: func(cmd redis.Cmder) error {
		e.trips.Add(1)
		select {
		case <-time.After(time.Duration(s.delay.Load())):
		case <-e.Context().Done():
		}
		if s.failing.Load() {
			cmd.SetErr(errors.New("OOM command not allowed"))
			return cmd.Err()
		}
		return server.process(cmd)
	}})
	e.Cleanup(func() { _ = client.Close() })
	s.process = e.processOn(client, append(opts, redisstore.WithTimeout(200*time.Millisecond))...)
	return s
}

func TestHungServerCostsOneTimeout(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.switchable(redisstore.WithReplicas(4)), claim(quota.Concurrency(1000))
		p.settle(c, p.granted(c), share.Settlement{})
		p.delay.Store(int64(190 * time.Millisecond))
		p.settle(c, p.granted(c), share.Settlement{})

		p.delay.Store(int64(time.Hour))
		var spent time.Duration
		for range 100 {
			start := time.Now()
			a := p.Take(e.Context(), c)
			require.ErrorContains(e, a.Down, "no reply within 200ms")
			require.True(e, a.OK)
			require.Equal(e, 4, a.Replicas)
			require.Error(e, p.Settle(e.Context(), c, &share.Settlement{Ticket: a.Ticket, Pause: time.Hour}).Down)
			spent += time.Since(start)
			time.Sleep(50 * time.Millisecond)
		}
		assert.InDelta(e, 215, spent.Milliseconds(), 15)

		trips := e.trips.Load()
		p.delay.Store(0)
		time.Sleep(time.Minute)
		assert.Equal(e, trips, e.trips.Load(), "an idle store does nothing")
		assert.False(e, p.Busy())
		p.granted(c)
	})
}

// The client's own timeout is far longer than the test's patience.
func TestClientTimeoutsDoNotApply(t *testing.T) {
	m := newMini(t)
	client := redis.NewClient(&redis.Options{Addr: m.addr, ReadTimeout: time.Hour})
	defer func() { _ = client.Close() }()
	require.NoError(t, client.Ping(t.Context()).Err())
	require.NoError(t, m.hang())
	defer func() { _ = m.resume() }()

	for _, ctx := range []context.Context{context.Background(), t.Context()} {
		store := redisstore.New(client, redisstore.WithTimeout(20*time.Millisecond))
		down := make(chan error, 1)
		go func() { down <- store.Take(ctx, claim(quota.Concurrency(1))).Down }()
		select {
		case err := <-down:
			require.Error(t, err)
		case <-time.After(patience):
			t.Fatal("the call is stuck in the client")
		}
	}
}

func TestSlowServerDoesNotFlap(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.switchable(), claim(quota.FixedWindow(1000, time.Second))
		p.delay.Store(int64(300 * time.Millisecond))
		for range 100 {
			require.Error(e, p.Take(e.Context(), c).Down)
			time.Sleep(30 * time.Millisecond)
		}
	})
}

func TestFailClosed(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		p, c := e.switchable(redisstore.WithFailClosed()), claim(quota.FixedWindow(1, long))
		p.failing.Store(true)
		for range 5 {
			a := p.Take(e.Context(), c)
			require.ErrorContains(e, a.Down, "OOM")
			assert.False(e, a.OK)
			assert.Positive(e, a.RetryAfter)
			time.Sleep(a.RetryAfter)
		}
		p.failing.Store(false)
		p.granted(c)
	})
}

func TestForgottenScriptsAreSentAgain(t *testing.T) {
	breaking(t, func(e *env) {
		p, c := e.process(), claim(quota.Concurrency(100))
		for range 2 {
			require.NoError(e, e.flush())
			answers := make(chan share.Answer)
			for range 10 {
				go func() { answers <- p.Take(e.Context(), c) }()
			}
			for range 10 {
				a := <-answers
				assert.True(e, a.OK)
				assert.Equal(e, share.Health{}, a.Health)
			}
		}
	})
}

func TestValidate(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: newMini(t).addr})
	defer func() { _ = client.Close() }()
	require.NoError(t, redisstore.New(client).Validate())

	for _, tc := range []struct {
		store *redisstore.Store
		want  string
	}{
		{nil, "did not come from New"},
		{new(redisstore.Store), "did not come from New"},
		{redisstore.New(nil), "client is nil"},
		{redisstore.New((*redis.ClusterClient)(nil)), "client is nil"},
		{redisstore.New(client, nil), "option is nil"},
		{redisstore.New(client, redisstore.WithPrefix("")), "WithPrefix"},
		{redisstore.New(client, redisstore.WithPrefix(strings.Repeat("x", 257))), "WithPrefix"},
		{redisstore.New(client, redisstore.WithPrefix("{app}")), "brace"},
		{redisstore.New(client, redisstore.WithTimeout(0)), "WithTimeout"},
		{redisstore.New(client, redisstore.WithReplicas(0)), "WithReplicas"},
		{redisstore.New(client, redisstore.WithReplicas(2), redisstore.WithFailClosed()), "WithFailClosed"},
	} {
		assert.ErrorContains(t, tc.store.Validate(), tc.want)
	}
}
