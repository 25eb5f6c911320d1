package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
	"holdfast/router"
)

func init() {
	cmd := &cobra.Command{
		Use:   "sub FILTER...",
		Short: "Print the local broker's messages as they come",
		Long: `Subscribe to the local broker, and print each message on a line: its topic, a space and its payload.
Control characters and binary are spelled out; --json gives the payload exactly.`,
		Example: `  holdfast sub 'plant/#'
  holdfast sub cmd/valve --count 1 --timeout 30s --json`,
		Args: cobra.MinimumNArgs(1),
	}
	local := localClientFlags(cmd)
	count := cmd.Flags().Uint64P("count", "n", 0, "stop after this many messages")
	timeout := cmd.Flags().Duration("timeout", 0, "stop after this long, with 1 if --count is not reached")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, filters []string) error {
		for _, filter := range filters {
			if err := router.ValidateFilter(filter); err != nil {
				return cli.Usage(fmt.Errorf("invalid filter %q: %w", filter, err))
			}
		}
		ctx, stop := context.WithCancelCause(cmd.Context())
		defer stop(nil)
		var printed atomic.Uint64
		local.OnMessage = func(m api.Message) {
			if ctx.Err() != nil {
				return
			} else if err := printDelivery(cmd, m, *asJSON); err != nil {
				stop(err)
			} else if printed.Add(1) == *count {
				stop(nil)
			}
		}
		client, err := local.connect(cmd)
		if err != nil {
			return err
		}
		defer client.Close()
		if err := client.Subscribe(cmd.Context(), filters, local.qos); err != nil {
			return err
		}
		if cmd.PrintErrln("Subscribed. Stop with Ctrl-C."); *timeout > 0 {
			time.AfterFunc(*timeout, func() { stop(nil) })
		}
		switch err := client.Wait(ctx); {
		case err != nil, cmd.Context().Err() != nil:
			return err
		case !errors.Is(context.Cause(ctx), context.Canceled):
			return context.Cause(ctx)
		case printed.Load() < *count:
			return fmt.Errorf("%d of %d messages came within %s", printed.Load(), *count, *timeout)
		}
		return nil
	}
	root.AddCommand(cmd)
}

func printDelivery(cmd *cobra.Command, m api.Message, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(m)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), cli.Escape(m.Topic), cli.Escape(m.Payload+string(m.PayloadBase64)))
	return err
}
