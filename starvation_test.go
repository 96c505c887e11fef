package throttle_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// twoLimits is an API in which /a and /b draw on a limit each, and /a/b on both.
func twoLimits(a, b quota.Limit) providers.Provider {
	return &providers.API{
		Name: "two", NoQuotaHeaders: true, Limits: []quota.Limit{a.Named("a"), b.Named("b")},
		Route: func(r *http.Request) (route providers.Route) {
			for name := range strings.SplitSeq(r.URL.Path[1:], "/") {
				route.Limits = append(route.Limits, providers.Draw{Name: name})
			}
			return route
		},
	}
}

// keepBusy calls the path from three workers until ctx ends, and counts the replies.
func (s *stubAPI) keepBusy(ctx context.Context, path string) *atomic.Int64 {
	replies := new(atomic.Int64)
	var workers sync.WaitGroup
	s.t.Cleanup(workers.Wait)
	for range 3 {
		workers.Go(func() {
			for s.get(ctx, path).err == nil {
				replies.Add(1)
			}
		})
	}
	return replies
}

func TestACallThatNeedsTwoLimitsDoesNotStarve(t *testing.T) {
	const latency = 700 * time.Millisecond
	limits := []quota.Limit{
		quota.TokenBucket(1, time.Second, 1), quota.TokenBucket(1, time.Second, 3), quota.SlidingLog(1, time.Second),
		quota.SlidingLog(1, time.Second).UntilReply(), quota.FixedWindow(1, 1100*time.Millisecond), quota.Concurrency(1),
	}
	for i, a := range limits {
		for _, b := range limits[i:] {
			for _, p := range []throttle.Priority{throttle.PriorityLow, throttle.PriorityHigh} {
				runInBubble(t, fmt.Sprint(a, " and ", b, " at ", p), func(t *testing.T) {
					s := newStub(t, twoLimits(a, b), stubOK)
					s.latency = latency
					ctx, stop := context.WithCancel(atPriority(t, throttle.PriorityLow))
					s.keepBusy(ctx, "/a")
					time.Sleep(400 * time.Millisecond)
					s.keepBusy(ctx, "/b")
					time.Sleep(10*time.Second + 200*time.Millisecond)

					result := s.get(throttle.ContextWithPriority(withinTime(t, 6*time.Second), p), "/a/b")
					stop()
					assert.NoError(t, result.err)
				})
			}
		}
	}
}

func TestCallsThatNeedTwoLimitsLeaveNoQuotaUnused(t *testing.T) {
	for _, limit := range []quota.Limit{quota.TokenBucket(1, time.Second, 1), quota.SlidingLog(5, 5*time.Second)} {
		runInBubble(t, limit.String(), func(t *testing.T) {
			s := newStub(t, twoLimits(limit, limit), stubOK)
			ctx, stop := context.WithCancel(t.Context())
			onlyA := s.keepBusy(ctx, "/a")
			time.Sleep(400 * time.Millisecond)
			onlyB, both := s.keepBusy(ctx, "/b"), s.keepBusy(ctx, "/a/b")
			time.Sleep(300 * time.Second)
			stop()
			time.Sleep(time.Second)

			assert.InDelta(t, 300, onlyA.Load()+both.Load(), 6)
			assert.InDelta(t, 300, onlyB.Load()+both.Load(), 6)
			assert.InDelta(t, 150, both.Load(), 35, "lanes take turns")
		})
	}
}
