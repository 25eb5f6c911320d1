package limits_test

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func TestMaxMemoryBoundsTheProcess(t *testing.T) {
	for name, load := range map[string]func(testing.TB, *rig.Node) func(){
		"large messages":   func(t testing.TB, node *rig.Node) func() { return largeMessages(t, node, 12, 16_000_000) },
		"deaf subscribers": func(t testing.TB, node *rig.Node) func() { return deafSubscribers(t, node, 16, 12_000_000) },
		"tiny retained":    func(t testing.TB, node *rig.Node) func() { return tinyRetained(t, node, 4<<20) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := rig.Start(t, "max_memory: 48MiB")
			run, stop := load(t, node), watch(t, node)
			run()
			stop()
			expectBounded(t, node, 48)
		})
	}
}

func TestMaxMemoryShowsAndFollowsAReload(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	if limit := node.Status().Memory.LimitBytes; limit < 64<<20 {
		t.Errorf("the default limit is %d", limit)
	}
	retainStates(t, node, 5000)
	node.Stop()

	node.WriteConfig("max_memory: 2MiB")
	node.Start()
	node.WaitLog("above max_memory")
	expectStates(t, node, "s", clean, 5000, "devices/#")
	if c, err := dial(t, node, "new", persistent); err != nil || !strings.Contains(c.connack.Properties.ReasonString, "max_memory") {
		t.Errorf("a new session got %+v, %v", c.connack, err)
	}
	rig.Contains(t, node.MustRun("status"), "of 2.0 MiB, FULL")
	if node.Metric("holdfast_memory_full") != 1 || node.Metric("holdfast_memory_limit_bytes") != 2<<20 ||
		node.Metric("holdfast_memory_used_bytes", `use="retained"`) < 5000*1000 {
		t.Error("the metrics do not show that memory is full")
	}

	node.Reload("max_memory: unlimited")
	connect(t, node, "new", persistent)
	if got := node.Status().Memory; got.LimitBytes != 0 || got.Full || got.UsedBytes < 5000*1000 {
		t.Errorf("the status is %+v", got)
	}
}

func TestRetainedValuesAreNotCopiedForASubscriber(t *testing.T) {
	t.Parallel()
	const states = 5000
	node := rig.Start(t, "")
	retainStates(t, node, states)
	before := node.Metric("holdfast_wal_appends_total")
	expectStates(t, node, "overlapping", persistent, 4*states, overlapping[:4]...)
	expectStates(t, node, "alarms", persistent, 0, alarmFilters(200)...)
	if appends := node.Metric("holdfast_wal_appends_total") - before; appends > states {
		t.Errorf("the subscriptions added %v records to the log", appends)
	}
}

func TestClientsLeaveFileDescriptorsForTheRest(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "durability: {max_segment_bytes: 64KiB}")
	run := node.Command("run")
	limited := exec.Command("sh", append([]string{"-c", `ulimit -n 128 && exec "$@"`, "sh"}, run.Args...)...)
	limited.Dir, limited.Env = run.Dir, run.Env
	node.Process = testenv.Start(t, limited, &node.Output)
	node.WaitLog("running")
	connect(t, node, "absent", persistent).subscribe(1, "t").conn.Close()
	publisher := connect(t, node, "publisher", clean)

	var connecting sync.WaitGroup
	var mu sync.Mutex
	answers := map[string]int{}
	for n := range 300 {
		connecting.Go(func() {
			answer := "closed"
			if c, err := dial(t, node, fmt.Sprint(n), clean); err == nil && c.connack.Reason == mqtt.Success {
				answer = "admitted"
			} else if err == nil && strings.Contains(c.connack.Properties.ReasonString, "open-file limit") {
				answer = "told"
			}
			mu.Lock()
			defer mu.Unlock()
			answers[answer]++
		})
	}
	connecting.Wait()
	if answers["admitted"] < 60 || answers["admitted"] > 90 || answers["told"] == 0 {
		t.Errorf("the clients were %v", answers)
	}
	t.Logf("the clients were %v", answers)
	for range 100 { // nor do sockets that say nothing to the admin port take the rest
		silent, err := net.Dial("tcp", node.AdminAddress)
		if err != nil {
			t.Fatal(err)
		}
		defer silent.Close()
	}
	if code, _ := node.Get("/livez"); code != http.StatusOK {
		t.Errorf("/livez answered %d", code)
	}
	publisher.flood(1000, func(int) mqtt.Publish { return mqtt.Publish{Topic: "t", Payload: make([]byte, 1000)} })
	if segments := node.Metric("holdfast_wal_segments"); segments < 3 {
		t.Errorf("the log has %v segments", segments)
	}
	node.WaitLog("open-file limit")
}
