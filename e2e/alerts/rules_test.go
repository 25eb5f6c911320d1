// Package alerts tests the alert rules, the dashboard and the page on metrics against the built binary.
package alerts

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(rig.Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestRulesPassPromtool(t *testing.T) {
	t.Parallel()
	promtool := exec.Command(testenv.Program(t, "promtool"), "test", "rules", filepath.Join(rig.Root(), "runbooks", "alerts_test.yml"))
	if result := rig.Finish(t, promtool); result.Code != 0 {
		t.Fatal(result.Output())
	}
}

func TestEachAlertHasARunbookAndBothCases(t *testing.T) {
	t.Parallel()
	var rules struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct{ Runbook string }
			}
		}
	}
	var cases struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Alerts    []struct{} `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}
	if err := yaml.Unmarshal([]byte(read(t, "runbooks/alerts.yml")), &rules); err != nil || len(rules.Groups) == 0 {
		t.Fatal("no rules:", err)
	}
	if err := yaml.Unmarshal([]byte(read(t, "runbooks/alerts_test.yml")), &cases); err != nil {
		t.Fatal(err)
	}
	fires, silent := map[string]bool{}, map[string]bool{}
	for _, test := range cases.Tests {
		for _, check := range test.Checks {
			fires[check.Alertname] = fires[check.Alertname] || len(check.Alerts) > 0
			silent[check.Alertname] = silent[check.Alertname] || len(check.Alerts) == 0
		}
	}
	index := read(t, "runbooks/README.md")
	for _, group := range rules.Groups {
		for _, rule := range group.Rules {
			if !fires[rule.Alert] || !silent[rule.Alert] {
				t.Errorf("%s needs a case that fires and one that does not", rule.Alert)
			}
			rig.Contains(t, read(t, rule.Annotations.Runbook), "```sh")
			rig.Contains(t, index, rule.Alert)
		}
	}
}

var metricName = regexp.MustCompile(`holdfast_[a-z0-9_]*[a-z0-9]\b`)

func TestNamedSeriesExistFromStartUp(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, fmt.Sprintf(`
sessions: [{name: cloud, url: %q, client_id: edge-1, mode: exclusive}]
routes: [{name: up, from: local, filter: up, to: cloud}]`, rig.New(t, "").URL()))
	_, page := node.Get("/metrics")
	_, ofMember := rig.NewCluster(t, 1, "").Start().Leader().Get("/metrics")
	page += ofMember
	served := map[string]bool{}
	for line := range strings.Lines(page) {
		if name, ok := strings.CutPrefix(line, "# TYPE "); ok {
			served[strings.Fields(name)[0]] = true
		}
	}
	if !json.Valid([]byte(read(t, "runbooks/dashboard.json"))) {
		t.Error("the dashboard is not JSON")
	}
	for _, file := range []string{"runbooks/alerts.yml", "runbooks/dashboard.json", "docs/metrics.md"} {
		for _, name := range metricName.FindAllString(read(t, file), -1) {
			if !served[name] {
				t.Errorf("%s names %s, which is not served", file, name)
			}
		}
	}
	manual := read(t, "docs/metrics.md")
	for name := range served {
		standard := strings.HasPrefix(name, "holdfast_go_") || strings.HasPrefix(name, "holdfast_process_")
		if !standard && !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
}
