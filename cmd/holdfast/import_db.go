package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/mosquittodb"
)

func importDatabaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mosquitto-db FILE",
		Short: "Bring a stopped Mosquitto's messages and sessions",
		Long: `Reads the mosquitto.db of Mosquitto 1.6 to 2.1 into the config's data folder, which must be empty or absent:
retained values, persistent sessions with their subscriptions and queues, and each bridge's unsent messages.
It also seeds the ledger, so that the sessions adopt what the bridges left upstream.
Stop Mosquitto first. Its file is only read, and an import that fails changes nothing.`,
		Example: "  holdfast import mosquitto-db /var/lib/mosquitto/mosquitto.db",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := loadConfig()
		if err != nil {
			return err
		}
		stop := cli.ShowProgress(cmd.ErrOrStderr(), "importing")
		report, err := mosquittodb.Import(cmd.Context(), cfg, args[0])
		if stop(); err != nil {
			return err
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), report)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\nThe data folder %s is ready: start with `holdfast run`.\n", report, cli.Escape(cfg.DataDir))
		return err
	}
	return cmd
}
