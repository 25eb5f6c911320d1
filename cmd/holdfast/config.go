package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"holdfast/internal/admin"
	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/internal/datadir"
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
func checkConfigFlag() error {
	if _, err := os.Stat(*configFlag); *configFlag != "" && errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("there is no config file %s; check the path given to --config", *configFlag)
	}
	return nil
}

func loadConfig() (*config.Config, error) {
	cfg, err := config.Load(configPath())
	return cfg, cli.Usage(err)
}

// connect returns a client for the process that runs the config. It tolerates
// a broken file, since status has to show why that was not applied.
func connect() *admin.Client {
	cfg := config.Locate(configPath())
	holder, found := datadir.HolderOf(cfg.DataDir)
	if !found {
		holder, found = datadir.HolderByConfig(cfg.Path)
	}
	if !found {
		return &admin.Client{Address: cfg.Admin.Listen, TokenFile: cfg.Admin.TokenFile}
	}
	return &admin.Client{Address: holder.AdminAddress, TokenFile: holder.TokenFile}
}
