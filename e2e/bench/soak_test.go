package bench

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/cli"
	"holdfast/internal/testenv"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak runs")

const soakConfig = `
broker: {session_ttl: 10s}
sessions: [{name: cloud, url: %q, client_id: edge, unmatched_grace: 1s, on_pinned_replay: drain}]
routes:
  - {name: in, from: cloud, filter: in, to: local}
  - {name: out, from: local, filter: out, to: cloud}
  - {name: changing, from: cloud, filter: changing/%d, to: local}
`

// gauges must stay flat. Each may wander by its slack: disk use moves by whole segments.
var gauges = []struct {
	metric string
	slack  float64
}{
	{"holdfast_process_resident_memory_bytes", 8 << 20},
	{"holdfast_go_goroutines", 15},
	{"holdfast_process_open_fds", 10},
	{"holdfast_wal_size_bytes", 16 << 20},
}

// BenchmarkSoak runs traffic both ways under client churn, reloads and link
// cuts. It fails if a message is lost or a resource grows. The last fifth has no
// cut and no reload, since a reconnect would send what a fault had left behind.
func BenchmarkSoak(b *testing.B) {
	upstream := testenv.StartMosquitto(b)
	link := rig.StartProxy(b, upstream.Address)
	node := rig.Start(b, fmt.Sprintf(soakConfig, link.URL(), 0))
	node.WaitLevel(api.LevelFull)
	arrived, left := rig.StartCollector(b, node.Address, "machine", "in"), rig.StartCollector(b, upstream.Address, "application", "out")
	in, out := rig.StartStream(b, upstream.Address, "in", time.Millisecond), rig.StartStream(b, node.Address, "out", time.Millisecond)

	ctx, stopChurn := context.WithCancel(b.Context())
	var churning sync.WaitGroup
	churning.Go(func() { churn(ctx, b, node.Address) })
	b.Cleanup(churning.Wait)

	readings := make([][]float64, len(gauges))
	ticks := time.NewTicker(time.Second)
	for second := range int(soakTime.Seconds()) {
		<-ticks.C
		switch {
		case second >= int(soakTime.Seconds())*4/5:
		case second%7 == 6:
			link.Cut()
		case second%10 == 9:
			node.Reload(fmt.Sprintf(soakConfig, link.URL(), second/10%5))
		}
		for i, gauge := range gauges {
			readings[i] = append(readings[i], node.Metric(gauge.metric))
		}
	}
	stopChurn()
	arrived.ExpectAll(in.Stop())
	left.ExpectAll(out.Stop())
	fmt.Printf("\n%d messages in, %d out, none lost\n", in.Acked(), out.Acked())
	expectFlat(b, readings)
	b.ReportMetric(0, "ns/op")
}

// expectFlat compares the last fifth of the readings with the second, which follows the warm-up.
func expectFlat(b *testing.B, readings [][]float64) {
	table := cli.NewTable(os.Stdout, "median by fifth of the run", "1", "2", "3", "4", "5")
	for i, gauge := range gauges {
		row, medians := []string{gauge.metric}, []float64{}
		for fifth := range slices.Chunk(readings[i], (len(readings[i])+4)/5) {
			medians = append(medians, median(fifth))
			row = append(row, fmt.Sprintf("%.0f", median(fifth)))
		}
		table.Row(row...)
		if medians[len(medians)-1] > medians[1]+gauge.slack {
			b.Errorf("%s grew: %v", gauge.metric, row[1:])
		}
	}
	_ = table.Flush()
}

// churn has short-lived clients subscribe, publish and leave, politely or not.
func churn(ctx context.Context, b *testing.B, address string) {
	random := rand.New(rand.NewPCG(1, 1))
	for n := 0; ctx.Err() == nil; n++ {
		c, err := rig.Dial(b, address, rig.ClientOptions{ID: fmt.Sprint("visitor-", n), Persistent: n%10 == 0})
		if err != nil {
			b.Error(err)
			return
		}
		_, _ = c.Paho.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{
			{Topic: fmt.Sprintf("visit/%d/#", n), QoS: 1}, {Topic: "$share/visitors/state/+", QoS: 1},
		}})
		_, _ = c.TrySend(&paho.Publish{Topic: fmt.Sprintf("visit/%d/hello", n), QoS: byte(n % 3), Payload: make([]byte, random.IntN(8192))})
		_, _ = c.TrySend(&paho.Publish{Topic: fmt.Sprint("state/", n%100), QoS: 1, Retain: true, Payload: make([]byte, random.IntN(256))})
		if random.IntN(2) == 0 {
			c.Close()
		}
		c.Drop()
		time.Sleep(10 * time.Millisecond)
	}
}
