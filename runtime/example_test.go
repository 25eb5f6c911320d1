package runtime_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"holdfast/runtime"
)

// Embed a durable broker in another program. Any MQTT client can then connect
// to BrokerAddresses, and sessions and routes in the file make it a bridge.
func Example() {
	dir, err := os.MkdirTemp("", "embedded")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	configFile := filepath.Join(dir, "holdfast.yaml")
	err = os.WriteFile(configFile, []byte(`
admin: {listen: "127.0.0.1:0"}
broker:
  listeners: [{address: "127.0.0.1:0"}]
`), 0o600)
	if err != nil {
		log.Fatal(err)
	}

	node, err := runtime.Start(context.Background(), runtime.Options{ConfigFile: configFile, LogOutput: io.Discard})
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
