package runtime_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"holdfast/internal/testenv"
	"holdfast/router"
	"holdfast/runtime"
)

func TestAProgramPublishesAndSubscribesOnAnyMember(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	testenv.WriteFile(t, secret, "a secret that only this test's members hold")
	members := ""
	for i := range 3 {
		members += fmt.Sprintf("{node_id: n%d, address: %q},", i, testenv.FreeAddress(t))
	}
	var nodes []*runtime.Runtime
	for i := range 3 {
		o := withBroker(t, "allow_anonymous: false")
		o.Config += fmt.Sprintf("node_id: n%d\ncluster: {name: plant, secret_file: %q, members: [%s]}\n", i, secret, members)
		nodes = append(nodes, start(t, o))
	}
	var inboxes []*inbox
	for i, node := range nodes {
		testenv.Eventually(t, "a leader", func() bool { return node.Level() == "full" })
		inboxes = append(inboxes, subscribe(t, node, fmt.Sprint("reader-", i), "t"))
	}
	for i, node := range nodes {
		publish(t, node, "t", fmt.Sprint(i))
	}
	for _, in := range inboxes {
		in.expect("0", "1", "2")
	}

	if err := nodes[0].Stop(); err != nil { // it founded the cluster, so it leads
		t.Fatal(err)
	}
	testenv.Eventually(t, "a publish after the failover", func() bool {
		return nodes[1].Publish(t.Context(), router.Message{Topic: "t", Payload: []byte("after")}) == nil
	})
	testenv.Eventually(t, "the subscription to go on", func() bool {
		return len(inboxes[2].payloads) > 0 && <-inboxes[2].payloads == "after" // repeats may come first
	})
}
