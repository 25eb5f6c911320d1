package failover

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestTheManualsStandbySendsWhatItAccepts(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "standby.md"))
	if err != nil {
		t.Fatal(err)
	}
	upstream := testenv.StartMosquitto(t)
	example := regexp.MustCompile("(?s)## Sending from a standby.*?```yaml\n(.*?)```").FindSubmatch(page)[1]
	_, stores := sharedFile(t)
	cloud := rig.Connect(t, upstream.Address, rig.ClientOptions{ID: "cloud"}).Subscribe("#", 1)
	start := func(name string) *rig.Node {
		return rig.Start(t, stores+strings.NewReplacer("mqtts://broker.example", upstream.URL(), "${HOSTNAME}", name).Replace(string(example)))
	}
	start("a").WaitLevel("full")
	standby := start("b")
	waitStandby(standby, "cloud", "a")
	rig.Connect(t, standby.Address, rig.ClientOptions{ID: "sensor"}).Publish("telemetry/t", "21")
	cloud.ExpectPayloads("21")
	if report := standby.Run("check").Output(); strings.Contains(report, "cannot send") {
		t.Errorf("check warns of the setup that it recommends:\n%s", report)
	}
}
