package exactlyonce_test

import (
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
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

func TestRecoveryFromOneMemberLosesNothingThatItHolds(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	subscriber := rig.Connect(t, cloud.Address, rig.ClientOptions{}).Subscribe("up", 1)
	trap := startReleaseTrap(t, cloud.Address)
	cluster := rig.StartCluster(t, uplink(trap.url, ""))
	survivor := cluster.Leader()
	survivor.WaitLevel(api.LevelFull)
	trap.strand(t, survivor.Node, func() {
		for _, m := range append(cluster.Others(survivor), survivor) {
			m.Kill()
		}
	}, "tick", "tick")
	survivor.MustRun("cluster", "recover", "--yes")
	survivor.Start()
	publish(t, survivor.Node, "end")
	// It cannot know what the others went on to do, so it releases the two and sends them again.
	subscriber.ExpectPayloads("tick", "tick", "tick", "tick", "end")
	if route := survivor.Route("up"); route.InDoubt != 2 {
		t.Fatalf("%+v", route)
	}
}
