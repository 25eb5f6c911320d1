package bench

import (
	"crypto/tls"
	"errors"
	"flag"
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

var (
	otherHoldfast  = flag.String("holdfast", "", "path of another Holdfast binary to compare with")
	otherMosquitto = flag.String("mosquitto", "", "path of another Mosquitto to compare with, besides the installed one")
	flashMQProgram = flag.String("flashmq", "", "path of FlashMQ, to compare with")
)

// peer is a broker or bridge under test.
type peer struct {
	name                   string
	publishTo, subscribeOn string
	version                mqtt.Version
	pid                    int
	// tls is nil for plain TCP.
	tls *tls.Config
	// lockCPU, if set, is the processor time spent holding the broker's lock so far.
	lockCPU func() time.Duration
	// instead, if set, does the work of a load without MQTT.
	instead func(load, time.Duration) (outcome, error)
	// otherPIDs are the rest of a cluster. Their processor time counts too.
	otherPIDs []int
	// settle, if set, waits for work that a run has left behind. Its time counts.
	settle func()
}

func broker(name, address string, pid int) *peer {
	return &peer{name: name, publishTo: address, subscribeOn: address, version: mqtt.V5, pid: pid}
}

func (p *peer) dial(address, id string, persistent bool) (*client, error) {
	if p.tls == nil {
		return dial(address, p.version, id, persistent)
	}
	conn, err := tls.Dial("tcp", address, p.tls)
	if err != nil {
		return nil, err
	}
	return connectOver(conn, p.version, id, persistent)
}

// build is a Holdfast binary.
type build struct {
	name string
	// program is empty for the one built from this tree.
	program string
}

var thisBuild = build{name: "Holdfast"}

// builds makes a peer of this build, and of the one that -holdfast names.
func builds(start func(build) *peer) []*peer {
	peers := []*peer{start(thisBuild)}
	if *otherHoldfast != "" {
		peers = append(peers, start(build{name: filepath.Base(*otherHoldfast), program: *otherHoldfast}))
	}
	return peers
}

func (b build) start(t testing.TB, config string) (*peer, *rig.Node) {
	node := rig.New(t, config)
	if b.program != "" {
		node.Program = []string{b.program}
	}
	node.Start()
	p := broker(b.name, node.Address, node.PID())
	if b.program == "" {
		p.lockCPU = func() time.Duration {
			return time.Duration(node.Metric("holdfast_broker_lock_cpu_seconds_total") * float64(time.Second))
		}
	}
	return p, node
}

func holdfast(t testing.TB, name, config string) *peer {
	p, _ := build{name: name}.start(t, config)
	return p
}

func holdfasts(t testing.TB, config string) []*peer {
	return builds(func(b build) *peer {
		p, _ := b.start(t, config)
		return p
	})
}

// certificates are a server's, and how clients trust them.
type certificates struct {
	testenv.Identity
	client *tls.Config
}

func newCertificates(t testing.TB) *certificates {
	authority := testenv.NewAuthority(t)
	return &certificates{authority.Issue("localhost"), authority.ClientTLS()}
}

// over moves a peer's clients to its TLS listener.
func (p *peer) over(secure *certificates, address string) *peer {
	p.publishTo, p.subscribeOn, p.tls = address, address, secure.client
	return p
}

func holdfastsOverTLS(t testing.TB, secure *certificates) []*peer {
	return builds(func(b build) *peer {
		address := testenv.FreeAddress(t)
		p, _ := b.start(t, fmt.Sprintf("broker: {listeners: [{address: %q, tls: {cert_file: %q, key_file: %q}}]}", address, secure.CertFile, secure.KeyFile))
		return p.over(secure, address)
	})
}

// others starts the installed Mosquitto, and the brokers that flags name. Secure is nil for plain TCP.
func others(t testing.TB, secure *certificates) []*peer {
	peers := []*peer{mosquittoFrom(t, "Mosquitto", testenv.Program(t, "mosquitto"), secure)}
	if *otherMosquitto != "" {
		peers = append(peers, mosquittoFrom(t, filepath.Base(*otherMosquitto), *otherMosquitto, secure))
	}
	if *flashMQProgram != "" {
		peers = append(peers, flashMQ(t, secure))
	}
	return peers
}

func mosquitto(t testing.TB) *peer {
	return mosquittoFrom(t, "Mosquitto", testenv.Program(t, "mosquitto"), nil)
}

func mosquittoFrom(t testing.TB, name, program string, secure *certificates) *peer {
	if secure == nil {
		m := testenv.StartMosquittoFrom(t, program)
		return broker(name, m.Address, m.PID())
	}
	m := testenv.StartMosquittoFrom(t, program, "certfile "+secure.CertFile, "keyfile "+secure.KeyFile)
	return broker(name, m.Address, m.PID()).over(secure, m.Address)
}

// flashMQ raises the limits at which it would drop messages.
func flashMQ(t testing.TB, secure *certificates) *peer {
	address, config := testenv.FreeAddress(t), filepath.Join(t.TempDir(), "flashmq.conf")
	lines := []string{
		"allow_anonymous true", "max_qos_msg_pending_per_client 65535", "max_qos_bytes_pending_per_client 1073741824",
		"client_max_write_buffer_size 1073741824",
		"listen {", "protocol mqtt", "inet_protocol ip4", "inet4_bind_address 127.0.0.1", "port " + testenv.Port(address), "tcp_nodelay true",
	}
	if secure != nil {
		lines = append(lines, "fullchain "+secure.CertFile, "privkey "+secure.KeyFile)
	}
	testenv.WriteFile(t, config, strings.Join(append(lines, "}\n"), "\n"))
	p := broker("FlashMQ", address, startServer(t, address, *flashMQProgram, "--config-file", config))
	if secure != nil {
		p.over(secure, address)
	}
	return p
}

func startServer(t testing.TB, address, program string, args ...string) (pid int) {
	var output testenv.Output
	output.ShowOnFailure(t, program)
	server := testenv.Start(t, exec.Command(program, args...), &output)
	server.Await(program+" to listen", func() bool { return testenv.Listening(address) })
	return server.PID()
}

func nats(t testing.TB) *peer {
	dir, address := t.TempDir(), testenv.FreeAddress(t)
	config := filepath.Join(dir, "nats.conf")
	testenv.WriteFile(t, config, fmt.Sprintf("server_name: bench\nlisten: %s\njetstream {store_dir: %q}\nmqtt {listen: %s, max_ack_pending: 16384}\n",
		testenv.FreeAddress(t), dir, address))
	p := broker("NATS JetStream", address, startServer(t, address, testenv.Program(t, "nats-server"), "-c", config))
	p.version = mqtt.V311 // it has no MQTT 5
	return p
}

// disk only writes the payloads, to a file beside the logs, and syncs it at the end, as dd with conv=fsync does.
func disk(t testing.TB) *peer {
	path := filepath.Join(t.TempDir(), "payloads")
	return &peer{name: "the disk alone", pid: os.Getpid(), instead: func(l load, duration time.Duration) (result outcome, err error) {
		file, err := os.Create(path)
		if err != nil {
			return result, err
		}
		defer func() { err = errors.Join(err, file.Close(), os.Remove(path)) }()
		payload, start := make([]byte, l.payloadBytes), time.Now()
		for ; err == nil && time.Since(start) < duration/2; result.deliveries++ { // the sync takes the other half
			_, err = file.Write(payload)
		}
		err = errors.Join(err, file.Sync())
		result.elapsed = time.Since(start)
		return result, err
	}}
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

func (b build) bridge(t testing.TB, direction string) *peer {
	upstream := rig.Start(t, inMemory)
	ends := map[string]string{"in": "from: cloud, to: local", "out": "from: local, to: cloud"}[direction]
	p, node := b.start(t, fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge}]\nroutes: [{name: load, filter: \"load/#\", %s}]", upstream.URL(), ends))
	node.WaitLevel(api.LevelFull)
	return p.across(upstream.Address, direction)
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
