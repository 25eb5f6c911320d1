package exactlyonce_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func uplink(url, sessionKeys string) string {
	return fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge%s}]\n"+
		"routes: [{name: up, from: local, filter: up, to: cloud, exactly_once: true}]\n", url, sessionKeys)
}

func publish(t *testing.T, node *rig.Node, payloads ...string) {
	client := rig.Connect(t, node.Address, rig.ClientOptions{})
	defer client.Close()
	for _, payload := range payloads {
		client.Publish("up", payload)
	}
}

// releaseTrap stands before a broker, and while it is set counts PUBRELs instead of passing them.
type releaseTrap struct {
	url    string
	set    atomic.Bool
	caught atomic.Int64
}

func startReleaseTrap(t *testing.T, broker string) *releaseTrap {
	trap := &releaseTrap{}
	trap.url = rig.StartMeddler(t, broker, func(kind mqtt.Type, fromHoldfast bool, _ []byte) rig.Verdict {
		if kind == mqtt.PUBREL && fromHoldfast && trap.set.Load() {
			trap.caught.Add(1)
			return rig.Swallow
		}
		return rig.Forward
	})
	return trap
}

// strand leaves the broker holding the packet IDs of these messages.
func (trap *releaseTrap) strand(t *testing.T, node *rig.Node, kill func(), payloads ...string) {
	trap.set.Store(true)
	publish(t, node, payloads...)
	node.Await("the releases", func() bool { return int(trap.caught.Load()) == len(payloads) })
	kill()
	trap.set.Store(false)
}

func TestLostSessionLosesNothingAndIsNamed(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	trap := startReleaseTrap(t, cloud.Address)
	node := rig.Start(t, uplink(trap.url, ""))
	node.WaitLevel(api.LevelFull)
	trap.strand(t, node, node.Kill, "a", "b")
	cloud.Kill()
	cloud.Start()
	subscriber := rig.Connect(t, cloud.Address, rig.ClientOptions{}).Subscribe("up", 1)
	node.Start()
	subscriber.ExpectPayloads("a", "b")
	if doubt := node.Metric("holdfast_route_in_doubt_total"); doubt != 2 || node.Route("up").InDoubt != 2 {
		t.Fatalf("%v in doubt", doubt)
	}
	rig.Contains(t, node.MustRun("status"), "at_least_once", "2 messages are in doubt")
}

// Mosquitto takes the same content under a packet ID that it holds for a repeat.
func TestOldPacketIDsSwallowNothingAfterARestore(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	subscriber := rig.Connect(t, cloud.Address, rig.ClientOptions{}).Subscribe("up", 1)
	trap := startReleaseTrap(t, cloud.Address)
	node := rig.Start(t, uplink(trap.url, ""))
	node.WaitLevel(api.LevelFull)
	backup := filepath.Join(t.TempDir(), "backup")
	node.MustRun("backup", backup)
	trap.strand(t, node, node.Kill, "tick", "tick")
	if err := os.RemoveAll(node.Path("data")); err != nil {
		t.Fatal(err)
	}
	node.MustRun("restore", backup)
	node.Start()
	publish(t, node, "tick", "tick", "end")
	subscriber.ExpectPayloads("tick", "tick", "tick", "tick", "end")
}

// The damage takes the record of the packet ID that the broker holds.
func TestOldPacketIDsSwallowNothingAfterASalvage(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	subscriber := rig.Connect(t, cloud.Address, rig.ClientOptions{}).Subscribe("up", 1)
	trap := startReleaseTrap(t, cloud.Address)
	node := rig.Start(t, uplink(trap.url, "")+"durability: {on_corruption: salvage}")
	node.WaitLevel(api.LevelFull)
	trap.strand(t, node, node.Kill, "tick")
	files, _ := filepath.Glob(node.Path("data/mqttwal/*"))
	for _, path := range files {
		if content, err := os.ReadFile(path); err == nil && bytes.Contains(content, []byte("exchanges")) {
			content = bytes.ReplaceAll(content, []byte("exchanges"), []byte("!!!!!!!!!"))
			if err := os.WriteFile(path, bytes.ReplaceAll(content, []byte("tick"), []byte("!!!!")), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	node.Start()
	publish(t, node, "tick", "end")
	subscriber.ExpectPayloads("tick", "tick", "end")
}

func TestBrokerWithoutQoS2MeansAtLeastOnce(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} { // on the second it can only hang up
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			cloud := testenv.StartMosquitto(t, "max_qos 1")
			subscriber := rig.Connect(t, cloud.Address, rig.ClientOptions{}).Subscribe("up", 1)
			node := rig.Start(t, uplink(cloud.URL(), ", protocol: "+protocol))
			publish(t, node, "a", "b")
			subscriber.ExpectPayloads("a", "b")
			node.Await("the reason", func() bool { return node.Session("cloud").Reason == "at_least_once" })
			rig.Contains(t, node.Session("cloud").Advice, "QoS 2")
		})
	}
}

// On 3.1.1 Mosquitto cannot say that it holds only 20.
func TestMosquittosDefaultLimitOn311(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t, "max_inflight_messages 20")
	collector := rig.StartQoS2Collector(t, "up", cloud.Address)
	node := rig.Start(t, uplink(cloud.URL(), ", protocol: 3.1.1"))
	rig.StartQoS2Stream(t, "up", node.Address).Allow(500)
	collector.Wait(500)
	expectNoDoubt(t, node.Status())
}
