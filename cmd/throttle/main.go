// Command throttle keeps programs in any language within an API's limits. It is a
// reverse proxy in which calls wait their turn, on quotas that it learns.
//
//	throttle proxy [--config FILE]    serve /github, /openai and so on
//	throttle run -- COMMAND           run a command behind a proxy of its own
//	throttle check --config FILE      validate a configuration
//	throttle providers [NAME]         list the presets, or print one as a spec
//
// docs/proxy.md in the repository is its manual.
package main

import (
	"fmt"
	"net/http"
	"os"
	"runtime/debug"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
)

func main() {
	var a app
	os.Exit(a.execute(a.command()))
}

// app is what the subcommands have in common.
type app struct {
	base     http.RoundTripper // sends the requests; nil except in tests
	exitCode int
}

func (a *app) command() *cobra.Command {
	logging.Disable() // go-redis would write to stderr in its own format; the store logs an outage itself
	root := &cobra.Command{
		Use:           "throttle",
		Short:         "Keep programs in any language within an API's rate limits",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.SetFlagErrorFunc(flagError)
	root.AddCommand(a.proxyCommand(), a.runCommand(), checkCommand(), providersCommand())
	return root
}

func (a *app) execute(root *cobra.Command) (exitCode int) {
	if err := root.Execute(); err != nil {
		root.PrintErrln("throttle:", err)
		return max(a.exitCode, 1)
	}
	return a.exitCode
}

func flagError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w: see \"%s --help\"", err, cmd.CommandPath())
}

func configFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("config", "c", "", "read upstreams and settings from `FILE`, in YAML or JSON")
}
