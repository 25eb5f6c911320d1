// Command holdfast is an MQTT bridge and a durable local broker.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"holdfast/internal/api/version"
	"holdfast/internal/cli"
)

// root gets its commands from the init function of each command's file.
var root = &cobra.Command{
	Use:   "holdfast",
	Short: "An MQTT bridge and durable local broker",
	Long: `Holdfast is an MQTT bridge and a durable local broker.

Exit codes: 0 fine, 1 failed, 2 wrong usage or config.`,
	Example: `  holdfast demo                       # watch messages cross a bridge
  holdfast run --config site.yaml
  holdfast status --wait full`,
	Version:       version.String(),
	SilenceErrors: true,
	SilenceUsage:  true,
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := execute(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "holdfast:", cli.EscapeLines(err.Error()))
		os.Exit(cli.ExitCode(err))
	}
}

// execute treats every error from before a command's own code as wrong usage.
func execute(ctx context.Context) error {
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), checkConfigFlag(cmd))
		started = err == nil
		return err
	}
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		explainUsage(cmd)
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		return cli.Usage(fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath()))
	}
	return usageIfInvalid(err)
}
