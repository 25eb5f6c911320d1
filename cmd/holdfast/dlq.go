package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
	"holdfast/internal/dispatch"
)

const dlqProgressInterval = 2 * time.Second

func init() {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List, show, redrive and delete dead letters",
		Long: `A dead letter is a message that could not be delivered, parked with its reason.
list, show and delete also work while Holdfast is stopped.`,
		Example: `  holdfast dlq list
  holdfast dlq show 17
  holdfast dlq redrive --route telemetry`,
	}
	cmd.AddCommand(dlqListCommand(), dlqShowCommand(), dlqRedriveCommand(), dlqDeleteCommand())
	root.AddCommand(cmd)
}

func dlqListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List dead letters, oldest first",
		Example: `  holdfast dlq list --route telemetry --reason too_large
  holdfast dlq list --limit 0 --json`,
		Args: cobra.NoArgs,
	}
	var query api.LetterQuery
	dlqFilterFlags(cmd, &query.Route, &query.Reason)
	cmd.Flags().StringVar(&query.After, "after", "", "start after this `ID`")
	limit := cmd.Flags().Uint("limit", admin.MaxLetterPage, "list at most this many; 0 for all")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		listed := []api.DeadLetter{}
		err := withDeadLetters(func(letters api.DeadLetters) error {
			for more := true; more; more = query.After != "" && uint(len(listed)) != *limit {
				if query.Limit = admin.MaxLetterPage; *limit > 0 {
					query.Limit = int(min(admin.MaxLetterPage, *limit-uint(len(listed))))
				}
				page, err := letters.ListLetters(cmd.Context(), query)
				if err != nil {
					return err
				}
				listed, query.After = append(listed, page.Letters...), page.Next
			}
			return nil
		})
		if err != nil {
			return err
		} else if query.After != "" {
			defer cmd.PrintErrf("There are more: add --after %s, or --limit 0 for all.\n", query.After)
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), listed)
		}
		return printLetters(cmd.OutOrStdout(), listed)
	}
	return cmd
}

func dlqShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show one dead letter in full",
		Example: `  holdfast dlq show 17
  holdfast dlq show 17 --payload > message.bin`,
		Args: cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	rawPayload := cmd.Flags().Bool("payload", false, "write only the payload, byte for byte")
	cmd.MarkFlagsMutuallyExclusive("json", "payload")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withDeadLetters(func(letters api.DeadLetters) error {
			letter, err := letters.ShowLetter(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case *asJSON:
				return cli.PrintJSON(cmd.OutOrStdout(), letter)
			case *rawPayload:
				_, err = cmd.OutOrStdout().Write(append(letter.PayloadBase64, letter.Payload...))
				return err
			}
			return printLetter(cmd.OutOrStdout(), letter)
		})
	}
	return cmd
}

func dlqRedriveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive [ID...]",
		Short: "Send dead letters on again",
		Long: `Send dead letters on again. A letter is removed only once it is queued.

Each takes its own route, as that was when it was parked. One that had no
route takes the current routes that match it.`,
		Example: `  holdfast dlq redrive 17 18
  holdfast dlq redrive --route telemetry --reason too_large
  holdfast dlq redrive --reason abandoned --via telemetry-new
  holdfast dlq redrive --all --current-routes`,
	}
	var request api.RedriveRequest
	selected := dlqSelectionFlags(cmd)
	cmd.Flags().StringVar(&request.Via, "via", "", "send them through this `ROUTE` of the running config, whatever its filter")
	cmd.Flags().BoolVar(&request.CurrentRoutes, "current-routes", false, "send them through every route of the running config that matches")
	cmd.Flags().BoolVar(&request.Superseded, "superseded", false, "also send retained messages that a newer value has replaced, without the retain flag")
	_ = cmd.RegisterFlagCompletionFunc("via", completeRoute)
	cmd.MarkFlagsMutuallyExclusive("via", "current-routes")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if request.LetterSelection, err = selected(args); err != nil {
			return err
		}
		letters := admin.RemoteDeadLetters{Client: connect()}
		stop := showLettersLeft(cmd, letters)
		result, err := letters.RedriveLetters(cmd.Context(), request)
		if stop(); err != nil {
			return err
		}
		return printLetterResult(cmd.OutOrStdout(), result, "Redrove", *asJSON)
	}
	return cmd
}

func dlqDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete [ID...]",
		Short: "Discard dead letters for good",
		Long:  "Discard dead letters for good. It asks first, unless they are named by ID.",
		Example: `  holdfast dlq delete 17 u3
  holdfast dlq delete --reason unmatched --yes`,
	}
	selected, confirm, asJSON := dlqSelectionFlags(cmd), confirmation(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		selection, err := selected(args)
		if err == nil && len(args) == 0 {
			var count api.LetterCount
			err = withDeadLetters(func(letters api.DeadLetters) (err error) {
				count, err = letters.CountLetters(cmd.Context(), api.LetterQuery{Route: selection.Route, Reason: selection.Reason})
				return err
			})
			if selection.Through = count.Through; err == nil {
				err = confirm(fmt.Sprintf("Delete %s (%d) for good?", describeSelection(selection), count.Count))
			}
		}
		if err != nil {
			return err
		}
		return withDeadLetters(func(letters api.DeadLetters) error {
			stop := showLettersLeft(cmd, letters)
			result, err := letters.DeleteLetters(cmd.Context(), selection)
			if stop(); err != nil {
				return err
			}
			return printLetterResult(cmd.OutOrStdout(), result, "Deleted", *asJSON)
		})
	}
	return cmd
}

func dlqFilterFlags(cmd *cobra.Command, route, reason *string) {
	cmd.Flags().StringVar(route, "route", "", "only the letters of this `ROUTE`")
	cmd.Flags().StringVar(reason, "reason", "", "only the letters with this `REASON`, such as too_large")
	_ = cmd.RegisterFlagCompletionFunc("route", completeRoute)
	_ = cmd.RegisterFlagCompletionFunc("reason", cobra.FixedCompletions(dispatch.LetterReasons, cobra.ShellCompDirectiveNoFileComp))
}

func dlqSelectionFlags(cmd *cobra.Command) func(ids []string) (api.LetterSelection, error) {
	var selection api.LetterSelection
	dlqFilterFlags(cmd, &selection.Route, &selection.Reason)
	cmd.Flags().BoolVar(&selection.All, "all", false, "every dead letter")
	return func(ids []string) (api.LetterSelection, error) {
		if selection.IDs = ids; selection.Empty() {
			return selection, cli.Usage(errors.New("say which dead letters: give IDs, --route, --reason or --all"))
		}
		return selection, nil
	}
}

// withDeadLetters uses the running process or, if there is none, its log.
func withDeadLetters(use func(api.DeadLetters) error) error {
	notRunning := use(admin.RemoteDeadLetters{Client: connect()})
	if !errors.Is(notRunning, admin.ErrNotRunning) {
		return notRunning
	}
	cfg, err := loadConfig()
	if err != nil {
		return err
	}
	letters, closeLog, err := dispatch.OpenStopped(cfg.Durability)
	if err != nil {
		return fmt.Errorf("%w (and %w)", notRunning, err)
	}
	return errors.Join(use(letters), closeLog())
}

func showLettersLeft(cmd *cobra.Command, letters api.DeadLetters) (stop func()) {
	ctx, cancel := context.WithCancel(cmd.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(dlqProgressInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				if page, err := letters.ListLetters(ctx, api.LetterQuery{Limit: 1}); err == nil {
					cmd.PrintErrf("Working: %d dead letters left in all\n", page.Total)
				}
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
