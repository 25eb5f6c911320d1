package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api/clock"
	"holdfast/internal/testenv"
	"holdfast/router"
	"holdfast/runtime"
)

// inbox is a subscription whose handler notes each payload.
type inbox struct {
	t        *testing.T
	cancel   context.CancelFunc
	payloads chan string
}

func subscribe(t *testing.T, node *runtime.Runtime, name, filter string) *inbox {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	in := &inbox{t, cancel, make(chan string, 1000)}
	if err := node.Subscribe(ctx, name, filter, func(_ context.Context, m router.Message) error {
		in.payloads <- string(m.Payload)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return in
}

func (in *inbox) expect(payloads ...string) {
	in.t.Helper()
	for _, want := range payloads {
		testenv.Eventually(in.t, want, func() bool { return len(in.payloads) > 0 })
		if got := <-in.payloads; got != want {
			in.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// leave returns once the broker knows that the subscriber is away.
func (in *inbox) leave(node *runtime.Runtime) {
	before := node.Status().Clients
	in.cancel()
	testenv.Eventually(in.t, "the subscriber to leave", func() bool { return node.Status().Clients < before })
}

func publish(t *testing.T, node *runtime.Runtime, topic string, payloads ...string) {
	t.Helper()
	for _, payload := range payloads {
		if err := node.Publish(t.Context(), router.Message{Topic: topic, Payload: []byte(payload)}); err != nil {
			t.Fatal(err)
		}
	}
}

func withBroker(t *testing.T, keys string) runtime.Options {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	o := options(t, "", "")
	o.ConfigFile, o.Config = "", fmt.Sprintf("data_dir: %q\nadmin: {listen: \"127.0.0.1:0\"}\nbroker: {listeners: [{address: \"127.0.0.1:0\"}], %s}\n", t.TempDir(), keys)
	return o
}

func restart(t *testing.T, node *runtime.Runtime, o runtime.Options) *runtime.Runtime {
	t.Helper()
	if err := node.Stop(); err != nil {
		t.Fatal(err)
	}
	return start(t, o)
}

func TestASubscriptionKeepsItsMessagesUntilTheHandlerSucceeds(t *testing.T) {
	o := withBroker(t, "")
	node := start(t, o)
	attempts := make(chan string, 100)
	if err := node.Subscribe(t.Context(), "s", "a", func(_ context.Context, m router.Message) error {
		if attempts <- string(m.Payload); string(m.Payload) == "2" {
			return errors.New("not now")
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	publish(t, node, "a", "1", "2", "3")
	(&inbox{t: t, payloads: attempts}).expect("1", "2", "2")

	node = restart(t, node, o)
	in := subscribe(t, node, "s", "b")
	publish(t, node, "a", "under the old filter")
	publish(t, node, "b", "4")
	in.expect("2", "3", "4")

	if err := node.Subscribe(t.Context(), "s", "b", nil); err == nil || !strings.Contains(err.Error(), "has a handler") {
		t.Errorf("a second handler: %v", err)
	}
	in.leave(node)
	publish(t, node, "b", "deleted")
	if err := node.Unsubscribe(t.Context(), "s"); err != nil {
		t.Fatal(err)
	}
	in = subscribe(t, node, "s", "b")
	publish(t, node, "b", "5")
	in.expect("5")
}

func TestTheProgramIsUnderNoPasswordOrACL(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	testenv.WriteFile(t, empty, "# nobody\n")
	node := start(t, withBroker(t, fmt.Sprintf("acl_file: %q, allow_anonymous: false, max_keepalive: 1s", empty)))
	in := subscribe(t, node, "s", "#")
	if err := node.Reload(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := node.Publish(t.Context(), router.Message{Topic: "a", Payload: []byte("1"), QoS: 2}); err != nil {
		t.Fatal(err)
	}
	in.expect("1")
}

func TestARefusedPublishNamesItsCauseAndHarmsNoOther(t *testing.T) {
	node := start(t, withBroker(t, "max_packet_size: 1KiB"))
	in := subscribe(t, node, "s", "#")
	var publishers sync.WaitGroup
	for cause, m := range map[string]router.Message{
		"wildcard":   {Topic: "a/#"},
		"large":      {Topic: "a", Payload: make([]byte, 2000)},
		"authorized": {Topic: "$SYS/x"},
		"QoS":        {Topic: "a", QoS: 3},
	} {
		publishers.Go(func() {
			if err := node.Publish(t.Context(), m); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("want an error about %s, got %v", cause, err)
			}
		})
	}
	for range 100 {
		publishers.Go(func() {
			if err := node.Publish(t.Context(), router.Message{Topic: "a", Payload: []byte("ok")}); err != nil {
				t.Error(err)
			}
		})
	}
	publishers.Wait()
	in.expect(strings.Fields(strings.Repeat("ok ", 100))...)
	if err := errors.Join(node.Stop(), node.Publish(t.Context(), router.Message{Topic: "a"})); !errors.Is(err, runtime.ErrStopped) {
		t.Errorf("after the stop: %v", err)
	}
}

func TestOptions(t *testing.T) {
	o := withBroker(t, "")
	registry := prometheus.NewPedanticRegistry()
	o.Registerer = registry
	node := restart(t, start(t, o), o)
	if families, err := registry.Gather(); err != nil || len(families) == 0 {
		t.Errorf("the second run has %d metrics: %v", len(families), err)
	}
	_ = node.Stop()
	if families, _ := registry.Gather(); len(families) != 0 {
		t.Errorf("%d metrics outlive the runtime", len(families))
	}
	for want, bad := range map[string]runtime.Options{"Options.Config:2": {Config: "\nnonsense: 1"}, "both": {Config: "{}", ConfigFile: "x"}} {
		if _, err := runtime.Start(t.Context(), bad); !errors.Is(err, runtime.ErrConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestAgesFollowTheTimeThatReallyPasses(t *testing.T) {
	const day = 24 * time.Hour
	o := withBroker(t, "message_ttl: 72h, session_ttl: 96h, retained_ttl: 72h")
	clock.SimulateStep(-10 * day)
	node := start(t, o)
	subscribe(t, node, "older", "older").leave(node)
	publish(t, node, "older", "from an earlier run")
	stopped := time.Now().UnixMilli()
	testenv.Eventually(t, "the next millisecond", func() bool { return time.Now().UnixMilli() > stopped+1 })
	node = restart(t, node, o)
	subscribe(t, node, "s", "a").leave(node)
	publish(t, node, "a", "1", "2")
	if err := node.Publish(t.Context(), router.Message{Topic: "state", Payload: []byte("on"), Retain: true}); err != nil {
		t.Fatal(err)
	}

	clock.SimulateStep(10 * day)
	testenv.Eventually(t, "only the earlier run's message to expire", func() bool { return node.Status().Queued == 2 })
	node = restart(t, node, o)
	in := subscribe(t, node, "s", "a")
	in.expect("1", "2")
	subscribe(t, node, "state", "state").expect("on")

	in.leave(node)
	publish(t, node, "a", "before a suspend")
	clock.SimulateSuspend(3*day + time.Hour)
	defer clock.SimulateSuspend(-3*day - time.Hour)
	publish(t, node, "a", "after it")
	subscribe(t, node, "s", "a").expect("after it")
	_ = node.Stop()
}
