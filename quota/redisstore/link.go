package redisstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxSenders = 4  // round trips at a time; further requests queue and go together
	maxBatch   = 32 // requests in one round trip
)

// link carries requests to the server, and knows whether the server is down.
//
// go-redis can block far beyond a context's deadline, so callers never enter it:
// they wait for a sender goroutine, which exists only while there is work.
type link struct {
	client  redis.UniversalClient
	timeout time.Duration
	outage  atomic.Pointer[outage] // nil while the server is up

	mu      sync.Mutex
	queue   []*request
	senders int
}

// run sends r and waits for it. If ctx ends first, r goes on, and r.done tells
// when it is over.
func (l *link) run(ctx context.Context, r *request) error {
	l.start(r)
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return errAbandoned
	}
}

func (l *link) start(r *request) {
	r.done = make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.err = l.down(); r.err != nil {
		close(r.done)
		return
	}
	l.queue = append(l.queue, r)
	// One more sender helps only if the others will not take this request along.
	if l.senders < maxSenders && len(l.queue)%maxBatch == 1 {
		l.senders++
		go l.send()
	}
}

// send empties the queue.
func (l *link) send() {
	for batch := l.next(); len(batch) > 0; batch = l.next() {
		cmds, inTime := l.exchange(batch, func(err error) {
			l.fail(batch, err)
			go l.send() // takes the place of this sender, which may be stuck for long
		})
		if !inTime {
			return
		}
		var failed []*request
		var cause error
		for i, r := range batch {
			if reply, err := cmds[i].Result(); err != nil {
				failed, cause = append(failed, r), err
			} else {
				r.reply = reply
				close(r.done)
			}
		}
		if cause != nil {
			l.fail(failed, cause)
		}
	}
}

// next takes a batch off the queue. If there is none, the sender must stop.
func (l *link) next() []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.queue), maxBatch)
	batch := l.queue[:n:n]
	if l.queue = l.queue[n:]; len(l.queue) == 0 {
		l.queue = nil
	}
	if n == 0 {
		l.senders--
	}
	return batch
}

// fail starts an outage, and ends these requests and all that are queued.
func (l *link) fail(failed []*request, cause error) {
	o := newOutage(failed, cause)
	l.mu.Lock()
	l.outage.CompareAndSwap(nil, o)
	failed = slices.Concat(failed, l.queue)
	l.queue = nil
	l.mu.Unlock()
	for _, r := range failed {
		r.err = o.err
		close(r.done)
	}
}

// exchange runs a batch. When the timeout passes, late is called at once, and
// exchange reports false whenever the client lets it return.
func (l *link) exchange(batch []*request, late func(error)) (cmds []*redis.Cmd, inTime bool) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dog := watch(l.timeout/timeoutTicks, func() {
		cancel()
		late(fmt.Errorf("no reply within %v", l.timeout))
	})
	cmds = l.eval(ctx, batch, false)

	// After a restart or a flush the server has to be given the scripts again.
	var unknown []*request
	for i, cmd := range cmds {
		if isNoScript(cmd) {
			unknown = append(unknown, batch[i])
		}
	}
	if len(unknown) > 0 {
		again := l.eval(ctx, unknown, true)
		for i, cmd := range cmds {
			if isNoScript(cmd) {
				cmds[i], again = again[0], again[1:]
			}
		}
	}
	return cmds, dog.stop()
}

func isNoScript(cmd *redis.Cmd) bool {
	return cmd.Err() != nil && redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT")
}

// eval makes one round trip. Errors are left in the commands.
func (l *link) eval(ctx context.Context, batch []*request, withSource bool) []*redis.Cmd {
	process := l.client.Process
	var pipe redis.Pipeliner
	if len(batch) > 1 {
		pipe = l.client.Pipeline()
		process = pipe.Process
	}
	cmds := make([]*redis.Cmd, len(batch))
	for i, r := range batch {
		cmds[i] = command(ctx, r, withSource)
		if r.once {
			_ = process(ctx, noRetry{cmds[i]})
		} else {
			_ = process(ctx, cmds[i])
		}
	}
	if pipe != nil {
		_, err := pipe.Exec(ctx)
		for _, cmd := range cmds {
			if cmd.Err() == nil && cmd.Val() == nil {
				cmd.SetErr(err)
			}
		}
	}
	return cmds
}

func command(ctx context.Context, r *request, withSource bool) *redis.Cmd {
	args := make([]any, 0, 3+len(r.keys)+len(r.args))
	if withSource {
		args = append(args, "eval", r.script.source, len(r.keys))
	} else {
		args = append(args, "evalsha", r.script.hash, len(r.keys))
	}
	for _, key := range r.keys {
		args = append(args, key)
	}
	cmd := redis.NewCmd(ctx, append(args, r.args...)...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

type noRetry struct{ *redis.Cmd }

func (noRetry) NoRetry() bool { return true }
