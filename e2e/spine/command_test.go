package spine

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func expectFailure(t *testing.T, result rig.Result, code int, parts ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("exit code %d, want %d:\n%s", result.Code, code, result.Output())
	}
	rig.Contains(t, result.Stderr, parts...)
}

func expectOneLine(t *testing.T, result rig.Result, parts ...string) {
	t.Helper()
	expectFailure(t, result, 1, parts...)
	if said := regexp.MustCompile(`(?m)^\d{4}-.*\n`).ReplaceAllString(result.Stderr, ""); strings.Count(said, "\n") != 1 {
		t.Errorf("want one line besides the log, got:\n%s", result.Stderr)
	}
}

func TestInvalidConfigReportsEveryProblem(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	testenv.WriteFile(t, node.ConfigPath(), node.Complete("durability:\n    fsync_polcy: always\n    codec: xml\n"+
		bridgeConfig(node.URL(), "", "\n  - {name: r, from: cloud, filter: a/#/b, to: local}")))
	expectFailure(t, node.Run("run"), 2, "holdfast.yaml:2", "fsync_polcy", "fsync_policy", "holdfast.yaml:3", "binary", "a/#/b")
}

func TestWrongUsageExitsWith2(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	for _, line := range []string{"stauts", "status --nope", "status extra", "status --wait ready", "ledger", "ledger shw", "run --config missing.yaml", "status --config missing.yaml",
		"check --config=", "status --config .", "completion nope"} {
		if result := node.Run(strings.Fields(line)...); result.Code != 2 {
			t.Errorf("holdfast %s: exit code %d\n%s", line, result.Code, result.Output())
		}
	}
}

func TestEveryCommandHasAnExampleAndCompletes(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	subcommand := regexp.MustCompile(`(?m)^  (\w+) +\S`)
	var visit func(path ...string)
	visit = func(path ...string) {
		help := node.MustRun(append(path, "--help")...)
		rig.Contains(t, help, "Examples:")
		_, listing, _ := strings.Cut(help, "Available Commands:")
		for _, match := range subcommand.FindAllStringSubmatch(listing, -1) {
			if match[1] != "help" && match[1] != "completion" {
				visit(append(path[:len(path):len(path)], match[1])...)
			}
		}
	}
	visit()
	rig.Contains(t, node.MustRun("completion", "bash"), "__start_holdfast")
	rig.Contains(t, node.MustRun("__complete", "status", "--wait", ""), "subscribed")

	node.WriteConfig(bridgeConfig(node.URL(), "", commandsRoute))
	rig.Contains(t, node.MustRun("__complete", "session", "reset", ""), "cloud")
	rig.Contains(t, node.MustRun("__complete", "dlq", "redrive", "--via", ""), "commands")
	rig.Contains(t, node.MustRun("__complete", "dlq", "list", "--reason", ""), "too_large")
	rig.Contains(t, node.MustRun("--version"), "holdfast version ")
}

func TestAWrongCommandLineSaysWhatWasExpected(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	expectFailure(t, node.Run("ledger", "forget", "cloud"), 2, "expected `holdfast ledger forget SESSION FILTER`, but got 1 argument")
	expectFailure(t, node.Run("dlq", "list", "--reason", "nope"), 2, "too_large")
}

func TestAConfigThatIsNotInUseIsPointedOut(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	node.Env = []string{"HOLDFAST_ADMIN_LISTEN=" + node.AdminAddress, "HOLDFAST_BROKER_LISTENERS_0_ADDRESS=" + node.Address}
	if err := os.Rename(node.ConfigPath(), node.Path("holdfast.yml")); err != nil {
		t.Fatal(err)
	}
	node.Start()
	node.WaitLog("holdfast.yml is not used")
	node.WriteConfig("")
	expectFailure(t, node.Run("reload"), 1, "started without a config file; restart it")
}

func TestStartUpTroubleIsSaidInALine(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	expectOneLine(t, node.Run("status"), "not running", "holdfast run")
	expectOneLine(t, node.Run("status", "--wait", "full", "--timeout", "200ms"), "not running")

	for _, address := range []string{node.Address, node.AdminAddress} {
		taken, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		expectOneLine(t, node.Run("run"), address, "in use")
		_ = taken.Close()
		// A process that another test is starting holds a copy of the socket until its exec.
		testenv.Eventually(t, "the port to be free", func() bool { return !testenv.Listening(address) })
	}
	node.Start()
	expectOneLine(t, node.Run("run"), node.Path("data"), "locked by process")
}

