package outbox_test

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func TestDeadLetterRunbook(t *testing.T) {
	t.Parallel()
	acl := filepath.Join(t.TempDir(), "acl")
	testenv.WriteFile(t, acl, "topic readwrite up/ok/#\n")
	cloud := testenv.StartMosquitto(t, "acl_file "+acl)
	node := startFull(t, uplink(cloud.URL(), ", max_packet_size: 500", ""))
	watcher, client := subscriber(t, cloud.Address, "up/ok/#"), publisher(t, node.Address)
	large := "\x1b[2J" + strings.Repeat("x", 600)
	client.Publish("up/ok/a", large)
	client.Publish("up/denied", "refused")
	client.Publish("up/ok/a", "after")
	watcher.ExpectPayloads("after")
	letters := waitLetters(t, node, 2)
	if letters[0].Reason != "too_large" || letters[1].Reason != "refused" || letters[1].Route != "up" || letters[1].Payload != "refused" {
		t.Fatalf("got %+v", letters)
	}

	node.Kill()
	if stopped := listLetters(t, node, "--reason", "refused"); len(stopped) != 1 || stopped[0].ID != letters[1].ID {
		t.Fatalf("with the process stopped: %+v", stopped)
	}
	rig.Contains(t, node.Run("dlq", "redrive", "--all").Stderr, "not running")
	node.Start()
	if shown := node.MustRun("dlq", "show", "1"); strings.Contains(shown, "\x1b") || node.MustRun("dlq", "show", "1", "--payload") != large {
		t.Fatalf("show printed %q", shown)
	}

	node.Reload(uplink(cloud.URL(), "", "") + route("corrected", "local", "unused", "cloud", ", add_prefix: up/ok/"))
	node.Env = []string{"ID=1", "ROUTE=up", "NEW_ROUTE=corrected"}
	for _, heading := range []string{"See what is parked", "Redrive"} {
		for _, block := range rig.RunbookBlocks(t, "dead-letters.md", heading) {
			if result := node.Shell(block); result.Code != 0 {
				t.Fatalf("%s\n%s", block, result.Output())
			}
		}
	}
	if got := watcher.WaitMessages(3); string(got[1].Payload) != large || got[2].Topic != "up/ok/up/denied" {
		t.Fatalf("redriven: %v", got[1:])
	}
	expectNoLetters(t, node)
}

func TestMessageThatDropsTheConnectionIsParked(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	url := rig.StartMeddler(t, cloud.Address, func(_ mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if bytes.Contains(packet, []byte("poison")) {
			return rig.HangUp
		}
		return rig.Forward
	})
	node := startFull(t, uplink(url, "", ""))
	arrived := startCounter(t, cloud.Address, "up/#")
	publisher(t, node.Address).Publish("up/x", "poison")
	publishNumbers(t, node.Address, "up/n", 100)
	arrived.waitFor(100)
	if letter := waitLetters(t, node, 1)[0]; letter.Reason != "drops_connection" || letter.Payload != "poison" {
		t.Fatalf("got %+v", letter)
	}
}

// Mosquitto announces neither of these limits to the client.
func TestUnannouncedSizeLimitParksOnlyTheLargeMessage(t *testing.T) {
	t.Parallel()
	for limit, sessionKeys := range map[string]string{"message_size_limit 500": "", "max_packet_size 500": `, protocol: "3.1.1"`} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			node := startInOutage(t, sessionKeys, "", limit)
			arrived := startCounter(t, node.cloud.Address, "up/#")
			publishNumbers(t, node.Address, "up/n", 50)
			publisher(t, node.Address).Publish("up/x", strings.Repeat("x", 600))
			publishNumbers(t, node.Address, "up/n", 100)
			node.link.Up()
			arrived.waitFor(100)
			if letter := waitLetters(t, node.Node, 1)[0]; letter.Topic != "up/x" {
				t.Fatalf("got %+v", letter)
			}
			waitDrained(node.Node, "up")
		})
	}
}

