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
// go-redis can block far beyond a context's deadline, so callers as a rule do not
// enter it: they wait for a sender goroutine, which exists only while there is work.
type link struct {
	client  redis.UniversalClient
	timeout time.Duration
	dog     watchdog
	outage  atomic.Pointer[outage] // nil while the server is up

	// bounded is the client with our timeout on its sockets, if it can have that.
	// It is made at first use, so that it has all of the client's hooks.
	bounded func() *redis.Client

	mu      sync.Mutex
	queue   []*request
	senders int
	width   int           // how many requests may be under way; see pace
	fastest time.Duration // the shortest round trip of late
}

func (l *link) init(client redis.UniversalClient, timeout time.Duration) {
	l.client, l.timeout, l.dog.tick = client, timeout, timeout/timeoutTicks
	l.width, l.fastest = 1, timeout
	if single, ok := client.(*redis.Client); ok {
		// The watchdog must be first, or the client would try again.
		l.bounded = sync.OnceValue(func() *redis.Client { return single.WithTimeout(max(timeout, timeout+2*l.dog.tick)) })
	}
}

// run sends r and waits for it. If ctx ends first, r goes on, and r.done tells
// when it is over.
func (l *link) run(ctx context.Context, r *request) error {
	if ctx.Done() == nil && l.bounded != nil && l.becomeOnlySender() {
		// Handing a lone request to a goroutine would add half to its round trip.
		r.done = make(chan struct{})
		if l.deliver(l.bounded(), []*request{r}) {
			l.handOver()
		}
	} else {
		l.start(r)
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return errAbandoned
	}
}

func (l *link) becomeOnlySender() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.senders > 0 || l.down() != nil {
		return false
	}
	l.senders++
	return true
}

// handOver gives up a sender's place, to a goroutine if there is more to send.
func (l *link) handOver() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) > 0 {
		go l.send()
	} else {
		l.senders--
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
	if l.senders < min(l.width, maxSenders) && (len(l.queue)-1)%l.batchSize() == 0 {
		l.senders++
		go l.send()
	}
}

func (l *link) batchSize() int { return max(l.width/maxSenders, 1) }

// pace keeps the backlog here rather than at the server, where the time spent
// behind our own requests would pass for an outage, and limits would lapse.
func (l *link) pace(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.width == 1 || took < l.fastest {
		l.fastest = took // a lone request shows what the trip itself takes now
	}
	switch {
	case took > l.fastest+l.dog.tick:
		l.width = max(l.width/2, 1)
	case len(l.queue) > 0:
		l.width = min(l.width+(l.width+3)/4, maxSenders*maxBatch)
		if l.senders < min(l.width, maxSenders) && len(l.queue) > l.batchSize() {
			l.senders++
			go l.send()
		}
	}
}

// send empties the queue.
func (l *link) send() {
	for batch := l.next(); len(batch) > 0 && l.deliver(l.client, batch); {
		batch = l.next()
	}
}

// deliver ends each request with its reply or an error. It reports false if that
// took too long, in which case the sender has lost its place.
func (l *link) deliver(client redis.UniversalClient, batch []*request) bool {
	began := time.Now()
	cmds, inTime := l.exchange(client, batch, func() {
		l.fail(batch, fmt.Errorf("no reply within %v", l.timeout))
		l.handOver()
	})
	if !inTime {
		return false
	}
	l.pace(time.Since(began))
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
	return true
}

// next takes a batch off the queue. If there is none, the sender must stop.
func (l *link) next() []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.queue), l.batchSize())
	if l.senders > l.width {
		n = 0
	}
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
	l.queue, l.width = nil, 1
	l.mu.Unlock()
	for _, r := range failed {
		r.err = o.err
		close(r.done)
	}
}

// exchange runs a batch. When the timeout passes, late is called at once, and
// exchange reports false whenever the client lets it return.
func (l *link) exchange(client redis.UniversalClient, batch []*request, late func()) (cmds []*redis.Cmd, inTime bool) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	w := l.dog.start(func() {
		cancel()
		late()
	})
	cmds = eval(ctx, client, batch, false)

	// After a restart or a flush the server has to be given the scripts again.
	var unknown []*request
	for i, cmd := range cmds {
		if isNoScript(cmd) {
			unknown = append(unknown, batch[i])
		}
	}
	if len(unknown) > 0 {
		again := eval(ctx, client, unknown, true)
		for i, cmd := range cmds {
			if isNoScript(cmd) {
				cmds[i], again = again[0], again[1:]
			}
		}
	}
	return cmds, l.dog.stop(w)
}

func isNoScript(cmd *redis.Cmd) bool {
	return cmd.Err() != nil && redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT")
}

// eval makes one round trip. Errors are left in the commands.
func eval(ctx context.Context, client redis.UniversalClient, batch []*request, withSource bool) []*redis.Cmd {
	process := client.Process
	var pipe redis.Pipeliner
	if len(batch) > 1 {
		pipe = client.Pipeline()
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
