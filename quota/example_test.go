package quota_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/throttle/throttle/quota"
)

func ExampleParseLimit() {
	for _, text := range []string{"5,000 / hour", "60 rpm burst 10", "0.5/s", "10/month"} {
		limit, err := quota.ParseLimit(text)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(limit)
	}
	// Output:
	// 5000/h
	// 60/m burst 10 per-call
	// 1/2s
	// invalid limit "10/month": "month" has no fixed length: write it in days, such as 30d
}

func ExampleLimit() {
	fmt.Println(quota.TokenBucket(10, time.Second, 20).KeepForHigh(0.25))
	fmt.Println(quota.FixedWindow(30, time.Minute).Named("search").PerCall())
	fmt.Println(quota.Concurrency(10).UntilClose())
	// Output:
	// 10/s burst 20 keep 25%
	// search: 30/m fixed per-call
	// 10 concurrent until-close
}

func ExampleLimit_Validate() {
	fmt.Println(quota.TokenBucket(10, time.Second, 0).Validate())
	// Output: invalid limit "10/s burst 0": burst 0 is not between 1 and 10^15
}

func ExampleLimit_Set() {
	limit := quota.SlidingLog(10, time.Second)
	flags := flag.NewFlagSet("crawl", flag.ExitOnError)
	flags.Var(&limit, "limit", "how fast to call")
	if err := flags.Parse([]string{"-limit", "1k/day"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limit)
	// Output: 1000/d
}

func ExampleLimit_UnmarshalText() {
	var config struct{ Limits []quota.Limit }
	if err := json.Unmarshal([]byte(`{"limits": ["100 per second", "8 concurrent"]}`), &config); err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Limits)
	// Output: [100/s 8 concurrent]
}

func ExampleReport_Parse() {
	header := http.Header{}
	header.Set("RateLimit", `"hourly";r=40;t=840`)
	header.Set("RateLimit-Policy", `"hourly";q=1000;w=3600`)

	var report quota.Report
	report.Parse(header, time.Now())
	for _, r := range report.Readings {
		fmt.Printf("%s: %d of %d left for %v\n", r.Name, r.Remaining, r.Limit, r.Reset)
	}
	// Output: hourly: 40 of 1000 left for 14m0s
}
