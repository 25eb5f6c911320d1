// Package importer tests the way from an old or hand-written config to a running node.
package importer

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestHoldfastTakesOverAMosquittoBridge(t *testing.T) {
	t.Parallel()
	// Topics that go both ways move the adopted session from MQTT 3.1.1 to 5.
	for _, direction := range []string{"in", "both"} {
		t.Run(direction, func(t *testing.T) {
			t.Parallel()
			takeOver(t, direction)
		})
	}
}

func takeOver(t *testing.T, direction string) {
	upstream, n := testenv.StartMosquitto(t), rig.New(t, "")
	cloud := rig.Connect(t, upstream.Address, rig.ClientOptions{ID: "cloud"}).Subscribe("site1/telemetry/#", 1)
	bridge := startBridge(t, n, fmt.Sprintf("connection up\naddress %s\ntopic cmd/# %s 1 plant/ site1/\ntopic telemetry/# out 1 \"\" site1/\n", upstream.Address, direction))
	device := rig.Connect(t, n.Address, rig.ClientOptions{ID: "device"}).Subscribe("plant/cmd/#", 1)
	testenv.Eventually(t, "Mosquitto's bridge carries messages", func() bool {
		cloud.Publish("site1/cmd/probe", "probe")
		return len(device.Messages()) > 0
	})
	bridge.Stop()
	var queued []string
	for i := range 200 {
		queued = append(queued, strconv.Itoa(i))
		cloud.Publish("site1/cmd/valve", queued[i])
	}

	if result := n.Run("import", "mosquitto", "mosquitto.conf", "--output", "holdfast.yaml"); result.Code != 1 {
		t.Fatalf("an existing config should not be replaced: %s", result.Output())
	}
	if err := os.Remove(n.ConfigPath()); err != nil {
		t.Fatal(err)
	}
	guide := n.MustRun("import", "mosquitto", "mosquitto.conf", "--output", "holdfast.yaml")
	rig.Contains(t, guide, "mosquitto.conf:1: user root")
	n.Env = append(n.Env, "HOLDFAST_ADMIN_LISTEN="+n.AdminAddress)
	if result := n.Shell(regexp.MustCompile(`holdfast ledger seed .*`).FindString(guide)); result.Code != 0 {
		t.Fatal(result.Output())
	}
	n.Start()
	n.WaitLevel("full")
	testenv.Eventually(t, "the backlog is parked", func() bool { return n.Status().DeadLetters >= len(queued) })

	device = rig.Connect(t, n.Address, rig.ClientOptions{ID: "device", Persistent: true}).Subscribe("plant/cmd/valve", 1)
	n.MustRun("dlq", "redrive", "--route", "up-in-1")
	device.ExpectPayloads(queued...)
	device.Publish("telemetry/temperature", "21")
	cloud.ExpectPayloads("21")
}

// startBridge runs Mosquitto in the node's folder and on the node's address.
func startBridge(t *testing.T, n *rig.Node, bridge string) *testenv.Process {
	if err := os.Mkdir(n.Path("conf.d"), 0o700); err != nil {
		t.Fatal(err)
	}
	testenv.WriteFile(t, n.Path("conf.d", "bridge.conf"), bridge)
	testenv.WriteFile(t, n.Path("mosquitto.conf"),
		fmt.Sprintf("user root\nlistener %s 127.0.0.1\nallow_anonymous true\ninclude_dir %s\n", testenv.Port(n.Address), n.Path("conf.d")))
	var output testenv.Output
	output.ShowOnFailure(t, "bridge")
	process := testenv.Start(t, exec.Command(testenv.Program(t, "mosquitto"), "-c", n.Path("mosquitto.conf")), &output)
	process.Await("Mosquitto listens", func() bool { return testenv.Listening(n.Address) })
	return process
}

func TestCheckAndRunNameTheWeakestSetting(t *testing.T) {
	t.Parallel()
	n := rig.New(t, fmt.Sprintf(`
sessions: [{name: cloud, url: "mqtt://%s", mode: ephemeral}]
routes: [{name: commands, from: cloud, filter: cmd/#, to: local}]`, testenv.FreeAddress(t)))
	rig.Contains(t, strings.Join(strings.Fields(n.MustRun("check")), " "), "commands cloud local no no no mode: ephemeral")
	var report struct {
		Routes []struct{ Name, Crash, Weakest string }
	}
	if err := json.Unmarshal([]byte(n.MustRun("check", "--json")), &report); err != nil || fmt.Sprint(report) != "{[{commands no mode: ephemeral}]}" {
		t.Errorf("report %v, %v", report, err)
	}
	n.Start()
	n.WaitLog("mode: ephemeral")
}

func TestEveryConfigErrorIsReportedWithExitCode2(t *testing.T) {
	t.Parallel()
	n := rig.New(t, "")
	testenv.WriteFile(t, n.ConfigPath(), "durabilty: {}\nbroker:\n  connect_timeout: 30\n")
	for _, command := range []string{"check", "run", "check --json"} {
		result := n.Run(strings.Fields(command)...)
		rig.Contains(t, result.Stderr, `holdfast.yaml:1: durabilty: unknown key; did you mean "durability"?`, "holdfast.yaml:3: broker.connect_timeout")
		if result.Code != 2 || json.Valid([]byte(result.Stdout)) != strings.HasSuffix(command, "json") {
			t.Errorf("%s: exit %d, %s", command, result.Code, result.Stdout)
		}
	}
}
