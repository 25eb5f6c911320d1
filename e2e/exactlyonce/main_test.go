// Package exactlyonce_test counts numbered messages through exactly_once routes and faults. The full size is
//
//	go test ./e2e/exactlyonce -messages 50000 -faults 30
package exactlyonce_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

var (
	messages = flag.Int("messages", 3000, "how many messages take each route")
	faults   = flag.Int("faults", 6, "how many crashes there are, and how many cuts of the links")
)

func TestMain(m *testing.M) { rig.Main(m) }

// world is two Mosquittos behind links, with a route to the first, one from it, and one from it to the second.
type world struct {
	t            *testing.T
	cloud, depot *testenv.Mosquitto
	links        []*rig.Proxy
	config       string
	streams      []*rig.QoS2Stream
	collectors   []*rig.QoS2Collector
}

func newWorld(t *testing.T, protocol string) *world {
	w := &world{t: t, cloud: testenv.StartMosquitto(t), depot: testenv.StartMosquitto(t)}
	w.links = []*rig.Proxy{rig.StartProxy(t, w.cloud.Address), rig.StartProxy(t, w.depot.Address)}
	const session = "client_id: edge, reconnect: {min_delay: 10ms, max_delay: 100ms}"
	w.config = fmt.Sprintf(`
sessions:
  - {name: cloud, url: %q, protocol: %q, %[4]s}
  - {name: depot, url: %[3]q, protocol: %[2]q, %[4]s}
routes:
  - {name: up, from: local, filter: up, to: cloud, exactly_once: true}
  - {name: down, from: cloud, filter: down, to: local, exactly_once: true}
  - {name: across, from: cloud, filter: across, to: depot, exactly_once: true}
`, w.links[0].URL(), protocol, w.links[1].URL(), session)
	return w
}

func (w *world) startTraffic(local ...string) {
	t := w.t
	w.collectors = []*rig.QoS2Collector{
		rig.StartQoS2Collector(t, "up", w.cloud.Address), rig.StartQoS2Collector(t, "down", local...), rig.StartQoS2Collector(t, "across", w.depot.Address),
	}
	w.streams = []*rig.QoS2Stream{
		rig.StartQoS2Stream(t, "up", local...), rig.StartQoS2Stream(t, "down", w.cloud.Address), rig.StartQoS2Stream(t, "across", w.cloud.Address),
	}
}

// run strikes each fault while messages are under way, and then expects every one.
func (w *world) run(crashes int, crash func()) {
	random := rand.New(rand.NewPCG(1, 2))
	steps := 2 * crashes
	for step := range steps {
		before, allowed := step**messages/steps, (step+1)**messages/steps
		for _, stream := range w.streams {
			stream.Allow(allowed)
		}
		w.collectors[step/2%len(w.collectors)].Wait(before + 1 + random.IntN((allowed-before)/2))
		if step%2 == 0 {
			crash()
			continue
		}
		// One direction dies first, so that one side has acted on what the other never hears of.
		for _, link := range w.links {
			[]func(){link.SilenceReplies, link.SilenceRequests}[random.IntN(2)]()
		}
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		for _, link := range w.links {
			link.Mend()
			link.Cut()
		}
	}
	// A repeat of the last message would show ahead of one more.
	for _, count := range []int{*messages, *messages + 1} {
		for i, collector := range w.collectors {
			w.streams[i].Allow(count)
			collector.Wait(count)
		}
	}
}

func expectNoDoubt(t *testing.T, status api.Status) {
	t.Helper()
	for _, route := range status.Routes {
		if route.InDoubt > 0 || route.Dropped > 0 || status.DeadLetters > 0 {
			t.Errorf("%+v, and %d dead letters", route, status.DeadLetters)
		}
	}
}
