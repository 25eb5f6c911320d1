package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/systemd"
	"holdfast/runtime"
)

func init() {
	root.AddCommand(&cobra.Command{
		Use:   "run",
		Short: "Run the bridge and the broker",
		Long: `Run the bridge and the local broker until SIGTERM or Ctrl-C.

With no config it is a durable broker on 127.0.0.1:1883 that keeps its state in ./data.
The config is reloaded when its file changes, and on SIGHUP.`,
		Example: "  holdfast run\n  holdfast run --config /etc/holdfast/holdfast.yaml",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return run(cmd.Context()) },
	})
}

func run(ctx context.Context) error {
	// A panic would otherwise exit with 2, which a supervisor takes for a bad config and does not restart.
	debug.SetTraceback("crash")
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	node, err := runtime.Start(ctx, runtime.Options{ConfigFile: configPath(), LimitHeap: true})
	switch {
	case errors.Is(err, runtime.ErrConfig):
		return cli.Usage(err)
	case errors.Is(err, context.Canceled):
		return nil
	case err != nil:
		return err
	}
	systemd.Ready()
	ended := make(chan error, 1)
	go func() { ended <- node.Wait() }()
	for {
		select {
		case <-hangups:
			_ = node.Reload(ctx) // the runtime logs a failure and shows it in status
		case <-ctx.Done():
			systemd.Stopping()
			return node.Stop()
		case err := <-ended:
			return err
		}
	}
}