func TestStatusProbesAndMetrics(t *testing.T) {
	t.Parallel()
	upstream := rig.New(t, "")
	node := rig.Start(t, "archive: {enabled: true}\n"+bridgeConfig(upstream.URL(), "", commandsRoute))
	for path, want := range map[string]int{"/livez": 200, "/readyz?level=running": 200, "/readyz": 503, "/api/v1/status": http.StatusUnauthorized} {
		if code, _ := node.Get(path); code != want {
			t.Errorf("GET %s: %d, want %d", path, code, want)
		}
	}
	expectFailure(t, node.Run("status", "--wait", "full", "--timeout", "100ms"), 1, `the level is running, as session "cloud" is connecting`)

	_, page := node.Get("/metrics")
	rig.Contains(t, page, `holdfast_mqtt_router_unmatched_dropped_total{session="cloud"} 0`, "holdfast_durability_enabled 1")
	if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v %v", problems, err)
	}
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "holdfast_") {
			t.Errorf("no holdfast_ prefix: %s", line)
		}
	}

	upstream.Start()
	fromElsewhere := node.Command("--config", node.ConfigPath(), "status", "--wait", "full", "--json")
	fromElsewhere.Dir = t.TempDir()
	var status api.Status
	if err := json.Unmarshal([]byte(rig.Finish(t, fromElsewhere).Stdout), &status); err != nil {
		t.Fatal(err)
	}
	if filter := status.Sessions[0].Filters[0]; status.Level != api.LevelFull || filter.Filter != "site1/cmd/#" || filter.State != "active" {
		t.Errorf("status: %+v", status)
	}
	rig.Contains(t, node.MustRun("status"), status.NodeID, "site1/cmd/#", "commands")

	node.Stop()
	node.Start()
	if id := node.Status().NodeID; id != status.NodeID {
		t.Errorf("the node ID changed from %s to %s", status.NodeID, id)
	}
}

func TestJSONLogHoldsNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "s3cret-pw"
	upstream := testenv.StartMosquitto(t, "allow_anonymous false")
	node := rig.Start(t, "log: {level: trace, format: json}\n"+bridgeConfig("mqtt://edge:"+secret+"@"+upstream.Address, "", commandsRoute))
	node.Await("a refusal", func() bool { return node.Session("cloud").Advice != "" })
	shown := node.MustRun("status", "--json") + node.MustRun("check")
	node.Stop()

	token, _ := os.ReadFile(node.Path("data", "admin.token"))
	if all := shown + node.Output.String(); strings.Contains(all, secret) || strings.Contains(all, strings.TrimSpace(string(token))) {
		t.Errorf("a secret shows in:\n%s", all)
	}
	for line := range strings.Lines(node.Output.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestSystemdIsToldOfReadiness(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	manager, err := net.ListenPacket("unixgram", node.Path("n"))
	if err != nil {
		t.Skip("the temporary folder cannot hold a socket:", err)
	}
	defer manager.Close()
	node.Env = []string{"NOTIFY_SOCKET=" + node.Path("n")}
	node.Launch()

	_ = manager.SetReadDeadline(time.Now().Add(testenv.Patience))
	said := make([]byte, 64)
	if n, _, err := manager.ReadFrom(said); err != nil || string(said[:n]) != "READY=1" {
		t.Fatalf("heard %q, %v", said[:n], err)
	}
	rig.Connect(t, node.Address, rig.ClientOptions{}).Publish("ready", "means serving")
}

func TestDemoShowsTrafficAlsoWhenItsPortsAreTaken(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "")
	for range 2 { // the second finds the ports of the first taken
		var output testenv.Output
		output.ShowOnFailure(t, "demo")
		cmd := node.Command("demo")
		cmd.Env = append(cmd.Env, "TMPDIR="+t.TempDir())
		demo := testenv.Start(t, cmd, &output)
		demo.Await("traffic both ways", func() bool {
			return strings.Contains(output.String(), "cloud -> local  plant/cmd/") && strings.Contains(output.String(), "local -> cloud  site1/telemetry/")
		})
		rig.Contains(t, output.String(), "/#token=")
		if strings.Contains(output.String(), "messages can be lost") {
			t.Error("the demo warns of its own config")
		}
		configFile := regexp.MustCompile(`Config file +(\S+)`).FindStringSubmatch(output.String())[1]
		rig.Contains(t, node.MustRun("status", "--config", configFile), "demo-edge", "full")
		defer func() {
			if code := demo.Stop(); code != 0 {
				t.Errorf("exit code %d", code)
			}
		}()
	}
}
