package archive_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

// No message is sent twice here, so any second row would be the archive's fault.
func TestAcknowledgedMessagesHaveOneRowAfterSIGKILL(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "archive: {enabled: true, batch_size: 10, flush_interval: 2ms}")
	random, next := rand.New(rand.NewPCG(7, 7)), 0
	var acked []int
	for range 8 {
		client, killAt, killNow := connect(t, node), next+20+random.IntN(400), make(chan struct{})
		var publishing sync.WaitGroup
		publishing.Go(func() {
			kill := sync.OnceFunc(func() { close(killNow) })
			defer kill()
			for ; ; next++ {
				if _, err := client.TrySend(message("n", strconv.Itoa(next))); err != nil {
					next++
					return
				}
				if acked = append(acked, next); next == killAt {
					kill()
				}
			}
		})
		<-killNow
		node.Kill()
		publishing.Wait()
		node.Start()
	}

	var rows []int
	for _, payload := range query(t, node, "SELECT payload FROM msg ORDER BY ulid") {
		number, _ := strconv.Atoi(payload)
		if len(rows) > 0 && number <= rows[len(rows)-1] {
			t.Fatalf("row %d follows row %d", number, rows[len(rows)-1])
		}
		rows = append(rows, number)
	}
	for _, number := range acked {
		if _, found := slices.BinarySearch(rows, number); !found {
			t.Fatalf("message %d was acknowledged and has no row", number)
		}
	}
	if len(acked) < 8*20 {
		t.Errorf("only %d messages were acknowledged", len(acked))
	}
	expect(t, node, "PRAGMA integrity_check", "ok")
}

func TestResendAfterSIGKILLKeepsItsULID(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, enabled)
	silent := rig.Connect(t, node.Address, rig.ClientOptions{ID: "reader", Persistent: true, WithholdAcks: true}).Subscribe("a", 1)
	connect(t, node).Publish("a", "x")
	id := ulidOf(silent.WaitMessages(1)[0])
	node.Kill()
	node.Start()
	if again := rig.Connect(t, node.Address, rig.ClientOptions{ID: "reader", Persistent: true}).WaitMessages(1); ulidOf(again[0]) != id {
		t.Errorf("the resend has the ULID %s, want %s", ulidOf(again[0]), id)
	}
	expect(t, node, "SELECT ulid FROM msg", id)
}

func TestDeleteSurvivesSIGKILLOnce(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"before the flush": "archive: {enabled: true, flush_interval: 1h}",
		"around the flush": "archive: {enabled: true, batch_size: 1}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := rig.Start(t, config)
			client := connect(t, node)
			for _, payload := range []string{"1", "2", "3", ""} {
				client.Send(retained("a", payload))
			}
			node.Kill()
			node.WriteConfig(enabled)
			for range 2 {
				node.Start()
				expectPayloads(t, node, "1", "2")
				if kept := node.Status().Broker.Retained; kept > 0 {
					t.Errorf("%d retained values came back", kept)
				}
				node.Kill()
			}
		})
	}
}

func TestDeleteThatTheUpstreamResendsRemovesOneRow(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	// The route to a destination that is down holds back the delete's acknowledgement.
	node := rig.Start(t, enabled+fmt.Sprintf(`
sessions:
  - {name: up, url: %q, client_id: edge, ack_after: destination}
  - {name: away, url: "mqtt://%s", client_id: edge}
routes:
  - {name: in, from: up, filter: a, to: local}
  - {name: held, from: up, filter: held, to: away}`, upstream.URL(), testenv.FreeAddress(t)))
	node.WaitSession("up", "full")
	for _, payload := range []string{"1", "2", "3"} {
		connect(t, node).Publish("a", payload)
	}
	above := rig.Connect(t, upstream.Address, rig.ClientOptions{})
	above.Publish("held", "x")
	above.Send(retained("a", ""))
	for range 2 {
		node.WaitMetric(1, "holdfast_route_messages_total", `route="in"`)
		expect(t, node, "SELECT payload FROM msg WHERE topic = 'a' ORDER BY ulid", "1", "2")
		node.Kill()
		node.Start()
	}
}

