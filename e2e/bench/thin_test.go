package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

var (
	liveTime    = flag.Duration("live", 30*time.Second, "how long readings are sent live over the thin link")
	refusedTime = flag.Duration("refused", time.Hour, "how long logins are refused")
)

const (
	backlogReadings = 20_000
	readingTopics   = 50
)

// shore is a Holdfast at the far end of thin links, with TLS for Mosquitto's bridge and a compressed WebSocket for ours.
type shore struct {
	*rig.Node
	authority                    *testenv.Authority
	tlsAddress, webSocketAddress string
}

// startShore admits anyone, or with an empty password file nobody.
func startShore(t testing.TB, admits bool) shore {
	s := shore{Node: rig.New(t, ""), authority: testenv.NewAuthority(t), tlsAddress: testenv.FreeAddress(t), webSocketAddress: testenv.FreeAddress(t)}
	identity, passwords := s.authority.Issue("shore"), ""
	if !admits {
		passwords = "passwords"
		testenv.WriteFile(t, s.Path(passwords), "")
	}
	s.WriteConfig(fmt.Sprintf(`
broker:
  password_file: %q
  listeners:
    - {address: %q}
    - {address: %q, tls: &tls {cert_file: %q, key_file: %q}}
    - {address: %q, tls: *tls, websocket: true, compression: true}
`, passwords, s.Address, s.tlsAddress, identity.CertFile, identity.KeyFile, s.webSocketAddress))
	s.Start()
	return s
}

// ship is a bridge whose link to the shore is down at first.
type ship struct {
	name, address string
	link          *rig.Proxy
}

// holdfastShip runs docs/examples/metered.yaml, less the lines that start with one of the given keys.
func (s shore) holdfastShip(t testing.TB, name string, without ...string) ship {
	example, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "examples", "metered.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	link := rig.StartProxy(t, s.webSocketAddress)
	link.Down()
	edits := []string{"broker.example:8884", fmt.Sprintf("%s\n    tls: {ca_file: %q}", link.Address, s.authority.File), "ship-1", "ship-" + testenv.Port(link.Address)}
	for _, key := range without {
		edits = append(edits, " "+key+":", " # "+key+":")
	}
	node := rig.New(t, strings.NewReplacer(edits...).Replace(string(example)))
	node.Env = []string{"CLOUD_PASSWORD=secret"}
	node.Start()
	return ship{name, node.Address, link}
}

func (s shore) mosquittoShip(t testing.TB, extra ...string) ship {
	link := rig.StartProxy(t, s.tlsAddress)
	link.Down()
	m := testenv.StartMosquitto(t, append([]string{
		"connection shore", "address localhost:" + testenv.Port(link.Address), "bridge_cafile " + s.authority.File, "bridge_protocol_version mqttv50",
		"remote_username ship", "remote_password secret", "notifications false", "keepalive_interval 120", "topic telemetry/# out 1", "topic alarms/# out 1",
	}, extra...)...)
	return ship{"Mosquitto", m.Address, link}
}

// sensors make 55-byte readings on 32-byte topics: a time, and a value that drifts.
type sensors struct {
	random *rand.Rand
	values [readingTopics]float64
	unixMs int64
	count  int
}

func newSensors() *sensors {
	s := &sensors{random: rand.New(rand.NewPCG(1, 2)), unixMs: 1_800_000_000_000}
	for i := range s.values {
		s.values[i] = 300 + 400*s.random.Float64()
	}
	return s
}

func (s *sensors) next() *paho.Publish {
	i := s.count % readingTopics
	s.count, s.unixMs = s.count+1, s.unixMs+95+s.random.Int64N(11)
	s.values[i] += s.random.NormFloat64() / 4
	return &paho.Publish{
		QoS: 1, Topic: fmt.Sprintf("telemetry/engine/sensor-%02d/value", i),
		Payload: fmt.Appendf(nil, `{"timestamp":%q,"value":%.2f}`, time.UnixMilli(s.unixMs).UTC().Format("2006-01-02T15:04:05.000Z"), s.values[i]),
	}
}

