package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/internal/cli/ledgerops"
	"holdfast/internal/config"
	"holdfast/internal/store"
)

func ledgerCopyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy [--from STORE] [--to STORE]",
		Short: "Copy the ledger and the leases from one store to another",
		Long: `Copy the ledger and the leases from one store to another, such as from bbolt to etcd.

A STORE is a config file (.yaml, .yml or .json), meaning the store that it
names, or else a bbolt file. The one left out is this config's store. Stop every
Holdfast that uses the source first. Nothing is replaced or removed, so an
interrupted copy can be run again.`,
		Example: "  holdfast ledger copy --from data/ledger.db   # into this config's store\n  holdfast ledger copy --to etcd.yaml",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	fromFlag := cmd.Flags().String("from", "", "the source `STORE`")
	toFlag := cmd.Flags().String("to", "", "the target `STORE`")
	cmd.MarkFlagsOneRequired("from", "to")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		from, err := openLedgerStore(*fromFlag)
		if err != nil {
			return err
		}
		defer from.Close()
		to, err := openLedgerStore(*toFlag)
		if err != nil {
			return err
		}
		defer to.Close()
		copied, err := ledgerops.Copy(cmd.Context(), from, to, func(line string) { cmd.PrintErrln(line) })
		if err != nil {
			return err
		}
		announceLedgerChange(cmd)
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), copied)
		}
		return ledgerSay(cmd, fmt.Sprintf("%s now has every record of %s (%d).", copied.To, copied.From, copied.Records))
	}
	return cmd
}

// openLedgerStore opens a bbolt file, the store of a config file, or, for "", this config's store.
func openLedgerStore(file string) (*store.Store, error) {
	load := loadConfig
	switch filepath.Ext(file) {
	case ".yaml", ".yml", ".json":
		load = func() (*config.Config, error) { return config.Load(file) }
	default:
		if file != "" {
			path, err := filepath.Abs(file)
			return store.Open(store.File(path)), err
		}
	}
	cfg, err := load()
	if err != nil {
		return nil, cli.Usage(err)
	}
	return openStore(cfg), nil
}

// openStore reaches a cluster's ledger through the running member: it is in the log, which only the leader may write.
func openStore(cfg *config.Config) *store.Store {
	if cfg.Cluster != nil {
		return store.OpenRemote("of cluster "+cfg.Cluster.Name, connectTo(cfg).Ledger())
	}
	return store.Open(store.OptionsFrom(cfg))
}

func ledgerInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Start an empty store in place of one that is gone or damaged",
		Long: `Start an empty store in place of one that is gone or damaged.

A first run needs none of this, and a sound store is refused. A damaged file is
kept under another name. Then copy a backup in, or seed each session. See
runbooks/ledger-store.md.`,
		Example: "  holdfast ledger init && holdfast ledger copy --from backup/ledger.db",
		Args:    cobra.NoArgs,
	}
	confirm := confirmation(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opened, err := openLedgerStore("")
		if err != nil {
			return err
		}
		defer opened.Close()
		if err := confirm(fmt.Sprintf("Start an empty ledger at %s?\nEvery Holdfast that uses it must be stopped, or a session could get two owners.", opened)); err != nil {
			return err
		}
		keptAs, err := opened.Init(cmd.Context())
		if keptAs != "" {
			cmd.PrintErrln("The damaged file is kept as", cli.Escape(keptAs))
		}
		if err != nil {
			return err
		}
		announceLedgerChange(cmd)
		return ledgerSay(cmd, "The ledger is empty. Copy a backup in with `holdfast ledger copy --from FILE`, or seed each session.")
	}
	return cmd
}
