package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:     "session",
		Short:   "Reset or retire an upstream session",
		Example: "  holdfast session reset cloud\n  holdfast session retire cloud",
	}
	cmd.AddCommand(sessionResetCommand(), sessionRetireCommand())
	root.AddCommand(cmd)
}

func sessionResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset SESSION",
		Short: "Drain a session, then start it afresh on its broker",
		Long: `Drain a session, then start it afresh on its broker and subscribe again.

This removes an orphaned filter that nobody can name. It leaves a gap in which
messages published upstream miss this session: a few round trips if publishers
are stopped or a barrier_topic is set, and otherwise about unmatched_grace.
It is safe to interrupt. See runbooks/session-reset.md.`,
		Example: "  holdfast session reset cloud",
		Args:    cobra.ExactArgs(1),
	}
	confirm := confirmation(cmd)
	run := sessionTask(cmd, api.TaskReset, func(result api.TaskResult) string {
		return fmt.Sprintf("Session %s started afresh after draining %s; its state is %s.\n"+
			"The gap lasted %.3f s from %s. Messages published upstream in it did not reach this session, and retained messages are sent again.",
			result.Session, cli.Count(result.Deliveries, "delivery", "deliveries"), result.State, result.GapSeconds, result.GapStart.Format(time.RFC3339))
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := confirm(fmt.Sprintf("This drains session %s, discards it on the broker and subscribes again. Messages published in that gap are missed;\n"+
			"stop the publishers or set barrier_topic to keep it short. Go on?", args[0])); err != nil {
			return err
		}
		_, err := run(args[0], api.TaskRequest{})
		return err
	}
	return cmd
}

func sessionRetireCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retire SESSION",
		Short: "Drain a session, then end it for good",
		Long: `Drain a session in both directions, end it on its broker and remove its ledger record.

Afterwards remove the session and its routes from the config.
It is safe to interrupt: the session subscribes again and carries on. See runbooks/session-retire.md.`,
		Example: "  holdfast session retire cloud\n  holdfast session retire cloud --abandon   # the upstream is gone",
		Args:    cobra.ExactArgs(1),
	}
	abandon := cmd.Flags().Bool("abandon", false, "move the outbox to the dead letters, and do without a broker that cannot be reached")
	confirm := confirmation(cmd)
	run := sessionTask(cmd, api.TaskRetire, describeRetirement)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		question := "This drains session %s, ends it on the broker and removes its ledger record. Go on?"
		if *abandon {
			question = "This moves the outbox of session %s to the dead letters and removes its ledger record.\n" +
				"Whatever a broker that cannot be reached still holds for it is given up. Go on?"
		}
		if err := confirm(fmt.Sprintf(question, args[0])); err != nil {
			return err
		}
		_, err := run(args[0], api.TaskRequest{Abandon: *abandon})
		return err
	}
	return cmd
}

func describeRetirement(result api.TaskResult) string {
	text := fmt.Sprintf("Session %s is retired. Deliveries drained: %d.", result.Session, result.Deliveries)
	if result.Abandoned > 0 {
		text += fmt.Sprintf("\nIts outbox became %s: `holdfast dlq list --reason abandoned`.", countLetters(result.Abandoned))
	}
	if result.BrokerSessionLeft {
		text += "\nIts broker was not reached, and keeps the session until it expires."
	}
	if result.Queued > 0 {
		text += fmt.Sprintf("\n%s entered its outbox since: remove the routes to it, then run this again with --abandon.",
			cli.Count(result.Queued, "message has", "messages have"))
	}
	if result.State != "" {
		text += "\nRemove the session and its routes from the config now, or a restart will start it afresh."
	}
	return text
}