// bytesPerReading publishes readings, with the link up or else as a backlog, and counts
// both directions until the last is acknowledged. The handshake counts only for a backlog.
func (s shore) bytesPerReading(t testing.TB, from ship, count int, livePace time.Duration) float64 {
	var arrived atomic.Int64
	watcher := rig.Connect(t, s.Address, rig.ClientOptions{OnMessage: func(*paho.Publish) { arrived.Add(1) }}).Subscribe("telemetry/#", 1)
	defer watcher.Close()
	publisher, readings := rig.Connect(t, from.address, rig.ClientOptions{}), newSensors()
	carried := func(readings int) int {
		testenv.Eventually(t, fmt.Sprint(readings, " readings from ", from.name), func() bool { return int(arrived.Load()) >= readings })
		for before := -1; ; time.Sleep(100 * time.Millisecond) { // the last acknowledgements
			up, back := from.link.Bytes()
			if up+back == before {
				return before
			}
			before = up + back
		}
	}
	warmUp, handshake := 0, 0
	if livePace > 0 {
		from.link.Up()
		publisher.Send(readings.next())
		warmUp, handshake = 1, carried(1)
	}
	for i, began := 0, time.Now(); i < count; i++ {
		time.Sleep(time.Until(began.Add(time.Duration(i) * livePace)))
		publisher.Send(readings.next())
	}
	from.link.Up()
	total := carried(warmUp + count)
	from.link.Down()
	if got := int(arrived.Load()); got != warmUp+count {
		t.Errorf("%s delivered %d of %d readings", from.name, got, warmUp+count)
	}
	return float64(total-handshake) / float64(count)
}

func BenchmarkThinLink(b *testing.B) {
	bytesRow := func(count int, livePace time.Duration) func(*testing.B) {
		return func(b *testing.B) {
			s := startShore(b, true)
			fmt.Printf("\n%s: bytes per reading\n", b.Name())
			for _, start := range []func() ship{
				func() ship { return s.holdfastShip(b, "Holdfast") },
				func() ship { return s.holdfastShip(b, "Holdfast, no linger", "linger") },
				func() ship { return s.holdfastShip(b, "Holdfast, no compression", "compression") },
				func() ship { return s.mosquittoShip(b, "restart_timeout 1") },
			} {
				from := start()
				fmt.Printf("  %-26s %.1f\n", from.name, s.bytesPerReading(b, from, count, livePace))
			}
			b.ReportMetric(0, "ns/op")
		}
	}
	b.Run("backlog", bytesRow(backlogReadings, 0))
	b.Run("live", bytesRow(int(*liveTime/(100*time.Millisecond)), 100*time.Millisecond))
	b.Run("refused", func(b *testing.B) {
		s := startShore(b, false)
		ships := []ship{s.holdfastShip(b, "Holdfast"), s.holdfastShip(b, "Holdfast, default back-off", "reconnect"), s.mosquittoShip(b)}
		for _, each := range ships {
			each.link.Up()
		}
		time.Sleep(*refusedTime)
		fmt.Printf("\n%s: in %v\n", b.Name(), *refusedTime)
		for _, each := range ships {
			up, back := each.link.Bytes()
			fmt.Printf("  %-26s %d connections, %d bytes\n", each.name, each.link.Connections(), up+back)
		}
		b.ReportMetric(0, "ns/op")
	})
}

// Bytes do not depend on the machine's speed, so the example's main figure can be a test.
func TestMeteredBacklogTakesAFifthOfTheBytes(t *testing.T) {
	s := startShore(t, true)
	if each := s.bytesPerReading(t, s.holdfastShip(t, "Holdfast", "reconnect"), 3000, 0); each > 25 {
		t.Errorf("%.1f bytes per reading", each)
	}
}
