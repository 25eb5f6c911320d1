package main

import (
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show sessions, filters, leases, queues and dead letters",
		Long: `Show the running process's sessions, filters, leases, queues and dead letters.

The levels, lowest first: live, running (the local broker serves), connected (every session),
subscribed (every wanted filter is granted) and full (no filter is still retiring).`,
		Example: "  holdfast status\n  holdfast status --wait full --timeout 2m\n  holdfast status --json | jq '.sessions[].state'",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	wait := cmd.Flags().String("wait", "", "wait for this `LEVEL`, and exit with 1 if it is not reached")
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait")
	_ = cmd.RegisterFlagCompletionFunc("wait", cobra.FixedCompletions(
		[]string{"live", "running", "connected", "subscribed", "full"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var status api.Status
		if *wait == "" {
			status, err = connect().Status(cmd.Context(), *timeout)
		} else if level, invalid := api.ParseLevel(*wait); invalid != nil {
			return cli.Usage(invalid)
		} else {
			status, err = admin.AwaitLevel(cmd.Context(), connect, level, *timeout, cmd.ErrOrStderr())
		}
		switch {
		case status.Level == "":
		case *asJSON:
			_ = cli.PrintJSON(cmd.OutOrStdout(), status)
		default:
			cli.PrintStatus(cmd.OutOrStdout(), status)
		}
		return err
	}
	root.AddCommand(cmd)
}
