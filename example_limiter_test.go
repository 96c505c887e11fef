package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
)

func ExampleLimiter() {
	limiter, err := throttle.NewLimiter(
		throttle.WithLimits(quota.TokenBucket(10, time.Minute, 10).Named("user").Soft(0.8)),
		throttle.WithGlobalLimits(quota.SlidingLog(1000, time.Minute).Named("everyone")),
	)
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		if d := limiter.Allow("alice", 4); d.OK {
			fmt.Println("allowed; left:", d.Remaining, "near the limit:", d.Near)
		} else {
			fmt.Println("refused by", d.Limit, "for", d.RetryAfter.Round(6*time.Second))
		}
	}
	// Output:
	// allowed; left: 6 near the limit: false
	// allowed; left: 2 near the limit: true
	// refused by user for 12s
}

func ExampleLimiter_Wait() {
	limiter, err := throttle.NewLimiter(throttle.WithLimits(quota.SlidingLog(1, time.Hour).Named("reports")))
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	fmt.Println(limiter.Wait(ctx, "alice", 1))
	// The next turn is after the deadline, so this fails at once.
	if refusal, ok := errors.AsType[*throttle.Error](limiter.Wait(ctx, "alice", 1)); ok {
		fmt.Println(refusal.Limit, "has room in", time.Until(refusal.RetryAt).Round(time.Minute))
	}
	// Output:
	// <nil>
	// reports has room in 1h0m0s
}

func ExampleLimiter_Reserve() {
	limiter, err := throttle.NewLimiter(throttle.WithLimits(quota.Concurrency(2), quota.SlidingLog(100, time.Minute)))
	if err != nil {
		log.Fatal(err)
	}
	export := func(ctx context.Context, tenant string) error {
		r, err := limiter.Reserve(ctx, tenant, 1)
		if err != nil {
			return err
		}
		defer r.Cancel()
		if err := r.Wait(); err != nil {
			return err
		}
		fmt.Println("exporting for", tenant)
		return nil
	}
	if err := export(context.Background(), "acme"); err != nil {
		log.Fatal(err)
	}
	// Output: exporting for acme
}

func ExampleLimiter_SetKeyLimits() {
	limiter, err := throttle.NewLimiter(throttle.WithLimits(quota.SlidingLog(10, time.Hour)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Allow("acme", 4).Remaining)
	if err := limiter.SetKeyLimits("acme", quota.SlidingLog(1000, time.Hour)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Allow("acme", 0).Remaining)
	// Output:
	// 6
	// 996
}

func ExampleLimiter_Middleware() {
	limiter, err := throttle.NewLimiter(throttle.WithLimits(quota.SlidingLog(1, time.Hour).Named("hourly")))
	if err != nil {
		log.Fatal(err)
	}
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	guard := limiter.Middleware(func(r *http.Request) string { return r.Header.Get("X-API-Key") })
	handler := guard(api)

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 hello
	// 429 rate limit exceeded: hourly
}

func ExampleNewRateLimiter() {
	limiter := throttle.NewRateLimiter(rate.Every(time.Hour), 2) // was rate.NewLimiter

	fmt.Println(limiter.Allow(), limiter.Allow(), limiter.Allow())
	r := limiter.Reserve()
	fmt.Println(r.Delay().Round(time.Minute))
	r.Cancel()
	// Output:
	// true true false
	// 1h0m0s
}
