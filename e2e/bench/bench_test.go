// Package bench compares Holdfast with other brokers in one run:
//
//	go test ./e2e/bench -run '^$' -bench Peers -benchtime 1x
package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
)

func TestMain(m *testing.M) { rig.Main(m) }

var (
	fanIn      = load{publishers: 4, subscribers: 1, qos: 1, window: 256, lead: 4096}
	oneAtATime = load{publishers: 1, subscribers: 1, qos: 1, window: 1, lead: 4096}
)

func BenchmarkPeers(b *testing.B) {
	against := func(l load, config string, more ...func(testing.TB) *peer) func(*testing.B) {
		return func(b *testing.B) {
			peers := slices.Concat(holdfasts(b, config), others(b, nil))
			for _, start := range more {
				peers = append(peers, start(b))
			}
			compare(b, l, peers...)
		}
	}
	withoutLog := func(t testing.TB) *peer { return holdfast(t, "Holdfast, durability off", inMemory) }
	paced := oneAtATime
	paced.pace = time.Millisecond

	b.Run("fan-in", against(fanIn, "", nats))
	b.Run("fan-out", against(load{publishers: 1, subscribers: 20, qos: 1, window: 256, lead: 1000}, "", withoutLog))
	b.Run("pairs", against(load{publishers: 100, subscribers: 100, paired: true, qos: 1, window: 32, lead: 256}, ""))
	b.Run("tls", func(b *testing.B) {
		secure := newCertificates(b)
		compare(b, fanIn, slices.Concat(holdfastsOverTLS(b, secure), others(b, secure))...)
	})
	b.Run("fsync-always", against(load{publishers: 4, subscribers: 1, qos: 1, window: 1024, lead: 4096}, "durability: {fsync_policy: always}"))
	for _, direction := range []string{"in", "out"} {
		b.Run("bridge-"+direction, func(b *testing.B) {
			bridges := builds(func(binary build) *peer { return binary.bridge(b, direction) })
			compare(b, fanIn, append(bridges, mosquittoBridge(b, direction))...)
		})
	}
	b.Run("qos0", against(load{publishers: 4, subscribers: 1, cleanSessions: true, window: 256, lead: 4096}, "", withoutLog))
	b.Run("1000-publishers", against(load{publishers: 1000, subscribers: 1, qos: 1, window: 1, lead: 4096}, ""))
	b.Run("one-at-a-time", against(oneAtATime, ""))
	b.Run("64KiB", against(load{publishers: 4, subscribers: 1, qos: 1, payloadBytes: 64 << 10, window: 16, lead: 128}, "", disk))
	b.Run("latency", against(paced, "", withoutLog))
	b.Run("bystanders", func(b *testing.B) {
		compare(b, fanIn, slices.Concat(holdfasts(b, ""),
			builds(func(binary build) *peer { return binary.withIdleSubscriptions(b, 100_000) }),
			builds(func(binary build) *peer { return binary.withIdleRoutes(b, 1000) }))...)
	})
	b.Run("archive", func(b *testing.B) {
		compare(b, fanIn, append(builds(func(binary build) *peer { return binary.withArchive(b) }), mosquitto(b))...)
	})
	b.Run("idle-connections", func(b *testing.B) { idleConnections(b, 10_000, slices.Concat(holdfasts(b, ""), others(b, nil))...) })
}

func (binary build) withIdleSubscriptions(b *testing.B, count int) *peer {
	const perClient = 1000
	p, _ := binary.start(b, "")
	p.name += fmt.Sprintf(", with %d subscriptions", count)
	for first := 0; first < count; first += perClient {
		var filters []string
		for i := first; i < first+perClient; i++ {
			filters = append(filters, fmt.Sprintf([]string{"load/other-%d/+", "site/%d/#", "+/%d/state"}[i%3], i))
		}
		c, err := dial(p.subscribeOn, mqtt.V5, fmt.Sprint("bystander-", first), true)
		if err == nil {
			b.Cleanup(c.close)
			err = c.subscribe(1, filters...)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	return p
}

func (binary build) withIdleRoutes(b *testing.B, count int) *peer {
	var config strings.Builder
	fmt.Fprintf(&config, "sessions: [{name: cloud, url: %q, client_id: edge}]\nroutes:\n", rig.Start(b, inMemory).URL())
	for i := range count {
		fmt.Fprintf(&config, "  - {name: r%d, from: local, to: cloud, filter: \"load/other-%[1]d/#\"}\n", i)
	}
	p, _ := binary.start(b, config.String())
	p.name += fmt.Sprintf(", with %d routes", count)
	return p
}

// withArchive counts a run as done only when its last row is in the table.
func (binary build) withArchive(b *testing.B) *peer {
	p, node := binary.start(b, "archive: {enabled: true}")
	p.name += ", into the table"
	p.settle = func() {
		node.Await("the archive to catch up", func() bool { return node.Status().Archive.LagMessages == 0 })
	}
	return p
}

func idleConnections(b *testing.B, count int, peers ...*peer) {
	fmt.Printf("\n%s\n", b.Name())
	for _, p := range peers {
		emptyKiB, began := memoryKiB(b, p.pid, "VmRSS"), time.Now()
		clients := make([]*client, count)
		for i := range clients {
			var err error
			if clients[i], err = dial(p.publishTo, mqtt.V5, fmt.Sprint("idle-", i), false); err != nil {
				b.Fatalf("%s: %v", p.name, err)
			}
		}
		eachKiB := float64(memoryKiB(b, p.pid, "VmRSS")-emptyKiB) / float64(count)
		fmt.Printf("  %-10s empty %.1f MiB, each of %d connections %.1f KiB and %s to make\n",
			p.name, float64(emptyKiB)/1024, count, eachKiB, (time.Since(began) / time.Duration(count)).Round(time.Microsecond))
		for _, c := range clients {
			c.close()
		}
	}
	b.ReportMetric(0, "ns/op")
}

// The figures count only because a run fails when a message goes missing.
func TestLoadNoticesLoss(t *testing.T) {
	whole := holdfast(t, "whole", "")
	if result, err := fanIn.drive(whole, 50*time.Millisecond); err != nil || result.deliveries == 0 {
		t.Errorf("a sound broker gave %+v, %v", result, err)
	}
	if result, err := oneAtATime.drive(whole, 200*time.Millisecond); err != nil || result.deliveries == 0 {
		t.Errorf("one message at a time gave %+v, %v", result, err)
	}
	secure := newCertificates(t)
	pairs := load{publishers: 3, subscribers: 3, paired: true, qos: 1, payloadBytes: 64 << 10, window: 4, lead: 16}
	if result, err := pairs.drive(holdfastsOverTLS(t, secure)[0], 50*time.Millisecond); err != nil || result.deliveries == 0 {
		t.Errorf("pairs over TLS gave %+v, %v", result, err)
	}
	overflowing := fanIn
	overflowing.cleanSessions = true
	lossy := holdfast(t, "lossy", "broker: {max_queued_memory: 1KiB}") // less than one burst
	if _, err := overflowing.drive(lossy, time.Second); err == nil {
		t.Error("a broker that drops messages passed")
	}
}
