package cluster

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/durability"
	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/archive"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

var absentReader = rig.ClientOptions{ID: "reader", Persistent: true}

func subscribeAndLeave(t *testing.T, n *rig.Node) {
	rig.Connect(t, n.Address, absentReader).Subscribe("t", 1).Close()
}

// queue publishes numbered payloads of a size, and returns them.
func queue(t *testing.T, n *rig.Node, count, size int) (payloads []string) {
	t.Helper()
	publisher := rig.Connect(t, n.Address, rig.ClientOptions{})
	defer publisher.Close()
	for number := range count {
		payloads = append(payloads, fmt.Sprintf("reading %06d%s", number, strings.Repeat(".", size)))
		publisher.Publish("t", payloads[number])
	}
	return payloads
}

func expectQueued(t *testing.T, n *rig.Node, payloads []string) {
	t.Helper()
	reader := rig.Connect(t, n.Address, absentReader)
	for i, message := range reader.WaitMessages(len(payloads)) {
		if string(message.Payload) != payloads[i] {
			t.Fatalf("message %d is %.20q", i, message.Payload)
		}
	}
	reader.Close()
}

func lead(c *rig.Cluster, m *rig.Member) {
	for c.WaitWhole() != m {
		m.Run("cluster", "transfer", m.ID)
	}
}

func contents(t *testing.T, dir string) map[string][]byte {
	files := map[string][]byte{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "holdfast.lock" {
			files[path], _ = os.ReadFile(path) // a running member may have removed it
		}
		return err
	}))
	return files
}

func TestAWipedMemberHelpsNoStaleOneToLead(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "")
	c.Settings = "election_timeout: 300ms"
	leader := c.Start().Leader()
	wiped, stale := c.Others(leader)[0], c.Others(leader)[1]
	subscribeAndLeave(t, leader.Node)
	stale.Kill()
	payloads := queue(t, c.Leader(leader, wiped).Node, 20, 0)
	leader.Kill()
	wiped.Kill()
	wiped.Wipe()
	wiped.Launch()
	stale.Launch()
	wiped.WaitLog("waiting for")
	for range 30 {
		if view := stale.View(); view.Cluster.Leader != "" {
			t.Fatalf("%s leads without the acknowledged messages", view.Cluster.Leader)
		}
		time.Sleep(50 * time.Millisecond)
	}
	leader.Launch()
	lead(c, wiped)
	expectQueued(t, wiped.Node, payloads)
}

func TestALeaderThatCannotReadAMessageMakesWayAndRefills(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "durability: {max_segment_bytes: 64KiB}")
	first := c.Leader()
	subscribeAndLeave(t, first.Node)
	payloads := queue(t, first.Node, 100, 4000)
	victim := c.Others(first)[0] // it has none of them in memory
	lead(c, victim)
	spoiled := 0
	for path, content := range contents(t, victim.Path("data", "mqttwal")) {
		if at := bytes.Index(content, []byte("reading 000003")); at >= 0 {
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			must(t, err)
			_, err = file.WriteAt([]byte("x"), int64(at))
			must(t, err)
			must(t, file.Close())
			spoiled++
		}
	}
	if spoiled != 1 {
		t.Fatalf("%d files hold the message", spoiled)
	}
	withholding := absentReader
	withholding.WithholdAcks = true
	_, _ = rig.Dial(t, victim.Address, withholding) // the leader may be gone before its CONNACK
	victim.WaitLog("is damaged")
	lead(c, victim)
	expectQueued(t, victim.Node, payloads)
}

