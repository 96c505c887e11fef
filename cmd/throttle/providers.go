package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/internal/proxyconfig"
	"github.com/throttle/throttle/providers"
)

func providersCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "providers [NAME]",
		Short: "List the presets, or print one as a spec to start from",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return listPresets(cmd.OutOrStdout())
			}
			return printPreset(cmd.OutOrStdout(), args[0])
		},
	}
}

func listPresets(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSERVED AT\tHOSTS")
	for _, spec := range providers.Presets() {
		served := "/" + spec.Name
		if proxyconfig.MainHost(spec.Hosts) == "" {
			served = "(needs a url)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", spec.Name, served, strings.Join(spec.Hosts, " "))
	}
	return table.Flush()
}

func printPreset(w io.Writer, name string) error {
	if provider, ok := providers.ByName(name); ok && len(provider.APIs()) == 1 {
		name = provider.APIs()[0].Name // as the preset spells it
	}
	for _, spec := range providers.Presets() {
		if spec.Name == name {
			encoder := yaml.NewEncoder(w)
			encoder.SetIndent(2)
			return encoder.Encode(spec)
		}
	}
	return fmt.Errorf(`no preset is named %q: see "throttle providers"`, name)
}
