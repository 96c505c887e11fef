package soak

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/quota/redisstore"
)

// A bubbleStore is a Redis that keeps a synctest bubble's time. A socket must not be used inside
// a bubble, so as a redis.Hook it hands each command to a goroutine outside.
type bubbleStore struct {
	addr string

	mu       sync.Mutex
	commands chan timedCommand
	done     chan error
}

type timedCommand struct {
	redis.Cmder
	at time.Time
}

// newBubbleStore must be called outside the bubble.
func newBubbleStore(t *testing.T) *bubbleStore {
	server := miniredis.RunT(t)
	server.ClockTTL(true)
	s := &bubbleStore{addr: server.Addr(), commands: make(chan timedCommand), done: make(chan error)}
	t.Cleanup(func() { close(s.commands) })
	go func() {
		client := redis.NewClient(&redis.Options{Addr: s.addr, ReadTimeout: time.Minute})
		defer func() { _ = client.Close() }()
		for c := range s.commands {
			server.SetTime(c.at)
			s.done <- client.Process(context.Background(), c.Cmder)
		}
	}()
	return s
}

// open must be called inside it.
func (s *bubbleStore) open(t *testing.T) *redisstore.Store {
	client := redis.NewClient(&redis.Options{Addr: s.addr})
	t.Cleanup(func() { _ = client.Close() })
	client.AddHook(s)
	return redisstore.New(client)
}

func (s *bubbleStore) process(_ context.Context, cmd redis.Cmder) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands <- timedCommand{cmd, time.Now()}
	return <-s.done
}

func (s *bubbleStore) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *bubbleStore) ProcessHook(redis.ProcessHook) redis.ProcessHook { return s.process }

func (s *bubbleStore) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) (err error) {
		for _, cmd := range cmds {
			err = errors.Join(err, s.process(ctx, cmd))
		}
		return err
	}
}
