package rig

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// ClusterName is the name of every Cluster.
const ClusterName = "plant-1"

// Member is a node of a cluster.
type Member struct {
	*Node
	ID string
	// ClusterAddress is where its cluster port listens.
	ClusterAddress string
	// Links are the proxies through which it dials the others, by their IDs, if the cluster has any.
	Links map[string]*Proxy
}

// Cluster is the nodes a, b, c and so on, with one config.
type Cluster struct {
	Members []*Member
	// Config is the config outside the cluster section, and Settings holds further keys of that section, as "key: value, ...".
	Config, Settings string

	t testing.TB
}

// NewCluster prepares the nodes without starting them.
func NewCluster(t testing.TB, size int, config string) *Cluster {
	c := &Cluster{t: t, Config: config}
	for range size {
		c.AddMember()
	}
	return c
}

// StartCluster starts three nodes and waits until they are whole.
func StartCluster(t testing.TB, config string) *Cluster {
	t.Helper()
	return NewCluster(t, 3, config).Start()
}

// AddMember prepares one more node. The configs that are written from now on list it.
func (c *Cluster) AddMember() *Member {
	m := &Member{Node: New(c.t, ""), ID: string(rune('a' + len(c.Members))), ClusterAddress: testenv.FreeAddress(c.t)}
	testenv.WriteFile(c.t, m.Path("cluster.secret"), "a secret that only this test's members hold\n")
	c.Members = append(c.Members, m)
	return m
}

// WithLinks puts a proxy in each direction between each two members. Call it before Start.
func (c *Cluster) WithLinks() *Cluster {
	for _, from := range c.Members {
		from.Links = map[string]*Proxy{}
		for _, to := range c.Others(from) {
			from.Links[to.ID] = StartProxy(c.t, to.ClusterAddress)
		}
	}
	return c
}

// Section returns the keys that make a node this member.
func (c *Cluster) Section(m *Member) string {
	var members []string
	for _, other := range c.Members {
		address := other.ClusterAddress
		if link := m.Links[other.ID]; link != nil {
			address = link.Address
		}
		members = append(members, fmt.Sprintf("{node_id: %s, address: %q}", other.ID, address))
	}
	return fmt.Sprintf("\nnode_id: %s\ncluster: {name: %s, secret_file: cluster.secret, members: [%s], %s}\n",
		m.ID, ClusterName, strings.Join(members, ", "), c.Settings)
}

// Configure writes the members' config files.
func (c *Cluster) Configure(members ...*Member) {
	c.t.Helper()
	for _, m := range members {
		m.WriteConfig(c.Config + c.Section(m))
	}
}

// Start configures and runs every member, and waits until the cluster is whole.
func (c *Cluster) Start() *Cluster {
	c.t.Helper()
	c.Configure(c.Members...)
	for _, m := range c.Members {
		m.Launch()
	}
	c.WaitWhole()
	return c
}

// Others returns the members but the given ones.
func (c *Cluster) Others(but ...*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return slices.Contains(but, m) })
}

// Addresses returns the members' broker addresses.
func (c *Cluster) Addresses() (addresses []string) {
	for _, m := range c.Members {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// View returns the member's status, which has level live and an empty cluster block if it does not answer.
func (m *Member) View() api.Status {
	status, err := m.Admin().Status(m.t.Context(), time.Second)
	if err != nil || status.Cluster == nil {
		status.Level, status.Cluster = api.LevelLive, &api.ClusterStatus{}
	}
	return status
}

// Wipe removes the data folder of a member that does not run.
func (m *Member) Wipe() {
	m.t.Helper()
	if err := os.RemoveAll(m.Path("data")); err != nil {
		m.t.Fatal(err)
	}
}

// Leader waits until the given members, or else all, name one of themselves as the leader, and it serves.
func (c *Cluster) Leader(among ...*Member) *Member {
	c.t.Helper()
	return c.await("a leader", among, func(api.Status) bool { return true })
}

// Follower returns a member that does not lead.
func (c *Cluster) Follower() *Member { return c.Others(c.Leader())[0] }

// WaitWhole is Leader, but also waits until just those are members, and all vote and are in sync.
func (c *Cluster) WaitWhole(members ...*Member) *Member {
	c.t.Helper()
	if len(members) == 0 {
		members = c.Members
	}
	return c.await("a whole cluster", members, func(status api.Status) bool {
		return len(status.Cluster.Members) == len(members) && status.Cluster.Role != api.RoleJoining && status.Cluster.Shortfall() == ""
	})
}

func (c *Cluster) await(what string, among []*Member, holds func(api.Status) bool) (leader *Member) {
	c.t.Helper()
	if len(among) == 0 {
		among = c.Members
	}
	var last api.Status
	defer func() {
		if c.t.Failed() && last.Cluster != nil {
			c.t.Logf("member %s last said: level %s, %+v", last.NodeID, last.Level, *last.Cluster)
		}
	}()
	testenv.Eventually(c.t, what, func() bool {
		c.t.Helper()
		leader = nil
		for _, m := range among {
			if m.Exited() {
				c.t.Fatalf("member %s ended while waiting for %s", m.ID, what)
			}
			last = m.View()
			named := slices.IndexFunc(among, func(m *Member) bool { return m.ID == last.Cluster.Leader })
			if named < 0 || leader != nil && leader != among[named] || last.Level == api.LevelLive || !holds(last) {
				time.Sleep(25 * time.Millisecond) // a status is costly
				return false
			}
			leader = among[named]
		}
		return true
	})
	return leader
}

// Isolate silences every link to and from the member.
func (c *Cluster) Isolate(m *Member) {
	for _, other := range c.Others(m) {
		m.Links[other.ID].Silence()
		other.Links[m.ID].Silence()
	}
}

// Heal mends every link.
func (c *Cluster) Heal() {
	for _, m := range c.Members {
		for _, link := range m.Links {
			link.Mend()
		}
	}
}
