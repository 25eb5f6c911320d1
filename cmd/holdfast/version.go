package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"holdfast/internal/api/version"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  holdfast version --json",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		build := struct {
			Version  string `json:"version"`
			Go       string `json:"go"`
			Platform string `json:"platform"`
		}{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), build)
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "holdfast", build.Version, build.Go, build.Platform)
		return err
	}
	root.AddCommand(cmd)
}
