package otelthrottle_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/otelthrottle"
	"github.com/throttle/throttle/quota"
)

func ExampleNewHook() {
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	hook, err := otelthrottle.NewHook(
		otelthrottle.WithMeterProvider(meters),
		otelthrottle.WithAttributes(attribute.String("app.limiter", "logins")),
	)
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := throttle.NewLimiter(throttle.WithLimits(quota.SlidingLog(5, time.Minute)), throttle.WithHook(hook))
	if err != nil {
		log.Fatal(err)
	}

	limiter.Allow("ada", 1)
	limiter.Allow("bob", 1)

	var data metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &data); err != nil {
		log.Fatal(err)
	}
	outcomes := data.ScopeMetrics[0].Metrics[0]
	point := outcomes.Data.(metricdata.Sum[int64]).DataPoints[0]
	fmt.Println(outcomes.Name, point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value)
	// Output: throttle.outcomes app.limiter=logins,throttle.outcome=allowed 2
}
