package link_test

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

// stallWrites holds up the node's writes to files, and not to sockets, until resume is called.
func stallWrites(t *testing.T, node *rig.Node) (resume func()) {
	var output testenv.Output
	tracer := testenv.Start(t, exec.Command(testenv.Program(t, "strace"), "-f", "-o", "/dev/null", "-p", strconv.Itoa(node.PID()),
		"-e", "trace=pwrite64,pwritev", "-e", "inject=pwrite64,pwritev:delay_enter=100s"), &output)
	testenv.Eventually(t, "strace to attach", func() bool { return strings.Contains(output.String(), "attach") })
	if !strings.Contains(output.String(), "attached") {
		t.Skipf("this user may not trace a process: %s", output.String())
	}
	return tracer.Kill
}

func TestStalledDiskIsNamedAndTheLinkStaysUp(t *testing.T) {
	t.Parallel()
	const stall, deliveries = 8 * time.Second, 200 // far more than the log lets wait for the disk
	cloud := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, cloud.Address)
	node := startFull(t, site(link.URL(), ", keepalive: 3s, publish_timeout: 3s", routeUp, routeDown))
	near := rig.Connect(t, node.Address, rig.ClientOptions{ID: "near", Persistent: true}).Subscribe("down/#", 1)
	far := client(t, cloud.Address).Subscribe("up/#", 1)

	link.SetDelay(750 * time.Millisecond) // so that this message's PUBACK comes behind the deliveries
	near.Publish("up/a", "in flight")
	resume := stallWrites(t, node)
	for range deliveries {
		far.Publish("down/a", strings.Repeat("x", 64<<10))
	}
	link.SetDelay(0)
	time.Sleep(stall)
	during := node.Session("cloud")
	resume()

	near.WaitMessages(deliveries)
	node.Await("the outbox to drain", func() bool { return node.Route("up").Queued == 0 })
	if during.State != "full" || during.Reason != "disk_stalled" || !strings.Contains(during.Advice, "disk") {
		t.Errorf("during the stall: %+v", during)
	}
	if log := node.Output.String(); !strings.Contains(log, "the disk has stalled") || strings.Contains(log, "connection_failed") || link.Connections() != 1 {
		t.Errorf("%d connections, and this log:\n%s", link.Connections(), log)
	}
	waitTrouble(node, "full", "")
	far.ExpectPayloads("in flight")
}
