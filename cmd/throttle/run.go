package main

import (
	"errors"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/throttle/throttle/internal/launch"
	"github.com/throttle/throttle/internal/proxyconfig"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command behind a proxy of its own",
		Long: `Run a command behind a proxy on a free port, and exit with its exit code.

OPENAI_BASE_URL, ANTHROPIC_BASE_URL, GITHUB_API_URL and GITHUB_GRAPHQL_URL point at the
proxy, and $THROTTLE_URL/NAME is any other upstream. Long waits and a summary go to stderr.`,
		Example: "  throttle run -- python label.py",
	}
	var admin proxyconfig.Address
	path, flags := configFlag(cmd), cmd.Flags()
	flags.TextVar(&admin, "admin", proxyconfig.Off, "serve status, metrics and steering at `ADDRESS`")
	flags.SetInterspersed(false) // later flags are the command's
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		a.exitCode = launch.ExitFailed // 1 would pass for the command's
		return flagError(cmd, err)
	})

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.exitCode = launch.ExitFailed
		if len(args) == 0 {
			return errors.New("no command to run: want throttle run -- COMMAND")
		}
		config, err := proxyconfig.Load(*path)
		if err != nil {
			return err
		}
		config.Admin = admin
		child := exec.Command(args[0], args[1:]...)
		child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		a.exitCode, err = launch.Run(child, config, a.base)
		return err
	}
	return cmd
}
