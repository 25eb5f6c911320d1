package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

const (
	thinBitsPerSecond = 64_000
	thinRoundTrip     = 600 * time.Millisecond
	freshSamples      = 12
	// freshPace shares no factor with the round trip, so the samples fall in each part of it.
	freshPace = 1370 * time.Millisecond
	// Mosquitto gets a shorter backlog, since a fresh reading waits for all of it.
	mosquittoBacklog = 3000
)

// BenchmarkFreshData times readings and alarms that are published while a backlog crosses a thin link.
func BenchmarkFreshData(b *testing.B) {
	s := startShore(b, true)
	fmt.Printf("\n%s: median and longest delay\n", b.Name())
	timeFreshData(b, s.holdfastShip(b, "Holdfast", "linger", "reconnect"), s.Address, backlogReadings)
	from, to := shipToMosquitto(b)
	timeFreshData(b, from, to, backlogReadings)
	timeFreshData(b, s.mosquittoShip(b, "restart_timeout 1"), s.Address, mosquittoBacklog)
	b.ReportMetric(0, "ns/op")
}

func shipToMosquitto(t testing.TB) (from ship, to string) {
	authority, address := testenv.NewAuthority(t), testenv.FreeAddress(t)
	identity := authority.Issue("shore")
	m := testenv.StartMosquitto(t, "listener "+testenv.Port(address)+" 127.0.0.1", "certfile "+identity.CertFile, "keyfile "+identity.KeyFile)
	link := rig.StartProxy(t, address)
	link.Down()
	node := rig.Start(t, fmt.Sprintf(`
sessions: [{name: cloud, url: "mqtts://%s", client_id: ship, protocol: 3.1.1, tls: {ca_file: %q}}]
routes:
  - {name: alarms, from: local, filter: alarms/#, to: cloud}
  - {name: telemetry, from: local, filter: telemetry/#, to: cloud, order: live_first}
`, link.Address, authority.File))
	return ship{"Holdfast to Mosquitto, 3.1.1", node.Address, link}, m.Address
}

func timeFreshData(t testing.TB, from ship, to string, backlog int) {
	var mu sync.Mutex
	var old int
	published, delays := map[string]time.Time{}, map[string][]time.Duration{}
	watcher := rig.Connect(t, to, rig.ClientOptions{OnMessage: func(m *paho.Publish) {
		mu.Lock()
		defer mu.Unlock()
		if at, fresh := published[string(m.Payload)]; fresh {
			kind, _, _ := strings.Cut(m.Topic, "/")
			delays[kind] = append(delays[kind], time.Since(at))
		} else {
			old++
		}
	}}).Subscribe("#", 1)
	defer watcher.Close()
	await := func(what string, holds func() bool) {
		testenv.Eventually(t, what+" from "+from.name, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return holds()
		})
	}
	publisher, readings := rig.Connect(t, from.address, rig.ClientOptions{}), newSensors()
	for range backlog {
		publisher.Send(readings.next())
	}
	from.link.SetRate(thinBitsPerSecond)
	from.link.SetDelay(thinRoundTrip / 2)
	from.link.Up()
	defer from.link.Down()
	await("the backlog to start", func() bool { return old > 0 })
	began := time.Now()
	for range freshSamples {
		for _, topic := range []string{"telemetry/engine/sensor-00/value", "alarms/engine"} {
			m := readings.next()
			mu.Lock()
			m.Topic, published[string(m.Payload)] = topic, time.Now()
			mu.Unlock()
			publisher.Send(m)
		}
		time.Sleep(freshPace)
	}
	await("the fresh messages", func() bool { return len(delays["telemetry"])+len(delays["alarms"]) == 2*freshSamples })
	mu.Lock()
	defer mu.Unlock()
	fmt.Printf("  %-30s reading %.2f s, %.2f s; alarm %.2f s, %.2f s; %d of a backlog of %d crossed in %.0f s\n", from.name,
		median(delays["telemetry"]).Seconds(), slices.Max(delays["telemetry"]).Seconds(),
		median(delays["alarms"]).Seconds(), slices.Max(delays["alarms"]).Seconds(), old, backlog, time.Since(began).Seconds())
}
