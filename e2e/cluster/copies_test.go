package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/testenv"
)

func startQuickCluster(t *testing.T, config string) *rig.Cluster {
	c := rig.NewCluster(t, 3, config)
	c.Settings = "election_timeout: 400ms"
	return c.Start()
}

// A subscription to much retained state sets indexes of its queue aside, and a checkpoint keeps that.
func TestAFormerLeadersCheckpointSuitsItsSuccessor(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "durability: {checkpoint_every_appends: 10}")
	first := c.Leader()
	other := rig.Connect(t, first.Address, rig.ClientOptions{})
	other.Send(&paho.Publish{Topic: "large", QoS: 1, Retain: true, Payload: make([]byte, 2<<20)})
	reader := rig.Connect(t, first.Address, absentReader).Subscribe("t", 1).Subscribe("large", 0)
	reader.WaitMessages(1)
	reader.Close()
	before := first.Metric("holdfast_wal_checkpoints_total")
	first.Await("a checkpoint", func() bool {
		other.Send(&paho.Publish{Topic: "other", QoS: 1, Retain: true, Payload: make([]byte, 512<<10)})
		return first.Metric("holdfast_wal_checkpoints_total") > before
	})
	second := c.Others(first)[0]
	lead(c, second)
	payloads := queue(t, second.Node, 3, 0)
	lead(c, first)
	expectQueued(t, first.Node, payloads)
	if strings.Contains(first.Output.String(), "damaged") {
		t.Error("a sound member took itself for damaged")
	}
}

func TestAMemberRefillsWhateverBecameOfAllItsFiles(t *testing.T) {
	t.Parallel()
	random := rand.NewChaCha8([32]byte{})
	noise := func(content []byte) []byte {
		_, _ = random.Read(content)
		return content
	}
	c := startQuickCluster(t, "archive: {enabled: true}\ndurability: {checkpoint_every_appends: 10}")
	subscribeAndLeave(t, c.Leader().Node)
	payloads := queue(t, c.Leader().Node, 30, 100)
	for _, harm := range []struct {
		name  string
		spoil func(content []byte) []byte
	}{
		{"emptied", func([]byte) []byte { return nil }},
		{"halved", func(content []byte) []byte { return content[:len(bytes.TrimRight(content, "\x00"))/2] }},
		{"noise", noise},
	} {
		for _, folder := range []string{".", "mqttwal"} {
			t.Log(harm.name, folder)
			victim := c.Follower()
			victim.Kill()
			for path, content := range contents(t, victim.Path("data", folder)) {
				if filepath.Base(path) != "admin.token" && len(content) < 4<<20 {
					must(t, os.WriteFile(path, harm.spoil(content), 0o600))
				}
			}
			victim.Launch()
			c.WaitWhole()
			waitRows(t, victim, len(payloads))
		}
	}
	last := c.Follower()
	lead(c, last)
	expectQueued(t, last.Node, payloads)
}

func TestAMemberWhoseFilesGoWhileItRunsRefillsThem(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "archive: {enabled: true}")
	subscribeAndLeave(t, c.Leader().Node)
	payloads := queue(t, c.Leader().Node, 5, 0)
	for _, folder := range []string{"cluster", "mqttwal", "archive.db"} {
		victim := c.WaitWhole()
		waitRows(t, victim, len(payloads))
		before := victim.Metric("holdfast_cluster_refills_total")
		must(t, os.RemoveAll(victim.Path("data", folder)))
		victim.Await("a refill after losing "+folder, func() bool { return victim.Metric("holdfast_cluster_refills_total") > before })
		lead(c, victim)
		waitRows(t, victim, len(payloads))
	}
	expectQueued(t, c.Leader().Node, payloads)
}

func putBack(t *testing.T, m *rig.Member, files map[string][]byte) {
	m.Wipe()
	for path, content := range files {
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, content, 0o600))
	}
}

func TestAMemberPutBackFromAnEarlierCopyCatchesUp(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "")
	rewound := c.Follower()
	subscribeAndLeave(t, rewound.Node)
	rewound.Stop()
	image := contents(t, rewound.Path("data"))
	rewound.Launch()
	payloads := queue(t, c.WaitWhole().Node, 5, 0)
	for _, wiped := range []bool{false, true} { // and so under an incarnation that has been replaced
		if wiped {
			rewound.Kill()
			rewound.Wipe()
			rewound.Launch()
			c.WaitWhole()
		}
		rewound.Kill()
		putBack(t, rewound, image)
		rewound.Launch()
		lead(c, rewound)
	}
	expectQueued(t, rewound.Node, payloads)
}

