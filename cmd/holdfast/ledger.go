package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/ledgerops"
	"holdfast/lease"
)

func init() {
	group := &cobra.Command{
		Use:   "ledger",
		Short: "Read and mend the record of upstream filters",
		Long: `Read and mend the record of the filters that each upstream broker holds.

These commands use the store directly, so they work whether or not Holdfast runs.
In a cluster they go through the running member to the leader.`,
		Example: "  holdfast ledger show\n  holdfast ledger seed cloud 'site1/cmd/#'",
	}
	group.AddCommand(ledgerShowCommand(), ledgerRoutesCommand(), ledgerWaitLeaseCommand(),
		ledgerSeedCommand(), ledgerForgetCommand(), ledgerMoveCommand(), ledgerCopyCommand(), ledgerInitCommand())
	root.AddCommand(group)
}

// onLedger makes run the body of a command whose first argument is a session.
func onLedger(cmd *cobra.Command, run func(operator *ledgerops.Operator, args []string) error) *cobra.Command {
	cmd.ValidArgsFunction = completeSession
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		cfg, err := loadConfig()
		if err != nil {
			return err
		}
		opened := openStore(cfg)
		defer opened.Close()
		return run(ledgerops.New(cfg, opened), args)
	}
	return cmd
}

// ledgerSay prints one line, whose values may come from a broker or a config.
func ledgerSay(cmd *cobra.Command, line string) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), cli.Escape(line))
	return err
}

func ledgerShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show [SESSION]",
		Short:   "List the recorded filters and leases",
		Example: "  holdfast ledger show\n  holdfast ledger show cloud --json",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON := jsonFlag(cmd)
	return onLedger(cmd, func(operator *ledgerops.Operator, args []string) error {
		listing, err := operator.Show(cmd.Context(), append(args, "")[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), listing)
		}
		return listing.Print(cmd.OutOrStdout())
	})
}

func ledgerRoutesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "routes SESSION",
		Short: "Print a session's recorded routes as config",
		Long: `Print a session's recorded routes as the routes section of a config.

It includes the routes of retiring filters, which is what restoring the old config takes.
Queue limits are not recorded, so they are not printed.`,
		Example: "  holdfast ledger routes cloud",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	retired := cmd.Flags().Bool("retired", false, "include the routes of retired filters")
	return onLedger(cmd, func(operator *ledgerops.Operator, args []string) error {
		routes, err := operator.Routes(cmd.Context(), args[0], *retired)
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), routes)
		}
		return routes.Print(cmd.OutOrStdout())
	})
}

func ledgerWaitLeaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait-lease SESSION",
		Short: "Wait out a session's lease, or name its active owner",
		Long: `Watch a session's lease without taking it.

It succeeds once the lease is released or has gone unrenewed for its TTL, and
fails, naming the owner, if it is renewed.`,
		Example: "  holdfast ledger wait-lease cloud && holdfast run",
		Args:    cobra.ExactArgs(1),
	}
	return onLedger(cmd, func(operator *ledgerops.Operator, args []string) error {
		err := operator.WaitLease(cmd.Context(), args[0], func(held lease.Info) {
			cmd.PrintErrf("Watching the unreleased lease of node %q for up to %s.\n", held.Owner, held.TTL)
		})
		if err != nil {
			return err
		}
		return ledgerSay(cmd, fmt.Sprintf("No owner is active under the lease of session %s.", args[0]))
	})
}
