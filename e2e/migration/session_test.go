package migration

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// orphan gives the broker session a filter that the ledger does not have, with live traffic.
func (s *site) orphan() *rig.Stream {
	s.Stop()
	s.asBridge().Subscribe("legacy/#", 1).Close()
	s.Start()
	stream := rig.StartStream(s.t, s.upstream.Address, "legacy/1", 5*time.Millisecond)
	s.WaitMetric(1, "holdfast_mqtt_router_unmatched_dropped_total", `session="cloud"`)
	return stream
}

func (s *site) expectNoMoreUnmatched(orphan *rig.Stream) {
	s.t.Helper()
	before := s.Session("cloud").Unmatched
	orphan.WaitMore(20)
	if after := s.Session("cloud").Unmatched; after != before {
		s.t.Fatalf("unmatched deliveries went on, from %d to %d", before, after)
	}
}

func TestResetRemovesAnOrphanedFilter(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := startSite(t, protocol, commands)
		handler, orphan := s.handler(), s.orphan()
		s.WaitLog("legacy/1")
		rig.Contains(t, s.follow("session-reset.md", "Look"), "legacy/1")
		rig.Contains(t, s.mustFail("session", "reset", "cloud"), "not confirmed")
		s.publish(commandTopic, 0, 100)

		rig.Contains(t, s.follow("session-reset.md", "Reset"), "The gap lasted")
		s.follow("session-reset.md", "Confirm")
		s.expectNoMoreUnmatched(orphan)
		s.Stop()
		s.publish(commandTopic, 100, 110) // the new session is a persistent one
		s.Start()
		handler.ExpectAll(110)
	})
}

func TestSeedingRemovesAnOrphanThatCanBeNamed(t *testing.T) {
	s := startSite(t, "", commands)
	orphan := s.orphan()
	s.follow("unmatched-dropped.md", "Remove the orphan")
	if filter := s.filter("legacy/#"); filter.State != "retired" {
		t.Fatalf("%+v", filter)
	}
	s.expectNoMoreUnmatched(orphan)
}

func TestVerifyAndResetUnderLiveTraffic(t *testing.T) {
	s := startSite(t, "unmatched_grace: 1500ms", commands)
	handler := s.handler()
	stream := rig.StartStream(t, s.upstream.Address, commandTopic, time.Millisecond)
	rig.Contains(t, s.mustFail("migrate", "verify", "cloud"), "still flowing")
	before := stream.Acked()
	rig.Contains(t, s.MustRun("session", "reset", "cloud", "--yes", "--json"), `"gap_seconds"`, `"state": "full"`)
	stream.WaitMore(5)
	last := stream.Stop() - 1
	s.Await("traffic to resume", func() bool { got := handler.Firsts(); return got[len(got)-1] >= last })
	if got := handler.Firsts(); got[before] != before {
		t.Fatalf("messages from before the gap are missing: %v", got)
	}
}

func TestResetLosesNothingThatWasQueuedBehindTheMarker(t *testing.T) {
	const ahead, count = 40, 80
	s := startSite(t, "receive_maximum: 1, unmatched_grace: 4m, "+barrier, commands)
	handler := s.handler()
	marker := rig.Connect(t, s.upstream.Address, rig.ClientOptions{ID: "watcher"}).Subscribe("holdfast/edge-1/barrier", 1)
	s.proxy.Down()
	s.publish(commandTopic, 0, ahead)
	s.proxy.SetDelay(25 * time.Millisecond)
	reset := make(chan rig.Result, 1)
	go func() { reset <- s.Run("session", "reset", "cloud", "--yes") }()
	s.Await("the reset to begin", func() bool { return s.Session("cloud").Task != "" })
	s.proxy.Up()
	marker.WaitMessages(1)
	s.proxy.SetDelay(time.Second) // the gap cannot begin before these are published
	s.publish(commandTopic, ahead, count)
	s.proxy.SetDelay(0)
	if result := <-reset; result.Code != 0 {
		t.Fatal(result.Output())
	}
	handler.ExpectAll(count)
}

func TestRetireDrainsBothWaysAndLeavesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := startSite(t, protocol+", "+exclusive, commands, uplink)
		handler, outbound := s.handler(), rig.StartCollector(t, s.upstream.Address, "outbound", "up/#")
		s.proxy.Down()
		s.publish(commandTopic, 0, 50)
		rig.Connect(t, s.Address, rig.ClientOptions{ID: "sensor"}).Publish("up/1", "0")
		s.proxy.Up()

		rig.Contains(t, s.mustFail("session", "retire", "cloud"), "not confirmed")
		s.follow("session-retire.md", "Retire")
		handler.ExpectAll(50)
		outbound.ExpectAll(1)
		if s.asBridge().Connack.SessionPresent || strings.Contains(s.Run("ledger", "show").Output(), commandFilter) {
			t.Fatal("the broker session or the record is still there")
		}
		testenv.WriteFile(t, s.Path("next.yaml"), s.Complete("routes: []"))
		if plan := s.MustRun("plan", "--config", "next.yaml"); strings.Contains(plan, "remove filter") {
			t.Fatalf("a retired session has no filter to remove:\n%s", plan)
		}
		s.WriteConfig("routes: []")
		s.follow("session-retire.md", "Afterwards")
	})
}

// The link dies without a word while a backlog is draining. Taking that for
// quiet would end the broker session with the rest of the backlog in it.
func TestRetireDoesNotTakeADeadLinkForAnEmptyBacklog(t *testing.T) {
	const count = 80
	s := startSite(t, "receive_maximum: 2, keepalive: 2s", commands)
	handler := s.handler()
	s.proxy.Down()
	s.publish(commandTopic, 0, count)
	s.proxy.SetDelay(10 * time.Millisecond)
	s.proxy.Up()
	retired := make(chan rig.Result, 1)
	go func() { retired <- s.Run("session", "retire", "cloud", "--yes") }()
	s.WaitSession("cloud", "verifying")
	s.proxy.Silence()
	s.proxy.SetDelay(0)
	s.proxy.Up()
	if result := <-retired; result.Code != 0 {
		t.Fatal(result.Output())
	}
	handler.ExpectAll(count)
}

func TestInterruptedRetireCarriesOn(t *testing.T) {
	s := startSite(t, "unmatched_grace: 4m", commands)
	handler := s.handler()
	var output testenv.Output
	retire := testenv.Start(t, s.Command("session", "retire", "cloud", "--yes"), &output)
	s.WaitSession("cloud", "verifying")
	rig.Contains(t, s.mustFail("migrate", "drain", "cloud"), "already running")
	retire.Signal(os.Interrupt)
	if code := retire.Wait(); code != 1 {
		t.Fatalf("exit %d\n%s", code, output.String())
	}
	s.WaitLevel(api.LevelFull)
	s.publish(commandTopic, 0, 5)
	handler.ExpectAll(5)
}

func (s *site) queueWithoutUpstream(count int) {
	s.proxy.Down()
	s.waitReason("connection_failed")
	sensor := rig.Connect(s.t, s.Address, rig.ClientOptions{ID: "sensor"})
	for number := range count {
		sensor.Publish("up/1", strconv.Itoa(number))
	}
}

func TestAbandonParksTheOutbox(t *testing.T) {
	s := startSite(t, "", commands, uplink)
	s.queueWithoutUpstream(7)
	rig.Contains(t, s.follow("session-retire.md", "Abandon"), "7 dead letters", "was not reached", "up/1")
	s.WriteConfig("routes: []")
	s.follow("session-retire.md", "Afterwards")
}

func TestAbandonAnOutboxThatNoConfigMentions(t *testing.T) {
	s := startSite(t, "", uplink)
	s.queueWithoutUpstream(3)
	s.Stop()
	s.WriteConfig("routes: []")
	s.Start()
	rig.Contains(t, s.mustFail("session", "retire", "cloud", "--yes"), "--abandon")
	rig.Contains(t, s.follow("session-retire.md", "Abandon"), "3 dead letters")
	if unknown := s.Run("migrate", "drain", "cloud"); unknown.Code != 2 || !strings.Contains(unknown.Stderr, "no session") {
		t.Errorf("an unknown session gave %+v", unknown)
	}
}
