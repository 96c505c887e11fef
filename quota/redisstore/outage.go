package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// probeEvery is the least time between two looks at a server that is down.
const probeEvery = 250 * time.Millisecond

// errAbandoned says that the caller left. It says nothing about the server.
var errAbandoned = errors.New("redisstore: the caller's context ended")

// outage is a spell in which the server cannot decide. It has no goroutine or
// timer: calls that arrive start the probes.
type outage struct {
	err    error
	probes []*request // one for each shard that may be the cause

	mu        sync.Mutex
	lastCall  time.Time
	lastProbe time.Time
}

func newOutage(failed []*request, cause error) *outage {
	now := time.Now()
	o := &outage{err: fmt.Errorf("redisstore: %w", cause), lastCall: now, lastProbe: now}
	keys := make([]string, len(failed))
	for i, r := range failed {
		keys[i] = probeKey(r.keys[0])
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		o.probes = append(o.probes, &request{script: probeScript, keys: []string{key}})
	}
	return o
}

// down returns why the server cannot decide, or nil.
func (l *link) down() error {
	if o := l.outage.Load(); o != nil {
		return o.err
	}
	return nil
}

// check is like down, but also starts a probe if one is due. Only a call that
// ends a quiet spell waits for it, and briefly: the server may have long been back.
func (l *link) check(ctx context.Context) error {
	o := l.outage.Load()
	if o == nil {
		return nil
	}
	now := time.Now()
	o.mu.Lock()
	due, quiet := now.Sub(o.lastProbe) >= probeEvery, now.Sub(o.lastCall) >= probeEvery
	o.lastCall = now
	if due {
		o.lastProbe = now
	}
	o.mu.Unlock()
	if !due {
		return o.err
	}

	done := make(chan struct{})
	go func() {
		defer close(done)
		cmds, inTime := l.exchange(l.client, o.probes, func() {})
		if inTime && !slices.ContainsFunc(cmds, func(cmd *redis.Cmd) bool { return cmd.Err() != nil }) {
			l.outage.CompareAndSwap(o, nil)
		}
	}()
	if quiet {
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(l.timeout / 10):
		}
	}
	return l.down()
}
