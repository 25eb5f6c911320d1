package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/backup"
)

func init() {
	cmd := &cobra.Command{
		Use:   "restore FOLDER",
		Short: "Put a backup into an empty data folder",
		Long: `Put what "holdfast backup" copied where the config wants it, checking every file. The data folder must be
empty or absent; nothing is ever overwritten. Messages that were delivered after the backup are delivered again.`,
		Example: "  holdfast restore /mnt/backups/2026-03-01",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := loadConfig()
		if err != nil {
			return err
		}
		stop := cli.ShowProgress(cmd.ErrOrStderr(), "copying")
		restored, err := backup.Restore(cmd.Context(), cfg, args[0])
		if stop(); err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if *asJSON {
			return cli.PrintJSON(out, restored)
		}
		_ = backup.PrintParts(out, restored.Parts, "TO")
		_, err = fmt.Fprintf(out, "\nRestored the backup of %s.\n", restored.CreatedAt.Format(time.RFC3339))
		for _, note := range restored.Notes {
			_, err = fmt.Fprintln(out, cli.Escape(note))
		}
		return err
	}
	root.AddCommand(cmd)
}
