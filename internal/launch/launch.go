// Package launch runs a command behind a proxy of its own.
package launch

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/throttle/throttle/internal/proxy"
	"github.com/throttle/throttle/internal/proxyconfig"
	"github.com/throttle/throttle/internal/proxyserver"
)

// The exit codes of shells and of env(1).
const (
	ExitFailed    = 125 // the proxy could not start
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128 // plus the signal's number
)

// linger is how long the calls of programs that the command left running may take to end.
const linger = time.Second

// Run runs cmd, whose Stderr also gets the long waits and the summary, and returns the
// code to exit with. It changes config. A nil base is the proxy's default.
func Run(cmd *exec.Cmd, config *proxyconfig.Config, base http.RoundTripper) (code int, err error) {
	config.Listen, config.TLS = proxyconfig.Address{Network: "tcp", Addr: "127.0.0.1:0"}, nil
	plan, err := planRedirects(config)
	if err != nil {
		return ExitFailed, err
	}
	// If the reader of stderr goes away, as in "2>&1 | head", the command still needs its
	// proxy. Unlike an ignored signal, a caught one is not inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	report := newReport(cmd.Stderr)
	server, err := proxyserver.Start(config, proxy.Options{Base: base, Logger: report.logger(), Hook: report.observe})
	if err != nil {
		return ExitFailed, err
	}
	if admin := server.AdminURL(); admin != "" {
		report.printf("status on %s", admin)
	}

	cmd.Env = plan.environment(server.URL())
	code, err = supervise(cmd)

	ctx, cancel := context.WithTimeout(context.Background(), linger)
	defer cancel()
	_ = server.Drain(ctx) // the command's outcome is what counts
	if err == nil {
		report.summarize(server.Proxy().Stats())
	}
	return code, err
}

// supervise runs the command to its end, and passes signals on to it.
func supervise(cmd *exec.Cmd) (code int, err error) {
	signals := make(chan os.Signal, len(forwarded))
	for _, s := range forwarded {
		if !signal.Ignored(s) { // as under nohup, which the command is to inherit
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)

	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound, err
	} else if err != nil {
		return exitCannotRun, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			if !sentByTerminal(s) {
				_ = cmd.Process.Signal(s) // it may just have ended
			}
		case err := <-exited:
			if cmd.ProcessState == nil {
				return ExitFailed, err
			}
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exitSignal + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}
