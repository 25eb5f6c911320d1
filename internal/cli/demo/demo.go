// Package demo runs a bridge between two embedded nodes, with sample traffic.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"holdfast/runtime"
)

const upstreamConfig = `node_id: demo-cloud
data_dir: ./cloud-data
log: {level: error}
admin: {listen: "127.0.0.1:0"}
broker:
  listeners: [{address: "%s"}]
`

const bridgeConfig = `# Edit and save this file while the demo runs: Holdfast applies it at once.
node_id: demo-edge
data_dir: ./data
log:
  level: warn
admin:
  listen: %s
broker:
  listeners:
    - address: %s
durability:
  fsync_policy: always
`

const bridgeRoutes = `
sessions:
  - name: cloud
    url: mqtt://%s
    client_id: demo-edge
    unmatched_grace: 5s

routes:
  - name: commands
    from: cloud
    filter: site1/cmd/#
    to: local
    strip_prefix: site1/
    add_prefix: plant/
  - name: telemetry
    from: local
    filter: plant/telemetry/#
    to: cloud
    strip_prefix: plant/
    add_prefix: site1/

archive:
  enabled: true
`

// Run runs the demo in a temporary folder until ctx ends.
func Run(ctx context.Context, out, logOutput io.Writer) error {
	return withUpstream(ctx, logOutput, func(dir, cloud string) (err error) {
		configFile := filepath.Join(dir, "holdfast.yaml")
		bridge, err := start(ctx, configFile, logOutput, func() string {
			return fmt.Sprintf(bridgeConfig+bridgeRoutes, usualOrFree("9883"), usualOrFree("1883"), cloud)
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, bridge.Stop()) }()
		local := bridge.BrokerAddresses()[0]

		token, err := os.ReadFile(filepath.Join(dir, "data", "admin.token"))
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(out, `Holdfast demo: Ctrl-C stops it and deletes its folder.

  Local broker  mqtt://%s
  Upstream      mqtt://%s
  Console       http://%s/#token=%s
  Config file   %s
  Try           holdfast status --config %[5]s

`, local, cloud, bridge.AdminAddress(), strings.TrimSpace(string(token)), configFile)

		awaitFull(ctx, bridge)
		return runTraffic(ctx, cloud, []string{local}, &lockedWriter{to: out})
	})
}

// withUpstream gives run a temporary folder, and the address of a broker that plays the cloud.
func withUpstream(ctx context.Context, logOutput io.Writer, run func(dir, cloud string) error) error {
	dir, err := os.MkdirTemp("", "holdfast-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	upstream, err := start(ctx, filepath.Join(dir, "cloud.yaml"), logOutput, func() string {
		return fmt.Sprintf(upstreamConfig, usualOrFree("1884"))
	})
	if err != nil {
		return err
	}
	return errors.Join(run(dir, upstream.BrokerAddresses()[0]), upstream.Stop())
}

func awaitFull(ctx context.Context, node *runtime.Runtime) {
	for ctx.Err() == nil && node.Level() != "full" {
		pause(ctx, 10*time.Millisecond)
	}
}

// start tries again if it fails, since another program can take a port after it was found free.
func start(ctx context.Context, file string, logOutput io.Writer, content func() string) (node *runtime.Runtime, err error) {
	for range 3 {
		if err = os.WriteFile(file, []byte(content()), 0o600); err != nil {
			return nil, err
		}
		if node, err = runtime.Start(ctx, runtime.Options{ConfigFile: file, LogOutput: logOutput}); err == nil {
			break
		}
	}
	return node, err
}

// usualOrFree returns a loopback address with the given port, or with a free one if that is taken.
func usualOrFree(port string) string {
	for _, address := range []string{"127.0.0.1:" + port, "127.0.0.1:0"} {
		if probe, err := net.Listen("tcp", address); err == nil {
			defer probe.Close()
			return probe.Addr().String()
		}
	}
	return "127.0.0.1:0"
}
