// Command fakeserver serves a fake rate-limited API until it is interrupted, and then prints
// what it served and refused. It listens on loopback unless told otherwise.
//
//	fakeserver -persona github -limit core=anchored:100/1m -latency 40ms
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	s, err := parseFlags(args, out)
	if err != nil {
		return err
	}
	fake, err := fakeserver.New(s.persona, s.options...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "listening on http://%s\n", listener.Addr())

	server := &http.Server{Handler: fake, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve reports how it ended
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	n := fake.Counts()
	fmt.Fprintf(out, "%d arrived: %d served, %d refused, %d faulted\n", n.Arrived, n.Served, n.Refused, n.Faulted)
	return nil
}
