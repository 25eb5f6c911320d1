package runtime_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"holdfast/internal/testenv"
	"holdfast/runtime"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func options(t *testing.T, listen, rest string) runtime.Options {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	file := filepath.Join(t.TempDir(), "holdfast.yaml")
	testenv.WriteFile(t, file, fmt.Sprintf("admin: {listen: \"127.0.0.1:0\"}\nbroker: {listeners: [{address: %q}]}\n%s", listen, rest))
	return runtime.Options{ConfigFile: file, LogOutput: io.Discard}
}

func start(t *testing.T, o runtime.Options) *runtime.Runtime {
	t.Helper()
	node, err := runtime.Start(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := node.Stop(); err != nil {
			t.Error(err)
		}
	})
	return node
}

func TestBridgeStopsWithoutLeavingAnythingBehind(t *testing.T) {
	upstream := start(t, options(t, "127.0.0.1:0", ""))
	bridge := options(t, "127.0.0.1:0", fmt.Sprintf(`
archive: {enabled: true}
sessions: [{name: cloud, url: "mqtt://%s", client_id: edge, mode: exclusive}]
routes: [{name: in, from: cloud, filter: in, to: local}, {name: out, from: local, filter: out, to: cloud}]`, upstream.BrokerAddresses()[0]))

	for range 2 {
		node := start(t, bridge)
		testenv.Eventually(t, "level full", func() bool { return node.Level() == "full" })
		if err := errors.Join(node.Reload(t.Context()), node.Stop()); err != nil {
			t.Fatal(err)
		}
		if node.Reload(t.Context()) == nil || node.Level() != "live" {
			t.Errorf("a stopped runtime reloads, or is at level %s", node.Level())
		}
	}
}

func TestFailedStartReleasesTheDataFolder(t *testing.T) {
	taken, err := net.Listen("tcp", testenv.FreeAddress(t))
	if err != nil {
		t.Fatal(err)
	}
	o := options(t, taken.Addr().String(), "")
	if _, err := runtime.Start(t.Context(), o); err == nil || errors.Is(err, runtime.ErrConfig) {
		t.Fatalf("a port in use gave %v", err)
	}
	_ = taken.Close()
	start(t, o)
}

func TestInvalidConfigIsErrConfig(t *testing.T) {
	if _, err := runtime.Start(t.Context(), options(t, "127.0.0.1:0", "nonsense: 1")); !errors.Is(err, runtime.ErrConfig) {
		t.Fatalf("got %v", err)
	}
}
