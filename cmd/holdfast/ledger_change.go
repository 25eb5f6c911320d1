package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
	"holdfast/internal/cli/ledgerops"
)

// announceLedgerChange has a running process read the ledger now, so that the
// next command does not meet its state from before the change.
func announceLedgerChange(cmd *cobra.Command) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	if _, err := admin.Post[struct{}](ctx, connect(), "/api/v1/ledger/reread", struct{}{}); err != nil && !errors.Is(err, admin.ErrNotRunning) {
		cmd.PrintErrln(cli.Escape("The change is stored, but a running process may take a moment to notice it: " + err.Error()))
	}
}

func ledgerSeedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "seed SESSION [FILTER...]",
		Short: "Attest the filters that the broker holds for a session",
		Long: `Attest the filters that the broker holds for a session, which ends baseline_required.

Give each exactly as it was subscribed, with its $share/group/ prefix, in single
quotes. Seeding only adds. A seeded filter that no route wants is then removed
like any other. With no FILTER, you attest that the broker holds none beyond
those of the configured routes. See runbooks/baseline-required.md.`,
		Example: "  holdfast ledger seed cloud '$share/edge/site1/cmd/#' 'site1/config/+'",
		Args:    cobra.MinimumNArgs(1),
	}
	asJSON := jsonFlag(cmd)
	return onLedger(cmd, func(operator *ledgerops.Operator, args []string) error {
		seeded, err := operator.Seed(cmd.Context(), args[0], args[1:])
		if err != nil {
			return err
		}
		announceLedgerChange(cmd)
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), seeded)
		}
		return seeded.Print(cmd.OutOrStdout())
	})
}

func ledgerForgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget SESSION FILTER",
		Short: "Withdraw a seeded filter that the broker never had",
		Long: `Withdraw a seeded filter whose UNSUBSCRIBE the broker answered with 0x11,
"no subscription existed". A filter that a route has ever wanted cannot be
forgotten. See runbooks/ledger-forget.md.`,
		Example: "  holdfast ledger forget cloud 'site1/#'",
		Args:    cobra.ExactArgs(2),
	}
	asJSON, confirm := jsonFlag(cmd), confirmation(cmd)
	force := cmd.Flags().Bool("force", false, "do without the 0x11, for MQTT 3.1.1 and brokers that always answer with success")
	return onLedger(cmd, func(operator *ledgerops.Operator, args []string) error {
		if err := operator.Forget(cmd.Context(), args[0], args[1], *force, confirm); err != nil {
			return err
		}
		announceLedgerChange(cmd)
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), map[string]string{"session": args[0], "forgotten": args[1]})
		}
		return ledgerSay(cmd, fmt.Sprintf("Forgot %s. A running session tries again by itself.", args[1]))
	})
}

func ledgerMoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move SESSION --from URL",
		Short: "Follow a broker to its new address",
		Long: `Move a session's record and lease after the same broker got a new host name, port or TLS.

Put the new url in the config first. An owner at the old address loses its lease,
and the next one waits that out. A Holdfast that runs this config is then reloaded.
See runbooks/ledger-move.md.`,
		Example: "  holdfast ledger move cloud --from mqtt://old.example:1883",
		Args:    cobra.ExactArgs(1),
	}
	asJSON, confirm := jsonFlag(cmd), confirmation(cmd)
	from := cmd.Flags().String("from", "", "the broker's old `URL`")
	_ = cmd.MarkFlagRequired("from") // the flag was defined just above
	return onLedger(cmd, func(operator *ledgerops.Operator, args []string) error {
		record, err := operator.Move(cmd.Context(), args[0], *from, confirm)
		if err != nil {
			return err
		}
		announceLedgerChange(cmd)
		// The process refused the new url when the file was saved, and would not look again.
		if _, err := postConfigFile[api.Reloaded](cmd, "/api/v1/reload"); err != nil && !errors.Is(err, admin.ErrNotRunning) {
			cmd.PrintErrln(cli.EscapeLines("The running process has not taken the new url: " + err.Error() + "\nMend that, then run `holdfast reload`."))
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), record)
		}
		return ledgerSay(cmd, fmt.Sprintf("The record of session %s is now under %s. Give any standby or other member the new url too, and reload it.", args[0], record.Broker))
	})
}
