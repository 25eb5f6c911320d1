package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cli"
)

func init() {
	group := &cobra.Command{
		Use:   "cluster",
		Short: "Show and change the members of a cluster",
		Long: `Show and change the members of a cluster. See docs/cluster.md.

All but recover work on any running member, and under traffic.`,
		Example: "  holdfast cluster status\n  holdfast cluster transfer b\n  holdfast cluster add d host-d:7883",
	}
	group.AddCommand(clusterStatusCommand(), clusterTransferCommand(), clusterAddCommand(), clusterRemoveCommand(), clusterRecoverCommand())
	root.AddCommand(group)
}

func clusterStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show the members, and which one leads",
		Example: "  holdfast cluster status\n  holdfast cluster status --wait   # before stopping the next member",
		Args:    cobra.NoArgs,
	}
	show := clusterPrinter(cmd)
	wait := cmd.Flags().Bool("wait", false, "wait until a leader serves and every member is in sync, and exit with 1 otherwise")
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "how long to wait")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var status api.Status
		if *wait {
			status, err = admin.Await(cmd.Context(), connect, "every member", isWhole, *timeout, cmd.ErrOrStderr())
		} else {
			status, err = connect().Status(cmd.Context(), *timeout)
		}
		switch {
		case status.Cluster != nil:
			return errors.Join(show(status.Cluster), err)
		case err != nil:
			return err
		case status.Phase == api.PhaseStarting:
			return errors.New("Holdfast is still starting; try again, or add --wait") //nolint:staticcheck // a proper noun
		}
		return api.ErrNoCluster
	}
	return cmd
}

// isWhole passes a single node, for which there is nothing to wait.
func isWhole(status api.Status) error {
	switch {
	case status.Phase != api.PhaseServing:
		return fmt.Errorf("this member is %s", status.Phase)
	case status.Cluster == nil:
	case status.Cluster.Shortfall() != "":
		return errors.New(status.Cluster.Shortfall())
	case status.Cluster.Role == api.RoleJoining:
		return errors.New("this member is joining")
	case status.Level == api.LevelLive:
		return errors.New("the leader does not serve yet")
	}
	return nil
}

func clusterPrinter(cmd *cobra.Command) func(*api.ClusterStatus) error {
	asJSON := jsonFlag(cmd)
	return func(cluster *api.ClusterStatus) error {
		if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), cluster)
		}
		cli.PrintCluster(cmd.OutOrStdout(), cluster)
		return nil
	}
}

// changesCluster makes a command post the request of its own name: its arguments are a node ID and an address.
func changesCluster(cmd *cobra.Command) *cobra.Command {
	show := clusterPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args = append(args, "", "")
		cluster, err := admin.Post[api.ClusterStatus](cmd.Context(), connect(), "/api/v1/cluster/"+cmd.Name(), api.MemberRequest{NodeID: args[0], Address: args[1]})
		if err != nil {
			return err
		}
		return show(&cluster)
	}
	return cmd
}

func clusterTransferCommand() *cobra.Command {
	return changesCluster(&cobra.Command{
		Use:   "transfer [NODE]",
		Short: "Hand the lead to another member",
		Long: `Hand the lead to the given member, or to the one that is furthest along.

Every client is disconnected, and finds its session when it connects again, on any member.`,
		Example:           "  holdfast cluster transfer\n  holdfast cluster transfer b",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeMember,
	})
}

func clusterAddCommand() *cobra.Command {
	return changesCluster(&cobra.Command{
		Use:   "add NODE ADDRESS",
		Short: "Add a member",
		Long: `Add a member, by its node_id and the host:port of its cluster port.

Start it, before or after, with an empty data folder and a config that lists it and the others.
It copies the cluster's state, and votes once it has caught up: wait with "cluster status --wait".`,
		Example: "  holdfast cluster add d host-d:7883",
		Args:    cobra.ExactArgs(2),
	})
}

func clusterRemoveCommand() *cobra.Command {
	cmd := changesCluster(&cobra.Command{
		Use:   "remove NODE",
		Short: "Remove a member, dead or alive",
		Long: `Remove a member, dead or alive. A leader hands over first. On a terminal it asks.

Then stop it, and take it out of cluster.members. See runbooks/cluster-member.md.`,
		Example:           "  holdfast cluster remove c",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeMember,
	})
	confirm, remove := confirmation(cmd), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cli.IsTerminal(cmd.InOrStdin()) { // it loses nothing, so a script is not held up
			if err := confirm(fmt.Sprintf("The cluster keeps one copy fewer without member %s. Remove it?", args[0])); err != nil {
				return err
			}
		}
		return remove(cmd, args)
	}
	return cmd
}

func completeMember(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if status, err := connect().Status(context.Background(), time.Second); err == nil && status.Cluster != nil && len(args) == 0 {
		for _, m := range status.Cluster.Members {
			names = append(names, m.NodeID)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
