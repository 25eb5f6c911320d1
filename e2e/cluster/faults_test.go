// Package cluster tests a cluster of real processes. For a long run of random faults:
//
//	go test ./e2e/cluster -run RandomFaults -v -timeout 0 -faults 20m -seed 7
package cluster

import (
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

var (
	faultTime = flag.Duration("faults", 0, "how long TestRandomFaults goes on; by default, until it has had each fault once")
	seed      = flag.Uint64("seed", 1, "the seed of TestRandomFaults")
	size      = flag.Int("members", 3, "the members in TestRandomFaults")
)

func TestMain(m *testing.M) { rig.Main(m) }

// chaos strikes a cluster under traffic. A fault is mended, and the cluster whole, before the next.
type chaos struct {
	*rig.Cluster
	t      *testing.T
	random *rand.Rand
	flows  traffic
}

var faults = []struct {
	name   string
	strike func(c *chaos, victim *rig.Member)
}{
	{"kill", (*chaos).kill},
	{"kill all", (*chaos).killAll},
	{"stop", (*chaos).stop},
	{"freeze", (*chaos).freeze},
	{"isolate", (*chaos).isolate},
	{"cut one way", (*chaos).cutOneWay},
	{"wipe", (*chaos).wipe},
	{"forget", (*chaos).forget},
	{"damage", (*chaos).damage},
	{"replace", (*chaos).replace},
	{"transfer", (*chaos).transfer},
}

func TestRandomFaults(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	// Small segments bring checkpoints and compaction into the run.
	config := bridge(upstream.URL()) + exactRoutes + "durability: {max_segment_bytes: 256KiB, checkpoint_every_appends: 2000}\n"
	c := &chaos{Cluster: rig.NewCluster(t, *size, config).WithLinks().Start(), t: t, random: rand.New(rand.NewPCG(*seed, 0))}
	c.Leader().WaitLevel(api.LevelFull)
	c.flows = bridgedTraffic(t, upstream.Address, c.Addresses()...)
	struck := 0
	for end := time.Now().Add(*faultTime); struck == 0 || time.Now().Before(end); {
		for _, i := range c.random.Perm(len(faults)) {
			leader := c.WaitWhole()
			c.flows.waitFlowing()
			victim := leader
			if c.random.IntN(3) == 0 {
				victim = c.pick(c.Others(leader))
			}
			if t.Failed() {
				t.FailNow()
			}
			t.Logf("%s: %s %s, while %s leads", now(), faults[i].name, victim.ID, leader.ID)
			faults[i].strike(c, victim)
			struck++
		}
	}
	c.WaitWhole()
	c.flows.finish()
	t.Logf("seed %d: %d faults", *seed, struck)
}

func (c *chaos) pick(members []*rig.Member) *rig.Member { return members[c.random.IntN(len(members))] }

// endure lets a fault last: until the rest carry the traffic, or for a moment that may end inside the failover.
func (c *chaos) endure() {
	if c.random.IntN(2) == 0 {
		c.flows.waitFlowing()
	} else {
		c.moment()
	}
}

func (c *chaos) moment() { time.Sleep(time.Duration(c.random.IntN(2500)) * time.Millisecond) }

func (c *chaos) kill(victim *rig.Member) {
	victim.Kill()
	c.endure()
	victim.Launch()
}

func (c *chaos) killAll(*rig.Member) {
	for _, m := range c.Members {
		m.Signal(syscall.SIGKILL)
	}
	for _, m := range c.Members {
		m.Kill()
		m.Launch()
	}
}

func (c *chaos) stop(victim *rig.Member) {
	if code := victim.Stop(); code != 0 {
		c.t.Fatalf("a clean stop of %s gave exit code %d", victim.ID, code)
	}
	c.endure()
	victim.Launch()
}

func (c *chaos) freeze(victim *rig.Member) {
	victim.Signal(syscall.SIGSTOP)
	c.endure()
	victim.Signal(syscall.SIGCONT)
}

func (c *chaos) isolate(victim *rig.Member) {
	c.Isolate(victim)
	c.endure()
	c.Heal()
}

// cutOneWay lets the victim hear but not be heard, or the reverse, or only dial, or only be dialled.
func (c *chaos) cutOneWay(victim *rig.Member) {
	kind := c.random.IntN(4)
	c.t.Log("  it cannot", []string{"be heard", "hear", "dial", "be dialled"}[kind])
	for _, other := range c.Others(victim) {
		switch out, in := victim.Links[other.ID], other.Links[victim.ID]; kind {
		case 0:
			out.Silence()
			in.SilenceReplies()
		case 1:
			in.Silence()
			out.SilenceReplies()
		case 2:
			out.Silence()
		default:
			in.Silence()
		}
	}
	c.endure()
	c.Heal()
}

func (c *chaos) wipe(victim *rig.Member) {
	victim.Kill()
	victim.Wipe()
	c.endure()
	victim.Launch()
}

// forget leaves what was last acknowledged on one stopped member, with a stale one and a wiped one free to elect a leader.
func (c *chaos) forget(victim *rig.Member) {
	stale, keeper := c.Others(victim)[0], c.Others(victim)[1]
	stale.Kill()
	c.flows.waitFlowing()
	keeper.Kill()
	victim.Kill()
	victim.Wipe()
	victim.Launch()
	stale.Launch()
	time.Sleep(2 * time.Second) // an election, if one can be won
	c.moment()
	keeper.Launch()
}

func (c *chaos) damage(victim *rig.Member) {
	victim.Kill()
	c.t.Log("  " + damageFile(c.t, victim, c.random))
	c.endure()
	victim.Launch()
}

// damageFile spoils one file of a member's state, and says how.
func damageFile(t *testing.T, m *rig.Member, random *rand.Rand) string {
	var files []string
	must(t, filepath.WalkDir(m.Path("data"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Dir(path) != m.Path("data") && entry.Name() != "lock" {
			files = append(files, path)
		}
		return err
	}))
	path := files[random.IntN(len(files))]
	content, err := os.ReadFile(path)
	must(t, err)
	used := len(strings.TrimRight(string(content), "\x00")) // some files are allocated ahead
	name, at := strings.TrimPrefix(path, m.Dir), random.IntN(used+1)
	switch kind := random.IntN(3); {
	case kind == 0, at == used:
		must(t, os.Remove(path))
		return "removed " + name
	case kind == 1:
		must(t, os.Truncate(path, int64(at)))
		return fmt.Sprintf("cut %s at %d of %d", name, at, used)
	}
	content[at] ^= 0x10
	must(t, os.WriteFile(path, content, 0o600))
	return fmt.Sprintf("flipped a bit of %s at %d of %d", name, at, used)
}

// replace takes the member out of the cluster, and adds it again with an empty disk.
func (c *chaos) replace(victim *rig.Member) {
	rest := c.Others(victim)
	c.pick(rest).MustRun("cluster", "remove", victim.ID, "--yes")
	c.WaitWhole(rest...)
	victim.Kill()
	victim.Wipe()
	victim.Launch()
	c.pick(rest).MustRun("cluster", "add", victim.ID, victim.ClusterAddress)
}

func (c *chaos) transfer(victim *rig.Member) { victim.MustRun("cluster", "transfer") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
