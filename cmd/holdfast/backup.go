package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/backup"
)

func init() {
	cmd := &cobra.Command{
		Use:   "backup FOLDER",
		Short: "Copy all state into a new folder, also while running",
		Long: `Copy the log, the ledger, the archive and the node ID into a new or empty folder, and check the log's copy.
Holdfast may be running: the backup holds everything that was acknowledged before the command started.
The config, and the passwords, keys and token that it names, are not copied.`,
		Example: "  holdfast backup /mnt/backups/$(date +%F)",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := loadConfig()
		if err != nil {
			return err
		}
		stop := cli.ShowProgress(cmd.ErrOrStderr(), "copying")
		taken, err := backup.Take(cmd.Context(), cfg, args[0])
		if stop(); err != nil {
			return err
		}
		if out := cmd.OutOrStdout(); *asJSON {
			err = cli.PrintJSON(out, taken)
		} else if err = backup.PrintParts(out, taken.Parts, "FROM"); err == nil {
			_, err = fmt.Fprintf(out, "\nBacked up to %s.\n", cli.Escape(taken.Path))
		}
		if taken.Log != nil && len(taken.Log.Damage) > 0 {
			return errors.New("the backup is complete, but the log that it copied is damaged; run `holdfast wal verify`")
		}
		return err
	}
	root.AddCommand(cmd)
}
