package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
)

// explainUsage gives a command, and those under it, clear answers to a wrong command line.
func explainUsage(cmd *cobra.Command) {
	if cmd.Runnable() {
		showExpectedArguments(cmd)
	} else {
		requireSubcommand(cmd)
	}
	for _, sub := range cmd.Commands() {
		explainUsage(sub)
	}
}

// requireSubcommand keeps a mistyped subcommand from printing help and exiting with 0.
func requireSubcommand(group *cobra.Command) {
	group.Args = cobra.NoArgs
	group.RunE = func(cmd *cobra.Command, _ []string) error {
		_ = cmd.Help()
		return cli.Usage(fmt.Errorf("`%s` needs one of the commands above", cmd.CommandPath()))
	}
}

// showExpectedArguments replaces Cobra's "accepts 1 arg(s)", which does not say which.
func showExpectedArguments(cmd *cobra.Command) {
	counted := cmd.Args
	if counted == nil {
		return
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if counted(cmd, args) == nil {
			return nil
		}
		return fmt.Errorf("expected `%s %s`, but got %s", cmd.Parent().CommandPath(), cmd.Use, describeArguments(args))
	}
}

func describeArguments(args []string) string {
	if len(args) == 0 {
		return "no arguments"
	}
	// The words are not repeated, since one of them may be a password.
	return cli.Count(len(args), "argument", "arguments")
}

// usageIfInvalid makes a request or a config that the process found invalid exit with 2.
func usageIfInvalid(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if ok && (refusal.Kind == api.Invalid || refusal.Kind == api.InvalidConfig) {
		return cli.Usage(err)
	}
	return err
}
