package main

import (
	"github.com/spf13/cobra"

	"holdfast/internal/cli"
)

var configFlag = root.PersistentFlags().String("config", "", "config `FILE` (default holdfast.yaml, if present)")

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// confirmation adds --yes, and returns a function that asks unless it was given.
func confirmation(cmd *cobra.Command) func(question string) error {
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
	return func(question string) error {
		if *yes {
			return nil
		}
		return cli.Confirm(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr(), question)
	}
}
