package runtime_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"holdfast/internal/testenv"
	"holdfast/router"
	"holdfast/runtime"
)

func TestASubscriptionFollowsTheLeaderOfACluster(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	testenv.WriteFile(t, secret, "a secret that only this test's members hold\n")
	section := fmt.Sprintf("cluster: {name: plant, secret_file: %q, members: [{node_id: a, address: %q}, {node_id: b, address: %q}, {node_id: c, address: %q}]}\n",
		secret, testenv.FreeAddress(t), testenv.FreeAddress(t), testenv.FreeAddress(t))
	member := func(id string) runtime.Options {
		o := withBroker(t, "allow_anonymous: false")
		o.Config += section + "node_id: " + id
		return o
	}
	all := []runtime.Options{member("a"), member("b"), member("c")}
	nodes := []*runtime.Runtime{start(t, all[0]), start(t, all[1]), start(t, all[2])}
	whole := func() {
		for _, node := range nodes {
			testenv.Eventually(t, "a leader", func() bool { return node.Level() == "full" })
		}
	}
	whole()
	leader := int(nodes[0].Status().Leader[0] - 'a')
	follower := nodes[(leader+1)%3]
	in := subscribe(t, follower, "s", "a")
	for _, payload := range []string{"before", "after"} {
		testenv.Eventually(t, "a publish", func() bool {
			return follower.Publish(t.Context(), router.Message{Topic: "a", Payload: []byte(payload)}) == nil
		})
		testenv.Eventually(t, payload, func() bool { return len(in.payloads) > 0 && <-in.payloads == payload })
		if err := nodes[leader].Stop(); err != nil {
			t.Fatal(err)
		}
	}
}
