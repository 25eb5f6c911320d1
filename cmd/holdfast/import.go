package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/mosquitto"
	"holdfast/internal/files/atomicfile"
)

func init() {
	cmd := &cobra.Command{
		Use:   "mosquitto FILE",
		Short: "Convert a mosquitto.conf",
		Long: `Converts a mosquitto.conf, with its include_dir: listeners, TLS, passwords, ACLs, limits and bridges.
The config goes to standard output or to --output, and holds the bridges' passwords.
The import also lists every line that it could not carry over, and the commands that
adopt each bridge's live upstream session. It leaves Mosquitto and its files alone.`,
		Example: "  holdfast import mosquitto /etc/mosquitto/mosquitto.conf --output holdfast.yaml",
		Args:    cobra.ExactArgs(1),
	}
	output := cmd.Flags().StringP("output", "o", "", "write the config to a new `FILE` that only you can read")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := mosquitto.Import(args[0], *output)
		if err != nil {
			return cli.Usage(err)
		}
		if *output != "" {
			if _, err := os.Lstat(*output); err == nil {
				return fmt.Errorf("%s already exists; move it away, or name another file", *output)
			}
			if err := atomicfile.Write(*output, []byte(result.Config), 0o600); err != nil {
				return err
			}
		}
		switch out := cmd.OutOrStdout(); {
		case *asJSON:
			return cli.PrintJSON(out, result)
		case *output != "":
			_, err = fmt.Fprintf(out, "Wrote %s.\n%s", *output, result.Guide())
		default:
			_, err = fmt.Fprint(out, result.Config)
			_, _ = fmt.Fprint(cmd.ErrOrStderr(), result.Guide())
		}
		return err
	}
	group := &cobra.Command{Use: "import", Short: "Take over another broker's configuration and state", Example: cmd.Example}
	group.AddCommand(cmd, importDatabaseCommand())
	root.AddCommand(group)
}
