package otelthrottle_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/otelthrottle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// probe is a hook whose metrics can be read back.
type probe struct {
	t      testing.TB
	hook   func(context.Context, throttle.Event)
	reader *sdkmetric.ManualReader
}

func newProbe(t testing.TB, options ...otelthrottle.Option) *probe {
	reader := sdkmetric.NewManualReader()
	hook, err := otelthrottle.NewHook(append(options, otelthrottle.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))...)
	require.NoError(t, err)
	return &probe{t, hook, reader}
}

// values are a metric's series by their attributes, less the prefix "throttle.". A histogram gives its sum.
type values map[string]float64

func (p *probe) read(name string) values {
	var data metricdata.ResourceMetrics
	require.NoError(p.t, p.reader.Collect(context.Background(), &data))
	got := values{}
	put := func(set attribute.Set, v float64) {
		got[strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "throttle.", "")] = v
	}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, point := range data.DataPoints {
					put(point.Attributes, float64(point.Value))
				}
			case metricdata.Gauge[int64]:
				for _, point := range data.DataPoints {
					put(point.Attributes, float64(point.Value))
				}
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					put(point.Attributes, point.Sum)
				}
			}
		}
	}
	return got
}

func (p *probe) client(provider providers.Provider, persona fakeserver.Persona, options ...fakeserver.Option) *http.Client {
	fake, err := fakeserver.New(persona, options...)
	require.NoError(p.t, err)
	transport, err := throttle.New(provider, throttle.WithBase(fake), throttle.WithHook(p.hook))
	require.NoError(p.t, err)
	return transport.Client()
}

func get(ctx context.Context, client *http.Client, token string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.invalid/user", nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestTransportWaitsForItsQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProbe(t)
		client := p.client(providers.GitHub(), fakeserver.GitHub{},
			fakeserver.WithLimits(fakeserver.AnchoredWindow(3, time.Minute).Named(fakeserver.GitHubCore)))
		const core = "limit.name=core,provider.name=github"

		for left := 2.0; left >= 0; left-- {
			require.NoError(t, get(t.Context(), client, "token"))
			assert.Equal(t, values{core: left}, p.read("throttle.quota.remaining"))
		}
		require.ErrorIs(t, get(throttle.ContextWithMaxWait(t.Context(), time.Second), client, "token"), throttle.ErrWaitTooLong)

		start, done := time.Now(), make(chan error)
		go func() { done <- get(t.Context(), client, "token") }()
		synctest.Wait()
		assert.Equal(t, values{"provider.name=github": 1}, p.read("throttle.queue.size"))
		require.NoError(t, <-done)

		assert.Equal(t, values{"provider.name=github": 0}, p.read("throttle.queue.size"))
		assert.Equal(t, values{core + ",wait.reason=quota": time.Since(start).Seconds()}, p.read("throttle.wait.duration"))
		assert.Equal(t, values{
			"outcome=replied,provider.name=github":                                          4,
			"error.type=wait_too_long,limit.name=core,outcome=refused,provider.name=github": 1,
		}, p.read("throttle.outcomes"))
	})
}

func TestEachAttemptHasAnOutcomeAndEachWaitASpanEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, spans := newProbe(t), tracetest.NewSpanRecorder()
		client := p.client(providers.Generic(), fakeserver.Generic{}, fakeserver.WithFaults(
			fakeserver.Fault{When: fakeserver.Nth(1), Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"5"}}},
			fakeserver.Fault{When: fakeserver.Nth(2), Status: http.StatusBadGateway}))

		ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "call")
		require.NoError(t, get(ctx, client, "secret"))
		span.End()

		assert.Equal(t, values{
			"limit.name=default,outcome=throttled,provider.name=generic": 1,
			"outcome=failed,provider.name=generic":                       1,
			"outcome=replied,provider.name=generic":                      1,
		}, p.read("throttle.outcomes"))

		ended := spans.Ended()[0]
		require.Len(t, ended.Events(), 2)
		began := ended.StartTime()
		for i, reason := range []string{"pause", "backoff"} {
			event := ended.Events()[i]
			assert.Equal(t, "throttle.wait", event.Name)
			assert.Subset(t, event.Attributes, []attribute.KeyValue{
				attribute.String("throttle.provider.name", "generic"),
				attribute.String("throttle.wait.reason", reason),
				attribute.Float64("throttle.wait.duration", event.Time.Sub(began).Seconds()),
				attribute.Int("throttle.attempt", 2),
			})
			attrs := attribute.NewSet(event.Attributes...)
			assert.Contains(t, attrs.Encoded(attribute.DefaultEncoder()), "throttle.scope=api.invalid")
			assert.NotContains(t, attrs.Encoded(attribute.DefaultEncoder()), "secret")
			began = event.Time
		}
	})
}

func TestLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProbe(t, otelthrottle.WithAttributes(attribute.String("app", "mail")))
		limiter, err := throttle.NewLimiter(throttle.WithHook(p.hook), throttle.WithMaxQueue(2),
			throttle.WithLimits(quota.TokenBucket(1, 4*time.Second, 1).Named("sends")))
		require.NoError(t, err)

		require.True(t, limiter.Allow("key", 1).OK)
		require.False(t, limiter.Allow("key", 1).OK)
		require.ErrorIs(t, limiter.Wait(t.Context(), "key", 2), throttle.ErrCostTooHigh)

		impatient, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		var waiters sync.WaitGroup
		waiters.Go(func() { assert.NoError(t, limiter.Wait(t.Context(), "key", 1)) })
		waiters.Go(func() { assert.ErrorIs(t, limiter.Wait(impatient, "key", 1), context.Canceled) })
		synctest.Wait()
		assert.Equal(t, values{"app=mail": 2}, p.read("throttle.queue.size"))
		require.ErrorIs(t, limiter.Wait(t.Context(), "key", 1), throttle.ErrQueueFull)
		waiters.Wait()

		assert.Equal(t, values{"app=mail": 0}, p.read("throttle.queue.size"))
		assert.Equal(t, values{
			"app=mail,limit.name=sends,wait.reason=limit":                     4,
			"app=mail,error.type=canceled,limit.name=sends,wait.reason=limit": 1,
		}, p.read("throttle.wait.duration"))
		assert.Equal(t, values{
			"app=mail,outcome=allowed":                                           2,
			"app=mail,limit.name=sends,outcome=refused":                          1,
			"app=mail,error.type=cost_too_high,limit.name=sends,outcome=refused": 1,
			"app=mail,error.type=queue_full,limit.name=sends,outcome=refused":    1,
		}, p.read("throttle.outcomes"))
	})
}

func TestScopesShareTheirSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProbe(t)
		client := p.client(providers.GitHub(), fakeserver.GitHub{})
		for i := range 200 {
			require.NoError(t, get(t.Context(), client, fmt.Sprint("token", i)))
		}
		assert.Equal(t, values{"outcome=replied,provider.name=github": 200}, p.read("throttle.outcomes"))
		assert.Equal(t, values{"limit.name=core,provider.name=github": 4999}, p.read("throttle.quota.remaining"))
	})
}

func TestNamesOfLimitsAreCappedForEachProvider(t *testing.T) {
	p := newProbe(t)
	report := func(provider, name string) {
		p.hook(t.Context(), throttle.Event{Kind: throttle.EventThrottled, Provider: provider, Limit: name})
		p.hook(t.Context(), throttle.Event{Kind: throttle.EventQuota, Provider: provider, Limit: name, Remaining: 7})
	}
	report("wild", "first")
	var reporters sync.WaitGroup
	for i := range 4 {
		reporters.Go(func() {
			for j := range 250 {
				report("wild", fmt.Sprint(i, "-", j))
			}
		})
	}
	reporters.Wait()
	report("wild", "first")
	for _, name := range []string{"core", strings.Repeat("x", 129), "\xff"} {
		report("tame", name)
	}

	outcomes := p.read("throttle.outcomes")
	assert.Len(t, outcomes, (64+1)+(1+1))
	assert.Subset(t, outcomes, values{
		"limit.name=first,outcome=throttled,provider.name=wild":  2,
		"limit.name=_OTHER,outcome=throttled,provider.name=wild": 1000 - 63,
		"limit.name=core,outcome=throttled,provider.name=tame":   1,
		"limit.name=_OTHER,outcome=throttled,provider.name=tame": 2,
	})
	assert.Len(t, p.read("throttle.quota.remaining"), 64+1)
}

