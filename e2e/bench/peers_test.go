package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

const inMemory = "durability: {enabled: false}\n"

// peer is a broker or bridge under test.
type peer struct {
	name                   string
	publishTo, subscribeOn string
	version                mqtt.Version
	pid                    int
	// otherPIDs are the rest of a cluster. Their processor time counts too.
	otherPIDs []int
	// settle, if set, waits for work that a run has left behind. Its time counts.
	settle func()
}

func broker(name, address string, pid int) *peer {
	return &peer{name: name, publishTo: address, subscribeOn: address, version: mqtt.V5, pid: pid}
}

func holdfast(t testing.TB, name, config string) *peer {
	node := rig.Start(t, config)
	return broker(name, node.Address, node.PID())
}

func mosquitto(t testing.TB) *peer {
	m := testenv.StartMosquitto(t)
	return broker("Mosquitto", m.Address, m.PID())
}

func nats(t testing.TB) *peer {
	dir, address := t.TempDir(), testenv.FreeAddress(t)
	config := filepath.Join(dir, "nats.conf")
	testenv.WriteFile(t, config, fmt.Sprintf("server_name: bench\nlisten: %s\njetstream {store_dir: %q}\nmqtt {listen: %s, max_ack_pending: 16384}\n",
		testenv.FreeAddress(t), dir, address))
	var output testenv.Output
	output.ShowOnFailure(t, "nats-server")
	server := testenv.Start(t, exec.Command(testenv.Program(t, "nats-server"), "-c", config), &output)
	server.Await("nats-server to listen", func() bool { return testenv.Listening(address) })
	p := broker("NATS JetStream", address, server.PID())
	p.version = mqtt.V311 // it has no MQTT 5
	return p
}

// across makes a bridge of a broker: messages go in at one end and come out at the other.
func (p *peer) across(upstream, direction string) *peer {
	if direction == "in" {
		p.publishTo = upstream
	} else {
		p.subscribeOn = upstream
	}
	return p
}

func holdfastBridge(t testing.TB, direction string) *peer {
	upstream := rig.Start(t, inMemory)
	ends := map[string]string{"in": "from: cloud, to: local", "out": "from: local, to: cloud"}[direction]
	node := rig.Start(t, fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge}]\nroutes: [{name: load, filter: \"load/#\", %s}]", upstream.URL(), ends))
	node.WaitLevel(api.LevelFull)
	return broker("Holdfast", node.Address, node.PID()).across(upstream.Address, direction)
}

func mosquittoBridge(t testing.TB, direction string) *peer {
	upstream := rig.Start(t, inMemory)
	m := testenv.StartMosquitto(t, "connection cloud", "address "+upstream.Address, "notifications false",
		"topic load/# "+direction+" 1", "topic connected in 0")
	subscriptions := map[string]int{"in": 2, "out": 1}[direction]
	upstream.Await("the bridge to subscribe", func() bool { return upstream.Status().Broker.Subscriptions == subscriptions })
	return broker("Mosquitto", m.Address, m.PID()).across(upstream.Address, direction)
}

// cpuTime is the processor time that the peer has used, on Linux.
func (p *peer) cpuTime(t testing.TB) (used time.Duration) {
	const tick = 10 * time.Millisecond
	for _, pid := range append([]int{p.pid}, p.otherPIDs...) {
		stat := procFile(t, pid, "stat")
		for _, field := range strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])[11:13] {
			ticks, _ := strconv.Atoi(field)
			used += time.Duration(ticks) * tick
		}
	}
	return used
}

// memoryKiB reads a field such as VmRSS or VmHWM.
func memoryKiB(t testing.TB, pid int, field string) int {
	_, rest, _ := strings.Cut(procFile(t, pid, "status"), field+":")
	kib, _ := strconv.Atoi(strings.Fields(rest)[0])
	return kib
}

func procFile(t testing.TB, pid int, name string) string {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	if err != nil {
		t.Skip("the benchmark needs Linux's /proc:", err)
	}
	return string(content)
}
