package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	store := redisstore.New(rdb, redisstore.WithReplicas(10))
	transport, err := throttle.New(providers.GitHub(), throttle.WithStore(store))
	if err != nil {
		log.Fatal(err)
	}
	client := transport.Client()
	_ = client // all replicas' calls now share GitHub's quota
}

// Two limiters, as if in two processes, share three calls an hour.
func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})

	for process := range 2 {
		limiter, err := throttle.NewLimiter(
			throttle.WithLimits(quota.SlidingLog(3, time.Hour)),
			throttle.WithStore(redisstore.New(rdb, redisstore.WithTimeout(10*time.Second))))
		if err != nil {
			log.Print(err)
			return
		}
		for range 2 {
			fmt.Println(process, limiter.AllowContext(context.Background(), "customer-7", 1).OK)
		}
	}
	// Output:
	// 0 true
	// 0 true
	// 1 true
	// 1 false
}