func TestErrorsAreClassedAndNeverQuoted(t *testing.T) {
	p := newProbe(t)
	for _, err := range []error{throttle.ErrStoreDown, context.DeadlineExceeded, errors.New("one text"), errors.New("another")} {
		p.hook(t.Context(), throttle.Event{Kind: throttle.EventRefused, Err: err})
	}
	assert.Equal(t, values{
		"error.type=store_down,outcome=refused": 1,
		"error.type=timeout,outcome=refused":    1,
		"error.type=_OTHER,outcome=refused":     2,
	}, p.read("throttle.outcomes"))
}

func TestCallsThatTheCacheSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProbe(t)
		fake, err := fakeserver.New(fakeserver.GitHub{})
		require.NoError(t, err)
		transport, err := throttle.New(providers.GitHub(), throttle.WithBase(fake), throttle.WithHook(p.hook), throttle.WithCache(etag.Memory(1<<20)))
		require.NoError(t, err)
		require.NoError(t, get(t.Context(), transport.Client(), "token"))

		transport.Pause()
		for range 3 {
			go func() { assert.NoError(t, get(t.Context(), transport.Client(), "token")) }()
		}
		synctest.Wait()
		transport.Resume()
		synctest.Wait()
		assert.Equal(t, values{"outcome=revalidated,provider.name=github": 1, "outcome=merged,provider.name=github": 2}, p.read("throttle.calls.saved"))
	})
}

func TestStoreEvents(t *testing.T) {
	p := newProbe(t)
	for _, kind := range []throttle.EventKind{
		throttle.EventStoreDown, throttle.EventStoreUp, throttle.EventStoreDown, throttle.EventStoreCorrupt, "a later kind",
	} {
		p.hook(t.Context(), throttle.Event{Kind: kind})
	}
	assert.Equal(t, values{"store.event=down": 2, "store.event=up": 1, "store.event=corrupt": 1}, p.read("throttle.store.events"))
	assert.Empty(t, p.read("throttle.outcomes"))
}

type brokenProvider struct{ noop.MeterProvider }

func (brokenProvider) Meter(string, ...metric.MeterOption) metric.Meter { return brokenMeter{} }

type brokenMeter struct{ noop.Meter }

func (brokenMeter) Int64Gauge(string, ...metric.Int64GaugeOption) (metric.Int64Gauge, error) {
	return nil, errors.New("no gauges")
}

func TestNewHook(t *testing.T) {
	for want, option := range map[string]otelthrottle.Option{
		"otelthrottle: an option is nil":          nil,
		"otelthrottle: the meter provider is nil": otelthrottle.WithMeterProvider(nil),
		"otelthrottle: no gauges":                 otelthrottle.WithMeterProvider(brokenProvider{}),
	} {
		_, err := otelthrottle.NewHook(option)
		require.EqualError(t, err, want)
	}

	hook, err := otelthrottle.NewHook()
	require.NoError(t, err)
	assert.NotPanics(t, func() { hook(t.Context(), throttle.Event{Kind: throttle.EventWaited}) }, "without an SDK")
}

func BenchmarkHook(b *testing.B) {
	hook, ctx := newProbe(b).hook, b.Context()
	b.ReportAllocs()
	for b.Loop() {
		hook(ctx, throttle.Event{Kind: throttle.EventReplied, Provider: "github"})
	}
}
