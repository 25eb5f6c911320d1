package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/cluster/consensus"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/config"
)

// Recovery is what a survivor would go on from.
type Recovery struct {
	ClusterID string `json:"cluster_id"`
	// Others are the members that it would leave behind.
	Others []string `json:"others"`
	// Joining is set if it had not caught up, or has lost part of its files. It may then lack far more than the last moments.
	Joining bool `json:"joining"`
	// Messages and Retained count what its log holds, before its newest entries are applied.
	Messages int `json:"messages"`
	Retained int `json:"retained"`
}

// PlanRecovery changes nothing. The member must be stopped.
func PlanRecovery(cfg *config.Config) (Recovery, error) {
	if cfg.Cluster == nil {
		return Recovery{}, errors.New("the config has no cluster section; name the surviving member's with --config")
	}
	f := filesOf(cfg, hclog.NewNullLogger())
	state, err := raftlog.ReadState(f.raftDir)
	if err == nil {
		err = checkIdentity(state.Identity, cfg)
	} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, raftlog.ErrDamaged) {
		state.Replica, err = raftlog.Stale, nil
	}
	if err != nil {
		return Recovery{}, err
	}
	log, err := durability.Verify(string(f.logDir))
	switch {
	case errors.Is(err, durability.ErrNoLog), state.Replica == raftlog.Partial:
		return Recovery{}, fmt.Errorf("%s holds no whole log to go on from; use another member, or restore a backup", f.logDir)
	case err != nil:
		return Recovery{}, err
	case len(log.Damage) > 0:
		return Recovery{}, fmt.Errorf("the log in %s is damaged; use another member, or run `holdfast wal repair` first", f.logDir)
	case log.Cluster == "":
		return Recovery{}, fmt.Errorf("the log in %s has never been a cluster's, so there is nothing to recover", f.logDir)
	}
	plan := Recovery{ClusterID: log.Cluster, Joining: state.Replica == raftlog.Stale, Messages: log.Messages, Retained: log.Retained}
	for _, m := range cfg.Cluster.Members {
		plan.Others = append(plan.Others, m.NodeID)
	}
	for _, server := range state.Snapshot.Members.Servers {
		plan.Others = append(plan.Others, nodeIDOf(server.ID))
	}
	slices.Sort(plan.Others)
	plan.Others = slices.DeleteFunc(slices.Compact(plan.Others), func(nodeID string) bool { return nodeID == cfg.NodeID })
	return plan, nil
}

// Recover makes a stopped member the only one of a new cluster, with all that its disk holds.
func Recover(cfg *config.Config) (newClusterID string, err error) {
	plan, err := PlanRecovery(cfg)
	if err != nil {
		return "", err
	}
	f := filesOf(cfg, hclog.NewNullLogger())
	if err := f.applyAllEntries(); err != nil {
		return "", fmt.Errorf("apply the member's newest entries: %w", err)
	}
	own := slices.IndexFunc(cfg.Cluster.Members, func(m config.Member) bool { return m.NodeID == cfg.NodeID })
	identity := raftlog.Identity{Name: cfg.Cluster.Name, NodeID: cfg.NodeID, Incarnation: newID(), Replaces: plan.ClusterID}
	state := foundingState(identity, cfg.Cluster.Members[own].Address, []raft.Server{})
	if err := f.begin(state); err != nil {
		return "", err
	}
	store, err := raftlog.Open(f.raftDir)
	if err != nil {
		return "", err
	}
	defer store.Close()
	return state.ClusterID, f.found(context.Background(), store)
}

// applyAllEntries takes those that are not known to be committed too, since the others may have acknowledged them.
func (f files) applyAllEntries() error {
	store, err := raftlog.Open(f.raftDir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, raftlog.ErrDamaged) {
		return nil
	} else if err != nil {
		return err
	}
	defer store.Close()
	if f.archive != nil {
		f.archive.waits = false
	}
	defer f.archive.release()
	replica, err := f.openReplica(store)
	if errors.As(err, new(*durability.DamageError)) {
		return nil // it was repaired, so no entry follows from it
	} else if err != nil {
		return err
	}
	return errors.Join(consensus.Replay(store, replica), replica.Close())
}
