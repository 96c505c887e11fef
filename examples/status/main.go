// Command status keeps three fake APIs busy, and serves the page that says why their
// calls wait. An interrupt shuts it down without cutting a call short.
//
//	go run ./examples/status
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/statuspage"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "where to serve the page")
	flag.Parse()
	if err := run(*address); err != nil {
		fmt.Fprintln(os.Stderr, "status:", err)
		os.Exit(1)
	}
}

func run(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	transports, wait, err := startJobs(slog.Default())
	if err != nil {
		return err
	}

	server := &http.Server{Handler: statuspage.Handler(transports...), ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // it ends with the program
	fmt.Printf("Open http://%s/ and press Ctrl-C to stop.\n", listener.Addr())
	<-ctx.Done()
	return errors.Join(shutDown(transports), wait())
}

func shutDown(transports []*throttle.Transport) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, t := range transports {
		err = errors.Join(err, t.Shutdown(ctx))
	}
	return err
}
