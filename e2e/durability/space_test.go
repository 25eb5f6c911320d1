package durability_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

const quotaExceeded = 0x97

func bulky(topic string, number int) *paho.Publish {
	return &paho.Publish{Topic: topic, QoS: 1, Payload: []byte(payload(number) + strings.Repeat(".", 16<<10))}
}

// publishUntilRefused returns the payloads that were acknowledged.
func publishUntilRefused(t *testing.T, publisher *rig.Client, topic string) (accepted []string, code byte) {
	for {
		message := bulky(topic, len(accepted))
		if code, err := publisher.TrySend(message); err != nil {
			return accepted, code
		}
		if accepted = append(accepted, string(message.Payload)); len(accepted) > 5000 {
			t.Fatal("the log never filled")
		}
	}
}

// expectRefusalThenRecovery needs a full log, with the given messages queued for the client "reader".
func expectRefusalThenRecovery(t *testing.T, n *rig.Node, queued []string) {
	publisher := rig.Connect(t, n.Address, rig.ClientOptions{})
	more, code := publishUntilRefused(t, publisher, "t")
	if code != quotaExceeded {
		t.Fatalf("refused with 0x%02x", code)
	}
	n.WaitMetric(1, "holdfast_wal_full")
	n.WaitLog("the log is full")
	live := rig.Connect(t, n.Address, rig.ClientOptions{}).Subscribe("t", 0)
	publisher.Send(&paho.Publish{Topic: "t", Payload: []byte("QoS 0 goes on")})
	live.ExpectPayloads("QoS 0 goes on")

	reader(t, n, "reader").ExpectPayloads(append(queued, more...)...)
	n.Await("room", func() bool { return n.Metric("holdfast_wal_size_bytes") < 2<<20 && n.Metric("holdfast_wal_full") == 0 })
	publisher.Send(bulky("t", 0))
}

func TestMaxDiskBytesRefusesAndADrainMakesRoom(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, "durability: {max_disk_bytes: 4MiB}")
	leave(t, n, "reader", "t")
	queued, _ := publishUntilRefused(t, rig.Connect(t, n.Address, rig.ClientOptions{}), "t")
	if size := n.Metric("holdfast_wal_size_bytes"); size > 4<<20 || size < 3<<20 {
		t.Fatalf("refused at %v bytes", size)
	}
	expectRefusalThenRecovery(t, n, queued)
}

// The process gets a small file system of its own, in a mount namespace that ends with it.
func TestADrainMakesRoomOnADiskWithNoByteFree(t *testing.T) {
	t.Parallel()
	n := rig.New(t, "")
	check(t, os.Mkdir(n.Path("data"), 0o700))
	const mount = "unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=16m tmpfs data && exec %s'"
	if result := n.Shell(fmt.Sprintf(mount, "true")); result.Code != 0 {
		t.Skipf("this needs Linux with user namespaces: %s", result.Output())
	}
	n.Process = testenv.Start(t, n.ShellCommand("exec "+fmt.Sprintf(mount, "holdfast run")), &n.Output)
	n.WaitLevel(api.LevelRunning)
	leave(t, n, "reader", "t")
	publisher := rig.Connect(t, n.Address, rig.ClientOptions{})
	var queued []string
	for number := range 400 {
		publisher.Send(bulky("t", number))
		queued = append(queued, string(bulky("t", number).Payload))
	}
	filler := fmt.Sprintf("of=/proc/%d/cwd/data/filler", n.PID())
	expectExit(t, rig.Finish(t, exec.Command("env", "LC_ALL=C", "dd", "if=/dev/zero", "bs=4k", "count=8192", filler)), 1, "No space left")
	expectRefusalThenRecovery(t, n, queued)
}

func TestAWriteThatFailsEndsTheProcessAndLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	n := rig.New(t, "")
	n.Process = testenv.Start(t, n.ShellCommand("ulimit -f 200; exec holdfast run"), &n.Output)
	n.WaitLevel(api.LevelRunning)
	leave(t, n, "reader", "t")
	accepted, _ := publishUntilRefused(t, rig.Connect(t, n.Address, rig.ClientOptions{}), "t")
	if code := n.Wait(); code != 1 || len(accepted) == 0 {
		t.Fatalf("exit %d after %d messages", code, len(accepted))
	}
	n.WaitLog("the log has stopped")
	n.Start()
	reader(t, n, "reader").ExpectPayloads(accepted...)
}

func TestTheRunbooksCommandsWork(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "jq")
	testenv.Program(t, "curl")
	n := rig.Start(t, "")
	leave(t, n, "reader", "t")
	publish(t, n, 0, 3)
	rig.Contains(t, follow(t, n, "disk-full.md", "Look"), "holdfast_wal_free_bytes", "reader")
	follow(t, n, "disk-full.md", "Confirm")
	rig.Contains(t, follow(t, n, "slow-fsync.md", "Look"), "holdfast_wal_last_fsync_seconds")
	rig.Contains(t, follow(t, n, "log-damage.md", "Look"), "No damage")
}

func TestDurabilityOffWritesNoLog(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, "durability: {enabled: false}")
	leave(t, n, "reader", "t")
	want := publish(t, n, 0, 3)
	reader(t, n, "reader").ExpectPayloads(want...)
	if _, err := os.Stat(n.Path("data", "mqttwal")); err == nil || n.Metric("holdfast_durability_enabled") != 0 {
		t.Fatal("there is a log")
	}
}
