package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const clusterFile = `node_id: a
cluster:
  name: plant-1
  secret_file: secret
  members:
    - {node_id: a, address: "host-a:7883"}
    - {node_id: b, address: "10.0.0.2:7883"}
    - {node_id: c, address: "[fd00::3]:7883"}
`

func parseCluster(t *testing.T, text string) (*Config, error) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "secret"), []byte("\ufeff0123456789abcdef \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return Parse([]byte(text), filepath.Join(dir, "holdfast.yaml"))
}

func TestClusterDefaults(t *testing.T) {
	c, err := parseCluster(t, clusterFile)
	if err != nil {
		t.Fatal(err)
	}
	got := c.Cluster
	if got.Listen != "host-a:7883" || got.ElectionTimeout != time.Second || got.WillGrace != 30*time.Second ||
		got.Secret.Reveal() != "0123456789abcdef" || c.Identity("a") != "plant-1" || len(c.Warnings) > 0 {
		t.Fatalf("%+v, warnings %v", got, c.Warnings)
	}
	if c, err = parseCluster(t, clusterFile+"  will_grace: 0s\n"); err != nil || c.Cluster.WillGrace != 0 {
		t.Fatalf("a will_grace of 0 gave %v, %v", c, err)
	}
}

func TestWhatCannotHoldInACluster(t *testing.T) {
	for _, c := range []struct{ old, next, want string }{
		{"node_id: a\n", "", "node_id: is required"},
		{"node_id: a\n", "node_id: d\n", "not in cluster.members"},
		{"  name: plant-1\n", "", "cluster.name: is required"},
		{"  secret_file: secret\n", "", "cluster.secret_file: is required"},
		{"file: secret", "file: absent", "check the path"},
		{"node_id: b", "node_id: a", "listed twice"},
		{"node_id: b", "node_id: b/c", "needs a node_id"},
		{"10.0.0.2", "host-a", "already has"},
		{"10.0.0.2", "0.0.0.0", "cannot dial"},
		{"10.0.0.2:7883", "10.0.0.2", "is not host:port"},
		{"host-a:7883", "127.0.0.1:1883", "a port of its own"},
		{"cluster:", "durability: {enabled: false}\ncluster:", "cannot be off"},
		{"cluster:", "durability: {persist: {retained: memory}}\ncluster:", "persist.retained"},
		{"cluster:", "durability: {persist: {queues: memory}}\ncluster:", "persist.queues"},
		{"cluster:", "stores: {managed_subscriptions: {type: etcd, endpoints: [e:2379]}}\ncluster:", "outside store"},
		{"cluster:", "stores: {managed_subscriptions: {path: /mnt/shared/ledger.db}}\ncluster:", "outside store"},
	} {
		if _, err := parseCluster(t, strings.Replace(clusterFile, c.old, c.next, 1)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q for %q: got %v, want %q", c.next, c.old, err, c.want)
		}
	}
}
