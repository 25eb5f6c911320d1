package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func sessionsConfig(url, mode string, count, routesEach int) string {
	var sessions, routes strings.Builder
	for i := range count {
		fmt.Fprintf(&sessions, "- {name: s%d, url: %q, client_id: %s-%d-%[1]d, mode: %[3]s}\n", i, url, mode, count)
		for j := range routesEach {
			fmt.Fprintf(&routes, "- {name: in-%d-%d, from: s%[1]d, filter: in/%[1]d/%[2]d, to: local}\n", i, j)
			fmt.Fprintf(&routes, "- {name: out-%d-%d, from: local, filter: out/%[1]d/%[2]d, to: s%[1]d}\n", i, j)
		}
	}
	return "sessions:\n" + sessions.String() + "routes:\n" + routes.String()
}

// BenchmarkIdle gives the share of a core that a node uses while no message moves.
func BenchmarkIdle(b *testing.B) {
	const duration = 30 * time.Second
	upstream := testenv.StartMosquitto(b)
	var peers []*peer
	add := func(name, config string) *rig.Node {
		node := rig.Start(b, config)
		node.WaitLevel(api.LevelFull)
		peers = append(peers, broker(name, node.Address, node.PID()))
		return node
	}
	add("nothing", "")
	add("100 persistent sessions", sessionsConfig(upstream.URL(), "persistent", 100, 1))
	add("100 exclusive sessions", sessionsConfig(upstream.URL(), "exclusive", 100, 1))
	add("5,000 routes", sessionsConfig(upstream.URL(), "persistent", 1, 2500))
	node := add("5,000 absent clients, message_ttl", "broker: {message_ttl: 72h}")
	for i := range 5000 {
		client := rig.Connect(b, node.Address, rig.ClientOptions{ID: strconv.Itoa(i), Persistent: true})
		client.Subscribe("all", 1).Close()
	}
	rig.Connect(b, node.Address, rig.ClientOptions{}).Publish("all", "waits")

	time.Sleep(5 * time.Second) // for the work that the start has left
	before := make([]time.Duration, len(peers))
	for i, p := range peers {
		before[i] = p.cpuTime(b)
	}
	time.Sleep(duration)
	for i, p := range peers {
		fmt.Printf("  %-36s %.2f%% of a core\n", p.name, 100*(p.cpuTime(b)-before[i]).Seconds()/duration.Seconds())
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkWear gives the bytes that reach the disk for one 100-byte message a second, to an absent client.
func BenchmarkWear(b *testing.B) {
	const messages = 120
	configs := []string{
		"archive: {enabled: false}",
		"durability: {fsync_policy: always}",
		"durability: {fsync_interval_ms: 10000}",
		"archive: {enabled: true}",
		"archive: {enabled: true, flush_interval: 60s, batch_size: 10000}",
		"archive: {enabled: true, flush_interval: 60s, batch_size: 10000}\ndurability: {fsync_interval_ms: 10000}",
	}
	written := func(node *rig.Node) int {
		_, rest, _ := strings.Cut(procFile(b, node.PID(), "io"), "\nwrite_bytes:")
		bytes, _ := strconv.Atoi(strings.Fields(rest)[0])
		return bytes
	}
	var nodes []*rig.Node
	var devices []*rig.Client
	var before []int
	for _, config := range configs {
		node := rig.Start(b, config)
		rig.Connect(b, node.Address, rig.ClientOptions{ID: "absent", Persistent: true}).Subscribe("#", 1).Close()
		nodes, devices = append(nodes, node), append(devices, rig.Connect(b, node.Address, rig.ClientOptions{}))
		before = append(before, written(node))
	}
	for i := range messages {
		for _, device := range devices {
			device.Publish(fmt.Sprint("site/sensor-", i%10), strings.Repeat("x", 100))
		}
		time.Sleep(time.Second)
	}
	time.Sleep(2 * time.Second)
	for i, node := range nodes {
		each := float64(written(node)-before[i]) / messages
		fmt.Printf("  %5.1f KB a message, %.2f GB a day: %s\n", each/1e3, each*86400/1e9, strings.ReplaceAll(configs[i], "\n", ", "))
	}
	b.ReportMetric(0, "ns/op")
}
