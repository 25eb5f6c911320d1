package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/internal/config/guarantees"
)

type checkResult struct {
	Valid  bool            `json:"valid"`
	Errors config.Problems `json:"errors"`
	*guarantees.Report
}

func init() {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the config, and say what each route survives",
		Long: `Check validates the config and the files that it refers to, and reports all errors at once.
For each route it says whether acknowledged messages survive an outage, a crash, a power
cut and the loss of the host, and names the weakest setting. It changes nothing and connects nowhere.`,
		Example: `  holdfast check --config site.yaml
  holdfast check --json | jq '.routes[] | select(.power_cut != "yes")'`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		out := cmd.OutOrStdout()
		cfg, err := loadConfig()
		if err != nil {
			if problems, ok := errors.AsType[config.Problems](err); ok && *asJSON {
				return errors.Join(err, cli.PrintJSON(out, checkResult{Errors: problems}))
			}
			return err
		}
		report := guarantees.Analyze(cfg)
		if *asJSON {
			return cli.PrintJSON(out, checkResult{Valid: true, Errors: config.Problems{}, Report: &report})
		}
		_, _ = fmt.Fprintf(out, "%s is valid. Acknowledged messages survive:\n\n", cmp.Or(cfg.Path, "There is no config file, and the default config"))
		return cli.PrintGuarantees(out, report)
	}
	root.AddCommand(cmd)
}
