package main

import (
	"errors"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
	"holdfast/internal/dispatch"
)

func init() {
	cmd := &cobra.Command{
		Use:   "explain TOPIC",
		Short: "Say what would become of a message",
		Long: `Say what would become of a message: the ACL line that decides, each route with its
rewritten topic, the subscribers, and what the message would survive. Nothing is sent.

While Holdfast is stopped the answer is from the config, and has no subscribers.`,
		Example: `  holdfast explain plant/line1/temp --user press --client press-1
  holdfast explain cmd/valve --from cloud`,
		Args: cobra.ExactArgs(1),
	}
	var request api.ExplainRequest
	flags := cmd.Flags()
	user := userFlag(cmd, "the publisher's user `NAME` (default: that of the client's session)")
	flags.StringVar(&request.ClientID, "client", "", "the publisher's client `ID`")
	flags.StringVar(&request.From, "from", "", "the message comes from this `SESSION`, not from a local client")
	request.QoS = flags.Uint8("qos", 1, "the message's QoS")
	flags.BoolVar(&request.Retain, "retain", false, "the message is retained")
	_ = cmd.RegisterFlagCompletionFunc("from", func(cmd *cobra.Command, _ []string, text string) ([]string, cobra.ShellCompDirective) {
		return completeSession(cmd, nil, text)
	})
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Topic, request.Username = args[0], user()
		explanation, err := admin.Post[api.Explanation](cmd.Context(), connect(), "/api/v1/explain", request)
		if errors.Is(err, admin.ErrNotRunning) {
			cfg, invalid := loadConfig()
			if invalid != nil {
				return invalid
			}
			explanation, err = dispatch.ExplainStopped(cfg, request)
		}
		if err != nil {
			return err
		} else if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), explanation)
		}
		return cli.PrintExplanation(cmd.OutOrStdout(), explanation)
	}
	root.AddCommand(cmd)
}

// userFlag adds --user. Its function returns nil if that was not given, since "" names an anonymous client.
func userFlag(cmd *cobra.Command, usage string) func() *string {
	user := cmd.Flags().String("user", "", usage)
	return func() *string {
		if cmd.Flags().Changed("user") {
			return user
		}
		return nil
	}
}
