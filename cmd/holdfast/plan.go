package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what applying a config file would do",
		Long: `Show the filters that a config would add and remove, the sessions that would
reconnect, and what would be refused. It exits with 1 if anything would be.

Saving the running file applies it, so plan with a copy in the same folder.`,
		Example: "  cp holdfast.yaml next.yaml && $EDITOR next.yaml\n  holdfast plan --config next.yaml && mv next.yaml holdfast.yaml",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := postConfigFile[api.Plan](cmd, "/api/v1/plan")
		if err != nil {
			return err
		}
		if *asJSON {
			err = cli.PrintJSON(cmd.OutOrStdout(), plan)
		} else {
			printPlan(cmd.OutOrStdout(), plan)
		}
		if len(plan.Refusals) > 0 {
			return errors.New("this config would be refused")
		}
		return err
	}
	root.AddCommand(cmd)
}

func printPlan(w io.Writer, plan api.Plan) {
	line := func(text string) { _, _ = fmt.Fprintln(w, cli.EscapeLines(text)) }
	if len(plan.Changes) == 0 {
		line("No key differs from the running config.")
	} else {
		line("Changed: " + strings.Join(plan.Changes, ", "))
	}
	for _, address := range plan.RemoveListeners {
		line("- close listener " + address + ", and disconnect its clients")
	}
	for _, address := range plan.AddListeners {
		line("+ open listener " + address)
	}
	for _, name := range plan.AddSessions {
		line("+ add session " + name)
	}
	for _, name := range plan.RemoveSessions {
		line("- remove session " + name)
	}
	for _, change := range plan.AddFilters {
		line("+ add filter " + change.Filter + " on " + change.Session)
	}
	for _, change := range plan.RemoveFilters {
		line("- remove filter " + change.Filter + " on " + change.Session)
	}
	for _, name := range plan.Reconnect {
		line("~ reconnect session " + name)
	}
	for _, refusal := range plan.Refusals {
		line("! refused: " + refusal)
	}
}
