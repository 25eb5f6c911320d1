// Package spine tests the main job: upstream broker, ledger, log, local clients.
package spine

import (
	"fmt"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

func TestMain(m *testing.M) { rig.Main(m) }

const commandsRoute = `
  - {name: commands, from: cloud, filter: "site1/cmd/#", to: local, strip_prefix: site1/, add_prefix: plant/}`

// bridgeConfig has one session, with extra keys such as ", mode: ephemeral".
func bridgeConfig(url, sessionKeys, routes string) string {
	return fmt.Sprintf("sessions:\n  - {name: cloud, url: %q, client_id: edge-1%s}\nroutes:%s\n", url, sessionKeys, routes)
}

func startBridge(t *testing.T, url, sessionKeys, routes string) *rig.Node {
	t.Helper()
	node := rig.Start(t, bridgeConfig(url, sessionKeys, routes))
	node.WaitLevel(api.LevelFull)
	return node
}
