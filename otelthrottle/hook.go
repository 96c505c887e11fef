// Package otelthrottle turns the events of a transport or a limiter into
// OpenTelemetry metrics and span events.
//
//	throttle.wait.duration    histogram  each wait, in the queue or before a retry
//	throttle.outcomes         counter    attempts and decisions, by how they ended
//	throttle.queue.size       up-down    calls that wait now
//	throttle.quota.remaining  gauge      what the latest reply says is left of a quota
//	throttle.calls.saved      counter    calls that the cache revalidated or merged
//	throttle.store.events     counter    a store's outages, returns and corrupt values
//
// Each wait also adds the event throttle.wait to the span in the call's context.
//
// The number of series is bounded. A scope or key is never an attribute of a
// metric. Limits are named by servers, so a hook keeps the first 64 names of each
// provider that are at most 128 bytes of UTF-8. Any other is counted as "_OTHER",
// and has no gauge.
package otelthrottle

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/throttle/throttle"
)

const scopeName = "github.com/throttle/throttle/otelthrottle"

// Option configures [NewHook].
type Option func(*config)

type config struct {
	meters metric.MeterProvider
	attrs  []attribute.KeyValue
}

// WithMeterProvider says where metrics go. The default is the global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithAttributes adds attributes to every metric and span event, to tell apart
// several limiters, or several transports for one API.
func WithAttributes(attrs ...attribute.KeyValue) Option {
	return func(c *config) { c.attrs = append(c.attrs, attrs...) }
}

// NewHook returns a hook for [throttle.WithHook]. It is safe for concurrent use,
// and may serve any number of transports and limiters.
func NewHook(options ...Option) (func(context.Context, throttle.Event), error) {
	c := config{meters: otel.GetMeterProvider()}
	for _, option := range options {
		if option == nil {
			return nil, errors.New("otelthrottle: an option is nil")
		}
		option(&c)
	}
	if c.meters == nil {
		return nil, errors.New("otelthrottle: the meter provider is nil")
	}
	r := &recorder{labels: newLabeler(c.attrs)}
	if err := r.register(c.meters.Meter(scopeName)); err != nil {
		return nil, fmt.Errorf("otelthrottle: %w", err)
	}
	return r.record, nil
}

type recorder struct {
	labels *labeler

	waits     metric.Float64Histogram
	outcomes  metric.Int64Counter
	queued    metric.Int64UpDownCounter
	remaining metric.Int64Gauge
	saved     metric.Int64Counter
	store     metric.Int64Counter
}

func (r *recorder) register(meter metric.Meter) error {
	var errs [6]error
	r.waits, errs[0] = meter.Float64Histogram("throttle.wait.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of waits, in the queue or before a retry."),
		// Quotas last up to an hour, far beyond the usual buckets for requests.
		metric.WithExplicitBucketBoundaries(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600))
	r.outcomes, errs[1] = meter.Int64Counter("throttle.outcomes", metric.WithUnit("{outcome}"),
		metric.WithDescription("Number of attempts and decisions, by how they ended."))
	r.queued, errs[2] = meter.Int64UpDownCounter("throttle.queue.size", metric.WithUnit("{call}"),
		metric.WithDescription("Number of calls that are waiting."))
	r.remaining, errs[3] = meter.Int64Gauge("throttle.quota.remaining", metric.WithUnit("{unit}"),
		metric.WithDescription("What is left of a quota according to the latest reply, in the API's own unit."))
	r.store, errs[4] = meter.Int64Counter("throttle.store.events", metric.WithUnit("{event}"),
		metric.WithDescription("Number of times that the store went down, came back or held a corrupt value."))
	r.saved, errs[5] = meter.Int64Counter("throttle.calls.saved", metric.WithUnit("{call}"),
		metric.WithDescription("Number of calls that got a stored body after a 304, or the reply to an identical call."))
	return errors.Join(errs[:]...)
}

func (r *recorder) record(ctx context.Context, ev throttle.Event) {
	api := labels{provider: ev.Provider}
	switch ev.Kind {
	case throttle.EventQueued:
		r.queued.Add(ctx, 1, r.labels.series(api).add...)
	case throttle.EventWaited:
		r.queued.Add(ctx, -1, r.labels.series(api).add...)
		s := r.labels.series(labels{provider: ev.Provider, limit: ev.Limit, reason: ev.Reason, errorType: errorType(ev.Err)})
		r.waits.Record(ctx, ev.Wait.Seconds(), s.record...)
		addSpanEvent(ctx, ev, s)
	case throttle.EventAllowed, throttle.EventRefused, throttle.EventReplied, throttle.EventThrottled, throttle.EventFailed:
		s := r.labels.series(labels{provider: ev.Provider, limit: ev.Limit, outcome: ev.Kind, errorType: errorType(ev.Err)})
		r.outcomes.Add(ctx, 1, s.add...)
	case throttle.EventRevalidated, throttle.EventMerged:
		r.saved.Add(ctx, 1, r.labels.series(labels{provider: ev.Provider, outcome: ev.Kind}).add...)
	case throttle.EventQuota:
		// The figures of different quotas cannot share a gauge.
		if s := r.labels.series(labels{provider: ev.Provider, limit: ev.Limit}); !s.merged {
			r.remaining.Record(ctx, ev.Remaining, s.record...)
		}
	case throttle.EventStoreDown:
		r.store.Add(ctx, 1, r.labels.series(labels{store: "down"}).add...)
	case throttle.EventStoreUp:
		r.store.Add(ctx, 1, r.labels.series(labels{store: "up"}).add...)
	case throttle.EventStoreCorrupt:
		r.store.Add(ctx, 1, r.labels.series(labels{store: "corrupt"}).add...)
	}
}

// addSpanEvent marks the end of a wait. Unlike a metric, a span can afford the scope.
func addSpanEvent(ctx context.Context, ev throttle.Event, s *series) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	attrs := append(s.attrs.ToSlice(),
		attribute.Float64("throttle.wait.duration", ev.Wait.Seconds()),
		attribute.String("throttle.scope", ev.Scope))
	if ev.Attempt > 0 {
		attrs = append(attrs, attribute.Int("throttle.attempt", ev.Attempt))
	}
	span.AddEvent("throttle.wait", trace.WithAttributes(attrs...))
}
