package runtime_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"holdfast/router"
	"holdfast/runtime"
)

// exampleConfig is a broker on free ports, with its data in a temporary folder.
func exampleConfig() (config string, remove func()) {
	dir, err := os.MkdirTemp("", "embedded")
	if err != nil {
		log.Fatal(err)
	}
	return fmt.Sprintf(`
data_dir: %q
admin: {listen: "127.0.0.1:0"}
broker: {listeners: [{address: "127.0.0.1:0"}]}
`, dir), func() { _ = os.RemoveAll(dir) }
}

func mustStart(options runtime.Options) *runtime.Runtime {
	node, err := runtime.Start(context.Background(), options)
	if err != nil {
		log.Fatal(err)
	}
	return node
}

// Embed a durable broker in another program. Any MQTT client can then connect
// to BrokerAddresses, and sessions and routes in the config make it a bridge.
func Example() {
	config, remove := exampleConfig()
	defer remove()

	node, err := runtime.Start(context.Background(), runtime.Options{Config: config, LogOutput: io.Discard})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("level:", node.Level())
	fmt.Println("listeners:", len(node.BrokerAddresses()))
	fmt.Println("stop:", node.Stop())
	// Output:
	// level: full
	// listeners: 1
	// stop: <nil>
}

func ExampleOptions_logger() {
	config, remove := exampleConfig()
	defer remove()

	onlyMessages := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key != slog.MessageKey && a.Key != slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}
	var lines bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&lines, &slog.HandlerOptions{ReplaceAttr: onlyMessages}))
	_ = mustStart(runtime.Options{Config: config, Logger: logger}).Stop()
	fmt.Print(lines.String()[strings.LastIndex(lines.String(), "level="):])
	// Output: level=INFO msg=stopped
}

func ExampleOptions_registerer() {
	config, remove := exampleConfig()
	defer remove()

	registry := prometheus.NewRegistry()
	node := mustStart(runtime.Options{Config: config, Registerer: registry, LogOutput: io.Discard})
	defer func() { _ = node.Stop() }()
	families, _ := registry.Gather()
	for _, family := range families {
		if family.GetName() == "holdfast_readiness_level" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: holdfast_readiness_level 4
}

// Publish returns when the message is in the log. Here it then waits for an upstream that is away.
func ExampleRuntime_Publish() {
	config, remove := exampleConfig()
	defer remove()
	node := mustStart(runtime.Options{LogOutput: io.Discard, Config: config + `
sessions: [{name: cloud, url: "mqtt://127.0.0.1:1", client_id: site-1}]
routes: [{name: telemetry, from: local, filter: "sensors/#", to: cloud}]
`})
	defer func() { _ = node.Stop() }()

	err := node.Publish(context.Background(), router.Message{Topic: "sensors/boiler", Payload: []byte("81.5")})
	fmt.Println("error:", err)
	fmt.Println("queued:", node.Status().Routes[0].Queued)
	// Output:
	// error: <nil>
	// queued: 1
}

// Messages wait for a subscription's name until its handler has taken them.
func ExampleRuntime_Subscribe() {
	config, remove := exampleConfig()
	defer remove()
	node := mustStart(runtime.Options{Config: config, LogOutput: io.Discard})
	defer func() { _ = node.Stop() }()

	ctx, done := context.WithCancel(context.Background())
	defer done()
	err := node.Subscribe(ctx, "historian", "sensors/#", func(_ context.Context, m router.Message) error {
		defer done()
		_, err := fmt.Printf("%s: %s\n", m.Topic, m.Payload)
		return err // nil acknowledges the message
	})
	if err == nil {
		err = node.Publish(context.Background(), router.Message{Topic: "sensors/boiler", Payload: []byte("81.5")})
	}
	if err != nil {
		fmt.Println(err)
		return
	}
	<-ctx.Done()
	// Output: sensors/boiler: 81.5
}

func ExampleRuntime_Status() {
	config, remove := exampleConfig()
	defer remove()
	node := mustStart(runtime.Options{Config: config + "node_id: site-1", LogOutput: io.Discard})
	defer func() { _ = node.Stop() }()

	status := node.Status()
	fmt.Println(status.NodeID, status.Level, status.DeadLetters)
	// Output: site-1 full 0
}
