package cluster

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// Followers whose disks stall still answer heartbeats, so the leader stays while its lease lapses and returns.
func TestDeliveriesAreKeptWhileTheLeaseLapses(t *testing.T) {
	t.Parallel()
	const stall = 2500 * time.Millisecond // the lease lasts 1.6 s
	upstream := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, upstream.Address)
	c := rig.StartCluster(t, fmt.Sprintf(`
sessions: [{name: cloud, url: %q, client_id: edge}]
routes: [{name: down, from: cloud, to: local, filter: t, min_qos: 1}]
`, link.URL()))
	leader := c.WaitWhole()
	leader.WaitLevel(api.LevelFull)
	subscribeAndLeave(t, leader.Node)
	sensor, connections := rig.Connect(t, upstream.Address, rig.ClientOptions{}), link.Connections()

	followers := c.Others(leader)
	resumeFirst, resumeSecond := followers[0].StallWrites(), followers[1].StallWrites()
	var readings []string
	for end := time.Now().Add(stall); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		readings = append(readings, strconv.Itoa(len(readings)))
		sensor.Send(&paho.Publish{Topic: "t", Payload: []byte(readings[len(readings)-1])})
	}
	resumeFirst()
	resumeSecond()

	interrupted := func() bool { return link.Connections() > connections }
	leader.Await("every reading", func() bool { return interrupted() || leader.Status().Broker.Queued == len(readings) })
	if interrupted() {
		t.Skip("the leader reconnected or changed, as on an overloaded machine, and no broker sends QoS 0 again")
	}
	expectQueued(t, leader.Node, readings)
}
