package durability_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

// damagedNode was killed with ten synced messages queued, of which the fifth is then damaged.
func damagedNode(t *testing.T, settings string) (n *rig.Node, path string, intact []string) {
	n = rig.Start(t, "durability: {fsync_policy: always, "+settings+"}")
	leave(t, n, "reader", "t")
	intact = slices.Delete(publish(t, n, 0, 10), 4, 5)
	n.Kill()
	return n, damage(t, n, payload(4)), intact
}

func TestDamageStopsTheStartUntilItIsRepaired(t *testing.T) {
	t.Parallel()
	for _, codec := range []string{"binary", "json"} {
		n, path, intact := damagedNode(t, "codec: "+codec)
		expectExit(t, n.Run("run"), 1, path, "at offset", "wal repair")
		expectExit(t, n.Run("wal", "verify"), 1, path, "client/reader")
		expectExit(t, n.Run("wal", "verify", "--json"), 1, `"messages": 1`)
		rig.Contains(t, follow(t, n, "log-damage.md", "Repair"), "Set aside", "client/reader", "No damage")
		n.Start()
		expectExit(t, n.Run("wal", "repair"), 1, "stop Holdfast")
		reader(t, n, "reader").ExpectPayloads(intact...)
	}
}

func TestSalvageStartsUnaided(t *testing.T) {
	t.Parallel()
	n, path, intact := damagedNode(t, "on_corruption: salvage")
	n.Start()
	reader(t, n, "reader").ExpectPayloads(intact...)
	rig.Contains(t, n.Output.String(), path, "messages are lost", "damaged/")
	n.WaitMetric(1, "holdfast_wal_damaged_records_total")
	n.WaitMetric(1, "holdfast_wal_lost_messages_total")
}

func TestDamageInABacklogIsReportedWhenItIsRead(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, "")
	leave(t, n, "reader", "t")
	intact := slices.Delete(publish(t, n, 0, 10), 4, 5)
	n.Kill()
	n.Start()
	path := damage(t, n, payload(4))
	reader(t, n, "reader").ExpectPayloads(intact...)
	n.WaitLog(path)
	n.WaitMetric(1, "holdfast_wal_damaged_records_total")
	n.WaitMetric(1, "holdfast_wal_lost_messages_total")
}

func TestATornOrZeroFilledTailIsCutOffAndLogged(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, "")
	leave(t, n, "reader", "t")
	var want []string
	for round, tail := range [][]byte{[]byte("\x40\x00\x00\x00\x04torn"), make([]byte, 4096)} {
		want = append(want, publish(t, n, 5*round, 5*round+5)...)
		n.Kill()
		path, _ := locate(t, n, payload(0))
		info, err := os.Stat(path)
		check(t, err)
		overwrite(t, path, info.Size(), tail)
		expectExit(t, n.Run("wal", "verify"), 0, "Torn tail")
		n.Start()
		n.WaitMetric(float64(len(tail)), "holdfast_wal_torn_tail_bytes_total")
	}
	n.WaitLog("torn tail")
	reader(t, n, "reader").ExpectPayloads(want...)
}

func TestCodecsSwitchBothWaysAndJqReadsThem(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "jq")
	n := rig.New(t, "")
	var want []string
	for round, codec := range []string{"json", "binary", "json"} {
		n.Env = []string{"HOLDFAST_DURABILITY_CODEC=" + codec}
		n.Start()
		leave := rig.Connect(t, n.Address, rig.ClientOptions{ID: "reader", Persistent: true, WithholdAcks: true})
		leave.Subscribe("t", 1).Close()
		want = append(want, publish(t, n, 3*round, 3*round+3)...)
		n.Kill()
	}
	const payloads = `jq -r 'select(.kind == "message") | .payload' `
	path, _ := locate(t, n, payload(0))
	expectExit(t, n.Shell(payloads+path), 0, strings.Join(want[:3], "\n"))
	expectExit(t, n.Shell("holdfast wal dump | "+payloads), 0, strings.Join(want, "\n"))
	n.Start()
	reader(t, n, "reader").ExpectPayloads(want...)
}

func TestAStartWithoutTheLastRunsLogWarns(t *testing.T) {
	t.Parallel()
	const warning = "started an empty log"
	n := rig.Start(t, "")
	n.Kill()
	n.Start()
	n.Kill()
	if strings.Contains(n.Output.String(), warning) {
		t.Fatal("a warning with the log in place")
	}
	check(t, os.Rename(n.Path("data", "mqttwal"), n.Path("unmounted")))
	n.Start()
	n.WaitLog(warning)
}

func TestTheWalCommandsSayWhenThereIsNoLog(t *testing.T) {
	t.Parallel()
	n := rig.New(t, "")
	for _, command := range [][]string{{"wal", "dump"}, {"wal", "verify"}, {"wal", "repair"}, {"backup", "copy"}} {
		expectExit(t, n.Run(command...), 1, "there is no log", "--config")
	}
	if entries, _ := os.ReadDir(n.Dir); len(entries) != 1 {
		t.Fatalf("the commands left %v", entries)
	}
}
