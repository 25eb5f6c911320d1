package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Apply the config file to the running process",
		Long: `Apply the config file to the running process, all or nothing.

Saving the file or sending SIGHUP does the same; this command also reports the result.`,
		Example: "  holdfast reload && holdfast status --wait full",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reloaded, err := postConfigFile[api.Reloaded](cmd, "/api/v1/reload")
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), reloaded)
		}
		printPlan(cmd.OutOrStdout(), reloaded.Plan)
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Applied as generation %d.\n", reloaded.Generation)
		return err
	}
	root.AddCommand(cmd)
}

// postConfigFile has the process read the file, since its environment is the one that counts.
func postConfigFile[Reply api.Plan | api.Reloaded](cmd *cobra.Command, route string) (reply Reply, err error) {
	var request api.ReloadRequest
	if path := configPath(); path != "" {
		if request.File, err = filepath.Abs(path); err != nil {
			return reply, err
		}
	}
	return admin.Post[Reply](cmd.Context(), connect(), route, request)
}