// With the help of a member that was put back, a stale one leads. The member that had more must not go on as if it had the same.
func TestAMemberWithAnotherHistoryTakesACopy(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "")
	ahead := c.Leader()
	rewound, stale := c.Others(ahead)[0], c.Others(ahead)[1]
	subscribeAndLeave(t, ahead.Node)
	rewound.Stop()
	image := contents(t, rewound.Path("data"))
	rewound.Launch()
	lead(c, ahead)
	stale.Kill()
	queue(t, c.Leader(ahead, rewound).Node, 20, 1)
	ahead.Kill()
	rewound.Kill()
	putBack(t, rewound, image)
	rewound.Launch()
	stale.Launch()
	payloads := queue(t, c.Leader(rewound, stale).Node, 3, 0)
	ahead.Launch()
	lead(c, ahead)
	expectQueued(t, ahead.Node, payloads)
}

func TestARefillNeedsNoRoomForASecondArchive(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "archive: {enabled: true, path: small/archive.db}")
	c.Configure(c.Members...)
	for _, m := range c.Members {
		launchOnSmallDisk(t, m, "small")
	}
	const rows = 180
	for range 3 { // a new leader empties SQLite's own log, which would fill the disk
		leader := c.WaitWhole()
		queue(t, leader.Node, rows/3, 100<<10)
		leader.Await("the rows", func() bool { return leader.Status().Archive.LagMessages == 0 })
		for _, m := range c.Others(leader) {
			lead(c, m)
		}
	}
	victim := c.Follower()
	before := victim.Metric("holdfast_cluster_refills_total")
	must(t, os.RemoveAll(victim.Path("data", "mqttwal")))
	victim.Await("a refill", func() bool { return victim.Metric("holdfast_cluster_refills_total") > before })
	lead(c, victim)
	count, err := admin.Post[json.RawMessage](t.Context(), victim.Admin(), "/api/v1/archive/sql", map[string]string{"sql": "SELECT count(*) FROM msg"})
	must(t, err)
	rig.Contains(t, string(count), fmt.Sprint(rows))
}

func TestMembersWhoseLogsWereAllMountedLateGoOn(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "")
	subscribeAndLeave(t, c.Leader().Node)
	payloads := queue(t, c.Leader().Node, 5, 0)
	for _, m := range c.Members {
		m.Kill()
	}
	for _, m := range c.Members {
		log := m.Path("data", "mqttwal")
		must(t, os.Rename(log, m.Path("unmounted")))
		m.Launch()
		m.WaitLog("needs a copy of the log, and waits")
		m.Kill()
		must(t, errors.Join(os.RemoveAll(log), os.Rename(m.Path("unmounted"), log)))
	}
	expectQueued(t, c.Start().Leader().Node, payloads)
}

func TestMembersThatARecoveryLeftBehindStayOutOnceTheyKnow(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "")
	survivor, left := c.Members[0], c.Members[1:]
	for _, m := range c.Members {
		m.Kill()
	}
	survivor.MustRun("cluster", "recover", "--yes")
	survivor.Launch()
	c.Leader(survivor)
	const news = "recovered without this member"
	for _, m := range left {
		m.Launch()
		m.WaitLog(news)
		m.Kill()
	}
	survivor.Kill()
	for _, m := range left {
		m.Launch()
	}
	for _, m := range left {
		m.Await("the same news", func() bool {
			view := m.View().Cluster
			if view.Leader != "" {
				t.Fatal("the former cluster has a leader again")
			}
			return strings.Contains(view.Reason, news)
		})
	}
}

func TestAMemberThatMovesIsFoundAndShownAtItsNewAddress(t *testing.T) {
	t.Parallel()
	c := startQuickCluster(t, "")
	moved := c.Follower()
	moved.Stop()
	moved.ClusterAddress = testenv.FreeAddress(t)
	c.Configure(moved)
	for _, m := range c.Others(moved) {
		m.Reload(c.Config + c.Section(m))
	}
	moved.Launch()
	rig.Contains(t, c.WaitWhole().MustRun("cluster", "status"), moved.ClusterAddress)
}
