package durability_test

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

const bridge = `
durability: {max_segment_bytes: 65536, checkpoint_every_appends: 16}
archive: {enabled: true}
sessions: [{name: cloud, url: "%s", client_id: edge}]
routes: [{name: commands, from: cloud, filter: "cmd/#", to: local}]
`

func TestABackupUnderLoadRestoresAllState(t *testing.T) {
	t.Parallel()
	config := fmt.Sprintf(bridge, rig.Start(t, "").URL())
	n := rig.Start(t, config)
	n.WaitLevel(api.LevelFull)
	nodeID := n.Status().NodeID
	collector := rig.StartCollector(t, n.Address, "reader", "t")
	collector.Offline()
	rig.Connect(t, n.Address, rig.ClientOptions{}).Send(&paho.Publish{Topic: "state", Payload: []byte("kept"), QoS: 1, Retain: true})
	stream := rig.StartStream(t, n.Address, "t", 0)
	stream.WaitMore(500)
	acknowledged := stream.Acked()
	rig.Contains(t, n.MustRun("backup", "copy"), "log", "ledger", "archive", "node ID")
	stream.Stop()
	expectExit(t, n.Run("backup", "copy"), 1, "not empty")
	n.Kill()
	expectExit(t, n.Run("restore", "copy"), 1, "not empty")

	successor := rig.New(t, config)
	successor.Address = n.Address // where the collector looks
	successor.WriteConfig(config)
	successor.MustRun("restore", n.Path("copy"))
	rig.Contains(t, successor.MustRun("ledger", "show"), "cmd/#")
	successor.Start()
	successor.WaitLevel(api.LevelFull)
	if got := successor.Status().NodeID; got != nodeID {
		t.Fatalf("node ID %q, want %q", got, nodeID)
	}
	collector.Online()
	collector.ExpectAll(acknowledged)
	rig.Connect(t, successor.Address, rig.ClientOptions{}).Subscribe("state", 1).ExpectPayloads("kept")
	query := fmt.Sprintf("SELECT iif(count(*) >= %d AND count(*) = count(DISTINCT payload), 'complete', 'no') FROM msg WHERE topic = 't'", acknowledged)
	successor.Await("a row per message", func() bool { return successor.Shell("holdfast archive sql \""+query+"\" | grep complete").Code == 0 })
}