func TestAMemberThatWasLongAwayTakesACopyAndLargeMessagesArriveWhole(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "")
	c.Settings = "election_timeout: 3s" // on a busy machine, such commits can pass for a stuck disk
	c.Start()
	leader, away := c.Leader(), c.Follower()
	subscribeAndLeave(t, leader.Node)
	away.Kill()
	var payloads []string
	for range 3 { // each round is worth a snapshot, and the cluster's log keeps the entries of two
		before, err := os.ReadFile(leader.Path("data", "cluster", "member.json"))
		must(t, err)
		payloads = append(payloads, queue(t, leader.Node, 3, 6<<20)...)
		testenv.Eventually(t, "a snapshot", func() bool {
			now, _ := os.ReadFile(leader.Path("data", "cluster", "member.json"))
			index := func(state []byte) []byte {
				return bytes.SplitN(state[bytes.Index(state, []byte(`"snapshot"`)):], []byte(","), 2)[0]
			}
			return !bytes.Equal(index(now), index(before))
		})
	}
	away.Launch()
	away.WaitLog("too far behind")
	lead(c, away)
	expectQueued(t, away.Node, payloads)
}

func TestTheCodecAppliesToReplicatedEntries(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "durability: {codec: json}")
	follower := c.Follower()
	subscribeAndLeave(t, follower.Node)
	payloads := queue(t, follower.Node, 3, 0)
	lead(c, follower)
	var entries []byte
	for _, content := range contents(t, follower.Path("data", "cluster")) {
		entries = append(entries, content...)
	}
	if !bytes.Contains(entries, []byte(`"payload":"reading 000002"`)) {
		t.Error("the cluster's log has no such JSON record")
	}
	expectQueued(t, follower.Node, payloads)
}

func waitRows(t *testing.T, m *rig.Member, want int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(want, " rows on ", m.ID), func() bool {
		rows := 0
		_, err := archive.Reader{Path: m.Path("data", "archive.db")}.Walk(t.Context(), archive.Selection{}, func(page []archive.Row) error {
			rows += len(page)
			return nil
		})
		return err == nil && rows == want
	})
}

func TestEveryMemberHasTheArchivesRows(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "archive: {enabled: true}")
	queue(t, c.Leader().Node, 30, 0)
	rig.Connect(t, c.Leader().Address, rig.ClientOptions{}).Send(&paho.Publish{Topic: "t", QoS: 1, Retain: true}) // deletes the newest
	rows := 29
	for _, spoil := range []func(m *rig.Member){
		(*rig.Member).Wipe,
		func(m *rig.Member) { must(t, os.Remove(m.Path("data", "archive.db"))) },
		func(m *rig.Member) {
			testenv.WriteFile(t, m.Path("data", "archive.db"), strings.Repeat("not a database", 1000))
		},
	} {
		for _, m := range c.Members {
			waitRows(t, m, rows)
		}
		victim := c.WaitWhole()
		victim.Stop()
		spoil(victim)
		rows += len(queue(t, c.Leader(c.Others(victim)...).Node, 10, 0))
		victim.Launch()
	}
	for _, m := range c.Members {
		waitRows(t, m, rows)
	}

	// Moving the files away on every member starts a new archive, as on a single node.
	c.WaitWhole()
	for _, m := range c.Members {
		m.Stop()
		must(t, os.Remove(m.Path("data", "archive.db")))
	}
	queue(t, c.Start().Leader().Node, 5, 0)
	for _, m := range c.Members {
		waitRows(t, m, 5)
	}
}

func TestSeveralSingleNodesFormNothing(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "")
	var payloads []string
	for _, m := range c.Members[1:] {
		m.Start()
		subscribeAndLeave(t, m.Node)
		payloads = queue(t, m.Node, 3, len(payloads))
		m.Stop()
	}
	before := contents(t, c.Members[1].Path("data"))
	c.Configure(c.Members...)
	for _, m := range c.Members {
		m.Launch()
	}
	for _, m := range c.Members {
		m.WaitLog("b and c each hold a single node's data")
	}
	c.Members[1].Stop()
	if after := contents(t, c.Members[1].Path("data")); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Fatal("the data folder has changed")
	}
	c.Members[1].Wipe()
	c.Members[1].Launch()
	lead(c, c.Members[0])
	expectQueued(t, c.Members[0].Node, payloads)
}

