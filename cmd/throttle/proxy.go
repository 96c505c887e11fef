package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/throttle/throttle/internal/proxy"
	"github.com/throttle/throttle/internal/proxyconfig"
	"github.com/throttle/throttle/internal/proxyserver"
)

func (a *app) proxyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Serve each API under its name, such as /github",
		Long: `Serve each API under its name, such as /github, and print the base URL for each.

SIGHUP reloads the file. SIGTERM or Ctrl-C drains, and a second one stops at once.`,
		Args: cobra.NoArgs,
	}
	var listen, admin proxyconfig.Address
	var level slog.Level
	path, flags := configFlag(cmd), cmd.Flags()
	flags.TextVar(&listen, "listen", listen, "serve at `ADDRESS`: HOST:PORT, PORT or unix:PATH (default 127.0.0.1:8787)")
	flags.TextVar(&admin, "admin", admin, "serve status, metrics and steering at `ADDRESS`, or off (default 127.0.0.1:8788)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "log from `LEVEL` up: info, warn or error")
	asJSON := flags.Bool("log-json", false, "log in JSON")

	load := func() (*proxyconfig.Config, error) {
		config, err := proxyconfig.Load(*path)
		if err != nil {
			return nil, err
		}
		config.Listen, config.Admin = cmp.Or(listen, config.Listen), cmp.Or(admin, config.Admin)
		return config, nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if listen == proxyconfig.Off {
			return errors.New("--listen cannot be off")
		}
		return serve(cmd.OutOrStdout(), load, proxy.Options{Base: a.base, Logger: newLogger(cmd.ErrOrStderr(), level, *asJSON)})
	}
	return cmd
}

func newLogger(w io.Writer, level slog.Level, asJSON bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if asJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// serve runs the proxy until a signal ends it.
func serve(out io.Writer, load func() (*proxyconfig.Config, error), options proxy.Options) error {
	hangups, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(stops, syscall.SIGTERM, os.Interrupt)
	signal.Ignore(syscall.SIGPIPE) // a reader of the log that goes away must not end the proxy

	config, err := load()
	if err != nil {
		return err
	}
	server, err := proxyserver.Start(config, options)
	if err != nil {
		return err
	}
	server.Describe(out)

	for log := options.Logger; ; {
		select {
		case <-hangups:
			if config, err = load(); err == nil {
				err = server.Reload(config)
			}
			if err != nil {
				log.Error("throttle: not reloaded; the old configuration stays in force", "error", err)
				continue
			}
			log.Info("throttle: reloaded")
			server.Describe(out)
		case err := <-server.Failed():
			return errors.Join(err, drain(server, stops))
		case <-stops:
			log.Info("throttle: draining")
			return drain(server, stops)
		}
	}
}

// drain gives up at the next signal.
func drain(server *proxyserver.Server, stops <-chan os.Signal) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-stops:
			cancel()
		case <-ctx.Done():
		}
	}()
	return server.Drain(ctx)
}
