package alerts

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

type prometheus struct {
	*testenv.Process
	address string
}

func startPrometheus(t *testing.T, target string) prometheus {
	dir, address := t.TempDir(), testenv.FreeAddress(t)
	config := filepath.Join(dir, "prometheus.yml")
	testenv.WriteFile(t, config, fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: holdfast, static_configs: [{targets: [%q]}]}]
`, filepath.Join(rig.Root(), "runbooks", "alerts.yml"), target))
	var output testenv.Output
	output.ShowOnFailure(t, "prometheus")
	cmd := exec.Command(testenv.Program(t, "prometheus"), "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", address)
	return prometheus{testenv.Start(t, cmd, &output), address}
}

// holds reports whether the query has a result.
func (p prometheus) holds(query string) bool {
	response, err := http.Get("http://" + p.address + "/api/v1/query?query=" + url.QueryEscape(query))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return strings.Contains(string(body), `"value":`)
}

func (p prometheus) await(query string) { p.Await(query, func() bool { return p.holds(query) }) }

func TestOrphanedFilterRaisesTheAlertAndItsRunbookStopsTheDrops(t *testing.T) {
	t.Parallel()
	const counter, runbook = "holdfast_mqtt_router_unmatched_dropped_total", "unmatched-dropped.md"
	testenv.Program(t, "jq")
	upstream := testenv.StartMosquitto(t)
	rig.Connect(t, upstream.Address, rig.ClientOptions{ID: "edge-1", Persistent: true}).Subscribe("legacy/#", 1).Close()

	node := rig.New(t, fmt.Sprintf(`
sessions: [{name: cloud, url: %q, client_id: edge-1, unmatched_grace: 500ms}]
routes: [{name: commands, from: cloud, filter: "cmd/#", to: local}]`, upstream.URL()))
	node.MustRun("ledger", "seed", "cloud", "cmd/#") // the baseline misses legacy/#
	node.Start()
	node.WaitLevel(api.LevelFull)
	monitor := startPrometheus(t, node.AdminAddress)
	monitor.await("count_over_time(" + counter + "[1m]) > 2")
	if monitor.holds(`ALERTS{alertstate="firing"}`) {
		t.Fatal("an alert fires on a sound node")
	}

	publisher := rig.Connect(t, upstream.Address, rig.ClientOptions{})
	publisher.Publish("legacy/valve", "the first drop")
	monitor.await(`ALERTS{alertname="MQTTRouterUnmatchedDropped",alertstate="firing",session="cloud"}`)

	follow := func(heading string) string {
		result := node.Shell(strings.Join(rig.RunbookBlocks(t, runbook, heading), ""))
		if result.Code != 0 {
			t.Fatalf("%s: %s", heading, result.Output())
		}
		return result.Stdout
	}
	rig.Contains(t, follow("Look at what arrives"), "legacy/valve")
	follow("Remove the orphan")

	// The command travels behind the orphan's traffic, so its arrival shows that none is coming.
	machine := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("cmd/#", 1)
	rig.StartStream(t, upstream.Address, "legacy/valve", time.Millisecond).WaitMore(20)
	publisher.Publish("cmd/valve", "open")
	machine.ExpectPayloads("open")
	if total := strings.TrimSpace(follow("Check that the drops have stopped")); total != "1" || node.Metric(counter) != 1 {
		t.Errorf("the drops went on: %s copies, counter at %v", total, node.Metric(counter))
	}
	follow("Deal with the copies")
	monitor.await("holdfast_dead_letters == 0")
}
