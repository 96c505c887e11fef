package proxy

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/otelthrottle"
)

// metrics are those of package otelthrottle for each upstream, and the proxy's own.
type metrics struct {
	registry *prometheus.Registry
	meters   *sdkmetric.MeterProvider
	refusals *prometheus.CounterVec
}

func newMetrics(p *Proxy) (*metrics, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	own := promauto.With(registry)
	own.NewGaugeFunc(prometheus.GaugeOpts{Name: "throttle_proxy_calls", Help: "Calls that wait or are in flight."},
		func() float64 { return float64(p.calls.Load()) })
	own.NewGaugeFunc(prometheus.GaugeOpts{Name: "throttle_proxy_buffered_bytes", Help: "Request bodies held in memory."},
		func() float64 { return float64(p.buffered.Load()) })
	return &metrics{
		registry: registry,
		meters:   sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter), sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter)),
		refusals: own.NewCounterVec(prometheus.CounterOpts{
			Name: "throttle_proxy_errors_total", Help: "Replies that the proxy gave in place of an upstream's, by their Throttle-Error.",
		}, []string{"code"}),
	}, nil
}

func (m *metrics) hook(upstream string) (func(context.Context, throttle.Event), error) {
	return otelthrottle.NewHook(otelthrottle.WithMeterProvider(m.meters), otelthrottle.WithAttributes(attribute.String("upstream", upstream)))
}
