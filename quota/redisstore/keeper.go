package redisstore

import (
	"context"
	"slices"
	"sync"
	"time"
)

// hold is a call's entry in a set of calls in flight. It lapses unless renewed.
type hold struct {
	set        holdSet
	member     string
	untilClose bool
	ends       time.Time // unless zero, it is not renewed after this
}

// longestFlight is how long a call counts against a learned quota. One that is out
// for longer hangs, and later readings include it.
const longestFlight = 2 * time.Minute

type holdSet struct {
	key    string
	linger time.Duration // how long a lapsed hold still has to be charged
}

// keeper renews this process's holds. It has a timer only while there are any.
type keeper struct {
	link *link
	life time.Duration

	mu    sync.Mutex
	calls map[string][]hold // by ticket.hold
	timer *time.Timer
}

func (k *keeper) keep(id string, holds []hold) {
	if len(holds) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls == nil {
		k.calls = make(map[string][]hold)
	}
	k.calls[id] = holds
	if k.timer == nil {
		k.timer = time.AfterFunc(k.life/4, k.renew)
	}
}

// drop forgets a call's holds, or all but those that last until the body is closed.
func (k *keeper) drop(id string, keepSlots bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if rest := slices.DeleteFunc(k.calls[id], func(h hold) bool { return !keepSlots || !h.untilClose }); len(rest) > 0 {
		k.calls[id] = rest
		return
	}
	delete(k.calls, id)
	if len(k.calls) == 0 && k.timer != nil {
		k.timer.Stop()
		k.timer = nil
	}
}

func (k *keeper) renew() {
	k.mu.Lock()
	if k.timer != nil {
		k.timer.Reset(k.life / 4)
	}
	k.mu.Unlock()
	if k.link.check(context.Background()) != nil {
		return
	}
	// A hold is gone if the server lost it, but also if its call has just been
	// settled. So put back only those that are still held afterwards.
	gone := k.send(func(string, string) bool { return true }, false)
	if len(gone) > 0 {
		k.send(func(key, member string) bool { return gone[[2]string{key, member}] }, true)
	}
}

// send runs lua/renew.lua on the chosen holds, and returns the keys and members
// of those that are gone.
func (k *keeper) send(chosen func(key, member string) bool, restore bool) map[[2]string]bool {
	requests := make(map[holdSet]*request)
	k.mu.Lock()
	for _, holds := range k.calls {
		for _, h := range holds {
			if ended := !h.ends.IsZero() && time.Now().After(h.ends); ended || !chosen(h.set.key, h.member) {
				continue
			}
			if requests[h.set] == nil {
				args := []any{micros(k.life), micros(h.set.linger), restore}
				requests[h.set] = &request{script: renewScript, keys: []string{h.set.key}, args: args}
			}
			requests[h.set].add(h.member)
		}
	}
	k.mu.Unlock()

	for _, r := range requests {
		k.link.start(r)
	}
	gone := make(map[[2]string]bool)
	for set, r := range requests {
		<-r.done
		members, _ := r.reply.([]any)
		for _, member := range members {
			if member, ok := member.(string); ok {
				gone[[2]string{set.key, member}] = true
			}
		}
	}
	return gone
}
