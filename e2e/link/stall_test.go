package link_test

import (
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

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
	resume := node.StallWrites()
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