func TestAMembersBackupRestoresAsASingleNodeThatCanGrowAgain(t *testing.T) {
	t.Parallel()
	config := bridge(testenv.StartMosquitto(t).URL())
	c := rig.StartCluster(t, config)
	leader := c.Leader()
	leader.WaitLevel(api.LevelFull)
	subscribeAndLeave(t, leader.Node)
	payloads := queue(t, leader.Node, 5, 0)
	backup := filepath.Join(t.TempDir(), "backup")
	leader.MustRun("backup", backup)
	for _, m := range c.Members {
		m.Kill()
	}
	leader.WriteConfig(config)
	if result := leader.Run("run"); result.Code == 0 || !strings.Contains(result.Output(), "that of a cluster's member") {
		t.Fatalf("a member's folder was served alone: %s", result.Output())
	}

	next := rig.NewCluster(t, 3, config)
	single := next.Members[2]
	single.WriteConfig(config)
	single.MustRun("restore", backup)
	rig.Contains(t, single.MustRun("ledger", "show"), "inbound/#")
	single.Start()
	single.WaitLevel(api.LevelFull)
	single.Stop()
	log, err := durability.Open(durability.Options{Dir: single.Path("data", "mqttwal")})
	must(t, err)
	tx := log.Begin()
	generation := tx.Generation()
	tx.Commit()
	if must(t, log.Close()); generation == "" {
		t.Error("the restored log has no new generation")
	}
	lead(next.Start(), next.Members[0])
	next.Members[0].WaitLevel(api.LevelFull)
	expectQueued(t, next.Members[0].Node, payloads)
}

// launchOnSmallDisk gives a folder 32 MiB of its own, in a mount namespace that ends with the member.
func launchOnSmallDisk(t *testing.T, m *rig.Member, folder string) {
	mount := "unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=32m tmpfs " + folder + " && exec %s'"
	must(t, os.MkdirAll(m.Path(folder), 0o700))
	if result := m.Shell(fmt.Sprintf(mount, "true")); result.Code != 0 {
		t.Skipf("this needs Linux with user namespaces: %s", result.Output())
	}
	m.Process = testenv.Start(t, m.ShellCommand("exec "+fmt.Sprintf(mount, "holdfast run")), &m.Output)
}

func launchWithSmallDataFolder(t *testing.T, m *rig.Member) {
	must(t, os.Mkdir(m.Path("data"), 0o700))
	for _, path := range []string{m.Path("token"), m.Path("data", "admin.token")} { // the test sees what the mount hides
		testenv.WriteFile(t, path, "a-token-for-both-sides-of-the-mount\n")
	}
	m.Env = append(m.Env, "HOLDFAST_ADMIN_TOKEN_FILE="+m.Path("token"))
	launchOnSmallDisk(t, m, "data")
}

func TestABacklogThatFillsEveryDiskOutlivesFailoversAndDrains(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "")
	c.Configure(c.Members...)
	for _, m := range c.Members {
		launchWithSmallDataFolder(t, m)
	}
	subscribeAndLeave(t, c.WaitWhole().Node)
	var payloads []string
	for _, m := range c.Members { // each takes all that it has room for
		lead(c, m)
		publisher := rig.Connect(t, m.Address, rig.ClientOptions{})
		for {
			payload := fmt.Sprintf("reading %06d%s", len(payloads), strings.Repeat(".", 50<<10))
			reason, err := publisher.TrySend(&paho.Publish{Topic: "t", QoS: 1, Payload: []byte(payload)})
			if reason == byte(mqtt.QuotaExceeded) {
				break
			}
			must(t, err)
			payloads = append(payloads, payload)
		}
	}
	lead(c, c.Members[0])
	expectQueued(t, c.Members[0].Node, payloads)
	c.WaitWhole()
}

func TestAFollowerWhoseDiskFillsStopsNobodyAndComesBack(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "durability: {max_segment_bytes: 1MiB}")
	c.Configure(c.Members...)
	small := c.Members[2]
	launchWithSmallDataFolder(t, small)
	for _, m := range c.Others(small) {
		m.Launch()
	}
	leader := c.Members[0]
	lead(c, leader)
	subscribeAndLeave(t, leader.Node)
	payloads := queue(t, leader.Node, 200, 200<<10)
	small.WaitLog("no space left")
	expectQueued(t, small.Node, payloads)
	c.WaitWhole()
}