func TestDeleteThatAClientResendsRemovesOneRow(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, enabled)
	client := connect(t, node).Subscribe("a", 1)
	for _, payload := range []string{"1", "2", "3", ""} {
		client.Send(retained("a", payload))
	}
	conn, err := net.Dial("tcp", node.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	again := mqtt.Publish{Topic: "a", QoS: 1, PacketID: 1, Retain: true, Dup: true}
	_, _ = conn.Write(again.Append((&mqtt.Connect{Version: mqtt.V5, CleanStart: true}).Append(nil), mqtt.V5))
	client.WaitMessages(5)
	expectPayloads(t, node, "1", "2")
}

func TestLockedDatabaseOnlyLags(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, enabled)
	unlock := lock(t, node)
	client := connect(t, node).Subscribe("a", 1)
	for i := range 150 {
		client.Publish("a", strconv.Itoa(i))
	}
	client.WaitMessages(150)
	node.WaitMetric(1, "holdfast_archive_errors_total")
	if node.Metric("holdfast_archive_lag_messages") != 150 || node.Metric("holdfast_archive_lag_seconds") <= 0 {
		t.Error("the lag is not reported")
	}
	rig.Contains(t, runbook(t, node, "Find the cause", 0).Stdout, "database is locked")

	node.Kill()
	node.WriteConfig("")
	node.Start()
	rig.Contains(t, strings.Join(node.Status().Warnings, "\n"), "150 messages wait in the log for the archive")
	node.Kill()
	node.WriteConfig(enabled)
	node.Start()

	unlock()
	expect(t, node, "SELECT count(*), count(DISTINCT payload) FROM msg", "150|150")
	testenv.Eventually(t, "the runbook's confirmation", func() bool { return runbook(t, node, "Confirm", 0).Code == 0 })
	rig.Contains(t, runbook(t, node, "Too many messages", 0).Stdout, "150")
}

func runbook(t *testing.T, node *rig.Node, heading string, block int) rig.Result {
	t.Helper()
	testenv.Program(t, "jq")
	return node.Shell(rig.RunbookBlocks(t, "archive-lag.md", heading)[block])
}

func TestRunbookSalvagesADamagedFile(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, enabled)
	addOldRows(t, node)
	node.Stop()
	content, err := os.ReadFile(node.Path("data", "archive.db"))
	if err != nil {
		t.Fatal(err)
	}
	const pageBytes = 8192
	clear(content[bytes.Index(content, []byte("old-2500-"))/pageBytes*pageBytes:][:pageBytes])
	testenv.WriteFile(t, node.Path("data", "archive.db"), string(content))
	node.Start()

	runbook(t, node, "The file is damaged", 0)
	connect(t, node).Publish("a", "new")
	expectPayloads(t, node, "new")
	result := runbook(t, node, "The file is damaged", 1)
	if rows, _ := strconv.Atoi(query(t, node, "SELECT count(*) FROM msg")[0]); result.Code != 0 || rows < 4980 || rows > 5000 {
		t.Errorf("%d rows of 5,000 less one page; the commands gave %+v", rows, result)
	}
}

// addOldRows inserts 5,000 rows from the year 2016.
func addOldRows(t *testing.T, node *rig.Node) {
	t.Helper()
	const fill = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 5000)
		INSERT INTO msg (ulid, topic, payload) SELECT printf('01ARZ3NDEK%016d', i), 'old', printf('old-%d-%1000s', i, '') FROM n`
	if result := rig.Finish(t, sqlite3(t, node, fill)); result.Code != 0 {
		t.Fatal(result.Output())
	}
}

func TestRetentionGivesTheSpaceBack(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, enabled)
	connect(t, node).Publish("a", "young")
	addOldRows(t, node)
	before := node.Metric("holdfast_archive_size_bytes")
	node.Reload("archive: {enabled: true, retention_days: 30}")
	node.WaitMetric(5000, "holdfast_archive_rows_expired_total")
	testenv.Eventually(t, "the files to shrink", func() bool { return node.Metric("holdfast_archive_size_bytes") < before/20 })
	expectPayloads(t, node, "young")
}
