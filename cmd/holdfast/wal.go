package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/durability"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:     "wal",
		Short:   "Print, check and repair the write-ahead log",
		Example: "  holdfast wal verify\n  holdfast wal dump | jq .kind",
	}
	cmd.AddCommand(walDumpCommand(), walVerifyCommand(), walRepairCommand())
	root.AddCommand(cmd)
}

// logPaths returns the arguments, or else the folder of the config's log.
func logPaths(args []string) ([]string, error) {
	if len(args) > 0 {
		return args, nil
	}
	cfg, err := loadConfig()
	if err != nil {
		return nil, err
	}
	return []string{cfg.Durability.DataDir}, nil
}

func adviseOnLog(err error) error {
	if errors.Is(err, durability.ErrNoLog) {
		return fmt.Errorf("%w; name the node's config with --config", err)
	}
	return err
}

func walDumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump [FILE|FOLDER...]",
		Short: "Print the log's records as JSON lines",
		Long: `Print segments and checkpoints of either codec, one JSON object per record. With no argument it
prints the whole log. Holdfast may be running. Bytes that cannot be read show as the kind "damaged".`,
		Example: "  holdfast wal dump | jq -c 'select(.kind == \"message\") | {topic, payload}'\n  holdfast wal dump data/mqttwal/0000000000000001.wal",
	}
	cmd.Flags().Bool("json", true, "print JSON, as it always does")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths, err := logPaths(args)
		for _, path := range paths {
			unreadable, err := durability.Dump(cmd.OutOrStdout(), path)
			if err != nil {
				return adviseOnLog(err)
			}
			if unreadable > 0 {
				cmd.PrintErrf("%s: unreadable stretches: %d; `holdfast wal verify` tells damage from a torn tail\n", cli.Escape(path), unreadable)
			}
		}
		return err
	}
	return cmd
}

func walVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [FOLDER]",
		Short: "Check every record of the log",
		Long: `Check every record of the log, and say what any damage has cost. It changes nothing, and Holdfast
may be running. It exits with 1 if synced data is damaged; a torn tail is no damage.`,
		Example: "  holdfast wal verify\n  holdfast wal verify --json /mnt/backups/monday/log",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths, err := logPaths(args)
		if err != nil {
			return err
		}
		stop := cli.ShowProgress(cmd.ErrOrStderr(), "checking the log")
		report, err := durability.Verify(paths[0])
		if stop(); err != nil {
			return adviseOnLog(err)
		}
		if err = printLogReport(cmd, report, *asJSON); len(report.Damage) > 0 {
			first := report.Damage[0]
			return fmt.Errorf("the log is damaged: %s at offset %d; stop Holdfast and run `holdfast wal repair` to keep all that is intact", first.File, first.Offset)
		}
		return err
	}
	return cmd
}

func walRepairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Keep every intact record of a damaged log",
		Long: `Rebuild a damaged log from every intact record, before and after the damage, and report what is lost.
The damaged files are kept in the log's "damaged" folder. Holdfast must be stopped.`,
		Example: "  holdfast wal repair",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := loadConfig()
		if err != nil {
			return err
		}
		stop := cli.ShowProgress(cmd.ErrOrStderr(), "repairing the log")
		report, err := durability.Repair(cfg.Durability.LogOptions())
		if stop(); errors.Is(err, durability.ErrLocked) {
			return fmt.Errorf("the log in %s is in use; stop Holdfast first", cfg.Durability.DataDir)
		} else if err != nil {
			return adviseOnLog(err)
		}
		if err = printLogReport(cmd, report, *asJSON); err == nil && !*asJSON && len(report.Damage) > 0 {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "The log is repaired. Start Holdfast with `holdfast run`.")
		}
		return err
	}
	return cmd
}

func printLogReport(cmd *cobra.Command, report durability.Report, asJSON bool) error {
	if asJSON {
		return cli.PrintJSON(cmd.OutOrStdout(), report)
	}
	cli.PrintLogReport(cmd.OutOrStdout(), report)
	return nil
}
