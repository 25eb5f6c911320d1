package bench

import (
	"fmt"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

// BenchmarkExactlyOnce compares a route with and without exactly_once, between two Holdfasts with their logs on.
func BenchmarkExactlyOnce(b *testing.B) {
	deep := load{publishers: 4, subscribers: 1, qos: 1, window: 4096, lead: 32768}
	for _, direction := range []string{"out", "in"} {
		run := func(l load) func(*testing.B) {
			return func(b *testing.B) {
				compare(b, l, durableBridge(b, "exactly once", direction, true), durableBridge(b, "at least once", direction, false))
			}
		}
		b.Run(direction, run(fanIn))
		b.Run(direction+"-deep", run(deep))
	}
}

func durableBridge(b *testing.B, name, direction string, exactlyOnce bool) *peer {
	upstream := rig.Start(b, "")
	ends := map[string]string{"in": "from: cloud, to: local", "out": "from: local, to: cloud"}[direction]
	node := rig.Start(b, fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge}]\nroutes: [{name: load, filter: \"load/#\", %s, exactly_once: %t}]",
		upstream.URL(), ends, exactlyOnce))
	node.WaitLevel(api.LevelFull)
	p := broker(name, node.Address, node.PID()).across(upstream.Address, direction)
	p.otherPIDs = []int{upstream.PID()}
	return p
}
