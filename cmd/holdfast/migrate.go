package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:     "migrate",
		Short:   "Finish the removal of a filter, or check the upstream backlog",
		Long:    "Finish the removal of a filter, or check the upstream backlog. See runbooks/managed-filter-migration.md.",
		Example: "  holdfast migrate verify cloud\n  holdfast migrate drain cloud",
	}
	cmd.AddCommand(migrateDrainCommand(), migrateVerifyCommand())
	root.AddCommand(cmd)
}

func migrateDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain SESSION",
		Short: "Drain a terminal session's replays through their recorded routes",
		Long: `Drain a terminal session's replays through their recorded routes, and finish its migration.

The process keeps running. An exclusive session first takes its lease again.
Whoever handled the removed route's messages must still be subscribed.
It is safe to interrupt: what is not drained stays on the broker.`,
		Example: "  holdfast migrate drain cloud && holdfast status --wait full",
		Args:    cobra.ExactArgs(1),
	}
	run := sessionTask(cmd, api.TaskDrain, func(result api.TaskResult) string {
		return fmt.Sprintf("Drained %s. No filter of session %s is still retiring; its state is %s.",
			cli.Count(result.Replays, "replay", "replays"), result.Session, result.State)
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		_, err := run(args[0], api.TaskRequest{})
		return err
	}
	return cmd
}

func migrateVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify SESSION",
		Short: "Say whether the upstream backlog is proven empty, only quiet, or still flowing",
		Long: `Say whether the upstream backlog is proven empty, only quiet, or still flowing.

Proof needs a barrier_topic: a marker sent to it comes back behind the backlog.
Otherwise the session is watched for unmatched_grace, and at most twice that.
The exit code is 1 while deliveries are still flowing.`,
		Example: "  holdfast migrate verify cloud\n  holdfast migrate verify cloud --json | jq -r .backlog",
		Args:    cobra.ExactArgs(1),
	}
	run := sessionTask(cmd, api.TaskVerify, func(result api.TaskResult) string {
		return fmt.Sprintf("The upstream backlog of session %s is %s\nDeliveries meanwhile: %d. Messages in its outbox: %d.",
			result.Session, backlogVerdicts[result.Backlog], result.Deliveries, result.Queued)
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		result, err := run(args[0], api.TaskRequest{})
		if err == nil && result.Backlog == "flowing" {
			return errors.New("stop the publishers or wait for the backlog to drain, then verify again")
		}
		return err
	}
	return cmd
}

var backlogVerdicts = map[string]string{
	"empty":   "proven empty: the barrier marker came back.",
	"quiet":   "only quiet: nothing came for unmatched_grace. Only a marker that returns on barrier_topic is proof.",
	"flowing": "still flowing.",
}
