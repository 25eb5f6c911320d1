package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
)

const taskProgressInterval = time.Second

// sessionTask adds --json and --timeout, and returns a function that has the
// running process do a task and prints the result.
func sessionTask(
	cmd *cobra.Command, task api.SessionTask, describe func(api.TaskResult) string,
) func(session string, request api.TaskRequest) (api.TaskResult, error) {
	cmd.ValidArgsFunction = completeSession
	asJSON := jsonFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 0, "interrupt the work after this long (default: go on while it makes progress)")
	return func(session string, request api.TaskRequest) (api.TaskResult, error) {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		if *timeout > 0 {
			defer time.AfterFunc(*timeout, cancel).Stop()
		}
		client := connect()
		var progress sync.WaitGroup
		progress.Go(func() { showTaskProgress(ctx, client, session, cmd.ErrOrStderr()) })
		result, err := admin.Post[api.TaskResult](ctx, client, "/api/v1/sessions/"+url.PathEscape(session)+"/"+string(task), request)
		cancel()
		progress.Wait()
		refusal, _ := errors.AsType[*api.Error](err)
		switch {
		case refusal != nil && refusal.Kind == api.NotFound:
			return result, cli.Usage(err)
		case errors.Is(err, context.Canceled):
			return result, errors.New("interrupted before the end; the session carries on, and the command can be run again")
		case err != nil:
			return result, err
		case *asJSON:
			return result, cli.PrintJSON(cmd.OutOrStdout(), result)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), cli.EscapeLines(describe(result)))
		return result, err
	}
}

func showTaskProgress(ctx context.Context, client *admin.Client, name string, out io.Writer) {
	for shown := ""; ; {
		select {
		case <-time.After(taskProgressInterval):
		case <-ctx.Done():
			return
		}
		status, _ := admin.Get[api.Status](ctx, client, "/api/v1/status") // the task's own request reports any failure
		for _, session := range status.Sessions {
			if session.Name == name && session.Task != "" && session.Task != shown {
				shown = session.Task
				_, _ = fmt.Fprintln(out, cli.Escape(shown))
			}
		}
	}
}
