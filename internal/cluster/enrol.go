package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/files/atomicfile"
	"holdfast/internal/store"
)

// folderContent is what a node without usable files for Raft has found in its data folder.
type folderContent string

const (
	nothing        folderContent = "nothing"
	singleNodeData folderContent = "single" // a log or a ledger that belongs to no cluster
	memberRemains  folderContent = "member" // it has been a member, so it helps to form no new cluster
)

// keptSuffix is added to the name of a single node's file that the cluster no longer uses.
const keptSuffix = ".before-cluster"

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// enrol waits until the node can join its cluster, or found it, and then writes the
// member's file. Until then it changes nothing, so what is left can still be recovered.
func (n *Node) enrol(cause error) error {
	content, clusterID, err := n.inspect()
	if err != nil {
		return err
	}
	if content == memberRemains {
		n.Logger.Error("this member has lost part of its files; it has no vote until it has refilled itself from the others", "error", cause)
	}
	n.identity.Store(&raftlog.Identity{ClusterID: clusterID})
	n.setFolder(content)
	for n.pause(n.probeInterval()) && !n.superseded.Load() {
		state, level, reason := n.decideEnrolment(content)
		if reason != "" {
			n.waitFor(level, "%s", reason)
			continue
		}
		if content == nothing && state.Replica == raftlog.Stale && n.archive != nil {
			err = n.archive.setAside(keptSuffix)
		}
		if content == singleNodeData {
			err = n.checkFoundable(n.life)
		}
		if err != nil {
			return err
		}
		if err := n.begin(state); err != nil {
			return err
		}
		n.identity.Store(&state.Identity)
		n.setFolder("")
		if state.Replica == raftlog.Founding {
			n.Logger.Info("formed a new cluster", "cluster_id", state.ClusterID)
		}
		return nil
	}
	return nil
}

func (n *Node) setFolder(content folderContent) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.folder = content
}

func (f files) begin(state raftlog.State) error {
	if err := os.MkdirAll(string(f.raftDir), 0o700); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(f.config.DataDir); err != nil {
		return err
	}
	return raftlog.WriteState(f.raftDir, state)
}

func (f files) inspect() (content folderContent, clusterID string, err error) {
	if state, err := raftlog.ReadState(f.raftDir); err == nil {
		return memberRemains, state.ClusterID, nil
	}
	log, err := durability.Verify(string(f.logDir))
	hasLog := err == nil
	if !hasLog && !errors.Is(err, durability.ErrNoLog) {
		return "", "", err
	}
	_, err = os.Stat(f.config.Stores.ManagedSubscriptions.Path)
	switch {
	case log.Cluster != "", raftlog.Exists(f.raftDir):
		return memberRemains, log.Cluster, nil
	case hasLog, !errors.Is(err, fs.ErrNotExist):
		return singleNodeData, "", nil
	}
	return nothing, "", nil
}

// decideEnrolment returns the member's file, or why there can be none yet.
func (n *Node) decideEnrolment(content folderContent) (state raftlog.State, level hclog.Level, reason string) {
	own := n.ownReport()
	state.Identity = raftlog.Identity{Name: n.config.Cluster.Name, NodeID: n.nodeID, Incarnation: newID()}
	leader, found := n.leadingPeer()
	switch {
	case found && content == singleNodeData:
		return state, hclog.Error, fmt.Sprintf("the cluster has formed already, and %s holds a single node's data, which joining would replace; "+
			"stop this node, and move the folder away", n.config.DataDir)
	case found && !leader.lists(n.nodeID):
		return state, hclog.Warn, n.notAMember()
	case found:
		state.ClusterID, state.Replaces, state.Replica = leader.ClusterID, leader.Replaces, raftlog.Stale
		return state, hclog.NoLevel, ""
	case content == memberRemains:
		return state, hclog.Warn, "this member has lost part of its files, and waits for the others to elect a leader; if they are lost too, see `holdfast cluster recover`"
	}
	reports := []report{own}
	for _, nodeID := range own.Listed {
		if r, err := n.reportOf(nodeID); err == nil {
			reports = append(reports, r)
		} else if nodeID != n.nodeID {
			return state, hclog.Info, fmt.Sprintf("waiting for every member, or for a leader: %v", err)
		}
	}
	founder, level, reason := chooseFounder(reports)
	if reason == "" && founder != n.nodeID {
		return state, hclog.Info, "waiting for " + founder + " to form the cluster"
	}
	var others []raft.Server
	for _, m := range n.settings.Load().Cluster.Members {
		if m.NodeID != n.nodeID {
			others = append(others, newServer(m.NodeID, "", m.Address, raft.Nonvoter))
		}
	}
	return foundingState(state.Identity, n.addressOf(n.nodeID, ""), others), level, reason
}

