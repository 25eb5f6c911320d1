package main

import (
	"github.com/spf13/cobra"

	"holdfast/internal/cli/demo"
)

func init() {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a bridge with an embedded upstream and sample traffic",
		Long: `Run an embedded upstream broker, a bridge to it and sample traffic, on loopback.

It needs nothing installed, finds free ports if the usual ones are taken, and prints its
addresses, a link to the console and a config file that you can edit while it runs.`,
		Example: "  holdfast demo\n  holdfast demo --cluster",
		Args:    cobra.NoArgs,
	}
	cluster := cmd.Flags().Bool("cluster", false, "run three members, and stop their leader now and then")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *cluster {
			return demo.RunCluster(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		}
		return demo.Run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
	}
	root.AddCommand(cmd)
}
