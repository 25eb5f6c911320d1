package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:   "trace",
		Short: "Show what happens to a client or a topic, as it happens",
		Long: `Show connects, subscriptions, and the way of each message to its delivery or its drop.

A client's trace follows the messages that it publishes, as well as those that it gets.
Holdfast never waits for a trace: one that is read too slowly says how many events it skipped.`,
		Example: `  holdfast trace --client press-1
  holdfast trace --topic 'plant/+/alarm'
  holdfast trace --json --timeout 1m | jq 'select(.event == "dropped")'`,
		Args: cobra.NoArgs,
	}
	var selection api.TraceSelection
	cmd.Flags().StringVar(&selection.Client, "client", "", "only the client with this `ID`, or the session with this name")
	cmd.Flags().StringVar(&selection.Filter, "topic", "", "only the topics that match this `FILTER`, before or after a route rewrites them")
	timeout := cmd.Flags().Duration("timeout", 0, "stop after this long (default: on Ctrl-C)")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return connect().Trace(ctx, selection, func() {
			if cmd.PrintErrln("Tracing; times are in UTC. Stop with Ctrl-C."); *timeout > 0 {
				time.AfterFunc(*timeout, cancel)
			}
		}, func(event api.TraceEvent) error {
			if *asJSON {
				return encoder.Encode(event)
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cli.TraceLine(event))
			return err
		})
	}
	root.AddCommand(cmd)
}