// chooseFounder gives the same answer on every node, from the reports of all that are listed.
func chooseFounder(reports []report) (founder string, level hclog.Level, reason string) {
	var withData []string
	for _, r := range reports {
		switch {
		case r.ClusterID != "", r.Folder == memberRemains:
			return "", hclog.Info, "the cluster has formed before; waiting for its members to elect a leader"
		case r.Folder == "":
			return "", hclog.Info, "waiting for " + r.NodeID + " to read its data folder"
		case !slices.Equal(r.Listed, reports[0].Listed):
			return "", hclog.Error, fmt.Sprintf("%s lists the members %s; the cluster forms once cluster.members has the same on all", r.NodeID, strings.Join(r.Listed, ", "))
		case r.Folder == singleNodeData:
			withData = append(withData, r.NodeID)
		}
	}
	slices.Sort(withData)
	if len(withData) > 1 {
		return "", hclog.Error, fmt.Sprintf("the cluster cannot form: %s each hold a single node's data, and only one node's can become the cluster's; "+
			"move the data folder away on all but one", strings.Join(withData, " and "))
	}
	return append(withData, reports[0].Listed[0])[0], hclog.NoLevel, ""
}

// foundingState gives the founder the only vote. The others join as any new member does.
func foundingState(identity raftlog.Identity, address string, others []raft.Server) raftlog.State {
	identity.ClusterID = newID()
	servers := append(others, newServer(identity.NodeID, identity.Incarnation, address, raft.Voter))
	return raftlog.FirstState(identity, raft.Configuration{Servers: servers})
}

// checkFoundable comes before anything changes, while the node can still be mended as a single one.
func (f files) checkFoundable(ctx context.Context) error {
	if log, err := durability.Verify(string(f.logDir)); err == nil && len(log.Damage) > 0 {
		return fatalError{fmt.Errorf("the log in %s is damaged; run `holdfast wal repair` before it becomes a cluster's", f.logDir)}
	}
	if _, err := f.singleLedger().Dump(ctx); err != nil && !errors.Is(err, store.ErrNeverWritten) {
		return fatalError{fmt.Errorf("%w; do that without the cluster section", err)}
	}
	return nil
}

func (f files) singleLedger() *store.Store {
	return store.Open(store.Options{Store: f.config.Stores.ManagedSubscriptions, DataDir: f.config.DataDir})
}

// found makes the node's log, with its ledger, the cluster's first. It can be repeated after a crash.
func (f files) found(ctx context.Context, raftStore *raftlog.Store) error {
	state := raftStore.State()
	log, err := durability.OpenDetached(f.logDir, f.logOptions())
	if err != nil {
		return err
	}
	ledgerPath := f.config.Stores.ManagedSubscriptions.Path
	if state.Replaces == "" && exists(ledgerPath) {
		err = store.MoveIntoLog(ctx, f.singleLedger(), log)
	}
	if err == nil {
		tx := log.Begin()
		tx.SetCluster(state.ClusterID)
		tx.Commit()
	}
	if err = errors.Join(err, log.Close()); err != nil {
		return err
	}
	if err := os.Rename(ledgerPath, ledgerPath+keptSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return raftStore.SetReplica(raftlog.Sound)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
