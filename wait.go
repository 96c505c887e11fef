package throttle

import (
	"context"
	"time"
)

// acquire blocks until an admitted claim is granted, by the store too if there
// is one. After an error the claim holds nothing.
func (c *claim) acquire(ctx context.Context) (err error) {
	w := wait{claim: c}
	ok := false
	defer func() {
		if !ok { // a hook may have panicked
			c.end(ctx, unsent)
		}
	}()
	for confirmed := false; err == nil && !confirmed; {
		if err = w.await(ctx); err == nil {
			confirmed, err = c.confirm(ctx)
		}
	}
	w.finish(ctx, err)
	ok = err == nil
	return err
}

// wait is one stay in the queue, as its goroutine sees it.
type wait struct {
	*claim
	began    int64 // 0 until it has had to wait
	left     int64 // when it left the queue; 0 while it is there
	promised int64 // the end that was announced
	seen     hold
	depth    int
	timer    *time.Timer
}

// await returns when the claim has left the queue.
func (w *wait) await(ctx context.Context) error {
	d := w.domain
	for {
		d.Lock()
		now := d.engine.clock.now()
		if w.state == waiting && now >= w.deadline && !w.byContext {
			w.lane.catchUp(now)
			if w.state == waiting {
				w.lane.evict(now, w.claim, ErrWaitTooLong, w.hold)
				d.serve(now)
			}
		}
		state, cause, notice, joined := w.state, w.cause, w.notice, w.joined
		w.seen, w.depth, w.left = w.hold, w.owner.depth(), 0
		w.notice, w.joined = hold{}, 0
		if state != waiting {
			w.left = w.queuedAt
		} else if w.wake == nil {
			w.wake = make(chan struct{}, 1)
		}
		d.Unlock()

		if w.began == 0 && joined != 0 {
			w.begin(ctx, now, joined)
		}
		switch {
		case ctx.Err() != nil:
			return w.contextError(ctx)
		case state == granted:
			return nil
		case state == cancelled:
			return context.Canceled
		case state != waiting:
			return w.refusal(cause, w.seen)
		case notice.holds():
			w.announce(ctx, now, notice)
		}

		var expired <-chan time.Time
		if w.deadline != never && !w.byContext {
			if w.timer == nil {
				w.timer = time.NewTimer(time.Duration(w.deadline - now))
			} else {
				w.timer.Reset(time.Duration(w.deadline - now))
			}
			expired = w.timer.C
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
		case <-expired:
		}
	}
}
