package exactlyonce_test

import (
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

func TestThroughFailovers(t *testing.T) {
	w := newWorld(t, "5")
	cluster := rig.StartCluster(t, w.config)
	cluster.Leader().WaitLevel(api.LevelFull)
	w.startTraffic(cluster.Addresses()...)
	w.run(max(*faults/3, 1), func() {
		leader := cluster.Leader()
		leader.Kill()
		cluster.Leader(cluster.Others(leader)...)
		leader.Launch()
		cluster.WaitWhole()
	})
	expectNoDoubt(t, cluster.Leader().Status())
}
