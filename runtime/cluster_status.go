package runtime

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/api/version"
	"holdfast/internal/broker/access"
	"holdfast/internal/config"
)

const (
	// Followers need the leader's level, and the leader needs to know who is silent. Among followers there is no hurry.
	leaderPollInterval, peerPollInterval = 200 * time.Millisecond, time.Second
	// silentAfter is shorter than a follower takes to give up the leader, and with it its clients.
	silentAfter = 400 * time.Millisecond
	peerTimeout = 5 * time.Second
)

// survey keeps what the other members last said of themselves, and describes the cluster from it.
type survey struct {
	runtime *Runtime
	peers   *admin.Peers
	// onAway is called, time and again, for each member that does not answer.
	onAway  func(nodeID string)
	digests atomic.Pointer[map[string]string] // of this member's running config

	mu    sync.Mutex
	heard map[string]*peerState
}

type peerState struct {
	// report is the last answer. Its level is live if the question after it failed.
	report  api.MemberReport
	askedAt time.Time
	asking  bool
}

func newSurvey(r *Runtime, peers *admin.Peers) *survey {
	return &survey{runtime: r, peers: peers, heard: map[string]*peerState{}}
}

// noteConfig hashes the parts of the running config that must be the same on every member.
func (s *survey) noteConfig(cfg *config.Config) {
	policy, _ := access.Load(cfg.Broker.PasswordFile, cfg.Broker.ACLFile) // loading the config has checked the files
	users, acls := policy.Digests()
	if allowed := cfg.Broker.AllowAnonymous; allowed != nil {
		users += fmt.Sprint(" anonymous ", *allowed)
	}
	s.digests.Store(&map[string]string{"routes": cfg.RoutesDigest(), "sessions": cfg.SessionsDigest(), "users": users, "acls": acls})
}

func (s *survey) prepare(_ context.Context, _, next *config.Config, _ *api.Plan) func() {
	return func() { s.noteConfig(next) }
}

func (s *survey) run(ctx context.Context) {
	var asking sync.WaitGroup
	defer s.peers.Close()
	defer asking.Wait()
	for node := s.runtime.cluster; ctx.Err() == nil; {
		leader, changed := node.Leader()
		for _, m := range node.Status().Members {
			switch {
			case m.NodeID == s.runtime.nodeID:
			case !m.Reachable:
				s.onAway(m.NodeID)
			case s.startAsking(m.NodeID, leader == m.NodeID || leader == s.runtime.nodeID):
				asking.Go(func() { s.ask(ctx, m.NodeID) })
			}
		}
		select {
		case <-changed:
		case <-time.After(leaderPollInterval):
		case <-ctx.Done():
		}
	}
}

// startAsking reports whether a question to the member is due.
func (s *survey) startAsking(nodeID string, often bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	peer := s.heard[nodeID]
	if peer == nil {
		peer = &peerState{}
		s.heard[nodeID] = peer
	}
	if peer.asking || !often && time.Since(peer.askedAt) < peerPollInterval {
		return false
	}
	peer.asking, peer.askedAt = true, time.Now()
	return true
}

func (s *survey) ask(ctx context.Context, nodeID string) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	report, err := s.peers.Report(ctx, nodeID)
	s.mu.Lock()
	defer s.mu.Unlock()
	peer := s.heard[nodeID]
	if peer.asking = false; err == nil {
		peer.report = report
	} else {
		peer.report.Level = api.LevelLive
	}
}

func (s *survey) isSilent(nodeID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	peer := s.heard[nodeID]
	return peer != nil && peer.asking && time.Since(peer.askedAt) > silentAfter
}

// reportOf is the zero report for a member that has never answered.
func (s *survey) reportOf(nodeID string) api.MemberReport {
	if nodeID == s.runtime.nodeID {
		return api.MemberReport{Version: version.String(), Digests: *s.digests.Load()}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if peer := s.heard[nodeID]; peer != nil {
		return peer.report
	}
	return api.MemberReport{}
}

// Report is what this member tells the others.
func (s *survey) Report() api.MemberReport {
	report := s.reportOf(s.runtime.nodeID)
	report.Level = reporter{s.runtime}.ownLevel()
	return report
}

// OwnStatus is this member's status without the leader's help.
func (s *survey) OwnStatus() api.Status {
	status := reporter{s.runtime}.ownStatus()
	status.Cluster = s.describe()
	return status
}

// level is the leader's, as last heard. It does not block.
func (s *survey) level() api.Level {
	leader, _ := s.runtime.cluster.Leader()
	if level := s.reportOf(leader).Level; level != "" {
		return level
	}
	return api.LevelLive
}

// status is this member's own, with the leader's service and its view of the members.
func (s *survey) status() api.Status {
	r, status := s.runtime, s.OwnStatus()
	leader := status.Cluster.Leader
	if leader == "" || leader == r.nodeID || status.Phase != api.PhaseServing {
		return status
	}
	ctx, cancel := context.WithTimeout(r.life, peerTimeout)
	defer cancel()
	theirs, err := s.peers.Status(ctx, leader)
	if err != nil || theirs.Cluster == nil || theirs.Cluster.Leader != leader {
		return s.OwnStatus()
	}
	s.noteLevel(leader, theirs.Level)
	status.Level, status.ServiceStatus, status.Cluster.Members = theirs.Level, theirs.ServiceStatus, theirs.Cluster.Members
	status.Broker.Listeners = r.BrokerAddresses()
	if own := slices.IndexFunc(status.Cluster.Members, func(m api.MemberStatus) bool { return m.NodeID == r.nodeID }); own >= 0 {
		// The leader hears first that a member has its vote.
		if status.Cluster.Role = status.Cluster.Members[own].Role; status.Cluster.Members[own].InSync {
			status.Cluster.Reason = ""
		}
	}
	return status
}

// noteLevel keeps /readyz from lagging behind a status that has just been given out.
func (s *survey) noteLevel(nodeID string, level api.Level) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if peer := s.heard[nodeID]; peer != nil {
		peer.report.Level = level
	}
}

// describe is the cluster as this member sees it. Configs are compared with the leader's or, failing that, with its own.
func (s *survey) describe() *api.ClusterStatus {
	r := s.runtime
	view := r.cluster.Status()
	roleOf := func(nodeID string, votes bool) api.Role {
		switch {
		case nodeID == view.Leader:
			return api.RoleLeader
		case votes:
			return api.RoleFollower
		}
		return api.RoleJoining
	}
	cluster := &api.ClusterStatus{
		Name: r.config.Load().Cluster.Name, ID: view.ID, Role: roleOf(r.nodeID, !view.Joining), Leader: view.Leader, Reason: view.Reason,
		Members: []api.MemberStatus{},
	}
	standard := s.reportOf(view.Leader).Digests
	if standard == nil {
		standard = *s.digests.Load()
	}
	for _, m := range view.Members {
		report := s.reportOf(m.NodeID)
		member := api.MemberStatus{
			NodeID: m.NodeID, Address: m.Address, Role: roleOf(m.NodeID, m.Voter), Reachable: m.Reachable, InSync: m.InSync,
			Behind: m.Behind, Version: report.Version,
		}
		for _, name := range slices.Sorted(maps.Keys(standard)) {
			if digest, known := report.Digests[name]; known && digest != standard[name] {
				member.Differs = append(member.Differs, name)
			}
		}
		member.SameConfig = len(member.Differs) == 0
		cluster.Members = append(cluster.Members, member)
	}
	return cluster
}
