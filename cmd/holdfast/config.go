package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
)

const defaultConfigFile = "holdfast.yaml"

// configPath is empty when there is no config file.
func configPath() string {
	if _, err := os.Lstat(defaultConfigFile); err != nil {
		return *configFlag
	}
	return cmp.Or(*configFlag, defaultConfigFile)
}

// checkConfigFlag keeps a mistyped --config from reaching some other process.
func checkConfigFlag(cmd *cobra.Command) error {
	if !cmd.Flags().Changed("config") {
		warnOfIgnoredConfig(cmd)
		return nil
	}
	switch info, err := os.Stat(*configFlag); {
	case *configFlag == "":
		return errors.New("--config is empty; name the config file")
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("there is no config file %s; check the path given to --config", *configFlag)
	case err == nil && info.IsDir():
		return fmt.Errorf("%s is a folder; give --config the config file", *configFlag)
	}
	return nil
}

// warnOfIgnoredConfig speaks up where the defaults would silently stand in for a file with nearly the right name.
func warnOfIgnoredConfig(cmd *cobra.Command) {
	if configPath() != "" {
		return
	}
	for _, name := range []string{"holdfast.yml", "holdfast.json", "holdfast.yaml.txt"} {
		if _, err := os.Stat(name); err == nil {
			cmd.PrintErrf("holdfast: %s is not used; rename it to %s, or add --config %[1]s\n", name, defaultConfigFile)
		}
	}
}

func loadConfig() (*config.Config, error) {
	cfg, err := config.Load(configPath())
	return cfg, cli.Usage(err)
}

// connect returns a client for the process that runs the config. It tolerates
// a broken file, since status has to show why that was not applied.
func connect() *admin.Client { return connectTo(config.Locate(configPath())) }

func connectTo(cfg *config.Config) *admin.Client {
	holder, found := datadir.HolderOf(cfg.DataDir)
	if !found {
		holder, found = datadir.HolderByConfig(cfg.Path)
	}
	if !found {
		return &admin.Client{Address: cfg.Admin.Listen, TokenFile: cfg.Admin.TokenFile, CertFile: cfg.Admin.TLS.CertFile}
	}
	return &admin.Client{Address: holder.AdminAddress, TokenFile: holder.TokenFile, CertFile: holder.CertFile, CertFingerprint: holder.CertFingerprint}
}
