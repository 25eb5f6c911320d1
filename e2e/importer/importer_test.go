// Package importer tests the way from an old or hand-written config to a running node.
package importer

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestCheckAndRunNameTheWeakestSetting(t *testing.T) {
	t.Parallel()
	n := rig.New(t, fmt.Sprintf(`
sessions: [{name: cloud, url: "mqtt://%s", mode: ephemeral}]
routes: [{name: commands, from: cloud, filter: cmd/#, to: local}]`, testenv.FreeAddress(t)))
	rig.Contains(t, strings.Join(strings.Fields(n.MustRun("check")), " "), "commands cloud local no no no no mode: ephemeral")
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
