package main

import (
	"github.com/spf13/cobra"
)

// completeSession completes a first argument with the config's sessions.
func completeSession(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cfg, err := loadConfig(); err == nil && len(args) == 0 {
		for _, session := range cfg.Sessions {
			names = append(names, session.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func completeRoute(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	if cfg, err := loadConfig(); err == nil {
		for _, route := range cfg.Routes {
			names = append(names, route.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
