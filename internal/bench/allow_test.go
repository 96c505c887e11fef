package bench

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

// The contenders' names.
const (
	ours      = "throttle"
	shim      = "shim"
	xRate     = "x-time-rate"
	failsafe  = "failsafe-go"
	rateMap   = "map-of-limiters"
	goLimiter = "go-limiter"
	clockRead = "time.Since"
)

const month = 30 * 24 * time.Hour

func BenchmarkOneKey(b *testing.B)      { benchmark(b, allowContests(oneKey)) }
func BenchmarkMillionKeys(b *testing.B) { benchmark(b, allowContests(manyKeys(1_000_000))) }

// An allowCase says which answer Allow gives, and to how many callers at once.
type allowCase struct {
	allowed    bool
	goroutines int
}

func allowContests(contenders func(allowCase) []contender) []contest {
	all := runtime.GOMAXPROCS(0)
	return []contest{
		{"allowed", contenders(allowCase{true, 1})},
		{"allowed,parallel", contenders(allowCase{true, all})},
		{"refused", contenders(allowCase{false, 1})},
		{"refused,parallel", contenders(allowCase{false, all})},
	}
}

func oneKey(c allowCase) []contender {
	n, per := 1, month
	if c.allowed {
		n, per = 1_000_000_000, time.Second
	}
	enter := func(name string, open func(testing.TB) func(int) bool) contender {
		return contender{name, func(tb testing.TB) loop {
			op := open(tb)
			op(0) // spends the only token, if there is just one
			return repeat(tb, c.goroutines, op)
		}}
	}
	return []contender{
		enter(ours, func(tb testing.TB) func(int) bool {
			l := newLimiter(tb, n, per)
			return func(int) bool { return l.Allow("user-1234567", 1).OK == c.allowed }
		}),
		enter(shim, func(testing.TB) func(int) bool {
			l := throttle.NewRateLimiter(perSecond(n, per), n)
			return func(int) bool { return l.Allow() == c.allowed }
		}),
		enter(xRate, func(testing.TB) func(int) bool {
			l := rate.NewLimiter(perSecond(n, per), n)
			return func(int) bool { return l.Allow() == c.allowed }
		}),
		enter(failsafe, func(testing.TB) func(int) bool {
			l := ratelimiter.NewBursty[any](uint(n), per)
			return func(int) bool { return l.TryAcquirePermit() == c.allowed }
		}),
		enter(clockRead, func(testing.TB) func(int) bool {
			start := time.Now()
			return func(int) bool { return time.Since(start) >= 0 }
		}),
	}
}

func manyKeys(count int) func(allowCase) []contender {
	return func(c allowCase) (contenders []contender) {
		n := 1
		if c.allowed {
			n = 1000 // a month's worth, so that no key recovers and is forgotten
		}
		for _, lib := range keyedLibraries {
			contenders = append(contenders, contender{lib.name, func(tb testing.TB) loop {
				allow, keys := lib.open(tb, n, month), make([]string, count)
				for i := range keys {
					keys[i] = keyName(i)
				}
				// As in a server, keys come in another order and in other memory than they first did.
				const prime = 7919
				for i := range keys {
					allow(strings.Clone(keys[i*prime%count]))
				}
				return repeat(tb, c.goroutines, func(i int) bool { return allow(keys[i%count]) == c.allowed })
			}})
		}
		return contenders
	}
}

// keyName returns a key of 13 bytes.
func keyName(i int) string { return "user-" + strconv.Itoa(10_000_000+i) }

// keyedLibraries each allow n calls in a period for every key.
var keyedLibraries = []struct {
	name string
	open func(tb testing.TB, n int, per time.Duration) (allow func(key string) bool)
}{
	{ours, func(tb testing.TB, n int, per time.Duration) func(string) bool {
		l := newLimiter(tb, n, per)
		return func(key string) bool { return l.Allow(key, 1).OK }
	}},
	{rateMap, func(_ testing.TB, n int, per time.Duration) func(string) bool {
		var mu sync.Mutex
		limiters := map[string]*rate.Limiter{}
		return func(key string) bool {
			mu.Lock()
			l := limiters[key]
			if l == nil {
				l = rate.NewLimiter(perSecond(n, per), n)
				limiters[key] = l
			}
			mu.Unlock()
			return l.Allow()
		}
	}},
	{goLimiter, func(tb testing.TB, n int, per time.Duration) func(string) bool {
		// Its purge would not come for hours, and that goroutine would keep the store alive.
		store, err := memorystore.New(&memorystore.Config{Tokens: uint64(n), Interval: per, DisablePurge: true})
		require.NoError(tb, err)
		return func(key string) bool {
			_, _, _, ok, _ := store.Take(context.Background(), key)
			return ok
		}
	}},
}

func newLimiter(tb testing.TB, n int, per time.Duration, more ...throttle.LimiterOption) *throttle.Limiter {
	l, err := throttle.NewLimiter(append(more, throttle.WithLimits(quota.TokenBucket(n, per, n)))...)
	require.NoError(tb, err)
	return l
}

func perSecond(n int, per time.Duration) rate.Limit { return rate.Limit(float64(n) / per.Seconds()) }