func TestPassingRefusalMakesNoDeadLetter(t *testing.T) {
	t.Parallel()
	// An upstream Holdfast whose own outbox is full answers 0x97, quota exceeded.
	nowhere := "mqtt://" + testenv.FreeAddress(t)
	cloud := rig.Start(t, uplink(nowhere, "", ", max_queued_bytes: 1"))
	arrived := startCounter(t, cloud.Address, "up/#")
	node := startFull(t, uplink(cloud.URL(), "", ""))
	publishNumbers(t, node.Address, "up/n", 100)
	node.Await("status to name the refusal", func() bool { return node.Session("cloud").Reason == "publish_refused" })
	cloud.Reload(uplink(nowhere, "", ""))
	arrived.waitFor(100)
	expectNoLetters(t, node)
}

func TestUnheardMessagesWaitForASubscriberAndForRoom(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	node := startFull(t, "dead_letters: {max_bytes: 4KiB}\nsessions:\n"+session("cloud", cloud.URL(), "")+"routes:\n"+
		route("down", "cloud", "down/#", "local", ", on_no_subscriber: dead_letter"))
	publishNumbers(t, cloud.Address, "down/n", 200)
	node.Await("the dead letters to fill", func() bool { return node.Session("cloud").Reason == "no_room" })
	parked := node.Status().DeadLetters
	if result := node.Run("dlq", "redrive", "--route", "down"); result.Code != 1 || node.Status().DeadLetters != parked {
		t.Fatalf("a redrive with no subscriber: %+v", result)
	}
	collector := rig.StartCollector(t, node.Address, "device", "down/#")
	node.MustRun("dlq", "redrive", "--reason", "no_subscriber")
	node.Await("every message", func() bool { return len(collector.Firsts()) == 200 })
	expectNoLetters(t, node)
}

func TestDeleteAsksBeforeDiscardingMany(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	node := startFull(t, uplink(cloud.URL(), ", max_packet_size: 16", ""))
	publishNumbers(t, node.Address, "up/n", 1500)
	if first, all := waitLetters(t, node, 1500), listLetters(t, node, "--limit", "0"); len(first) != admin.MaxLetterPage || len(all) != 1500 {
		t.Fatalf("listed %d, and %d with no limit", len(first), len(all))
	}
	for code, args := range map[int][]string{2: {"dlq", "delete"}, 1: {"dlq", "delete", "--all"}, 0: {"dlq", "delete", "1", "2"}} {
		if result := node.Run(args...); result.Code != code {
			t.Fatalf("%q: %+v", args, result)
		}
	}
	node.Kill()
	rig.Contains(t, node.MustRun("dlq", "delete", "--route", "up", "--yes"), "Deleted 1498 dead letters")
	node.Start()
	expectNoLetters(t, node)
}

func TestBacklogRunbookRescuesAnOutboxThatNoConfigMentions(t *testing.T) {
	t.Parallel()
	node := startInOutage(t, ", mode: ephemeral", "")
	arrived := startCounter(t, node.cloud.Address, "up/#")
	publishNumbers(t, node.Address, "up/n", 100)
	node.Stop()
	node.WriteConfig("sessions:\n" + session("other", node.cloud.URL(), "") + "routes:\n" + route("new", "local", "up/#", "other", ""))
	node.Start()
	node.WaitLog("the outbox of session cloud holds 100 messages")
	rig.Contains(t, strings.Join(node.Status().Warnings, "\n"), "session retire cloud --abandon")
	node.Env = []string{"SESSION=cloud"}
	for _, heading := range []string{"Find the cause", "The upstream is gone"} {
		for _, block := range rig.RunbookBlocks(t, "backlog.md", heading) {
			if result := node.Shell("{\n" + block + "} <<< yes"); result.Code != 0 {
				t.Fatalf("%s\n%s", block, result.Output())
			}
		}
	}
	arrived.waitFor(100)
	if status := node.Status(); len(status.Warnings) > 0 || status.DeadLetters > 0 {
		t.Fatalf("got %+v", status)
	}
}
