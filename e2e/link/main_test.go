// Package link_test drives sessions against brokers with quirks, and over links that cost by the byte.
package link_test

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	routeUp   = `{name: up, from: local, filter: "up/#", to: cloud}`
	routeDown = `{name: down, from: cloud, filter: "down/#", to: local}`
)

// site is a config with the session "cloud". Its further keys are in flow style, each after a comma.
func site(url, sessionKeys string, routes ...string) string {
	return fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge%s}]\nroutes: [%s]\n", url, sessionKeys, strings.Join(routes, ", "))
}

func startFull(t testing.TB, config string) *rig.Node {
	t.Helper()
	node := rig.Start(t, config)
	node.WaitLevel(api.LevelFull)
	return node
}

func client(t testing.TB, address string) *rig.Client {
	t.Helper()
	return rig.Connect(t, address, rig.ClientOptions{})
}

// expectTraffic sends a message each way, over routeUp and routeDown.
func expectTraffic(t *testing.T, node *rig.Node, broker string) {
	t.Helper()
	near, far := client(t, node.Address).Subscribe("down/check", 1), client(t, broker).Subscribe("up/check", 1)
	near.Publish("up/check", "out")
	far.ExpectPayloads("out")
	far.Publish("down/check", "in")
	near.ExpectPayloads("in")
	near.Close()
	far.Close()
}

// waitTrouble waits until the session is in a state, with a reason and all the words in its advice.
func waitTrouble(node *rig.Node, state, reason string, words ...string) {
	node.Await(fmt.Sprintf("the session to be %s with %q and advice on %q", state, reason, words), func() bool {
		s := node.Session("cloud")
		for _, word := range words {
			if !strings.Contains(s.Advice, word) {
				return false
			}
		}
		return s.State == state && s.Reason == reason
	})
}
