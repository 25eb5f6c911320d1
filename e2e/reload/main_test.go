// Package reload tests changing the config of a running process.
package reload

import (
	"fmt"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

func TestMain(m *testing.M) { rig.Main(m) }

// bridge returns a config whose session has a route for each name, on the filter name/#.
func bridge(url, sessionKeys string, routes ...string) string {
	config := fmt.Sprintf("sessions:\n  - {name: cloud, url: %q, client_id: edge-1, unmatched_grace: 300ms%s}\n", url, sessionKeys)
	if len(routes) > 0 {
		config += "routes:\n"
	}
	for _, name := range routes {
		config += fmt.Sprintf("  - {name: %s, from: cloud, filter: \"%[1]s/#\", to: local}\n", name)
	}
	return config
}

func waitFilter(node *rig.Node, filter, state string) {
	node.Await(filter+" to be "+state, func() bool {
		for _, held := range node.Session("cloud").Filters {
			if held.Filter == filter && held.State == state {
				return true
			}
		}
		return false
	})
	node.WaitLevel(api.LevelFull)
}

func waitFailedReload(node *rig.Node, failed bool) {
	node.Await(fmt.Sprint("a last_error: ", failed), func() bool { return (node.Status().Config.LastError != "") == failed })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
