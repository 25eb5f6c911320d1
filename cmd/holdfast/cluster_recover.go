package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"holdfast/internal/api"
	"holdfast/internal/cli"
	"holdfast/internal/cluster"
	"holdfast/internal/files/datadir"
)

type recovered struct {
	cluster.Recovery
	NewClusterID string `json:"new_cluster_id"`
}

func clusterRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Go on from one survivor, after a majority is lost for good",
		Long: `Make this stopped member the only one of a cluster with a new ID.

Whatever only the others held is lost, and they must be kept off until their data
folders are emptied. It says what this member holds, and asks. See runbooks/cluster-no-leader.md.`,
		Example: "  holdfast cluster recover",
		Args:    cobra.NoArgs,
	}
	asJSON, confirm := jsonFlag(cmd), confirmation(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := loadConfig()
		if err != nil {
			return err
		} else if cfg.Cluster == nil {
			return api.ErrNoCluster
		}
		folder, err := datadir.Lock(cfg.DataDir)
		if err != nil {
			return errors.Join(err, errors.New("a member has to be stopped before it is recovered"))
		}
		defer func() { _ = folder.Release() }()
		plan, err := cluster.PlanRecovery(cfg)
		if err != nil {
			return err
		}
		describeRecovery(cmd.ErrOrStderr(), cfg.NodeID, plan)
		if err := confirm("Are the others off for good, and shall this member go on alone?"); err != nil {
			return err
		}
		id, err := cluster.Recover(cfg)
		if err != nil {
			return err
		} else if *asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), recovered{plan, id})
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Member %s is now the only one, under the new cluster ID %s.\n"+
			"Start it. Then start each other member with an empty data folder, and run `holdfast cluster add NODE ADDRESS`.\n", cli.Escape(cfg.NodeID), id)
		return err
	}
	return cmd
}

func describeRecovery(w io.Writer, nodeID string, plan cluster.Recovery) {
	text := fmt.Sprintf("Member %s of cluster %s holds at least %s and %s.\n\n", nodeID, plan.ClusterID,
		cli.Count(plan.Messages, "queued message", "queued messages"), cli.Count(plan.Retained, "retained value", "retained values"))
	text += "What may be lost: all that the others acknowledged while this member was behind or away. That means messages,\n" +
		"sessions, retained values and changes of the ledger. What they delivered meanwhile may be delivered again, QoS 2 included.\n"
	if plan.Joining {
		text += "THIS MEMBER HAD NOT CAUGHT UP, or has lost some of its files, so it may lack a great deal. Prefer another survivor.\n"
	}
	if len(plan.Others) > 0 {
		text += fmt.Sprintf("\nKeep the other members (%s) off until their data folders are emptied. If a majority of them\n"+
			"came back with their data, two clusters would serve under one name.\n", strings.Join(plan.Others, ", "))
	}
	_, _ = fmt.Fprintln(w, cli.EscapeLines(text))
}
