package spine

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestSIGKILLLosesNothing(t *testing.T) {
	t.Parallel()
	killRepeatedly(t, nil, 20)
}

// The binaries are built as `make dist` builds them.
func TestSIGKILLLosesNothingOnARM(t *testing.T) {
	t.Parallel()
	for architecture, emulator := range map[string]string{"arm64": "qemu-aarch64", "arm": "qemu-arm"} {
		t.Run(architecture, func(t *testing.T) {
			program := []string{testenv.Program(t, emulator), filepath.Join(t.TempDir(), "holdfast")}
			build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", program[1], "./cmd/holdfast")
			build.Dir, build.Env = rig.Root(), append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARM=7", "GOARCH="+architecture)
			if output, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			killRepeatedly(t, program, 5)
		})
	}
}

func killRepeatedly(t *testing.T, program []string, kills int) {
	random := rand.New(rand.NewPCG(1, 20))
	upstream := testenv.StartMosquitto(t)
	// Small segments and frequent checkpoints put rotation in the way of the kills.
	node := rig.New(t, "durability: {max_segment_bytes: 16384, checkpoint_every_appends: 64}\n"+bridgeConfig(upstream.URL(), "", commandsRoute))
	node.Program = program
	node.Start()
	node.WaitLevel(api.LevelFull)

	bridged := rig.StartCollector(t, node.Address, "machine", "plant/cmd/#")
	local := rig.StartCollector(t, node.Address, "historian", "plant/readings")
	fromUpstream := rig.StartStream(t, upstream.Address, "site1/cmd/n", 200*time.Microsecond)
	fromLocal := rig.StartStream(t, node.Address, "plant/readings", 200*time.Microsecond)

	for round := range kills {
		switch round % 5 {
		case 1:
			bridged.Offline()
			local.Offline()
		case 3:
			bridged.Online()
			local.Online()
		}
		fromUpstream.WaitMore(1 + random.IntN(200))
		setter := rig.Connect(t, node.Address, rig.ClientOptions{})
		setter.Send(&paho.Publish{Topic: "plant/round", QoS: 1, Retain: true, Payload: []byte(strconv.Itoa(round))})
		node.Kill()

		if round%4 == 0 {
			node.Launch()
			time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond) // a moment during recovery
			node.Kill()
		}
		node.Start()
		reader := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/round", 1)
		reader.ExpectPayloads(strconv.Itoa(round))
		reader.Close()
	}

	bridgedCount, localCount := fromUpstream.Stop(), fromLocal.Stop()
	bridged.ExpectAll(bridgedCount)
	local.ExpectAll(localCount)
	t.Logf("%d bridged and %d local messages; %d and %d repeats", bridgedCount, localCount, bridged.Duplicates(), local.Duplicates())
}

func TestBridgedRetainedValueSurvivesSIGKILLWithoutItsUpstream(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := startBridge(t, upstream.URL(), "", commandsRoute)
	watcher := rig.Connect(t, node.Address, rig.ClientOptions{ID: "watcher", Persistent: true}).Subscribe("plant/#", 1)
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Send(&paho.Publish{Topic: "site1/cmd/mode", QoS: 1, Retain: true, Payload: []byte("auto")})
	watcher.ExpectPayloads("auto")

	node.Kill()
	upstream.Kill()
	node.Start()
	rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/#", 1).ExpectPayloads("auto")
}

func TestSIGTERMSettlesWhatIsInFlight(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := startBridge(t, upstream.URL(), "", commandsRoute)
	collector := rig.StartCollector(t, node.Address, "machine", "plant/#")
	collector.Offline()
	stream := rig.StartStream(t, upstream.Address, "site1/cmd/n", 0)

	for range 3 {
		carried := node.Route("commands").Messages
		node.Await("traffic", func() bool { return node.Route("commands").Messages > carried+100 })
		if code := node.Stop(); code != 0 {
			t.Fatalf("exit code %d", code)
		}
		node.Start()
	}
	count := stream.Stop()
	collector.Online()
	collector.ExpectAll(count)
	if repeats := collector.Duplicates(); repeats > 0 {
		t.Errorf("%d messages were stored but left unacknowledged by a clean stop", repeats)
	}
}
