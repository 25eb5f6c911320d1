package dispatch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

// startIn is start with a log on disk. Its stop may be called before the test ends.
func startIn(t *testing.T, dir, text string) (f *fixture, stop func()) {
	t.Helper()
	log, err := durability.Open(durability.Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	f = &fixture{t: t, config: parse(t, sessions+text)}
	f.Dispatcher = New(Options{Log: log, NodeID: "edge", Config: f.config})
	local, err := broker.New(broker.Options{Log: log, Config: f.config.Broker, Gate: f.Dispatcher})
	if err != nil {
		t.Fatal(err)
	}
	f.Attach(local)
	stopped := false
	stop = func() {
		if !stopped {
			stopped, _, _ = true, local.Shutdown(context.Background()), log.Close()
		}
	}
	t.Cleanup(stop)
	return f, stop
}

const once = "routes: [{name: once, from: a, to: b, filter: t/#, exactly_once: true}]"

func (f *fixture) deliverQoS2(packetID uint16, payload string, dup bool) {
	f.t.Helper()
	m := router.Message{Topic: "t/a", Payload: []byte(payload), QoS: 2}
	receipt, err := f.Deliver("a", []Inbound{{Message: m, Routes: f.config.RoutesFrom("a"), PacketID: packetID, Resent: dup}})
	if err != nil || receipt.Accepted != 1 || !receipt.MustSync || receipt.Position != f.log.End() {
		f.t.Fatalf("receipt %+v: %v", receipt, err)
	}
}

func (f *fixture) expectQueued(want int) {
	f.t.Helper()
	if got := f.Queued("b"); got != want {
		f.t.Fatalf("%d are queued, want %d", got, want)
	}
}

func TestAPacketIDStandsForItsMessageUntilItIsReleased(t *testing.T) {
	dir := t.TempDir()
	f, stop := startIn(t, dir, once)
	f.deliverQoS2(1, "one", false)
	f.deliverQoS2(2, "two", false)
	f.deliverQoS2(3, "three", false)
	if receipt := f.Source("a").Release([]uint16{1}); !receipt.MustSync || receipt.Position != f.log.End() {
		t.Fatalf("a release gave %+v", receipt)
	}
	stop()

	f, _ = startIn(t, dir, once)
	if doubt := f.Source("a").Connected(Connection{SessionPresent: true}); doubt != "" {
		t.Fatal(doubt)
	}
	f.deliverQoS2(2, "two", false) // from a broker that sets no DUP
	f.deliverQoS2(3, "three", true)
	f.expectQueued(3)
	f.deliverQoS2(1, "one", true)
	f.expectQueued(4)
	f.deliverQoS2(2, "another, from a broker that has lost its state", true)
	f.expectQueued(5)
	f.deliverQoS2(4, "new", false)
	f.deliverQoS2(3, "three", false) // too late for a resend
	f.expectQueued(7)
}

func TestOldPacketIDsSwallowNothing(t *testing.T) {
	for want, connection := range map[string]Connection{"lost our session": {SessionLost: true}, "restored": {SessionPresent: true}} {
		dir := t.TempDir()
		f, stop := startIn(t, dir, once)
		f.deliverQoS2(1, "tick", false)
		stop()
		if connection.SessionPresent {
			if err := os.WriteFile(filepath.Join(dir, durability.RewoundMarker), nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		f, _ = startIn(t, dir, once)
		if doubt := f.Source("a").Connected(connection); !strings.Contains(doubt, want) || f.status().Routes[0].InDoubt == 0 {
			t.Fatalf("doubt %q, with %+v", doubt, f.status().Routes)
		}
		f.deliverQoS2(1, "tick", true)
		f.expectQueued(2)
	}
}

func TestALogFromBeforeTheMarksHasHadItsValues(t *testing.T) {
	const routes = "routes:\n- {name: old, from: a, to: local, filter: old/#}\n- {name: seeded, from: a, to: local, filter: seeded/#}\n"
	dir := t.TempDir()
	log, err := durability.Open(durability.Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	outbox.OpenDeadLetters(log, nil)
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
	_, stop := startIn(t, dir, routes)
	stop()
	f, _ := startIn(t, dir, routes+"- {name: later, from: a, to: local, filter: later/#}")
	f.Source("a").Seeded("seeded/#", "identity")
	for _, r := range f.config.RoutesFrom("a") {
		if unfetched := f.Source("a").Unfetched([]router.Route{r}); unfetched != (r.Name != "old") {
			t.Errorf("route %s: unfetched is %v", r.Name, unfetched)
		}
	}
}

func TestFormatOfTheSources(t *testing.T) {
	f, _ := startIn(t, t.TempDir(), "routes: [{name: once, from: a, to: b, filter: t/#, exactly_once: true, sync_retained: true}]")
	f.Source("a").Connected(Connection{LeaseToken: 3})
	f.Source("a").Fetched(f.config.RoutesFrom("a"), "identity")
	f.deliverQoS2(7, "seven", false)
	f.deliver("a", message("t/state", "on"))
	var lines []string
	queues := f.log.Queues(sourcesQueue)
	tx := f.log.Begin()
	for _, queue := range queues {
		for key, value := range tx.Attributes(queue) {
			lines = append(lines, fmt.Sprintf("%s %s=%s\n", queue.Name(), key, value))
		}
	}
	tx.Put(queues[0], versionKey, []byte("2"))
	tx.Commit()
	slices.Sort(lines)
	if want, err := os.ReadFile("testdata/sources-v1.txt"); err != nil || strings.Join(lines, "") != string(want) {
		t.Errorf("testdata/sources-v1.txt differs (%v). A stored format needs a new version to change. Got:\n%s", err, strings.Join(lines, ""))
	}
	if err := CheckLog(f.log); err == nil || !strings.Contains(err.Error(), "newer Holdfast") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestOnlyTheLatestRetainedValueIsRedriven(t *testing.T) {
	for _, ends := range []string{"from: local, to: b", "from: a, to: b"} {
		f := start(t, "routes: [{name: r, filter: t/#, "+ends+"}]")
		enter := func(topic, payload string) {
			if strings.Contains(ends, "from: a") {
				f.deliver("a", message(topic, payload))
			} else if err := f.publish(message(topic, payload)); err != nil {
				t.Fatal(err)
			}
		}
		enter("t/a", "old")
		enter("t/a", "new")
		enter("t/b", "deleted")
		enter("t/b", "")
		enter("t/c", "")
		if _, err := f.Outbox("b").Abandon(t.Context()); err != nil {
			t.Fatal(err)
		}
		enter("t/c", "set since")
		if _, err := f.Letters().RedriveLetters(t.Context(), api.RedriveRequest{LetterSelection: api.LetterSelection{All: true}}); err != nil {
			t.Fatal(err)
		}
		f.expectLetters("r abandoned old", "r abandoned deleted", "r abandoned ")
		f.expectQueued(3)
		f.redriveExpecting(api.RedriveRequest{LetterSelection: api.LetterSelection{All: true}, Superseded: true}, 3, "")
		f.expectQueued(6)
	}
}
