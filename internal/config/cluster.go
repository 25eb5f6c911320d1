package config

import (
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// MaxMembers bounds a cluster. Each further member slows every commit.
	MaxMembers = 9
	// minSecretBytes is about the least that resists guessing.
	minSecretBytes = 16
)

// Cluster makes this node one of several that hold the same log.
type Cluster struct {
	// Name is the one identity that upstreams and loop marks see.
	Name    string   `key:"name" reload:"restart"`
	Members []Member `key:"members"`
	// Listen defaults to this member's address.
	Listen     string `key:"listen,address" reload:"restart"`
	SecretFile string `key:"secret_file,file" reload:"restart"`
	// Secret is the content of SecretFile.
	Secret          Secret
	ElectionTimeout time.Duration `key:"election_timeout" min:"50ms" max:"60s" reload:"restart"`
	WillGrace       time.Duration `key:"will_grace"`
}

var defaultCluster = Cluster{ElectionTimeout: time.Second, WillGrace: 30 * time.Second}

// Member says where a node of the cluster is found.
type Member struct {
	NodeID  string `key:"node_id"`
	Address string `key:"address,address"`
}

// Identity is what upstreams and loop marks know the node by.
func (c *Config) Identity(nodeID string) string {
	if c.Cluster != nil {
		return c.Cluster.Name
	}
	return nodeID
}

// Problem says why the others could not go by this ID and address, or is empty.
func (m Member) Problem() (key, problem string) {
	unfit := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune("/@+#", r) }
	host, port, _ := net.SplitHostPort(m.Address)
	ip, _ := netip.ParseAddr(host)
	switch _, err := parseAddress(m.Address); {
	case m.NodeID == "" || len(m.NodeID) > 255 || strings.ContainsFunc(m.NodeID, unfit):
		return "node_id", "a member needs a node_id of up to 255 letters, digits, dots, - and _"
	case m.Address == "":
		return "address", "a member needs the address of its cluster port, such as host-a:7883"
	case err != nil:
		return "address", err.Error()
	case host == "" || ip.IsUnspecified() || strings.Trim(port, "0") == "":
		return "address", "the other members cannot dial " + m.Address + "; name a host and a port, and set cluster.listen to listen on every interface"
	}
	return "", ""
}

func (l *loader) deriveCluster(c *Config) {
	cluster := c.Cluster
	if cluster == nil {
		return
	}
	if !l.isWritten("cluster.election_timeout") {
		cluster.ElectionTimeout = defaultCluster.ElectionTimeout
	}
	if !l.isWritten("cluster.will_grace") {
		cluster.WillGrace = defaultCluster.WillGrace
	}
	for _, m := range cluster.Members {
		if cluster.Listen == "" && m.NodeID == c.NodeID {
			cluster.Listen = m.Address
		}
	}
}

func (l *loader) checkCluster(c *Config) {
	cluster := c.Cluster
	if cluster == nil {
		return
	}
	if l.require("cluster.name", cluster.Name, "give the cluster a short name, such as plant-1") {
		l.checkName("cluster.name", cluster.Name, map[string]bool{})
	}
	l.require("cluster.secret_file", cluster.SecretFile, "name a file with the same content on every member, made with `openssl rand -hex 32`")
	l.checkMembers(c)
	if clash(cluster.Listen, c.Admin.Listen) ||
		slices.ContainsFunc(c.Broker.Listeners, func(other Listener) bool { return clash(cluster.Listen, other.Address) }) {
		l.fail("cluster.listen", "the admin port or a listener already has %s; give the cluster a port of its own", cluster.Listen)
	}
	l.checkReplicable(c)
}

func (l *loader) checkMembers(c *Config) {
	members := c.Cluster.Members
	var ids []string
	for i, m := range members {
		key := itemKey("cluster.members", i)
		if name, problem := m.Problem(); problem != "" {
			l.fail(key+"."+name, "%s", problem)
		} else if slices.Contains(ids, m.NodeID) {
			l.fail(key+".node_id", "%q is listed twice; give each member a node_id of its own", m.NodeID)
		} else if slices.ContainsFunc(members[:i], func(other Member) bool { return clash(other.Address, m.Address) }) {
			l.fail(key+".address", "an earlier member already has %s; give each its own", m.Address)
		}
		ids = append(ids, m.NodeID)
	}
	switch count := len(members); {
	case count == 0:
		l.fail("cluster.members", `is required; list 3 or 5 members, each as {node_id: a, address: "host-a:7883"}`)
		return
	case count > MaxMembers:
		l.fail("cluster.members", "lists %d members, and the most is %d; use 3 or 5", count, MaxMembers)
	case count < 3:
		l.warn("cluster.members", "a cluster of %d stops when any member does; use 3 or 5", count)
	}
	listed := strings.Join(ids, ", ")
	if l.require("node_id", c.NodeID, "in a cluster it says which member this is: one of "+listed) && !slices.Contains(ids, c.NodeID) {
		l.fail("node_id", "%q is not in cluster.members; add it there, or use one of %s", c.NodeID, listed)
	}
}

// checkReplicable refuses settings that would keep state where the other members cannot have it.
func (l *loader) checkReplicable(c *Config) {
	if !c.Durability.Enabled {
		l.fail("durability.enabled", "a cluster replicates the log, so it cannot be off; set it to true, or remove cluster")
	}
	persist := c.Durability.Persist
	for _, kind := range [][2]string{{"retained", persist.Retained}, {"sessions", persist.Sessions}, {"queues", persist.Queues}} {
		if kind[1] == PersistMemory {
			l.fail("durability.persist."+kind[0], "what is in memory would be lost at each failover of the cluster; set it to file")
		}
	}
	const advice = "a cluster keeps the ledger in its log, not in an outside store; " +
		"bring the ledger into the data folder with `holdfast ledger copy`, and remove this key"
	store := c.Stores.ManagedSubscriptions
	if store.Type == StoreEtcd {
		l.fail(storeKey+".type", advice)
	} else if inside, err := filepath.Rel(c.DataDir, store.Path); err != nil || !filepath.IsLocal(inside) {
		l.fail(storeKey+".path", advice)
	}
	if c.Durability.OnCorruption == CorruptionSalvage {
		l.warn("durability.on_corruption", "a member of a cluster never salvages: it takes a fresh copy from the others")
	}
}

func (l *loader) readClusterSecret(cluster *Cluster) {
	if cluster == nil {
		return
	}
	l.readSecret("cluster.secret", &cluster.Secret, &cluster.SecretFile)
	// An editor may add a space or a line on one member and not on another.
	cluster.Secret = NewSecret(strings.TrimSpace(cluster.Secret.Reveal()))
	switch length := len(cluster.Secret.Reveal()); {
	case length == 0:
		l.fail("cluster.secret_file", "holds no secret; make one with `openssl rand -hex 32`")
	case length < minSecretBytes:
		l.warn("cluster.secret_file", "a secret of %d bytes can be guessed; make one with `openssl rand -hex 32`", length)
	}
}
