// Package clock tests nodes whose wall clock is wrong.
package clock

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"holdfast/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const limits = "broker: {message_ttl: 72h, session_ttl: 96h}"

var absent = rig.ClientOptions{ID: "absent", Persistent: true}

func queue(t *testing.T, node *rig.Node, payloads ...string) {
	rig.Connect(t, node.Address, absent).Subscribe("readings", 1).Close()
	node.Await("the client to leave", func() bool { return node.Status().Broker.Clients == 0 })
	device := rig.Connect(t, node.Address, rig.ClientOptions{})
	for _, payload := range payloads {
		device.Publish("readings", payload)
	}
}

func TestMessagesOfASlowClockKeepTheirAge(t *testing.T) {
	slow := []string{filepath.Join(t.TempDir(), "slow")}
	if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", slow[0], "testdata/main.go").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	t.Run("through a correction and SIGKILL", func(t *testing.T) {
		node := rig.New(t, limits)
		node.Program = slow
		node.Start()
		queue(t, node, "1", "2")
		node.Signal(syscall.SIGUSR1)
		node.WaitLog("the clock was set")
		rig.Connect(t, node.Address, rig.ClientOptions{}).Publish("readings", "3")
		node.Kill()
		node.Program = nil
		node.Start()
		rig.Connect(t, node.Address, absent).ExpectPayloads("1", "2", "3")
	})

	t.Run("through a failover to a right clock", func(t *testing.T) {
		cluster := rig.NewCluster(t, 3, limits)
		late := cluster.Members[0]
		late.Program = slow
		cluster.Start()
		if cluster.Leader() != late {
			cluster.Leader().MustRun("cluster", "transfer", late.ID)
			cluster.WaitWhole()
		}
		queue(t, late.Node, "1", "2")
		cluster.WaitWhole()
		late.Kill()
		rig.Connect(t, cluster.Leader(cluster.Others(late)...).Address, absent).ExpectPayloads("1", "2")
	})
}
