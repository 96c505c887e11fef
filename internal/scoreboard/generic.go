package scoreboard

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

func generic(dialect fakeserver.Dialect, limit fakeserver.Limit, calls, workers int) plan {
	return plan{
		persona:  fakeserver.Generic{Dialect: dialect, Limits: []fakeserver.Limit{limit}},
		upstream: fmt.Sprintf("%v, dialect %s", limit, dialect), calls: calls, workers: workers, request: getItem,
	}
}

func getItem(ctx context.Context, i int) *http.Request {
	url := "https://api.invalid/v1/items/" + strconv.Itoa(i+1)
	return newRequest(ctx, http.MethodGet, url, "", "Authorization", "Bearer scoreboard")
}

func xRateLimit(d dice) fakeserver.Dialect {
	return pick(d, fakeserver.XRateLimit, fakeserver.XRateLimitEpoch)
}

// headerWindows is enough that a first window with only an instant left in it, which only
// an all-knowing client can use up, does not decide the pace.
const headerWindows = 25

func headersWindow(d dice) plan {
	quota := d.between(40, 120)
	limit := fakeserver.FixedWindow(quota, d.seconds(5, 60))
	return generic(xRateLimit(d), limit, d.fill(quota, headerWindows), d.between(8, 40))
}

// headersLog has longer periods than a fixed window, because here the rounding of each reset
// to a whole second adds up.
func headersLog(d dice) plan {
	quota := d.between(40, 120)
	limit := fakeserver.SlidingLog(quota, d.seconds(30, 60))
	return generic(xRateLimit(d), limit, d.fill(quota, headerWindows), d.between(8, 40))
}

func headersIETF(d dice) plan {
	quota := d.between(40, 120)
	dialect := pick(d, fakeserver.IETF6, fakeserver.IETF7, fakeserver.IETF8, fakeserver.IETF12)
	limit := pick(d, fakeserver.FixedWindow(quota, d.seconds(5, 60)), fakeserver.AnchoredWindow(quota, d.seconds(30, 60)))
	return generic(dialect, limit, d.fill(quota, headerWindows), d.between(8, 40))
}

func headersCrowd(d dice) plan {
	quota := d.between(10, 30)
	limit := fakeserver.FixedWindow(quota, d.seconds(5, 60))
	return generic(xRateLimit(d), limit, d.fill(quota, headerWindows), d.between(2*quota, 100))
}

func headersBucket(d dice) plan {
	quota := d.scaled(60, 600)
	limit := fakeserver.TokenBucket(quota, time.Minute, quota)
	return generic(fakeserver.FullAgain, limit, d.between(minCalls, 3000), d.between(8, 64))
}

func fleet(d dice) plan {
	quota := d.between(150, 400)
	p := generic(xRateLimit(d), fakeserver.FixedWindow(quota, d.seconds(10, 60)), d.fill(quota, 12), d.between(2, 6))
	p.clients = 8
	return p
}

// Jobs without quota headers run at 3 to 100 calls a second, for at least 30 windows and
// 50 calls a worker.

func blindWorkers(d dice) int { return d.between(16, minCalls/50) }

func blindWindow(d dice, dialect fakeserver.Dialect) plan {
	length := pick(d, 1, 1, 2, 5, 10)
	quota := length * d.scaled(3, min(100, 150/length))
	limit := fakeserver.FixedWindow(quota, time.Duration(length)*time.Second)
	return generic(dialect, limit, d.fill(quota, 32), blindWorkers(d))
}

func retryAfterOnly(d dice) plan { return blindWindow(d, fakeserver.RetryAfterOnly) }

func silentWindow(d dice) plan { return blindWindow(d, fakeserver.Silent) }

func silentBucket(d dice) plan {
	rate := d.scaled(3, 100)
	limit := fakeserver.TokenBucket(rate, time.Second, rate*d.between(50, 200)/100)
	return generic(fakeserver.Silent, limit, d.fill(rate, 35), blindWorkers(d))
}

func silentDrop(d dice) plan {
	fifth := d.scaled(3, 20)
	rate := 5 * fifth
	high, low := fakeserver.TokenBucket(rate, time.Second, rate), fakeserver.TokenBucket(fifth, time.Second, fifth)
	p := generic(fakeserver.Silent, high, d.fill(rate, 45), blindWorkers(d))
	undisturbed := time.Duration(p.calls/rate) * time.Second
	drop := d.span(undisturbed/5, undisturbed/3)
	back := drop + d.span(undisturbed/3, undisturbed/2)
	p.options = []fakeserver.Option{fakeserver.WithChange(drop, low), fakeserver.WithChange(back, high)}
	p.upstream += fmt.Sprintf(", a fifth of that from %v to %v", drop, back)
	return p
}
