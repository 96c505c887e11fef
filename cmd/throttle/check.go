package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/throttle/throttle/internal/proxyconfig"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Validate a configuration, and show how its upstreams were read",
		Args:  cobra.MaximumNArgs(1),
	}
	path := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *path != "" {
			args = append(args, *path)
		}
		if len(args) != 1 || args[0] == "" {
			return errors.New("want one file: throttle check --config FILE")
		}
		config, err := proxyconfig.Load(args[0])
		if err != nil {
			return err
		}
		for _, warning := range config.Warnings {
			cmd.PrintErrln("throttle: warning:", warning)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "ok: listens on %v\n", config.Listen)
		for _, name := range config.Names() {
			if u := config.Upstreams[name]; u.InFile {
				var limits []string
				for _, limit := range slices.Concat(u.Limits, u.GlobalLimits) {
					limits = append(limits, limit.String())
				}
				fmt.Fprintf(table, "/%s\t%v\t%s\t%s\n", name, u.URL, u.API.Name, strings.Join(limits, ", "))
			}
		}
		return table.Flush()
	}
	return cmd
}
