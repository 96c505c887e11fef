// Command prometheus serves a transport's metrics to Prometheus, on loopback.
//
// Until it is interrupted it keeps a fake GitHub busy, so that there is something
// to see. In examples/sdk:
//
//	go run ./prometheus
//	curl -s 127.0.0.1:9464/metrics | grep ^throttle
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/otelthrottle"
	"github.com/throttle/throttle/providers"
)

const (
	workers = 10

	// The fake's primary limit.
	quotaSize, window = 30, 5 * time.Second
)

func main() {
	port := flag.Int("port", 9464, "`port` to listen on, at 127.0.0.1")
	flag.Parse()
	if err := run(*port); err != nil {
		fmt.Fprintln(os.Stderr, "prometheus:", err)
		os.Exit(1)
	}
}

func run(port int) error {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return err
	}
	fmt.Printf("Serving http://%s/metrics until interrupted.\n", listener.Addr())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return serve(ctx, listener)
}

// instrumented returns a transport, and the handler that Prometheus scrapes.
func instrumented(base http.RoundTripper) (*throttle.Transport, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return nil, nil, err
	}
	hook, err := otelthrottle.NewHook(otelthrottle.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))))
	if err != nil {
		return nil, nil, err
	}
	transport, err := throttle.New(providers.GitHub(), throttle.WithBase(base), throttle.WithHook(hook))
	return transport, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), err
}

// serve calls the fake and serves the metrics, until the context ends or either fails.
func serve(parent context.Context, listener net.Listener) error {
	fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithLatency(20*time.Millisecond),
		fakeserver.WithLimits(fakeserver.AnchoredWindow(quotaSize, window).Named(fakeserver.GitHubCore)))
	if err != nil {
		return err
	}
	transport, metrics, err := instrumented(fake)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	var wg sync.WaitGroup
	wg.Go(func() { fail(server.Serve(listener)) })
	for range workers {
		wg.Go(func() { fail(keepCalling(ctx, transport.Client())) })
	}
	<-ctx.Done()
	err = server.Close()
	wg.Wait()
	if parent.Err() != nil {
		return err
	}
	return errors.Join(context.Cause(ctx), err)
}

func keepCalling(ctx context.Context, client *http.Client) error {
	for {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://github.example/user", nil)
		if err != nil {
			return err
		}
		req.Header.Set("Authorization", "Bearer fake-token")
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		resp.Body.Close()
	}
}
