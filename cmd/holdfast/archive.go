package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"holdfast/internal/archive"
	"holdfast/internal/cli"
	"holdfast/internal/cli/report"
)

func init() {
	group := &cobra.Command{
		Use:   "archive",
		Short: "Find archived messages",
		Long:  "Find archived messages. These commands read the SQLite file, so Holdfast need not be running.",
		Example: `  holdfast archive list --filter 'plant/+/alarm' --since 2h
  holdfast archive get 01ARZ3NDEKTSV4RRFFQ69G5FAV`,
	}
	group.AddCommand(archiveGetCommand(), archiveListCommand(), archiveSQLCommand())
	root.AddCommand(group)
}

// readArchive adds the format flags, and makes read the command's body.
func readArchive(cmd *cobra.Command, read func(archive.Reader, *report.Printer, []string) error) *cobra.Command {
	formats := []string{string(report.Table), string(report.JSON), string(report.CSV)}
	format := cmd.Flags().String("format", formats[0], "print as a table, json (one object a line) or csv")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	asJSON, asCSV := jsonFlag(cmd), cmd.Flags().Bool("csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("format", "json", "csv")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		printer := &report.Printer{Out: cmd.OutOrStdout(), Notes: cmd.ErrOrStderr(), Terminal: term.IsTerminal(int(os.Stdout.Fd()))}
		if printer.Format, err = report.ParseFormat(*format); err != nil {
			return cli.Usage(err)
		} else if *asJSON {
			printer.Format = report.JSON
		} else if *asCSV {
			printer.Format = report.CSV
		}
		cfg, err := loadConfig()
		if err != nil {
			return err
		}
		if err = read(archive.Reader{Path: cfg.Archive.Path}, printer, args); errors.Is(err, archive.ErrInvalid) {
			return cli.Usage(err)
		}
		return err
	}
	return cmd
}

func archiveGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get ULID",
		Short: "Show the message with a ULID",
		Example: `  holdfast archive get 01ARZ3NDEKTSV4RRFFQ69G5FAV
  holdfast archive get 01ARZ3NDEKTSV4RRFFQ69G5FAV --raw > photo.jpg`,
		Args: cobra.ExactArgs(1),
	}
	raw := cmd.Flags().Bool("raw", false, "print only the payload, byte for byte")
	readArchive(cmd, func(reader archive.Reader, printer *report.Printer, args []string) error {
		row, err := reader.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		} else if *raw {
			return printer.Payload(row)
		}
		return printer.Row(row)
	})
	cmd.MarkFlagsMutuallyExclusive("raw", "format", "json", "csv")
	return cmd
}

func archiveListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [FILTER]",
		Short: "List messages, newest first",
		Example: `  holdfast archive list --filter 'plant/+/alarm' --since 2h
  holdfast archive list --prefix 01ARZ3ND --json
  holdfast archive list --since 2026-03-01 --until 2026-04-01 --limit 0 --csv > march.csv`,
		Args: cobra.MaximumNArgs(1),
	}
	var selection archive.Selection
	flags := cmd.Flags()
	flags.StringVar(&selection.Filter, "filter", "", "only topics that match this MQTT `FILTER`")
	flags.StringVar(&selection.Prefix, "prefix", "", "only ULIDs that start with `TEXT`")
	flags.StringVar(&selection.Before, "before", "", "only messages older than `ULID`: the next page")
	flags.IntVar(&selection.Limit, "limit", 100, "the most messages to print; 0 prints all")
	flags.Func("since", "from this `TIME` on: an age (15m, 7d), a date, or RFC 3339; UTC unless it has a zone", momentFlag(&selection.Since))
	flags.Func("until", "before this `TIME`", momentFlag(&selection.Until))
	return readArchive(cmd, func(reader archive.Reader, printer *report.Printer, args []string) error {
		if len(args) > 0 && selection.Filter != "" {
			return cli.Usage(errors.New("give the filter once: as an argument or with --filter"))
		} else if len(args) > 0 {
			selection.Filter = args[0]
		}
		next, err := reader.Walk(cmd.Context(), selection, printer.Rows)
		if err == nil {
			printer.EndRows(next)
		}
		return err
	})
}

func momentFlag(moment *time.Time) func(string) error {
	return func(text string) (err error) {
		*moment, err = archive.ParseMoment(text, time.Now())
		return err
	}
}

func archiveSQLCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql STATEMENT",
		Short: "Run a read-only SQL statement",
		Long: `Run one read-only SQL statement, bounded in time and rows.

The table is msg (ulid, topic, payload, retain, qos, headers).
mqtt_match(filter, topic) tests a topic against an MQTT filter.`,
		Example: `  holdfast archive sql 'SELECT topic, count(*) FROM msg GROUP BY topic'
  holdfast archive sql "SELECT ulid, payload ->> 'celsius' FROM msg WHERE mqtt_match('plant/+/temp', topic)" --csv`,
		Args: cobra.ExactArgs(1),
	}
	limit := cmd.Flags().Int("limit", 10_000, "the most rows to print")
	timeout := cmd.Flags().Duration("timeout", 10*time.Second, "give up after this long")
	return readArchive(cmd, func(reader archive.Reader, printer *report.Printer, args []string) error {
		if *timeout <= 0 {
			return cli.Usage(errors.New("--timeout must be above zero, such as 30s"))
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		result, err := reader.Query(ctx, args[0], *limit)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("the statement timed out after %s: narrow it, or raise --timeout", *timeout)
		} else if err != nil {
			return err
		}
		if err = printer.Result(result); err == nil && result.Truncated {
			cmd.PrintErrf("Truncated after %d rows: narrow the statement, or raise --limit.\n", len(result.Rows))
		}
		return err
	})
}
